/* IEEE 754 arithmetic in integers, with RISC-V's choices: one NaN comes out, and tininess is judged
 * after rounding. Each function is inlined for a constant format. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SPECIALISED static inline __attribute__((always_inline))

typedef unsigned __int128 Wide;
typedef enum { TO_EVEN, TO_ZERO, DOWNWARD, UPWARD, AWAY, DYNAMIC = 7 } Rounding;
enum { INEXACT = 1, UNDERFLOWED = 2, OVERFLOWED = 4, DIVIDED_BY_ZERO = 8, INVALID = 16 };
enum { LEAD = 62 };

typedef struct {
    int fraction_bits, exponent_bits;
} Format;
#define SINGLE ((Format){23, 8})
#define DOUBLE ((Format){52, 11})

typedef struct {
    Rounding rounding;
    uint32_t *flags;
} Environment;

/* A finite number is `significand` times 2 to the power of `exponent` - LEAD. Bit LEAD is its
 * first, unless it is zero. */
typedef struct {
    uint64_t significand;
    int exponent;
    bool is_negative;
} Unpacked;

SPECIALISED uint64_t sign_of(Format format) {
    return 1ull << (format.fraction_bits + format.exponent_bits);
}

SPECIALISED uint64_t infinity_of(Format format) {
    return sign_of(format) - (1ull << format.fraction_bits);
}

SPECIALISED uint64_t nan_of(Format format) {
    return infinity_of(format) | 1ull << (format.fraction_bits - 1);
}

SPECIALISED uint64_t magnitude(Format format, uint64_t value) {
    return value & (sign_of(format) - 1);
}

SPECIALISED int bias_of(Format format) {
    return (1 << (format.exponent_bits - 1)) - 1;
}

SPECIALISED bool is_nan(Format format, uint64_t value) {
    return magnitude(format, value) > infinity_of(format);
}

SPECIALISED bool is_signalling(Format format, uint64_t value) {
    return is_nan(format, value) && magnitude(format, value) < nan_of(format);
}

SPECIALISED bool is_infinite(Format format, uint64_t value) {
    return magnitude(format, value) == infinity_of(format);
}

SPECIALISED bool is_subnormal(Format format, uint64_t value) {
    return magnitude(format, value) - 1 < (1ull << format.fraction_bits) - 1;
}

SPECIALISED uint64_t not_a_number(Format format, Environment environment, bool is_invalid) {
    *environment.flags |= is_invalid ? INVALID : 0;
    return nan_of(format);
}

SPECIALISED Unpacked unpack(Format format, uint64_t value) {
    int field = (int)(magnitude(format, value) >> format.fraction_bits);
    uint64_t one = 1ull << format.fraction_bits, digits = (value & (one - 1)) | (field ? one : 0);
    int shift = field || !digits ? LEAD - format.fraction_bits : __builtin_clzll(digits) - 1;
    int exponent = (field ? field : 1) - bias_of(format) + LEAD - format.fraction_bits - shift;
    return (Unpacked){digits << shift, exponent, (value & sign_of(format)) != 0};
}

/* Any bits that are lost leave a 1 in the last place. */
static inline Wide shift_sticky(Wide value, int count) {
    return count > 127 ? value != 0 : value >> count | (value >> count << count != value);
}

/* Drop the last `count` bits. */
SPECIALISED uint64_t round_off(uint64_t digits, int count, bool is_negative, Rounding rounding) {
    uint64_t half = 1ull << (count - 1), mask = 2 * half - 1;
    uint64_t increment = rounding == TO_EVEN ? half - 1 + (digits >> count & 1)
                         : rounding == AWAY  ? half
                         : rounding == (is_negative ? DOWNWARD : UPWARD) ? mask
                                                                         : 0;
    return (digits + increment) >> count;
}

/* The number is `digits`, which is not zero, times 2 to the power of `scale`. */
SPECIALISED uint64_t pack(Format format, Environment environment, bool is_negative, Wide digits,
                          int scale) {
    uint64_t high = (uint64_t)(digits >> 64), sign = is_negative ? sign_of(format) : 0;
    int first = high ? 127 - __builtin_clzll(high) : 63 - __builtin_clzll((uint64_t)digits);
    uint64_t significand = first > LEAD ? (uint64_t)shift_sticky(digits, first - LEAD)
                                        : (uint64_t)digits << (LEAD - first);
    int field = scale + first + bias_of(format), spare = LEAD - format.fraction_bits;
    Rounding rounding = environment.rounding;
    uint32_t if_inexact = INEXACT;
    if (field <= 0) {
        bool carries =
            round_off(significand, spare, is_negative, rounding) >> (format.fraction_bits + 1);
        if_inexact |= field < 0 || !carries ? UNDERFLOWED : 0;
        significand = (uint64_t)shift_sticky(significand, 1 - field);
        field = 1;
    }
    *environment.flags |= significand & ((1ull << spare) - 1) ? if_inexact : 0;
    /* The leading digit, and any carry out of it, add to the exponent's field. */
    uint64_t result = ((uint64_t)(field - 1) << format.fraction_bits) +
                      round_off(significand, spare, is_negative, rounding);
    if (field > 2 * bias_of(format) || result >= infinity_of(format)) {
        *environment.flags |= OVERFLOWED | INEXACT;
        bool stays_finite = rounding == TO_ZERO || rounding == (is_negative ? UPWARD : DOWNWARD);
        result = infinity_of(format) - stays_finite;
    }
    return sign | result;
}

/* left * right + addend, rounded once. */
SPECIALISED uint64_t multiply_add(Format format, Environment environment, uint64_t left,
                                  uint64_t right, uint64_t addend) {
    uint64_t sign = (left ^ right) & sign_of(format);
    bool is_opposed = sign != (addend & sign_of(format));
    bool has_zero = !magnitude(format, left) || !magnitude(format, right);
    bool has_infinity = is_infinite(format, left) || is_infinite(format, right);
    if (is_nan(format, left) || is_nan(format, right) || is_nan(format, addend)) {
        return not_a_number(format, environment,
                            is_signalling(format, left) || is_signalling(format, right) ||
                                is_signalling(format, addend) || (has_zero && has_infinity));
    }
    if (has_infinity) {
        return has_zero || (is_opposed && is_infinite(format, addend))
                   ? not_a_number(format, environment, true)
                   : sign | infinity_of(format);
    }
    uint64_t cancelled = environment.rounding == DOWNWARD ? sign_of(format) : 0;
    if (has_zero || is_infinite(format, addend)) {
        return is_opposed && !magnitude(format, addend) ? cancelled : addend;
    }
    Unpacked a = unpack(format, left), b = unpack(format, right), c = unpack(format, addend);
    /* Both end in zeros, so where most digits cancel, the shift has lost none. */
    Wide product = (Wide)a.significand * b.significand, other = (Wide)c.significand << LEAD;
    int exponent = a.exponent + b.exponent;
    if (other && c.exponent > exponent) {
        product = shift_sticky(product, c.exponent - exponent);
        exponent = c.exponent;
    } else if (other) {
        other = shift_sticky(other, exponent - c.exponent);
    }
    Wide sum = !is_opposed ? product + other : product > other ? product - other : other - product;
    bool is_negative = other > product ? c.is_negative : sign != 0;
    return sum ? pack(format, environment, is_negative, sum, exponent - 2 * LEAD) : cancelled;
}

SPECIALISED uint64_t divide(Format format, Environment environment, uint64_t left, uint64_t right) {
    uint64_t sign = (left ^ right) & sign_of(format);
    if (is_nan(format, left) || is_nan(format, right)) {
        return not_a_number(format, environment,
                            is_signalling(format, left) || is_signalling(format, right));
    }
    bool is_huge = is_infinite(format, left) || !magnitude(format, right);
    bool is_zero = is_infinite(format, right) || !magnitude(format, left);
    if (is_huge && is_zero) {
        return not_a_number(format, environment, true);
    }
    if (is_huge || is_zero) {
        *environment.flags |= is_huge && !is_infinite(format, left) ? DIVIDED_BY_ZERO : 0;
        return sign | (is_huge ? infinity_of(format) : 0);
    }
    Unpacked a = unpack(format, left), b = unpack(format, right);
    uint64_t quotient = 0, rest = a.significand;
    for (uint64_t bit = 1ull << LEAD; bit; bit >>= 1, rest <<= 1) {
        quotient |= rest >= b.significand ? bit : 0;
        rest -= rest >= b.significand ? b.significand : 0;
    }
    quotient |= rest != 0;
    return pack(format, environment, sign, quotient, a.exponent - b.exponent - LEAD);
}

SPECIALISED uint64_t square_root(Format format, Environment environment, uint64_t value) {
    if (is_nan(format, value) || value > sign_of(format)) {
        return not_a_number(format, environment,
                            !is_nan(format, value) || is_signalling(format, value));
    }
    if (!magnitude(format, value) || is_infinite(format, value)) {
        return value;
    }
    Unpacked a = unpack(format, value);
    int odd = a.exponent & 1;
    Wide square = (Wide)a.significand << (LEAD + odd);
    uint64_t root = 0;
    for (uint64_t bit = 1ull << LEAD; bit; bit >>= 1) {
        root |= (Wide)(root | bit) * (root | bit) <= square ? bit : 0;
    }
    root |= (Wide)root * root != square;
    return pack(format, environment, false, root, (a.exponent - odd) / 2 - LEAD);
}

SPECIALISED uint64_t resize(Format to, Format from, Environment environment, uint64_t value) {
    Unpacked a = unpack(from, value);
    if (is_nan(from, value)) {
        return not_a_number(to, environment, is_signalling(from, value));
    }
    if (!a.significand || is_infinite(from, value)) {
        return (a.is_negative ? sign_of(to) : 0) | (a.significand ? infinity_of(to) : 0);
    }
    return pack(to, environment, a.is_negative, a.significand, a.exponent - LEAD);
}

SPECIALISED uint64_t from_integer(Format format, Environment environment, int64_t value) {
    uint64_t digits = (uint64_t)(value < 0 ? -value : value);
    return value ? pack(format, environment, value < 0, digits, 0) : 0;
}

SPECIALISED uint32_t to_integer(Format format, Environment environment, uint64_t value,
                                bool is_signed) {
    enum { SPARE = 8 };
    int64_t lowest = is_signed ? INT32_MIN : 0, highest = is_signed ? INT32_MAX : UINT32_MAX;
    Unpacked a = unpack(format, value);
    int exponent = a.exponent > 32 ? 32 : a.exponent; /* Any more is just as far out of range. */
    uint64_t fixed = (uint64_t)shift_sticky(a.significand, LEAD - SPARE - exponent);
    int64_t whole = (int64_t)round_off(fixed, SPARE, a.is_negative, environment.rounding);
    whole = a.is_negative && !is_nan(format, value) ? -whole : whole;
    if (whole < lowest || whole > highest) {
        *environment.flags |= INVALID;
        return (uint32_t)(whole < 0 ? lowest : highest);
    }
    *environment.flags |= fixed % (1 << SPARE) ? INEXACT : 0;
    return (uint32_t)whole;
}

/* It rises with the number, and -0 is just below +0. */
SPECIALISED int64_t rank(Format format, uint64_t value) {
    int64_t size = (int64_t)magnitude(format, value);
    return value & sign_of(format) ? ~size : size;
}
