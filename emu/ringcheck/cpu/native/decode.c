/* Which instructions a core has, and of what kind each is. */
#include "core.h"
#include "encoding.h"

static inline Kind base_if(bool is_legal) {
    return is_legal ? KIND_BASE : KIND_ILLEGAL;
}

static Kind classify_cache_block(uint32_t extensions, uint32_t bits) {
    uint32_t operation = bits >> 20;
    Extension needed = operation == CBO_ZERO ? EXT_ZICBOZ : operation <= CBO_FLUSH ? EXT_ZICBOM : 0;
    return funct3(bits) == 2 && !rd(bits) && extensions & needed ? KIND_CACHE_BLOCK : KIND_ILLEGAL;
}

/* An access to a CSR counts as legal here, whatever its number. */
static inline Kind classify(uint32_t extensions, uint32_t bits) {
    uint32_t function = funct3(bits), variant = bits >> 25;
    switch (opcode(bits)) {
    case OP_LUI:
    case OP_AUIPC:
    case OP_JAL:
        return KIND_BASE;
    case OP_SYSTEM:
        return base_if(function & 3 || bits == ECALL || bits == EBREAK || bits == MRET ||
                       bits == WFI);
    case OP_JALR:
        return base_if(function == 0);
    case OP_BRANCH:
        return base_if(function != 2 && function != 3);
    case OP_LOAD:
        return base_if(function != 3 && function < 6);
    case OP_STORE:
        return base_if(function < 3);
    case OP_ATOMIC:
        return base_if(is_legal_atomic(extensions, bits));
    case OP_FENCE:
        return function < 2 ? KIND_BASE : classify_cache_block(extensions, bits);
    case OP_IMMEDIATE:
        return (function & 3) != 1 || !variant || (function == 5 && variant == VARIANT_ALTERNATE)
                   ? KIND_BASE
                   : classify_bitmanip(extensions, bits);
    case OP_REGISTER:
        if (variant == VARIANT_MULTIPLY) {
            return base_if(extensions & (function < 4 ? EXT_ZMMUL : EXT_M));
        }
        return !variant || (variant == VARIANT_ALTERNATE && (function == 0 || function == 5))
                   ? KIND_BASE
                   : classify_bitmanip(extensions, bits);
    default:
        return is_legal_float(extensions, bits) ? KIND_FLOAT : KIND_ILLEGAL;
    }
}

static inline Instruction decode(uint32_t extensions, uint32_t encoding) {
    uint16_t half = (uint16_t)encoding;
    if (length_of(half) == 4) {
        return (Instruction){encoding, 4, (uint8_t)classify(extensions, encoding), half};
    }
    uint32_t bits = expand_compressed(extensions, half);
    if (!bits && extensions & EXT_ZCMP && (bits = summarise_multiple(half))) {
        return (Instruction){bits, 2, KIND_MULTIPLE, half};
    }
    return (Instruction){bits, 2, (uint8_t)classify(extensions, bits), half};
}

/* An instruction of these extensions whose bits under the mask equal `match`, or -1. No encoding's
 * legality depends on its rd and rs1 fields but by their being zero, so only zero is tried. */
EXPORT int64_t core_find_instruction(uint32_t extensions, uint32_t match, uint32_t mask) {
    uint32_t open = ~mask & (length_of(match) == 2 ? 0xffff : 0xfff0707f), varied = 0;
    do {
        if (decode(extensions, match | varied).kind != KIND_ILLEGAL) {
            return match | varied;
        }
        varied = (varied - open) & open;
    } while (varied);
    return -1;
}
