ENTRY(_start)

SECTIONS {
    .text 0 : { KEEP(*(.start)) *(.text .text.* .rodata .rodata.* .srodata*) . = ALIGN(4); }

    /* Both overlays run at one address, and are stored in the ROM after the resident code. */
    overlay_area = 0x10000;
    OVERLAY 0x10000 : AT(SIZEOF(.text)) {
        .fold { *(.overlay.fold) }
        .store { *(.overlay.store) }
    }
    fold_start = LOADADDR(.fold);
    fold_end = fold_start + SIZEOF(.fold);
    store_start = LOADADDR(.store);
    store_end = store_start + SIZEOF(.store);

    .bss 0x20000 (NOLOAD) : AT(0x20000) { *(.bss .bss.* .sbss .sbss.*) }
    stack_top = 0x21000;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
