/* What user mode may not do, and interrupts that arrive in it. */
#include "harness.inc"
main:
    open_all_memory
    enter_user_mode
    csrr a0, mstatus
    csrw mscratch, a0
    csrr a0, mhartid
    csrr a0, pmpaddr0
    mret
    ebreak
    ecall

    .irp enabled, 0, 1, 2, 4
    csrwi mcounteren, \enabled
    enter_user_mode
    .irp name, cycle, time, instret, cycleh, timeh, instreth, mcycle
    csrr zero, \name
    .endr
    ecall
    .endr

    csr s, mstatus, TW
    enter_user_mode
    wfi
    ecall

    /* The pending timer is taken in user mode, although mstatus.MIE is clear. */
    csrw mstatus, zero
    csr w, mie, 0x80
    enter_user_mode
    nop
    ecall
    finish
