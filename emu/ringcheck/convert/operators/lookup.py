"""LOGISTIC, TANH, HARD_SWISH and LEAKY_RELU: a table of TFLite Micro's result for each input."""

import math
from collections.abc import Callable

import numpy as np

from ringcheck.convert.fixed_point import (
    ONE,
    Integers,
    exponential,
    multiply,
    reciprocal_of_one_plus,
    rescale,
    shift_right,
)
from ringcheck.convert.operands import Activation, OperatorView
from ringcheck.convert.requantization import checked_split
from ringcheck.convert.step import Constants, Lowered, PlanStep, StepInput, Tile
from ringcheck_protocol.commands import Lookup, NpuCommand

# Of the argument of a logistic or a tanh.
_FRACTION_BITS = 27
_LARGEST_ARGUMENT = 15 << _FRACTION_BITS
_INT16_MAX = 32767


def lower_lookup(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=1)
    operands.expect_shape(output, source.shape)
    if source.dtype != "int8":
        raise operands.unsupported(
            "precisions", f"is {source.dtype}; a table look-up must be int8", "quantize it to int8"
        )
    inputs = np.arange(-128, 128) - source.zero_point
    results = FUNCTIONS[operands.operator.name](operands, source, output, inputs)
    table = np.clip(results + output.zero_point, *output.limits).astype(np.int8).tobytes()
    return (lookup_step(source, output, table),)


def lookup_step(source: Activation, output: Activation, table: bytes) -> PlanStep:
    def command(tile: Tile) -> NpuCommand:
        return Lookup(
            input_offset=tile.input_offsets[0],
            output_offset=tile.output_offset,
            table_offset=tile.constants_offset,
            channels=tile.shape[3],
        )

    shape, constants = (1, 1, 1, source.elements), Constants(table)
    inputs_read = (StepInput(source, shape),)
    return PlanStep(
        inputs_read, output, shape, command, constants=constants, feature=Lookup.feature
    )


def _logistic(
    operands: OperatorView, source: Activation, output: Activation, inputs: Integers
) -> Integers:
    operands.expect_quantization(output, 256, -128)
    arguments, saturated = _arguments(operands, source, inputs)
    powers = exponential(-np.abs(arguments), _FRACTION_BITS)
    of_positive = np.minimum(2 * reciprocal_of_one_plus(powers), ONE)
    results = np.select([arguments > 0, arguments < 0], [of_positive, ONE - of_positive], 1 << 30)
    return np.where(saturated, 256 * saturated, shift_right(results, 23))


def _tanh(
    operands: OperatorView, source: Activation, output: Activation, inputs: Integers
) -> Integers:
    """It is `2 / (1 + exp(-2x)) - 1`."""
    operands.expect_quantization(output, 128, 0)
    arguments, saturated = _arguments(operands, source, inputs)
    powers = exponential(-np.abs(arguments), _FRACTION_BITS - 1)
    results = np.sign(arguments) * (reciprocal_of_one_plus(powers) - (1 << 29))
    return np.where(saturated, 128 * saturated, shift_right(results, 22))


def _arguments(
    operands: OperatorView, source: Activation, inputs: Integers
) -> tuple[Integers, Integers]:
    """The inputs in fixed point, and -1 or 1 for each that is too far out for that."""
    fraction, shift = math.frexp(math.ldexp(source.scale, _FRACTION_BITS))
    if not 0 <= shift <= 62:
        raise operands.unsupported(
            "quantization",
            f"input has the scale {source.scale:g}; it must be at least 2^-28, and below 2^35",
            "calibrate the model again",
        )
    radius = _LARGEST_ARGUMENT >> shift
    saturated = np.select([inputs <= -radius, inputs >= radius], [-1, 1], 0)
    return rescale(np.where(saturated, 0, inputs), round(fraction * 2**31), shift), saturated


def _hard_swish(
    operands: OperatorView, source: Activation, output: Activation, inputs: Integers
) -> Integers:
    """The input times a ramp from 0 at -3 to 1 at 3, all in 16 bits."""
    fine, fine_scale = inputs << 7, source.scale / 128
    to_output, output_shift = _short_split(
        operands, "input scale / 128 / output scale", fine_scale / output.scale, max_shift=0
    )
    to_ramp, ramp_shift = _short_split(
        operands, "input scale x 256 / 3", fine_scale / (3 / 32768), max_shift=30
    )
    if ramp_shift > 0:
        ramp = _saturate(2 * multiply(_saturate(fine << ramp_shift - 1), to_ramp, 15))
    else:
        ramp = _short_shift_right(multiply(fine, to_ramp, 15), -ramp_shift)
    products = ((ramp + 32768) >> 1) * multiply(fine, to_output, 15)
    return _short_shift_right(np.sign(products) * (np.abs(products) >> 15), -output_shift)


def _short_split(
    operands: OperatorView, what: str, scale: float, max_shift: int
) -> tuple[int, int]:
    """With a multiplier of 16 bits."""
    multiplier, shift = map(int, checked_split(operands, what, scale, max_shift))
    return min((multiplier + (1 << 15)) >> 16, _INT16_MAX), shift


def _short_shift_right(values: Integers, bits: int) -> Integers:
    """TFLite Micro's rounding mask has 16 bits too, so a longer shift gives -1 or 1, not 0."""
    return shift_right(values, bits) if bits < 16 else np.where(values < 0, -1, 1)


def _saturate(values: Integers) -> Integers:
    return np.clip(values, ~_INT16_MAX, _INT16_MAX)


def _leaky_relu(
    operands: OperatorView, source: Activation, output: Activation, inputs: Integers
) -> Integers:
    alpha = operands.options.alpha
    if not math.isfinite(alpha):
        raise operands.unsupported("quantization", f"has the slope {alpha}", "give it a finite one")

    def scaled(what: str, slope: float) -> Integers:
        factor = source.scale * slope / output.scale
        return rescale(inputs, *map(int, checked_split(operands, what, factor)))

    of_positive = scaled("input scale / output scale", 1)
    of_negative = scaled("alpha x input scale / output scale", abs(alpha))
    return np.where(inputs >= 0, of_positive, -of_negative if alpha < 0 else of_negative)


FUNCTIONS: dict[str, Callable[[OperatorView, Activation, Activation, Integers], Integers]] = {
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": _logistic,
    "TANH": _tanh,
}
"""Inputs and results are both less their zero points."""
