/* When floating point is allowed, and when its registers count as dirty. */
#include "harness.inc"

main:
    li s2, 3 /* So that the last round is translated. */
round:
    .irp state, 0, 0x2000, 0x4000, 0x6000
    .irp instruction, "fadd.s f1, f2, f3", "fmv.x.w a0, f1", "c.fld f8, 0(s0)", "fsw f1, 0(s0)", "csrr a0, fcsr"
    csr c, mstatus, 0x6000
    csr s, mstatus, \state
    la s0, scratch
    li t0, 40
1:  addi t0, t0, -1
    bnez t0, 1b
    \instruction
    j 2f
2:  note_csr mstatus
    .endr
    .endr
    .irp mode, 4, 5, 7
    csr w, frm, \mode
    li t0, 40
1:  addi t0, t0, -1
    bnez t0, 1b
    fmul.d f1, f1, f1
    fmul.d f1, f1, f1, rtz
    j 2f
2:  note_csr fcsr
    .endr
    csr w, fcsr, -1
    note_csr fcsr, frm, fflags
    csrwi fcsr, 0
    addi s2, s2, -1
    beqz s2, 1f
    j round
1:  finish

.data
.balign 8
scratch: .word 1, 2
