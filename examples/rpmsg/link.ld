ENTRY(_start)

SECTIONS {
    .text 0x60000000 : { KEEP(*(.start)) *(.text .text.* .rodata .rodata.* .srodata*) }
    .resource_table ALIGN(4096) : { KEEP(*(.resource_table)) }
    .data : { *(.data .data.* .sdata .sdata.*) }
    .bss (NOLOAD) : { *(.bss .bss.* .sbss .sbss.*) }
    stack_top = 0x60010000;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
