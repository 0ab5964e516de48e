/* The work that instruction_rate.c and against_qemu.c both time. */
#pragma once

#include <stdint.h>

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
