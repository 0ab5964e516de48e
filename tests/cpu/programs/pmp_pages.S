/* Hot code under whole-page regions, whose rights change under it. */
#include "harness.inc"
#define PAGE 0x80010000
main:
    open_all_memory
    csr w, pmpaddr0, PAGE >> 2 | 0x1ff
    pmp_at 1, far, 0x1ff
    .irp rights, PMP_RWX, PMP_R, 0, PMP_RWX, PMP_X
    csr w, pmpcfg0, (PMP_NAPOT | \rights) * 0x101
    li s0, 100
    call work
    enter_user_mode
    li s0, 4
    call work
    ecall
    .endr
    finish

work:
    mv s1, ra
    li a0, PAGE
1:  li t0, 20
2:  addi t0, t0, -1
    bnez t0, 2b
    lw a1, 0(a0)
    addi a1, a1, 1
    sw a1, 0(a0)
    call far
    addi s0, s0, -1
    bnez s0, 1b
    note a1, a2
    jr s1
.balign 4096
far:
    addi a2, a2, 1
    ret
.balign 4096
