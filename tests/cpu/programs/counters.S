/* Counts are exact over hot loops and register accesses, and time is the CLINT's. */
#include "harness.inc"
main:
    .irp name, minstret, mcycle, instret, cycle
    csrr a0, \name
    li t0, 1234
    li t1, CLINT_MSIP
1:  addi t0, t0, -1
    andi t2, t0, 127
    bnez t2, 2f
    lw t2, 0(t1)
2:  bnez t0, 1b
    csrr a1, \name
    sub a1, a1, a0
    note a1
    .endr

    li t1, CLINT_MTIME
    li t0, 7
    sw t0, 4(t1)
    lw a0, 0(t1)
    rdtime a1
    sub a1, a1, a0
    sltiu a1, a1, 2
    rdtimeh a0
    finish
