/* Accesses at every alignment, across the edge of a page. */
#include "harness.inc"
main:
    li s0, 200
    li a1, 0x8192a3b4
1:  li a0, 0x80010ffa
    .irp offset, 0, 1, 2, 3, 4, 5, 6
    sw a1, \offset(a0)
    lh a2, \offset + 1(a0)
    sh a2, \offset + 3(a0)
    lw a3, \offset + 2(a0)
    lhu a4, \offset(a0)
    add a1, a1, a3
    add a1, a1, a4
    .endr
    addi s0, s0, -1
    bnez s0, 1b
    finish
