/* The F and D extensions. The stepper and translated code call the same operations. */
#include <math.h>

#include "core.h"
#include "encoding.h"
#include "ieee.h"

static bool is_fused(uint32_t bits) {
    return (opcode(bits) & ~0xcu) == OP_FMADD;
}

static bool takes_rounding(uint32_t bits) {
    uint32_t operation = bits >> 27;
    return is_fused(bits) || (opcode(bits) == OP_FLOAT &&
                              (operation <= FLOAT_DIVIDE || operation == FLOAT_RESIZE ||
                               operation == FLOAT_SQUARE_ROOT || operation == FLOAT_TO_INTEGER ||
                               operation == FLOAT_FROM_INTEGER));
}

__attribute__((noinline)) bool is_legal_float(uint32_t extensions, uint32_t bits) {
    uint32_t function = funct3(bits), format = field(bits, 26, 25);
    if (opcode(bits) == OP_FLOAT_LOAD || opcode(bits) == OP_FLOAT_STORE) {
        return extensions & (function == 2 ? EXT_F : function == 3 ? EXT_D : 0);
    }
    if (!(extensions & (format == 0   ? EXT_F
                        : format == 1 ? EXT_D
                                      : 0)) ||
        (takes_rounding(bits) && function > AWAY && function != DYNAMIC)) {
        return false;
    }
    if (opcode(bits) != OP_FLOAT) {
        return is_fused(bits);
    }
    switch (bits >> 27) {
    case FLOAT_COPY_SIGN:
    case FLOAT_COMPARE:
        return function <= 2;
    case FLOAT_MIN_MAX:
        return function <= 1;
    case FLOAT_RESIZE:
        return extensions & EXT_D && rs2(bits) == !format;
    case FLOAT_SQUARE_ROOT:
        return !rs2(bits);
    case FLOAT_TO_INTEGER:
    case FLOAT_FROM_INTEGER:
        return rs2(bits) <= 1;
    case FLOAT_MOVE_OUT:
        return !rs2(bits) && (function == 1 || (!function && !format));
    case FLOAT_MOVE_IN:
        return !rs2(bits) && !function && !format;
    default:
        return bits >> 27 <= FLOAT_DIVIDE;
    }
}

SPECIALISED bool is_single(Format format) {
    return format.fraction_bits == SINGLE.fraction_bits;
}

SPECIALISED uint64_t operand(Format format, const Hart *hart, uint32_t number) {
    uint64_t value = hart->f[number];
    return !is_single(format)          ? value
           : value >> 32 == UINT32_MAX ? (uint32_t)value
                                       : nan_of(format);
}

SPECIALISED uint32_t set_result(Format format, Hart *hart, uint32_t bits, uint64_t value) {
    hart->f[rd(bits)] = is_single(format) ? boxed((uint32_t)value) : value;
    return 0;
}

static inline Environment environment_of(Hart *hart, uint32_t bits) {
    return (Environment){funct3(bits) == DYNAMIC ? hart->frm : funct3(bits), &hart->fflags};
}

/* The host's own arithmetic gives the same bits when it rounds to even, and no number is subnormal
 * or beyond. The only flag that could then rise is INEXACT, so that must be up already. */
SPECIALISED bool suits_host(Format format, Environment environment, uint64_t a, uint64_t b) {
    return environment.rounding == TO_EVEN && *environment.flags & INEXACT &&
           !is_subnormal(format, a) && !is_subnormal(format, b);
}

SPECIALISED bool is_ordinary(Format format, uint64_t value) {
    uint64_t least = 2ull << format.fraction_bits;
    return magnitude(format, value) - least < infinity_of(format) - least;
}

typedef union {
    uint32_t bits;
    float number;
} HostSingle;

typedef union {
    uint64_t bits;
    double number;
} HostDouble;

/* For these operations, a single that is worked out as a double is still rightly rounded. */
SPECIALISED double to_host(Format format, uint64_t value) {
    return is_single(format) ? (HostSingle){.bits = (uint32_t)value}.number
                             : (HostDouble){.bits = value}.number;
}

SPECIALISED uint64_t from_host(Format format, double value) {
    return is_single(format) ? (HostSingle){.number = (float)value}.bits
                             : (HostDouble){.number = value}.bits;
}

__attribute__((noinline)) static uint64_t exact_single(Environment environment, uint64_t left,
                                                       uint64_t right, uint64_t addend) {
    return multiply_add(SINGLE, environment, left, right, addend);
}

__attribute__((noinline)) static uint64_t exact_double(Environment environment, uint64_t left,
                                                       uint64_t right, uint64_t addend) {
    return multiply_add(DOUBLE, environment, left, right, addend);
}

SPECIALISED uint32_t arithmetic_of(Format format, uint32_t operation, Hart *hart, uint32_t bits) {
    Environment environment = environment_of(hart, bits);
    uint64_t a = operand(format, hart, rs1(bits)), b = operand(format, hart, rs2(bits));
    b ^= operation == FLOAT_SUBTRACT ? sign_of(format) : 0;
    b = operation == FLOAT_SQUARE_ROOT ? a : b;
    double x = to_host(format, a), y = to_host(format, b);
    uint64_t result = from_host(format, operation == FLOAT_MULTIPLY      ? x * y
                                        : operation == FLOAT_DIVIDE      ? x / y
                                        : operation == FLOAT_SQUARE_ROOT ? __builtin_sqrt(x)
                                                                         : x + y);
    if (__builtin_expect(suits_host(format, environment, a, b) && is_ordinary(format, result), 1)) {
        return set_result(format, hart, bits, result);
    }
    if (operation == FLOAT_DIVIDE) {
        result = divide(format, environment, a, b);
    } else if (operation == FLOAT_SQUARE_ROOT) {
        result = square_root(format, environment, a);
    } else {
        /* A zero of the product's own sign changes nothing. */
        uint64_t one = from_host(format, 1), zero = (a ^ b) & sign_of(format);
        result = (is_single(format) ? exact_single : exact_double)(
            environment, a, operation == FLOAT_MULTIPLY ? b : one,
            operation == FLOAT_MULTIPLY ? zero : b);
    }
    return set_result(format, hart, bits, result);
}

SPECIALISED uint32_t fused_of(Format format, Hart *hart, uint32_t bits) {
    Environment environment = environment_of(hart, bits);
    uint64_t a = operand(format, hart, rs1(bits)) ^ (bits & 8 ? sign_of(format) : 0);
    uint64_t b = operand(format, hart, rs2(bits));
    uint64_t c = operand(format, hart, bits >> 27) ^ (bits & 4 ? sign_of(format) : 0);
    if (suits_host(format, environment, a, b) && !is_subnormal(format, c)) {
        /* Of singles the product is exact, and rounding the sum twice errs only on a tie. */
        double x = to_host(format, a), y = to_host(format, b), z = to_host(format, c);
        double sum = is_single(format) ? x * y + z : fma(x, y, z);
        bool is_tie = is_single(format) && (uint32_t)from_host(DOUBLE, sum) << 3 == 1u << 31;
        if (!is_tie && is_ordinary(format, from_host(format, sum))) {
            return set_result(format, hart, bits, from_host(format, sum));
        }
    }
    return set_result(format, hart, bits,
                      (is_single(format) ? exact_single : exact_double)(environment, a, b, c));
}

SPECIALISED uint32_t class_of(Format format, uint64_t value) {
    if (is_nan(format, value)) {
        return is_signalling(format, value) ? 1 << 8 : 1 << 9;
    }
    uint32_t size = !magnitude(format, value)     ? 0
                    : is_subnormal(format, value) ? 1
                                                  : 2 + is_infinite(format, value);
    return value & sign_of(format) ? 8 >> size : 16 << size;
}

SPECIALISED uint32_t other_of(Format format, Hart *hart, uint32_t bits, uint32_t source) {
    enum { AT_MOST, BELOW, EQUAL };
    uint64_t a = operand(format, hart, rs1(bits)), b = operand(format, hart, rs2(bits));
    uint32_t function = funct3(bits);
    switch (bits >> 27) {
    case FLOAT_COPY_SIGN:
        b = function == 0 ? b : function == 1 ? ~b : a ^ b;
        return set_result(format, hart, bits, magnitude(format, a) | (b & sign_of(format)));
    case FLOAT_MIN_MAX:
        hart->fflags |= is_signalling(format, a) || is_signalling(format, b) ? INVALID : 0;
        a = is_nan(format, a) ? b : a;
        b = is_nan(format, b) ? a : b;
        a = (rank(format, a) < rank(format, b)) != function ? a : b;
        return set_result(format, hart, bits, is_nan(format, a) ? nan_of(format) : a);
    case FLOAT_COMPARE:
        if (is_nan(format, a) || is_nan(format, b)) {
            bool signals =
                function != EQUAL || is_signalling(format, a) || is_signalling(format, b);
            hart->fflags |= signals ? INVALID : 0;
            return 0;
        }
        return a == b || !magnitude(format, a | b)
                   ? function != BELOW
                   : function != EQUAL && rank(format, a) < rank(format, b);
    case FLOAT_RESIZE: {
        Format from = is_single(format) ? DOUBLE : SINGLE;
        a = operand(from, hart, rs1(bits));
        return set_result(format, hart, bits, resize(format, from, environment_of(hart, bits), a));
    }
    case FLOAT_TO_INTEGER:
        return to_integer(format, environment_of(hart, bits), a, !rs2(bits));
    case FLOAT_FROM_INTEGER:
        a = from_integer(format, environment_of(hart, bits),
                         rs2(bits) ? (int64_t)source : (int32_t)source);
        return set_result(format, hart, bits, a);
    case FLOAT_MOVE_OUT:
        return function ? class_of(format, a) : (uint32_t)hart->f[rs1(bits)];
    default:
        return set_result(format, hart, bits, source);
    }
}

#define IN_EACH_FORMAT(name, ...)                                                                  \
    static uint32_t name##_single(Hart *hart, uint32_t bits, uint32_t source) {                    \
        (void)source;                                                                              \
        const Format format = SINGLE;                                                              \
        return __VA_ARGS__;                                                                        \
    }                                                                                              \
    static uint32_t name##_double(Hart *hart, uint32_t bits, uint32_t source) {                    \
        (void)source;                                                                              \
        const Format format = DOUBLE;                                                              \
        return __VA_ARGS__;                                                                        \
    }                                                                                              \
    static const FloatOperation name[] = {name##_single, name##_double}

IN_EACH_FORMAT(additions, arithmetic_of(format, FLOAT_ADD, hart, bits));
IN_EACH_FORMAT(subtractions, arithmetic_of(format, FLOAT_SUBTRACT, hart, bits));
IN_EACH_FORMAT(multiplications, arithmetic_of(format, FLOAT_MULTIPLY, hart, bits));
IN_EACH_FORMAT(divisions, arithmetic_of(format, FLOAT_DIVIDE, hart, bits));
IN_EACH_FORMAT(roots, arithmetic_of(format, FLOAT_SQUARE_ROOT, hart, bits));
IN_EACH_FORMAT(fusions, fused_of(format, hart, bits));
IN_EACH_FORMAT(others, other_of(format, hart, bits, source));

FloatOperation float_operation(uint32_t bits) {
    static const FloatOperation *const basic[] = {additions, subtractions, multiplications,
                                                  divisions};
    const FloatOperation *pair = is_fused(bits)                    ? fusions
                                 : bits >> 27 <= FLOAT_DIVIDE      ? basic[bits >> 27]
                                 : bits >> 27 == FLOAT_SQUARE_ROOT ? roots
                                                                   : others;
    return pair[field(bits, 25, 25)];
}

__attribute__((noinline)) Exit step_float(Core *core, Instruction instruction) {
    Hart *hart = &core->hart;
    uint32_t bits = instruction.bits, source = hart->x[rs1(bits)], flags = hart->fflags;
    if (!(hart->mstatus & STATUS_FS) ||
        (takes_rounding(bits) && environment_of(hart, bits).rounding > AWAY)) {
        return take_exception(core, CAUSE_ILLEGAL, encoding_of(instruction));
    }
    if (opcode(bits) == OP_FLOAT_LOAD || opcode(bits) == OP_FLOAT_STORE) {
        bool is_write = opcode(bits) == OP_FLOAT_STORE;
        uint32_t address = source + (is_write ? s_immediate(bits) : i_immediate(bits));
        return (access_bytes(bits) == 8 ? step_double_access : step_access)(core, instruction,
                                                                            address, is_write);
    }
    uint32_t result = float_operation(bits)(hart, bits, source);
    if (destination(bits) < REGISTER_F0) {
        hart->x[rd(bits)] = result;
    }
    hart->mstatus |= destination(bits) >= REGISTER_F0 || hart->fflags != flags ? STATUS_FS : 0;
    return retire(core, instruction, hart->pc + instruction.length);
}
