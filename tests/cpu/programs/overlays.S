/* Routines copied over one another, beside data that is stored all the time. */
#include "harness.inc"
main:
    li s0, 6
1:  .irp routine, first, second
    la t0, \routine
    la t1, slot
    .irp offset, 0, 4, 8
    lw t2, \offset(t0)
    sw t2, \offset(t1)
    .endr
    fence.i
    li s1, 5000
    la a1, total
2:  call slot
    sw a0, 0(a1)
    addi s1, s1, -1
    bnez s1, 2b
    note a0
    .endr
    addi s0, s0, -1
    bnez s0, 1b
    finish
.balign 4
.option norvc
first:
    addi a0, a0, 3
    xor a0, a0, s1
    ret
second:
    slli t0, a0, 1
    add a0, a0, t0
    ret
.data
slot:
    .space 12
total:
    .word 0
