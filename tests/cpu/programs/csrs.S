/* Each form of CSR instruction, and the fields that can be written. */
#include "harness.inc"
main:
    note_csr misa, mhartid, mstatus, mstatush, mie
    li a0, 0x12345678
    li a1, 0x0ff0
    csrrw a2, mscratch, a0
    csrrs a3, mscratch, a1
    csrrc a4, mscratch, a0
    csrrwi a5, mscratch, 21
    csrrsi a6, mscratch, 10
    csrrci a7, mscratch, 3
    csrrw a0, mscratch, a0
    .irp name, mepc, mcause, mtval
    csr w, \name, 0x80000006
    note_csr \name
    .endr
    csr w, mie, 0x888
    csr w, mstatus, MPP | MPRV | TW | 0x80
    note_csr mie, mstatus
    csrw mstatus, zero
    csrsi mtvec, 2
    csrw misa, zero
    note_csr mtvec, misa
    finish
