ENTRY(_start)

SECTIONS {
    .text 0x80000000 : { KEEP(*(.start)) *(.text .text.* .rodata .rodata.* .srodata*) }
    stack_top = 0x80010000;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
