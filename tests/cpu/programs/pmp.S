/* Regions of each kind inside one page, in priority order, from both modes, and then locked. */
#include "harness.inc"
main:
    pmp_at 0, area + 8
    pmp_at 1, area, 3       /* 32 bytes */
    pmp_at 2, area + 40
    pmp_at 3, area + 52
    pmp_at 4, hidden
    csr w, pmpcfg0, (PMP_NA4 | PMP_R | PMP_W) | (PMP_NAPOT | PMP_R) << 8 | PMP_TOR << 24
    csr w, pmpcfg1, PMP_NA4 | PMP_R
    /* User mode gets the harness and this code, and its notes, but nothing after them. */
    pmp_at 5, _start
    pmp_at 6, beyond
    csr s, pmpcfg1, (PMP_TOR | PMP_RWX) << 16
    note_csr pmpcfg0, pmpcfg1, pmpaddr1, pmpaddr6

    call probe
    enter_user_mode
    call probe
    ecall

    /* MPRV lends user mode's rights to loads and stores, but not to fetches. */
    la a0, area
    .irp access, "lw a1, 0(a0)", "sw a1, 0(a0)", "lw a1, 40(a0)", "call hidden"
    csr w, mstatus, MPRV
    \access
    csrw mstatus, zero
    .endr

    csr s, pmpcfg0, PMP_LOCK << 8 | PMP_LOCK << 24
    csr s, pmpcfg1, PMP_LOCK
    .irp index, 0, 1, 2, 3, 4
    csrw pmpaddr\index, zero
    note_csr pmpaddr\index
    .endr
    csrw pmpcfg0, zero
    note_csr pmpcfg0
    call probe
    csr w, pmpcfg1, 0
    la s0, area + 8
    finish

probe:
    mv s1, ra
    la a0, area
    addi a2, a0, 64
1:  lw a1, 0(a0)
    addi a1, a1, 1
    sw a1, 0(a0)
    lbu a3, 3(a0)
    note a1, a3
    addi a0, a0, 4
    bne a0, a2, 1b
    la a0, beyond
    lw a1, 0(a0)
    call hidden
    jr s1
.balign 4
hidden:
    addi a4, a4, 1
    ret
.balign 64
area:
    .fill 16, 4, 0x01020304
.set beyond, notes + 0x4000
