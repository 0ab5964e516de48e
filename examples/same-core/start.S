// From reset to main, and the console.
#define RESET_REQUEST 0x10001000
#define RELEASE 4

    .section .start, "ax"
    .globl _start
_start:
    // The reset controller ignores warm resets until it has released the core once, which is a
    // host's job elsewhere. The first write restarts the core, and later ones do nothing.
    li t0, RESET_REQUEST
    li t1, RELEASE
    sw t1, 0(t0)

    la sp, stack_top
    la a0, __data_start
    la a1, __data_offset
    la a2, data_end
    sub a2, a2, a0
    call memcpy
    la a0, __bss_start
    li a1, 0
    la a2, bss_end
    sub a2, a2, a0
    call memset
    tail main

    // uint32_t semihost(uint32_t operation, const void *argument);
    .text
    .globl semihost
    .type semihost, @function
    .balign 16
    .option norvc
semihost:
    slli zero, zero, 0x1f
    ebreak
    srai zero, zero, 7
    ret
    .size semihost, . - semihost
