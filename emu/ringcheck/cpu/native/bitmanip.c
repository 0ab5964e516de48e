/* Zba, Zbb, Zbc, Zbs, Zbkb, Zbkc, Zbkx and Zicond. */
#include "core.h"
#include "encoding.h"

typedef struct {
    uint32_t match, mask;
    Extension extensions; /* any of them */
    Kind kind;
} BitEncoding;

#define BINARY(op, variant, function) (variant) << 25 | (function) << 12 | (op), 0xfe00707f
#define UNARY(op, immediate, function) (immediate) << 20 | (function) << 12 | (op), 0xfff0707f

static const BitEncoding bit_encodings[] = {
    {BINARY(OP_REGISTER, 0x10, 2), EXT_ZBA, KIND_SHIFT_ADD},
    {BINARY(OP_REGISTER, 0x10, 4), EXT_ZBA, KIND_SHIFT_ADD},
    {BINARY(OP_REGISTER, 0x10, 6), EXT_ZBA, KIND_SHIFT_ADD},
    {BINARY(OP_REGISTER, 0x20, 7), EXT_ZBB | EXT_ZBKB, KIND_ANDN},
    {BINARY(OP_REGISTER, 0x20, 6), EXT_ZBB | EXT_ZBKB, KIND_ORN},
    {BINARY(OP_REGISTER, 0x20, 4), EXT_ZBB | EXT_ZBKB, KIND_XNOR},
    {BINARY(OP_REGISTER, 0x30, 1), EXT_ZBB | EXT_ZBKB, KIND_ROL},
    {BINARY(OP_REGISTER, 0x30, 5), EXT_ZBB | EXT_ZBKB, KIND_ROR},
    {BINARY(OP_IMMEDIATE, 0x30, 5), EXT_ZBB | EXT_ZBKB, KIND_ROR},
    {UNARY(OP_IMMEDIATE, 0x698, 5), EXT_ZBB | EXT_ZBKB, KIND_REV8},
    {UNARY(OP_IMMEDIATE, 0x600, 1), EXT_ZBB, KIND_CLZ},
    {UNARY(OP_IMMEDIATE, 0x601, 1), EXT_ZBB, KIND_CTZ},
    {UNARY(OP_IMMEDIATE, 0x602, 1), EXT_ZBB, KIND_CPOP},
    {UNARY(OP_IMMEDIATE, 0x604, 1), EXT_ZBB, KIND_SEXT_B},
    {UNARY(OP_IMMEDIATE, 0x605, 1), EXT_ZBB, KIND_SEXT_H},
    {UNARY(OP_IMMEDIATE, 0x287, 5), EXT_ZBB, KIND_ORC_B},
    {UNARY(OP_REGISTER, 0x080, 4), EXT_ZBB, KIND_PACK}, /* zext.h */
    {BINARY(OP_REGISTER, 0x05, 4), EXT_ZBB, KIND_MIN},
    {BINARY(OP_REGISTER, 0x05, 5), EXT_ZBB, KIND_MINU},
    {BINARY(OP_REGISTER, 0x05, 6), EXT_ZBB, KIND_MAX},
    {BINARY(OP_REGISTER, 0x05, 7), EXT_ZBB, KIND_MAXU},
    {BINARY(OP_REGISTER, 0x24, 1), EXT_ZBS, KIND_BCLR},
    {BINARY(OP_IMMEDIATE, 0x24, 1), EXT_ZBS, KIND_BCLR},
    {BINARY(OP_REGISTER, 0x24, 5), EXT_ZBS, KIND_BEXT},
    {BINARY(OP_IMMEDIATE, 0x24, 5), EXT_ZBS, KIND_BEXT},
    {BINARY(OP_REGISTER, 0x34, 1), EXT_ZBS, KIND_BINV},
    {BINARY(OP_IMMEDIATE, 0x34, 1), EXT_ZBS, KIND_BINV},
    {BINARY(OP_REGISTER, 0x14, 1), EXT_ZBS, KIND_BSET},
    {BINARY(OP_IMMEDIATE, 0x14, 1), EXT_ZBS, KIND_BSET},
    {BINARY(OP_REGISTER, 0x04, 4), EXT_ZBKB, KIND_PACK},
    {BINARY(OP_REGISTER, 0x04, 7), EXT_ZBKB, KIND_PACKH},
    {UNARY(OP_IMMEDIATE, 0x687, 5), EXT_ZBKB, KIND_BREV8},
    {UNARY(OP_IMMEDIATE, 0x08f, 1), EXT_ZBKB, KIND_ZIP},
    {UNARY(OP_IMMEDIATE, 0x08f, 5), EXT_ZBKB, KIND_UNZIP},
    {BINARY(OP_REGISTER, 0x05, 1), EXT_ZBC | EXT_ZBKC, KIND_CLMUL},
    {BINARY(OP_REGISTER, 0x05, 2), EXT_ZBC, KIND_CLMULR},
    {BINARY(OP_REGISTER, 0x05, 3), EXT_ZBC | EXT_ZBKC, KIND_CLMULH},
    {BINARY(OP_REGISTER, 0x14, 2), EXT_ZBKX, KIND_XPERM4},
    {BINARY(OP_REGISTER, 0x14, 4), EXT_ZBKX, KIND_XPERM8},
    {BINARY(OP_REGISTER, 0x07, 5), EXT_ZICOND, KIND_CZERO_EQZ},
    {BINARY(OP_REGISTER, 0x07, 7), EXT_ZICOND, KIND_CZERO_NEZ},
};

__attribute__((noinline)) Kind classify_bitmanip(uint32_t extensions, uint32_t bits) {
    for (size_t i = 0; i < sizeof bit_encodings / sizeof *bit_encodings; i++) {
        const BitEncoding *each = &bit_encodings[i];
        if ((bits & each->mask) == each->match && extensions & each->extensions) {
            return each->kind;
        }
    }
    return KIND_ILLEGAL;
}

static uint64_t carryless_product(uint32_t left, uint32_t right) {
    uint64_t product = 0;
    for (; right; right &= right - 1) {
        product ^= (uint64_t)left << __builtin_ctz(right);
    }
    return product;
}

static uint32_t shuffle(uint32_t value, bool interleaves) {
    uint32_t result = 0;
    for (uint32_t apart = 0; apart < 32; apart++) {
        uint32_t together = apart % 16 * 2 + apart / 16;
        result |= interleaves ? (value >> apart & 1) << together : (value >> together & 1) << apart;
    }
    return result;
}

static uint32_t look_up(uint32_t table, uint32_t indices, uint32_t width) {
    uint32_t result = 0, mask = (1u << width) - 1;
    for (uint32_t at = 0; at < 32; at += width) {
        uint32_t from = (indices >> at & mask) * width;
        result |= from < 32 ? (table >> from & mask) << at : 0;
    }
    return result;
}

__attribute__((noinline)) uint32_t manipulate_bits(Kind kind, uint32_t bits, uint32_t left,
                                                   uint32_t right) {
    uint32_t bit = 1u << (right & 31);
    switch (kind) {
    case KIND_SHIFT_ADD:
        return (left << funct3(bits) / 2) + right;
    case KIND_ANDN:
        return left & ~right;
    case KIND_ORN:
        return left | ~right;
    case KIND_XNOR:
        return ~(left ^ right);
    case KIND_CLZ:
        return left ? (uint32_t)__builtin_clz(left) : 32;
    case KIND_CTZ:
        return left ? (uint32_t)__builtin_ctz(left) : 32;
    case KIND_CPOP:
        return (uint32_t)__builtin_popcount(left);
    case KIND_MIN:
    case KIND_MAX:
        return ((int32_t)left < (int32_t)right) == (kind == KIND_MIN) ? left : right;
    case KIND_MINU:
    case KIND_MAXU:
        return (left < right) == (kind == KIND_MINU) ? left : right;
    case KIND_SEXT_B:
        return sign_extend(left, 8);
    case KIND_SEXT_H:
        return sign_extend(left, 16);
    case KIND_ROL:
        return __builtin_rotateleft32(left, right);
    case KIND_ROR:
        return __builtin_rotateright32(left, right);
    case KIND_ORC_B:
        return ((((left & 0x7f7f7f7f) + 0x7f7f7f7f) | left) >> 7 & 0x01010101) * 0xff;
    case KIND_REV8:
        return __builtin_bswap32(left);
    case KIND_BCLR:
        return left & ~bit;
    case KIND_BEXT:
        return (left & bit) != 0;
    case KIND_BINV:
        return left ^ bit;
    case KIND_BSET:
        return left | bit;
    case KIND_PACK:
        return right << 16 | (left & 0xffff);
    case KIND_PACKH:
        return (right & 0xff) << 8 | (left & 0xff);
    case KIND_BREV8:
        return __builtin_bswap32(__builtin_bitreverse32(left));
    case KIND_ZIP:
    case KIND_UNZIP:
        return shuffle(left, kind == KIND_ZIP);
    case KIND_CLMUL:
        return (uint32_t)carryless_product(left, right);
    case KIND_CLMULR:
        return (uint32_t)(carryless_product(left, right) >> 31);
    case KIND_CLMULH:
        return (uint32_t)(carryless_product(left, right) >> 32);
    case KIND_XPERM4:
        return look_up(left, right, 4);
    case KIND_XPERM8:
        return look_up(left, right, 8);
    default:
        return (right != 0) == (kind == KIND_CZERO_EQZ) ? left : 0;
    }
}
