/* Each operation in each rounding mode, on operands that are drawn to be hard: few or many digits,
 * and exponents at the ends or near each other. It notes a digest of the results and flags. */
#include "harness.inc"
#ifndef DRAWS
#define DRAWS 400
#endif

.macro random to
    slli t0, s2, 13; xor s2, s2, t0
    srli t0, s2, 17; xor s2, s2, t0
    slli t0, s2, 5; xor s2, s2, t0
    mv \to, s2
.endm
.macro digest register
    rori s3, s3, 7
    add s3, s3, \register
.endm
/* The second time INEXACT is already set, which lets the host's arithmetic do the work. */
.macro try size, instruction:vararg
    li s4, 5 * DRAWS
1:  li t0, 5
    remu t0, s4, t0
    csrw frm, t0
    .irp n, 1, 2, 3
    call draw_\size
    fmv.d f\n, f0
    .endr
    andi t0, s2, 7
    bnez t0, 2f
    fmul.\size f3, f1, f2 /* So that nearly all of a fused sum cancels. */
2:  .irp flags, 0, 1
    csrwi fflags, \flags
    \instruction
    fsd f0, 0(s11)
    lw t1, 0(s11)
    lw t2, 4(s11)
    csrr t3, fflags
    .irp each, t1, t2, t3, a0
    digest \each
    .endr
    .endr
    addi s4, s4, -1
    bnez s4, 1b
    note s3
.endm
.macro try_named size, name, operands:vararg
    try \size, \name\().\size \operands
.endm
.macro try_format size
    .irp name, fadd, fsub, fmul, fdiv, fmin, fmax, fsgnjx
    try_named \size, \name, f0, f1, f2
    .endr
    .irp name, fmadd, fmsub, fnmadd, fnmsub
    try_named \size, \name, f0, f1, f2, f3
    .endr
    .irp name, feq, flt, fle
    try_named \size, \name, a0, f1, f2
    .endr
    .irp name, fclass, fcvt.w, fcvt.wu
    try_named \size, \name, a0, f1
    .endr
    try \size, fsqrt.\size f0, f1
    try \size, fcvt.\size\().w f0, a1
    try \size, fcvt.\size\().wu f0, a1
.endm

main:
    csr s, mstatus, 0x6000
    li s2, 1
    try_format s
    try_format d
    try d, fcvt.s.d f0, f1
    try s, fcvt.d.s f0, f1
    finish

/* Digits in a1 and a2, and in a3 an exponent from the table at a4. */
draw_parts:
    random a1
    random a2
    random a3
    andi t1, a3, 0x60
    beqz t1, 1f
    srli t2, a3, 8
    srl a1, a1, t2
    srli t2, a3, 13
    sll a1, a1, t2
    li a2, 0
    andi t1, a3, 0x40
    beqz t1, 1f
    srli t1, a3, 18
    andi t1, t1, 3
    addi a2, t1, -2
    andi t1, a3, 0x20
    beqz t1, 1f
    srai a1, a2, 31
1:  andi t1, a3, 31
    sh1add t1, t1, a4
    srli a3, a3, 31
    lhu a4, 0(t1)
    jr a5
draw_s:
    la a4, single_exponents
    jal a5, draw_parts
    slli t1, a3, 8
    or t1, t1, a4
    slli t1, t1, 23
    xor t2, a1, a2
    slli t2, t2, 9
    srli t2, t2, 9
    or t1, t1, t2
    fmv.w.x f0, t1
    ret
draw_d:
    la a4, double_exponents
    jal a5, draw_parts
    slli t1, a3, 11
    or t1, t1, a4
    slli t1, t1, 20
    srli t2, a1, 12
    or t1, t1, t2
    sw a2, 0(s11)
    sw t1, 4(s11)
    fld f0, 0(s11)
    ret

.balign 2
single_exponents:
    .half 0, 0, 0, 1, 1, 2, 24, 25, 62, 63, 64, 65, 102, 103, 104, 125
    .half 126, 126, 127, 127, 127, 128, 150, 151, 157, 158, 159, 191, 253, 254, 255, 255
double_exponents:
    .half 0, 0, 0, 1, 1, 2, 53, 511, 512, 873, 874, 896, 897, 969, 970, 1021
    .half 1022, 1022, 1023, 1023, 1023, 1024, 1053, 1054, 1055, 1076, 1150, 1535, 2045, 2046, 2047, 2047
