/* Workloads for instruction_rate.py, which sets WORKLOAD and the addresses. */
#include "workloads.h"

#define RESULT (*(volatile uint32_t *)DEVICE)
#define ALARM (*(volatile uint32_t *)(DEVICE + 4))
#define PAGE_IN (*(volatile uint32_t *)(DEVICE + 8))

/* About 200 instructions, so that each event below interrupts translated code. */
__attribute__((noinline)) static void work(void) {
#pragma nounroll
    for (int i = 0; i < 64; i++) {
        __asm__ volatile("nop");
    }
}

uint32_t only_work(uint32_t rounds) {
    while (rounds--) {
        work();
    }
    return 0;
}

uint32_t register_access(uint32_t rounds) {
    while (rounds--) {
        work();
        (void)RESULT;
    }
    return 0;
}

uint32_t watched_store(uint32_t rounds) {
    while (rounds--) {
        work();
        *(volatile uint32_t *)DDR = rounds;
    }
    return 0;
}

__attribute__((interrupt("machine"), aligned(4))) static void on_alarm(void) {
    ALARM = 1000;
}

uint32_t wake_up(uint32_t rounds) {
    __asm__ volatile("csrw mtvec, %0; csrw mie, %1; csrsi mstatus, 8" ::"r"(on_alarm), "r"(0x80));
    ALARM = 1000;
    while (rounds--) {
        work();
        __asm__ volatile("wfi");
    }
    __asm__ volatile("csrw mie, zero");
    return 0;
}

__attribute__((interrupt("machine"), aligned(4))) static void on_page_fault(void) {
    uint32_t address;
    __asm__ volatile("csrr %0, mtval" : "=r"(address));
    PAGE_IN = address;
    __asm__ volatile("fence.i");
}

uint32_t page_in(uint32_t rounds) {
    __asm__ volatile("csrw mtvec, %0" ::"r"(on_page_fault));
    while (rounds--) {
        work();
        ((void (*)(void))(WINDOW + rounds % 3 * 4096))();
    }
    return 0;
}

/* The host leaves the number of rounds at the top of the stack. */
__attribute__((used)) static void start(void) {
    RESULT = WORKLOAD(*(volatile uint32_t *)STACK_TOP);
    __asm__ volatile("wfi");
}

__attribute__((naked, section(".text.reset"))) void _start(void) {
    __asm__("li sp, %0; j start" ::"i"(STACK_TOP));
}
