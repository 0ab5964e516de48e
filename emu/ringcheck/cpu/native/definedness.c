/* Which bits of a result depend on bits that were never written. */
#include "core.h"
#include "encoding.h"

static uint32_t all_if(bool holds) {
    return holds ? UINT32_MAX : 0;
}

bool is_undecided(uint32_t function, uint32_t left, uint32_t left_undefined, uint32_t right,
                  uint32_t right_undefined) {
    uint32_t either = left_undefined | right_undefined;
    if (function < 4) {
        return either && !((left ^ right) & ~either);
    }
    uint32_t bias = function < 6 ? 1u << 31 : 0;
    left ^= bias;
    right ^= bias;
    return (left | left_undefined) >= (right & ~right_undefined) &&
           (left & ~left_undefined) < (right | right_undefined);
}

static uint32_t undefined_and(uint32_t left, uint32_t left_undefined, uint32_t right,
                              uint32_t right_undefined) {
    return (left_undefined | right_undefined) & (left | left_undefined) & (right | right_undefined);
}

static uint32_t undefined_bitmanip(Instruction instruction, uint32_t left, uint32_t left_undefined,
                                   uint32_t right, uint32_t right_undefined) {
    Kind kind = instruction.kind;
    uint32_t bits = instruction.bits, moved;
    switch (kind) {
    case KIND_ANDN:
        return undefined_and(left, left_undefined, ~right, right_undefined);
    case KIND_ORN:
        return undefined_and(~left, left_undefined, right, right_undefined);
    case KIND_XNOR:
    case KIND_BINV:
        return left_undefined | right_undefined;
    case KIND_BSET:
        return manipulate_bits(KIND_BCLR, bits, left_undefined, right) | all_if(right_undefined);
    case KIND_PACK:
    case KIND_PACKH:
        return manipulate_bits(kind, bits, left_undefined, right_undefined);
    case KIND_SHIFT_ADD:
        moved = manipulate_bits(kind, bits, left_undefined, 0) | right_undefined;
        return moved | -moved;
    case KIND_CZERO_EQZ:
    case KIND_CZERO_NEZ:
        return manipulate_bits(kind, bits, left_undefined, right) |
               all_if(is_undecided(0, right, right_undefined, 0, 0));
    case KIND_CLZ:
    case KIND_CTZ: /* as in a search for the end of a string */
        return all_if(manipulate_bits(kind, bits, left | left_undefined, right) !=
                      manipulate_bits(kind, bits, left & ~left_undefined, right));
    case KIND_ORC_B:
        return manipulate_bits(kind, bits, left_undefined, right) &
               ~manipulate_bits(kind, bits, left & ~left_undefined, right);
    case KIND_SEXT_B:
    case KIND_SEXT_H:
    case KIND_ROL:
    case KIND_ROR:
    case KIND_REV8:
    case KIND_BCLR:
    case KIND_BEXT:
    case KIND_BREV8:
    case KIND_ZIP:
    case KIND_UNZIP:
        return manipulate_bits(kind, bits, left_undefined, right) | all_if(right_undefined);
    default:
        return UINT32_MAX;
    }
}

/* Some bit of an operand is undefined. For an immediate, `right` is its value. */
uint32_t undefined_result(Instruction instruction, uint32_t left, uint32_t left_undefined,
                          uint32_t right, uint32_t right_undefined) {
    uint32_t bits = instruction.bits, either = left_undefined | right_undefined;
    bool has_registers = opcode(bits) == OP_REGISTER, alternate = bits >> 25 == VARIANT_ALTERNATE;
    if (instruction.kind != KIND_BASE) {
        return undefined_bitmanip(instruction, left, left_undefined,
                                  has_registers ? right : rs2(bits), right_undefined);
    }
    if (has_registers && bits >> 25 == VARIANT_MULTIPLY) {
        bool has_zero = !(left | left_undefined) || !(right | right_undefined);
        return has_zero ? 0 : funct3(bits) ? UINT32_MAX : either | -either;
    }
    uint32_t left_low = left & ~left_undefined, left_high = left | left_undefined;
    uint32_t right_low = right & ~right_undefined, right_high = right | right_undefined;
    switch (funct3(bits)) {
    case 0:
        return either |
               (has_registers && alternate ? (left_low - right_high) ^ (left_high - right_low)
                                           : (left_low + right_low) ^ (left_high + right_high));
    case 1:
        return left_undefined << (right & 31) | all_if(right_undefined & 31);
    case 2:
    case 3:
        return is_undecided(2 * funct3(bits), left, left_undefined, right, right_undefined);
    case 4:
        return either;
    case 5:
        return (alternate ? (uint32_t)((int32_t)left_undefined >> (right & 31))
                          : left_undefined >> (right & 31)) |
               all_if(right_undefined & 31);
    case 6:
        return undefined_and(~left, left_undefined, ~right, right_undefined);
    default:
        return undefined_and(left, left_undefined, right, right_undefined);
    }
}
