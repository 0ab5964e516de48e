/* The "C" extension, by expansion to the base encodings. */
#include "encoding.h"

enum { ILLEGAL = 0, ALTERNATE = 0x20 };
enum { F_ADD = 0, F_SLL = 1, F_WORD = 2, F_XOR = 4, F_SRL = 5, F_OR = 6, F_AND = 7 };

static uint32_t i_type(uint32_t op, uint32_t function, uint32_t to, uint32_t from, uint32_t value) {
    return value << 20 | from << 15 | function << 12 | to << 7 | op;
}

static uint32_t r_type(uint32_t variant, uint32_t function, uint32_t to, uint32_t left,
                       uint32_t right) {
    return i_type(OP_REGISTER, function, to, left, variant << 5 | right);
}

static uint32_t store_word(uint32_t base, uint32_t from, uint32_t offset) {
    return i_type(OP_STORE, F_WORD, offset & 31, base, (offset & ~31u) | from);
}

static uint32_t jump(uint32_t half, uint32_t link) {
    uint32_t offset =
        sign_extend(field(half, 12, 12) << 11 | field(half, 8, 8) << 10 | field(half, 10, 9) << 8 |
                        field(half, 6, 6) << 7 | field(half, 7, 7) << 6 | field(half, 2, 2) << 5 |
                        field(half, 11, 11) << 4 | field(half, 5, 3) << 1,
                    12);
    return field(offset, 20, 20) << 31 | field(offset, 10, 1) << 21 | field(offset, 11, 11) << 20 |
           field(offset, 19, 12) << 12 | link << 7 | OP_JAL;
}

static uint32_t branch_on_zero(uint32_t half) {
    uint32_t offset =
        sign_extend(field(half, 12, 12) << 8 | field(half, 6, 5) << 6 | field(half, 2, 2) << 5 |
                        field(half, 11, 10) << 3 | field(half, 4, 3) << 1,
                    9);
    return field(offset, 12, 12) << 31 | field(offset, 10, 5) << 25 |
           (8 + field(half, 9, 7)) << 15 | field(half, 13, 13) << 12 | field(offset, 4, 1) << 8 |
           field(offset, 11, 11) << 7 | OP_BRANCH;
}

static uint32_t small_immediate(uint32_t half) {
    return sign_extend(field(half, 12, 12) << 5 | field(half, 6, 2), 6);
}

static uint32_t quadrant_0(uint32_t half) {
    uint32_t base = 8 + field(half, 9, 7), data = 8 + field(half, 4, 2);
    uint32_t offset = field(half, 5, 5) << 6 | field(half, 12, 10) << 3 | field(half, 6, 6) << 2;
    switch (half >> 13) {
    case 0: /* c.addi4spn */
        offset = field(half, 10, 7) << 6 | field(half, 12, 11) << 4 | field(half, 5, 5) << 3 |
                 field(half, 6, 6) << 2;
        return offset ? i_type(OP_IMMEDIATE, F_ADD, data, REGISTER_SP, offset) : ILLEGAL;
    case 2: /* c.lw */
        return i_type(OP_LOAD, F_WORD, data, base, offset);
    case 6: /* c.sw */
        return store_word(base, data, offset);
    default:
        return ILLEGAL;
    }
}

static uint32_t arithmetic(uint32_t half) {
    static const uint8_t functions[] = {F_ADD, F_XOR, F_OR, F_AND};
    uint32_t to = 8 + field(half, 9, 7), kind = field(half, 11, 10), which = field(half, 6, 5);
    if (kind == 2) { /* c.andi */
        return i_type(OP_IMMEDIATE, F_AND, to, to, small_immediate(half));
    }
    if (field(half, 12, 12)) {
        return ILLEGAL;
    }
    if (kind < 2) { /* c.srli, c.srai */
        return i_type(OP_IMMEDIATE, F_SRL, to, to, kind << 10 | field(half, 6, 2));
    }
    /* c.sub, c.xor, c.or, c.and */
    return r_type(which ? 0 : ALTERNATE, functions[which], to, to, 8 + field(half, 4, 2));
}

static uint32_t quadrant_1(uint32_t half) {
    uint32_t to = rd(half), value = small_immediate(half);
    switch (half >> 13) {
    case 0: /* c.addi */
        return i_type(OP_IMMEDIATE, F_ADD, to, to, value);
    case 1: /* c.jal */
        return jump(half, REGISTER_RA);
    case 2: /* c.li */
        return i_type(OP_IMMEDIATE, F_ADD, to, 0, value);
    case 3:
        if (to != REGISTER_SP) { /* c.lui */
            return value ? value << 12 | to << 7 | OP_LUI : ILLEGAL;
        }
        /* c.addi16sp */
        value =
            sign_extend(field(half, 12, 12) << 9 | field(half, 4, 3) << 7 | field(half, 5, 5) << 6 |
                            field(half, 2, 2) << 5 | field(half, 6, 6) << 4,
                        10);
        return value ? i_type(OP_IMMEDIATE, F_ADD, to, to, value) : ILLEGAL;
    case 4:
        return arithmetic(half);
    case 5: /* c.j */
        return jump(half, 0);
    default: /* c.beqz, c.bnez */
        return branch_on_zero(half);
    }
}

static uint32_t quadrant_2(uint32_t half) {
    uint32_t to = rd(half), from = field(half, 6, 2), high = field(half, 12, 12);
    switch (half >> 13) {
    case 0: /* c.slli */
        return high ? ILLEGAL : i_type(OP_IMMEDIATE, F_SLL, to, to, from);
    case 2: { /* c.lwsp */
        uint32_t offset = field(half, 3, 2) << 6 | high << 5 | field(half, 6, 4) << 2;
        return to ? i_type(OP_LOAD, F_WORD, to, REGISTER_SP, offset) : ILLEGAL;
    }
    case 4:
        if (from) { /* c.add, c.mv */
            return r_type(0, F_ADD, to, high ? to : 0, from);
        }
        if (to) { /* c.jalr, c.jr */
            return i_type(OP_JALR, 0, high ? REGISTER_RA : 0, to, 0);
        }
        return high ? EBREAK : ILLEGAL;
    case 6: /* c.swsp */
        return store_word(REGISTER_SP, from, field(half, 8, 7) << 6 | field(half, 12, 9) << 2);
    default:
        return ILLEGAL;
    }
}

uint32_t expand_compressed(uint32_t half) {
    uint32_t bits = half & 2 ? quadrant_2(half) : half & 1 ? quadrant_1(half) : quadrant_0(half);
    return bits == ILLEGAL ? half : bits;
}
