/* Priority, masking, nesting, vectors and sleep. */
#include "harness.inc"
.macro raise_software level
    li t0, CLINT_MSIP
    li t1, \level
    sw t1, 0(t0)
.endm
main:
    /* The timer is pending from reset. Each is taken at the instruction after its unmasking. */
    raise_software 1
    note_csr mip
    csr w, mie, 0x80
    note_csr mcause
    csrsi mstatus, 8
    csrsi mie, 8
    csr w, mstatus, MPP | 0x80
    csrsi mie, 8
    la t0, 1f
    csrw mepc, t0
    mret
1:  csrci mstatus, 8

    /* Sleep ends with interrupts disabled, and no trap. */
    csr w, mie, 0x80
    wfi

    /* Software comes before the timer, and its handler lets the timer in. */
    la t0, vectors + 1
    csrw mtvec, t0
    csr w, mie, 0x88
    csrsi mstatus, 8
    ecall

    /* The UART's transmitter, through the PLIC. */
    li t0, 0x0c000000
    li t1, 1
    sw t1, 40(t0)
    li t0, 0x0c002000
    li t1, 1 << 10
    sw t1, 0(t0)
    li t0, UART
    li t1, 2
    sb t1, 1(t0)
    note_csr mip
    csr w, mie, 0x800
    sb zero, 1(t0)

    /* The timer ends a sleep, and then a jump to itself. */
    .irp wait, "wfi", "j ."
    li t0, CLINT_MTIME
    lw t1, 0(t0)
    addi t1, t1, 2000
    li t0, CLINT_MTIMECMP
    sw t1, 0(t0)
    la s0, 1f
    csr w, mie, 0x80
    \wait
1:
    .endr
    li t1, 0
    finish

.balign 64
.option norvc
vectors:
    j on_trap
    .word 0, 0
    j on_software
    .word 0, 0, 0
    j on_timer
    .word 0, 0, 0
    j on_trap
on_software:
    note_csr mcause, mepc, mstatus
    csrr a0, mepc
    csrr a1, mstatus
    raise_software 0
    csrsi mstatus, 8
    csrw mstatus, a1
    csrw mepc, a0
    mret
on_timer:
    note_csr mepc
    beqz s0, on_trap
    csrw mepc, s0
    j on_trap
