/* The image is one run of bytes from address 0: resident code, data, then the pages. */
ENTRY(image_header)

MEMORY {
    IMAGE (rx) : ORIGIN = 0x00000000, LENGTH = 256K
    DTCM (rw) : ORIGIN = 0x00040000, LENGTH = 32K
    RETENTION (rw) : ORIGIN = 0x00080000, LENGTH = 4K
    WINDOW (rx) : ORIGIN = 0x00100000, LENGTH = 256K
}

SECTIONS {
    .text : {
        KEEP(*(.image_header))
        *resident/*.o(.text .text.*)
        . = ALIGN(4);
    } > IMAGE

    /* First in data TCM, so that an overflow faults instead of overwriting data. */
    .stack (NOLOAD) : {
        . += 4K;
        __stack_top = .;
    } > DTCM

    .rodata : {
        __data_start = .;
        *(.rodata .rodata.* .srodata .srodata.*)
        . = ALIGN(4);
    } > DTCM AT> IMAGE
    __data_offset = LOADADDR(.rodata);

    .page_table : { KEEP(*(.page_table)) } > DTCM AT> IMAGE

    .data : {
        *(.data .data.* .sdata .sdata.*)
        . = ALIGN(4);
        __data_end = .;
    } > DTCM AT> IMAGE
    __pages_offset = __data_offset + (__data_end - __data_start);

    /* `ringcheck build` puts a section here for each file or folder in paged/. */
    INCLUDE paged_sections.ld

    .bss (NOLOAD) : {
        __bss_start = .;
        *(.bss .bss.* .sbss .sbss.* COMMON)
        . = ALIGN(4);
        __bss_end = .;
    } > DTCM AT> DTCM

    .retention (NOLOAD) : { *(.retention) } > RETENTION AT> RETENTION

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note.*) }
}
