#include "cpu.h"

typedef uint32_t __attribute__((may_alias)) word;

void copy_words(volatile void *destination, const volatile void *source, size_t length_bytes) {
    volatile word *to = destination;
    const volatile word *from = source;
    for (size_t left = length_bytes / 4; left != 0; left--) {
        *to++ = *from++;
    }
}

// The volatile stores here keep the compiler from turning a loop into a call to itself.
void *memcpy(void *destination, const void *source, size_t length_bytes) {
    volatile uint8_t *to = destination;
    const uint8_t *from = source;
    while (length_bytes-- != 0) {
        *to++ = *from++;
    }
    return destination;
}

void *memset(void *destination, int value, size_t length_bytes) {
    volatile uint8_t *to = destination;
    if ((uintptr_t)to % 4 == 0) {
        for (; length_bytes >= 4; length_bytes -= 4, to += 4) {
            *(volatile word *)to = (uint8_t)value * 0x01010101u;
        }
    }
    while (length_bytes-- != 0) {
        *to++ = (uint8_t)value;
    }
    return destination;
}

bool is_all_zero(const void *bytes, size_t length_bytes) {
    const uint8_t *next = bytes;
    uint32_t seen = 0;
    while (length_bytes-- != 0) {
        seen |= *next++;
    }
    return seen == 0;
}
