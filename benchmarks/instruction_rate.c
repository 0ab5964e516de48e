/* Workloads for instruction_rate.py, which sets WORKLOAD and the addresses. */
#include <stdint.h>

#define RESULT (*(volatile uint32_t *)DEVICE)
#define ALARM (*(volatile uint32_t *)(DEVICE + 4))
#define PAGE_IN (*(volatile uint32_t *)(DEVICE + 8))

enum { SORTED_WORDS = 512 };

static uint32_t next_random(uint32_t value) {
    return value * 1664525 + 1013904223;
}

/* Arithmetic-heavy: CRC-32, a bit at a time. */
uint32_t crc(uint32_t rounds) {
    uint32_t remainder = ~0u, random = 1;
    for (uint32_t i = 0; i < rounds * 4096; i++) {
        random = next_random(random);
        remainder ^= random >> 24;
        for (int bit = 0; bit < 8; bit++) {
            remainder = remainder >> 1 ^ (0xedb88320 & -(remainder & 1));
        }
    }
    return remainder;
}

/* Store-heavy: insertion sort. */
uint32_t sort(uint32_t rounds) {
    static uint32_t words[SORTED_WORDS];
    uint32_t random = 1, sum = 0;
    while (rounds--) {
        for (int i = 0; i < SORTED_WORDS; i++) {
            random = next_random(random);
            int at = i;
            for (; at > 0 && words[at - 1] > random; at--) {
                words[at] = words[at - 1];
            }
            words[at] = random;
        }
        sum += words[SORTED_WORDS / 2];
    }
    return sum;
}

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
