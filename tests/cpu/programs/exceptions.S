/* mcause, mepc and mtval of each exception in machine mode. */
#include "harness.inc"
main:
    ecall
    c.ebreak
    .word 0x00100073 /* ebreak */
    .half 0, 0x6000, 0x8002
    .word 0xffffffff, 0x00002007, 0x0000303b, 0x00b5302f, 0x10200073, 0x10152faf
    csrr a0, 0x7ff
    csrw mhartid, a0
    csrw cycle, zero
    li a1, NOWHERE
    lw a0, 4(a1)
    lbu a0, 3(a1)
    sh a0, 6(a1)
    jalr 8(a1)
    csrsi mstatus, 8
    ecall
    note_csr mstatus
    finish
