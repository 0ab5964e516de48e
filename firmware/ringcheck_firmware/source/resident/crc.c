// A word at a time, since the check is most of what a page-in costs.
#include "crc.h"

#define POLYNOMIAL 0xedb88320u

// By how many more bytes follow in the word, then by the byte.
static uint32_t tables[4][256];

// A CRC is linear, so the entries of the eight single bits give all the others.
void crc_init(void) {
    uint32_t remainder = POLYNOMIAL;
    for (uint32_t number = 0; number < COUNT_OF(tables); number++) {
        uint32_t *table = tables[number];
        for (uint32_t bit = 128; bit != 0; bit >>= 1) {
            for (uint32_t higher = 0; higher < 256; higher += 2 * bit) {
                table[higher + bit] = table[higher] ^ remainder;
            }
            remainder = remainder >> 1 ^ (POLYNOMIAL & -(remainder & 1));
        }
    }
}

uint32_t crc_of(const uint32_t *words, uint32_t length_bytes) {
    uint32_t crc = UINT32_MAX;
    for (const uint32_t *end = words + length_bytes / 4; words != end; words++) {
        crc ^= *words;
        crc = tables[3][crc & 0xff] ^ tables[2][crc >> 8 & 0xff] ^ tables[1][crc >> 16 & 0xff] ^
              tables[0][crc >> 24];
    }
    const uint8_t *bytes = (const uint8_t *)words;
    for (uint32_t index = 0; index < length_bytes % 4; index++) {
        crc = crc >> 8 ^ tables[0][(crc ^ bytes[index]) & 0xff];
    }
    return ~crc;
}
