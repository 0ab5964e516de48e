ENTRY(_start)

SECTIONS {
    .text 0 : { KEEP(*(.start)) *(.text .text.* .rodata .rodata.* .srodata*) }
    .bss 0x20000 (NOLOAD) : { *(.bss .bss.* .sbss .sbss.*) }
    stack_top = 0x22000;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
