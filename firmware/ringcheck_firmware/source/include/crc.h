// CRC-32, as in zlib.
#ifndef CRC_H
#define CRC_H

#include "cpu.h"

// Must come before the first `crc_of`.
void crc_init(void);

MUST_CHECK uint32_t crc_of(const uint32_t *words, uint32_t length_bytes);

#endif
