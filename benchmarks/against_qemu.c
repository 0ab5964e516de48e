/* A program for the virt board. against_qemu.py defines its other macros. */
#include "workloads.h"

#define FINISHER (*(volatile uint32_t *)0x00100000)
#define MTIMECMP ((volatile uint32_t *)0x02004000)
#define UART (*(volatile uint8_t *)0x10000000)

static volatile uint32_t rounds = ROUNDS;
static uint64_t deadline;

__attribute__((interrupt("machine"), aligned(4))) static void on_timer(void) {
    deadline += TIMER_TICKS;
    MTIMECMP[1] = (uint32_t)(deadline >> 32);
    MTIMECMP[0] = (uint32_t)deadline;
}

__attribute__((used)) static void start(void) {
    __asm__ volatile("csrw mtvec, %0; csrw mie, %1; csrsi mstatus, 8" ::"r"(on_timer),
                     "r"(TIMER_TICKS ? 0x80 : 0));
    if (IN_USER_MODE) {
        __asm__ volatile("csrw pmpaddr0, %0; csrwi pmpcfg0, 0x1f" ::"r"(-1));
        __asm__ volatile("la t0, 1f; csrw mepc, t0; mret; 1:" ::: "t0");
    }
    uint32_t result = WORKLOAD(rounds);
    for (int shift = 0; shift < 32; shift += 8) {
        UART = (uint8_t)(result >> shift);
    }
    FINISHER = 0x5555;
}

__attribute__((naked, section(".text.reset"))) void _start(void) {
    __asm__("la sp, stack_top; call start; j .");
}
