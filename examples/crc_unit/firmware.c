// Sums a text with the Verilog CRC unit, asleep while each byte is worked on.
#include <stdint.h>

#define CRC ((volatile struct crc_unit *)0x11000000)
#define CRC_LINE 20
#define PLIC_PRIORITY ((volatile uint32_t *)0x0C000000)
#define PLIC_ENABLE (*(volatile uint32_t *)0x0C002000)
#define PLIC_CLAIM (*(volatile uint32_t *)0x0C200004)
#define UART (*(volatile uint8_t *)0x10000000)
#define FINISHER (*(volatile uint32_t *)0x00100000)
#define EXTERNAL_INTERRUPT (1 << 11)

enum { PASS = 0x5555, FAIL = 1 << 16 | 0x3333 };

struct crc_unit {
    uint32_t data, sum, status;
};

__asm__(".section .start, \"ax\"\n"
        ".globl _start\n"
        "_start: la sp, stack_top\n"
        "j main\n"
        ".text");

static void add_byte(uint8_t byte) {
    CRC->data = byte;
    __asm__ volatile("wfi");
    uint32_t line = PLIC_CLAIM;
    CRC->status = 1;
    PLIC_CLAIM = line;
}

void main(void) {
    PLIC_PRIORITY[CRC_LINE] = 1;
    PLIC_ENABLE = 1 << CRC_LINE;
    __asm__ volatile("csrw mie, %0" ::"r"(EXTERNAL_INTERRUPT));
    for (const char *text = "123456789"; *text; text++) {
        add_byte(*text);
    }
    uint32_t sum = CRC->sum;
    for (int shift = 28; shift >= 0; shift -= 4) {
        UART = "0123456789abcdef"[sum >> shift & 15];
    }
    UART = '\n';
    FINISHER = sum == 0xCBF43926 ? PASS : FAIL;
}
