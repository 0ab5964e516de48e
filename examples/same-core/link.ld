ENTRY(_start)

MEMORY {
    ITCM (rx) : ORIGIN = 0x00000000, LENGTH = 128K
    DTCM (rw) : ORIGIN = 0x00040000, LENGTH = 64K
    RETENTION (rw) : ORIGIN = 0x00080000, LENGTH = 4K
    DDR (rw) : ORIGIN = 0x40000000, LENGTH = 64M
}

SECTIONS {
    .text : {
        KEEP(*(.start))
        *(.text .text.* .rodata .rodata.* .srodata .srodata.*)
        . = ALIGN(4);
    } > ITCM

    /* First in data TCM, so that an overflow faults instead of overwriting data. */
    .stack (NOLOAD) : {
        . += 8K;
        stack_top = .;
    } > DTCM

    /* The firmware sets up its own data at each boot, from the five symbols that begin with __.
       They must span nothing else. Its job records must be in data TCM. */
    .data : {
        __data_start = .;
        *firmware.o(.data .data.* .sdata .sdata.*)
        . = ALIGN(4);
        __data_end = .;
        *(.data .data.* .sdata .sdata.*)
        . = ALIGN(4);
        data_end = .;
    } > DTCM AT> ITCM
    __data_offset = LOADADDR(.data);

    .bss (NOLOAD) : {
        __bss_start = .;
        *firmware.o(.bss .bss.* .sbss .sbss.*)
        . = ALIGN(4);
        __bss_end = .;
        *(.bss .bss.* .sbss .sbss.*)
        . = ALIGN(4);
        bss_end = .;
    } > DTCM AT> DTCM

    .retention (NOLOAD) : { *(.retention) } > RETENTION AT> RETENTION

    .model : { *(.model) } > DDR AT> DDR
    free_ddr = ALIGN(ADDR(.model) + SIZEOF(.model), 4096);

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note.* .init_array* .fini_array*) }
}
