// The controller's own instructions, and the few library routines that the compiler calls.
#ifndef CPU_H
#define CPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ringcheck_protocol.h"
#include "ringcheck_registers.h"

#define MUST_CHECK __attribute__((warn_unused_result))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define CSR_READ(name)                                                                             \
    __extension__({                                                                                \
        uint32_t value_;                                                                           \
        __asm__ volatile("csrr %0, " #name : "=r"(value_));                                        \
        value_;                                                                                    \
    })

// Ends a debugger's backtrace at the function that says this, since nothing called it.
#ifdef __GCC_HAVE_DWARF2_CFI_ASM
#define OUTERMOST_FRAME() __asm__(".cfi_undefined ra")
#else
#define OUTERMOST_FRAME()
#endif

// Orders every earlier memory and device access before every later one.
static inline void cpu_fence(void) {
    __asm__ volatile("fence" ::: "memory");
}

static inline void cpu_fence_instructions(void) {
    __asm__ volatile("fence.i" ::: "memory");
}

static inline void cpu_mask_interrupts(void) {
    __asm__ volatile("csrci mstatus, 8" ::: "memory");
}

static inline void cpu_unmask_interrupts(void) {
    __asm__ volatile("csrsi mstatus, 8" ::: "memory");
}

// Masks interrupts, and returns what `cpu_restore_interrupts` needs.
static inline uint32_t cpu_suspend_interrupts(void) {
    uint32_t status;
    __asm__ volatile("csrrci %0, mstatus, 8" : "=r"(status)::"memory");
    return status & 8;
}

static inline void cpu_restore_interrupts(uint32_t saved) {
    __asm__ volatile("csrs mstatus, %0" ::"r"(saved) : "memory");
}

// Spends about this many cycles, so that polling does not crowd the bus.
static inline void cpu_delay(uint32_t cycles) {
    uint32_t turns = cycles / 2 + 1;
    __asm__ volatile("1: addi %0, %0, -1\n bnez %0, 1b" : "+r"(turns));
}

// Whether a 32-bit time or token value is at or past `target`, across the wrap.
static inline bool has_reached(uint32_t value, uint32_t target) {
    return value - target < 0x80000000u;
}

static inline uint32_t lower_of(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

void *memcpy(void *destination, const void *source, size_t length_bytes);
void *memset(void *destination, int value, size_t length_bytes);

// Touches each word exactly once, as memory shared with the host needs.
void copy_words(volatile void *destination, const volatile void *source, size_t length_bytes);

MUST_CHECK bool is_all_zero(const void *bytes, size_t length_bytes);

#endif
