/* Every AMO on awkward operands, and the ways in which a reservation holds or ends. */
#include "harness.inc"
main:
    la a0, word
    .irp operation, swap, add, xor, and, or, min, max, minu, maxu
    .irp value, 5, -3, 0x7fffffff, 0x80000000
    li a1, \value
    amo\operation\().w a2, a1, (a0)
    lw a3, 0(a0)
    note a2, a3
    .endr
    .endr
    amoadd.w.aqrl a1, a1, (a0)
    amoswap.w zero, a0, (a0)

    .irp between, nop, ecall, "sc.w a4, a3, (a0)", "lr.w a4, (a5)"
    addi a5, a0, 64
    addi a1, a1, 1
    lr.w a2, (a0)
    \between
    sc.w a3, a1, (a0)
    lw a4, 0(a0)
    note a2, a3, a4
    .endr

    addi a5, a0, 2
    lr.w a2, (a5)
    li a5, NOWHERE
    lr.w a2, (a5)

    li a5, CLINT_MSIP
    li a1, 1
    amoor.w a2, a1, (a5)
    note_csr mip
    amoswap.w a3, zero, (a5)
    finish
.data
word:
    .fill 17, 4, 9
