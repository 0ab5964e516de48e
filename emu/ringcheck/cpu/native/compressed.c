/* The 16-bit instructions of Zca, Zcb, Zcf and Zcd, by expansion to 32 bits. */
#include "core.h"
#include "encoding.h"

enum { ILLEGAL = 0 };
enum { F_ADD = 0, F_SLL = 1, F_WORD = 2, F_DOUBLE = 3, F_XOR = 4, F_SRL = 5, F_OR = 6, F_AND = 7 };

static uint32_t r_type(uint32_t variant, uint32_t function, uint32_t to, uint32_t left,
                       uint32_t right) {
    return i_type(OP_REGISTER, function, to, left, variant << 5 | right);
}

static uint32_t s_type(uint32_t op, uint32_t width, uint32_t base, uint32_t from, uint32_t offset) {
    return i_type(op, width, offset & 31, base, (offset & ~31u) | from);
}

/* Bits 15 to 13 tell the same kinds of load and store apart in quadrants 0 and 2. */
static uint32_t transfer(uint32_t extensions, uint32_t half, uint32_t base, uint32_t data,
                         uint32_t word_offset, uint32_t double_offset) {
    uint32_t kind = field(half, 14, 13), is_store = half >> 15;
    if (kind != 2 && !(extensions & (kind == 1 ? EXT_ZCD : EXT_ZCF))) {
        return ILLEGAL;
    }
    uint32_t width = kind == 1 ? F_DOUBLE : F_WORD,
             offset = kind == 1 ? double_offset : word_offset;
    return is_store ? s_type(kind == 2 ? OP_STORE : OP_FLOAT_STORE, width, base, data, offset)
                    : i_type(kind == 2 ? OP_LOAD : OP_FLOAT_LOAD, width, data, base, offset);
}

static uint32_t narrow_transfer(uint32_t half, uint32_t base, uint32_t data) {
    enum { BYTE, HALF, UNSIGNED = 4 };
    uint32_t even = field(half, 5, 5) << 1, bit_6 = field(half, 6, 6);
    switch (field(half, 12, 10)) {
    case 0: /* c.lbu */
        return i_type(OP_LOAD, BYTE | UNSIGNED, data, base, even | bit_6);
    case 1: /* c.lh, c.lhu */
        return i_type(OP_LOAD, bit_6 ? HALF : HALF | UNSIGNED, data, base, even);
    case 2: /* c.sb */
        return s_type(OP_STORE, BYTE, base, data, even | bit_6);
    case 3: /* c.sh */
        return bit_6 ? ILLEGAL : s_type(OP_STORE, HALF, base, data, even);
    default:
        return ILLEGAL;
    }
}

static uint32_t unary_or_multiply(uint32_t half, uint32_t to) {
    /* c.zext.b, c.sext.b, c.zext.h, c.sext.h and c.not, of x0. */
    static const uint32_t unary[8] = {0x0ff07013, 0x60401013, 0x08004033,
                                      0x60501013, 0,          0xfff04013};
    if (field(half, 6, 5) == 2) {
        return r_type(VARIANT_MULTIPLY, 0, to, to, 8 + field(half, 4, 2));
    }
    uint32_t bits = field(half, 6, 5) == 3 ? unary[field(half, 4, 2)] : ILLEGAL;
    return bits ? bits | to << 15 | to << 7 : ILLEGAL;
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

static uint32_t quadrant_0(uint32_t extensions, uint32_t half) {
    uint32_t base = 8 + field(half, 9, 7), data = 8 + field(half, 4, 2);
    uint32_t offset = field(half, 5, 5) << 6 | field(half, 12, 10) << 3 | field(half, 6, 6) << 2;
    switch (half >> 13) {
    case 0: /* c.addi4spn */
        offset = field(half, 10, 7) << 6 | field(half, 12, 11) << 4 | field(half, 5, 5) << 3 |
                 field(half, 6, 6) << 2;
        return offset ? i_type(OP_IMMEDIATE, F_ADD, data, REGISTER_SP, offset) : ILLEGAL;
    case 4:
        return extensions & EXT_ZCB ? narrow_transfer(half, base, data) : ILLEGAL;
    default: /* c.fld, c.lw, c.flw, and their stores */
        return transfer(extensions, half, base, data, offset,
                        field(half, 6, 5) << 6 | field(half, 12, 10) << 3);
    }
}

static uint32_t arithmetic(uint32_t extensions, uint32_t half) {
    static const uint8_t functions[] = {F_ADD, F_XOR, F_OR, F_AND};
    uint32_t to = 8 + field(half, 9, 7), kind = field(half, 11, 10), which = field(half, 6, 5);
    if (kind == 2) { /* c.andi */
        return i_type(OP_IMMEDIATE, F_AND, to, to, small_immediate(half));
    }
    if (field(half, 12, 12)) {
        return kind == 3 && extensions & EXT_ZCB ? unary_or_multiply(half, to) : ILLEGAL;
    }
    if (kind < 2) { /* c.srli, c.srai */
        return i_type(OP_IMMEDIATE, F_SRL, to, to, kind << 10 | field(half, 6, 2));
    }
    /* c.sub, c.xor, c.or, c.and */
    return r_type(which ? 0 : VARIANT_ALTERNATE, functions[which], to, to, 8 + field(half, 4, 2));
}

static uint32_t quadrant_1(uint32_t extensions, uint32_t half) {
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
        return arithmetic(extensions, half);
    case 5: /* c.j */
        return jump(half, 0);
    default: /* c.beqz, c.bnez */
        return branch_on_zero(half);
    }
}

static uint32_t quadrant_2(uint32_t extensions, uint32_t half) {
    uint32_t to = rd(half), from = field(half, 6, 2), high = field(half, 12, 12);
    switch (half >> 13) {
    case 0: /* c.slli */
        return high ? ILLEGAL : i_type(OP_IMMEDIATE, F_SLL, to, to, from);
    case 1:
    case 2:
    case 3: /* c.fldsp, c.lwsp, c.flwsp */
        return !to && half >> 13 == 2
                   ? ILLEGAL
                   : transfer(extensions, half, REGISTER_SP, to,
                              field(half, 3, 2) << 6 | high << 5 | field(half, 6, 4) << 2,
                              field(half, 4, 2) << 6 | high << 5 | field(half, 6, 5) << 3);
    case 4:
        if (from) { /* c.add, c.mv */
            return r_type(0, F_ADD, to, high ? to : 0, from);
        }
        if (to) { /* c.jalr, c.jr */
            return i_type(OP_JALR, 0, high ? REGISTER_RA : 0, to, 0);
        }
        return high ? EBREAK : ILLEGAL;
    default: /* c.fsdsp, c.swsp, c.fswsp */
        return transfer(extensions, half, REGISTER_SP, from,
                        field(half, 8, 7) << 6 | field(half, 12, 9) << 2,
                        field(half, 9, 7) << 6 | field(half, 12, 10) << 3);
    }
}

uint32_t expand_compressed(uint32_t extensions, uint32_t half) {
    if (!(extensions & EXT_ZCA)) {
        return ILLEGAL;
    }
    return (half & 2 ? quadrant_2 : half & 1 ? quadrant_1 : quadrant_0)(extensions, half);
}
