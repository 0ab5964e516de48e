"""TFLite Micro's fixed-point arithmetic, which the tables of functions must match to the bit."""

import math

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

ONE = 2**31 - 1
"""As near as 31 fraction bits come."""


def multiply(a: Integers, b: Integers | int, fraction_bits: int = 31) -> Integers:
    """By a `b` with this many fraction bits. A half rounds up."""
    return (a * b + (1 << fraction_bits - 1)) >> fraction_bits


def shift_right(values: Integers, bits: int) -> Integers:
    """A half rounds away from zero."""
    rounded: Integers = np.sign(values) * ((np.abs(values) + (1 << bits >> 1)) >> bits)
    return rounded


def rescale(values: Integers, multiplier: int, shift: int) -> Integers:
    """By a scale that `split_scale` has split. The left shift wraps at 32 bits."""
    shifted = (values << max(shift, 0)).astype(np.int32).astype(np.int64)
    return shift_right(multiply(shifted, multiplier), max(-shift, 0))


def exponential(exponents: Integers, fraction_bits: int) -> Integers:
    """With 31 fraction bits, of exponents above -32 and at most 0."""
    # Each exponent is some whole quarters, and a rest in [-1/4, 0).
    quarter = 1 << fraction_bits - 2
    rest = exponents % quarter - quarter
    quarters = (rest - exponents) // quarter

    # The Taylor series about -1/8, up to the fourth power.
    x = (rest << 31 - fraction_bits) + _fixed(1 / 8)
    square = multiply(x, x)
    cube_and_fourth = multiply(square, x) + shift_right(multiply(square, square), 2)
    series = x + shift_right(multiply(cube_and_fourth, _fixed(1 / 3)) + square, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + multiply(series, centre)

    for bit in range(7):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where(quarters >> bit & 1, multiply(result, factor), result)
    return np.where(exponents == 0, ONE, result)


def reciprocal_of_one_plus(fractions: Integers) -> Integers:
    """`1 / (1 + x)` with 30 fraction bits, for `x` with 31, by three steps of Newton's method."""
    half = (fractions + ONE + 1) >> 1
    estimate = _fixed(48 / 17, 29) + multiply(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        estimate = estimate + 4 * multiply(estimate, (1 << 29) - multiply(half, estimate))
    return estimate


def _fixed(value: float, fraction_bits: int = 31) -> int:
    return round(math.ldexp(value, fraction_bits))
