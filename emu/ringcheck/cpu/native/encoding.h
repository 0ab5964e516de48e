/* Fields of RV32 instructions (RISC-V unprivileged specification, "Base Instruction Formats"). */
#pragma once

#include <stdint.h>

enum {
    OP_LOAD = 0x03,
    OP_FENCE = 0x0f,
    OP_IMMEDIATE = 0x13,
    OP_AUIPC = 0x17,
    OP_STORE = 0x23,
    OP_ATOMIC = 0x2f,
    OP_REGISTER = 0x33,
    OP_LUI = 0x37,
    OP_BRANCH = 0x63,
    OP_JALR = 0x67,
    OP_JAL = 0x6f,
    OP_SYSTEM = 0x73,
};
enum { REGISTER_RA = 1, REGISTER_SP = 2, REGISTER_A0 = 10, EBREAK = 0x00100073 };

/* The 32-bit equivalent of a 16-bit instruction. An illegal one comes back unchanged. */
uint32_t expand_compressed(uint32_t half);

static inline uint32_t field(uint32_t bits, int high, int low) {
    return bits >> low & ((2u << (high - low)) - 1);
}

static inline uint32_t sign_extend(uint32_t value, int width) {
    return (uint32_t)((int32_t)(value << (32 - width)) >> (32 - width));
}

static inline uint32_t length_of(uint32_t first_byte) {
    return (first_byte & 3) == 3 ? 4 : 2;
}

static inline uint32_t opcode(uint32_t bits) {
    return field(bits, 6, 0);
}

static inline uint32_t rd(uint32_t bits) {
    return field(bits, 11, 7);
}

static inline uint32_t funct3(uint32_t bits) {
    return field(bits, 14, 12);
}

static inline uint32_t rs1(uint32_t bits) {
    return field(bits, 19, 15);
}

static inline uint32_t rs2(uint32_t bits) {
    return field(bits, 24, 20);
}

static inline uint32_t i_immediate(uint32_t bits) {
    return sign_extend(bits >> 20, 12);
}

static inline uint32_t s_immediate(uint32_t bits) {
    return sign_extend(field(bits, 31, 25) << 5 | rd(bits), 12);
}

static inline uint32_t b_immediate(uint32_t bits) {
    return sign_extend(field(bits, 31, 31) << 12 | field(bits, 7, 7) << 11 |
                           field(bits, 30, 25) << 5 | field(bits, 11, 8) << 1,
                       13);
}

static inline uint32_t j_immediate(uint32_t bits) {
    return sign_extend(field(bits, 31, 31) << 20 | field(bits, 19, 12) << 12 |
                           field(bits, 20, 20) << 11 | field(bits, 30, 21) << 1,
                       21);
}

static inline int is_jump(uint32_t bits) {
    return opcode(bits) == OP_BRANCH || opcode(bits) == OP_JAL || opcode(bits) == OP_JALR;
}

/* A branch or `jal` to itself, which changes nothing by running again. */
static inline int targets_itself(uint32_t bits) {
    return (opcode(bits) == OP_BRANCH && !b_immediate(bits)) ||
           (opcode(bits) == OP_JAL && !j_immediate(bits));
}

/* Of a load, a store or an atomic. */
static inline uint32_t access_bytes(uint32_t bits) {
    return 1u << (funct3(bits) & 3);
}

static inline int writes_sp(uint32_t bits) {
    return rd(bits) == REGISTER_SP && opcode(bits) != OP_BRANCH && opcode(bits) != OP_STORE &&
           opcode(bits) != OP_FENCE;
}

/* addi sp, sp, N */
static inline int adjusts_sp(uint32_t bits) {
    return field(bits, 19, 0) == (REGISTER_SP << 15 | REGISTER_SP << 7 | OP_IMMEDIATE);
}
