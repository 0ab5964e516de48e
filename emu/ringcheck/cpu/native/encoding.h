/* Fields of RV32 instructions (RISC-V unprivileged specification, "Base Instruction Formats"). */
#pragma once

#include <stdint.h>

enum {
    OP_LOAD = 0x03,
    OP_FLOAT_LOAD = 0x07,
    OP_FENCE = 0x0f,
    OP_IMMEDIATE = 0x13,
    OP_AUIPC = 0x17,
    OP_STORE = 0x23,
    OP_FLOAT_STORE = 0x27,
    OP_ATOMIC = 0x2f,
    OP_REGISTER = 0x33,
    OP_LUI = 0x37,
    OP_FMADD = 0x43,
    OP_FMSUB = 0x47,
    OP_FNMSUB = 0x4b,
    OP_FNMADD = 0x4f,
    OP_FLOAT = 0x53,
    OP_BRANCH = 0x63,
    OP_JALR = 0x67,
    OP_JAL = 0x6f,
    OP_SYSTEM = 0x73,
};
enum { REGISTER_RA = 1, REGISTER_SP = 2, REGISTER_GP = 3 };
enum { REGISTER_A0 = 10, REGISTER_A1 = 11, REGISTER_A7 = 17, REGISTER_F0 = 32 };
enum { ECALL = 0x00000073, EBREAK = 0x00100073, MRET = 0x30200073, WFI = 0x10500073 };
enum { VARIANT_MULTIPLY = 1, VARIANT_ALTERNATE = 0x20 };
/* The top five bits of OP_FLOAT. */
enum {
    FLOAT_ADD = 0x00,
    FLOAT_SUBTRACT = 0x01,
    FLOAT_MULTIPLY = 0x02,
    FLOAT_DIVIDE = 0x03,
    FLOAT_COPY_SIGN = 0x04,
    FLOAT_MIN_MAX = 0x05,
    FLOAT_RESIZE = 0x08,
    FLOAT_SQUARE_ROOT = 0x0b,
    FLOAT_COMPARE = 0x14,
    FLOAT_TO_INTEGER = 0x18,
    FLOAT_FROM_INTEGER = 0x1a,
    FLOAT_MOVE_OUT = 0x1c,
    FLOAT_MOVE_IN = 0x1e,
};
/* The top five bits of OP_ATOMIC. */
typedef enum {
    AMO_ADD = 0x00,
    AMO_SWAP = 0x01,
    LOAD_RESERVED = 0x02,
    STORE_CONDITIONAL = 0x03,
    AMO_XOR = 0x04,
    AMO_OR = 0x08,
    AMO_AND = 0x0c,
    AMO_MIN = 0x10,
    AMO_MAX = 0x14,
    AMO_MINU = 0x18,
    AMO_MAXU = 0x1c,
} Atomic;
/* The immediate of OP_FENCE with a funct3 of 2. */
enum { CBO_INVALIDATE = 0, CBO_CLEAN = 1, CBO_FLUSH = 2, CBO_ZERO = 4 };

enum {
    CSR_FFLAGS = 0x001,
    CSR_FRM = 0x002,
    CSR_FCSR = 0x003,
    CSR_MSTATUS = 0x300,
    CSR_MISA = 0x301,
    CSR_MIE = 0x304,
    CSR_MTVEC = 0x305,
    CSR_MCOUNTEREN = 0x306,
    CSR_MTVT = 0x307,
    CSR_MENVCFG = 0x30a,
    CSR_MCOUNTINHIBIT = 0x320,
    CSR_MSCRATCH = 0x340,
    CSR_MEPC = 0x341,
    CSR_MCAUSE = 0x342,
    CSR_MTVAL = 0x343,
    CSR_MIP = 0x344,
    CSR_MNXTI = 0x345,
    CSR_OLD_MINTSTATUS = 0x346,
    CSR_MINTTHRESH = 0x347,
    CSR_MSCRATCHCSW = 0x348,
    CSR_MSCRATCHCSWL = 0x349,
    CSR_PMPCFG = 0x3a0,
    CSR_PMPADDR = 0x3b0,
    CSR_MSECCFG = 0x747,
    CSR_TSELECT = 0x7a0,
    CSR_TDATA1 = 0x7a1,
    CSR_TDATA2 = 0x7a2,
    CSR_TINFO = 0x7a4,
    CSR_MCYCLE = 0xb00,
    CSR_MINSTRET = 0xb02,
    CSR_CYCLE = 0xc00,
    CSR_TIME = 0xc01,
    CSR_INSTRET = 0xc02,
    CSR_MINTSTATUS = 0xfb1,
    CSR_HIGH_HALF = 0x80,
};
enum { ENABLE_INVALIDATE = 3 << 4, ENABLE_CLEAN = 1 << 6, ENABLE_ZERO = 1 << 7 }; /* in menvcfg */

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

/* It always goes elsewhere, but by no edge of its own. */
static inline int changes_mode(uint32_t bits) {
    return bits == ECALL || bits == MRET;
}

static inline int is_call(uint32_t bits) {
    return (opcode(bits) == OP_JAL || opcode(bits) == OP_JALR) && rd(bits) == REGISTER_RA;
}

static inline int is_return(uint32_t bits) {
    return opcode(bits) == OP_JALR && !rd(bits) && rs1(bits) == REGISTER_RA;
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

static inline uint32_t i_type(uint32_t op, uint32_t function, uint32_t to, uint32_t from,
                              uint32_t value) {
    return value << 20 | from << 15 | function << 12 | to << 7 | op;
}

/* The register that it writes, or 0. Floating-point registers count from REGISTER_F0. */
static inline uint32_t destination(uint32_t bits) {
    switch (opcode(bits)) {
    case OP_BRANCH:
    case OP_STORE:
    case OP_FLOAT_STORE:
    case OP_FENCE:
        return 0;
    case OP_FLOAT:
        if (bits >> 27 == FLOAT_COMPARE || bits >> 27 == FLOAT_TO_INTEGER ||
            bits >> 27 == FLOAT_MOVE_OUT) {
            return rd(bits);
        }
        return REGISTER_F0 + rd(bits);
    case OP_FLOAT_LOAD:
    case OP_FMADD:
    case OP_FMSUB:
    case OP_FNMSUB:
    case OP_FNMADD:
        return REGISTER_F0 + rd(bits);
    default:
        return rd(bits);
    }
}

static inline int writes_sp(uint32_t bits) {
    return rd(bits) == REGISTER_SP && destination(bits) == REGISTER_SP;
}

/* addi sp, sp, N */
static inline int adjusts_sp(uint32_t bits) {
    return field(bits, 19, 0) == (REGISTER_SP << 15 | REGISTER_SP << 7 | OP_IMMEDIATE);
}
