// The image header, and the entries from reset and from traps.
#include "ringcheck_protocol.h"

    .section .image_header, "ax"
    .globl image_header
image_header:
    .option push
    .option norvc
    .option norelax
    j reset_entry
    .option pop
    .word RC_IMAGE_MAGIC
    .half RC_ABI_MAJOR, RC_ABI_MINOR
    .zero RC_SIZEOF_IMAGE_HEADER - 12 // `ringcheck pack` fills in the rest.

    // Room for every page of the code window.
    .section .page_table, "a"
    .balign 4
    .globl page_table
page_table:
    .zero 64 * RC_SIZEOF_PAGE_ENTRY

    .text
    .type reset_entry, @function
reset_entry:
    la sp, __stack_top
    la t0, trap_entry
    csrw mtvec, t0
    j firmware_main
    .size reset_entry, . - reset_entry

.macro caller_saved operation
    .set offset, 0
    .irp register, ra, t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7
    \operation \register, offset(sp)
    .set offset, offset + 4
    .endr
.endm

    .balign 4
    .type trap_entry, @function
trap_entry:
    // Lets a debugger unwind into the interrupted code. Column 64 is spare, and 4929 is mepc.
    .cfi_sections .debug_frame
    .cfi_startproc
    .cfi_signal_frame
    .cfi_return_column 64
    .cfi_register 64, 4929
    addi sp, sp, -64
    .cfi_def_cfa_offset 64
    caller_saved sw
    .cfi_offset ra, -64
    mv a0, ra
    call trap_handle
    caller_saved lw
    .cfi_restore ra
    addi sp, sp, 64
    .cfi_def_cfa_offset 0
    mret
    .cfi_endproc
    .size trap_entry, . - trap_entry
