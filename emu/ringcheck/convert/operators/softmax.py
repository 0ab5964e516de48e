"""SOFTMAX, whose exponentials are tabulated in TFLite Micro's fixed-point arithmetic."""

import math

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.operands import OperatorView
from ringcheck.convert.requantization import split_scale
from ringcheck.convert.step import Constants, Lowered, PlanStep, StepInput, Tile
from ringcheck_protocol.commands import NpuCommand, Softmax
from ringcheck_protocol.constants import MAX_SOFTMAX_DEPTH, SOFTMAX_TABLE_BYTES

Integers = NDArray[np.int64]

# An exponent has 5 integer bits and 26 fraction bits; an exponential has 31 fraction bits.
_FRACTION_BITS = 26
_LARGEST_EXPONENT = 31 << _FRACTION_BITS
_QUARTER = 1 << _FRACTION_BITS - 2
_ONE = 2**31 - 1


def lower_softmax(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=1)
    operands.expect_shape(output, source.shape)
    if not source.shape:
        raise operands.malformed("input is a scalar")
    if source.dtype != "int8":
        raise operands.unsupported(
            "precisions", f"is {source.dtype}; a softmax must be int8", "quantize it to int8"
        )
    if (output.scale, output.zero_point) != (1 / 256, -128):
        raise operands.unsupported(
            "quantization",
            f"output has scale {output.scale:.9g} and zero point {output.zero_point}; "
            "expected 1/256 and -128",
            "give the output that scale and zero point",
        )
    channels = source.shape[-1]
    operands.check_size("classes", channels, MAX_SOFTMAX_DEPTH)
    scale = operands.options.beta * source.scale
    if not 2.0**-_FRACTION_BITS < scale < math.inf:
        raise operands.unsupported(
            "quantization",
            f"beta x input scale is {scale:g}; it must be finite and above 2^-{_FRACTION_BITS}",
            "change beta, or the input's scale",
        )

    def command(tile: Tile) -> NpuCommand:
        return Softmax(
            input_offset=tile.input_offsets[0],
            output_offset=tile.output_offset,
            table_offset=tile.constants_offset,
            rows=tile.shape[1],
            channels=channels,
        )

    shape = (1, source.elements // channels, 1, channels)
    table = Constants(exponential_table(scale))
    inputs = (StepInput(source, shape),)
    return (PlanStep(inputs, output, shape, command, constants=table, channel_unit=channels),)


def exponential_table(scale: float) -> bytes:
    """Entry d is exp(-d * scale), or 0 where the exponent would overflow."""
    multiplier, shift = split_scale(min(scale * 2**_FRACTION_BITS, _ONE))
    table = np.zeros(SOFTMAX_TABLE_BYTES // 4, "<i4")
    distances = np.arange(min(len(table), (_LARGEST_EXPONENT >> int(shift)) + 1), dtype=np.int64)
    table[distances] = _exponential(_multiply(-distances << shift, multiplier))
    return table.tobytes()


def _exponential(exponents: Integers) -> Integers:
    """Of exponents that are at most 0. Each is some whole quarters, and a rest in [-1/4, 0)."""
    rest = exponents % _QUARTER - _QUARTER
    quarters = (rest - exponents) // _QUARTER

    # The Taylor series about -1/8, up to the fourth power.
    x = (rest << 31 - _FRACTION_BITS) + _fixed(1 / 8)
    square = _multiply(x, x)
    cube_and_fourth = _multiply(square, x) + _divide(_multiply(square, square), 4)
    series = x + _divide(_multiply(cube_and_fourth, _fixed(1 / 3)) + square, 2)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + _multiply(series, centre)

    for bit in range(7):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where(quarters >> bit & 1, _multiply(result, factor), result)
    return np.where(exponents == 0, _ONE, result)


def _fixed(value: float) -> int:
    return round(value * 2**31)


def _multiply(a: Integers, b: Integers | int) -> Integers:
    return (a * b + 2**30) >> 31


def _divide(values: Integers, divisor: int) -> Integers:
    """Rounds half away from zero."""
    return (values + divisor // 2 - (values < 0)) // divisor
