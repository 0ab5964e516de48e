"""SOFTMAX, whose exponentials are tabulated in TFLite Micro's fixed-point arithmetic."""

import math

import numpy as np

from ringcheck.convert.fixed_point import ONE, exponential, multiply
from ringcheck.convert.operands import OperatorView
from ringcheck.convert.requantization import split_scale
from ringcheck.convert.step import Constants, Lowered, PlanStep, StepInput, Tile
from ringcheck_protocol.commands import NpuCommand, Softmax
from ringcheck_protocol.constants import MAX_SOFTMAX_DEPTH, SOFTMAX_TABLE_BYTES

# An exponent has 5 integer bits and 26 fraction bits; an exponential has 31 fraction bits.
_FRACTION_BITS = 26
_LARGEST_EXPONENT = 31 << _FRACTION_BITS


def lower_softmax(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=1)
    operands.expect_shape(output, source.shape)
    if not source.shape:
        raise operands.malformed("input is a scalar")
    if source.dtype != "int8":
        raise operands.unsupported(
            "precisions", f"is {source.dtype}; a softmax must be int8", "quantize it to int8"
        )
    operands.expect_quantization(output, 256, -128)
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
    multiplier, shift = split_scale(min(scale * 2**_FRACTION_BITS, ONE))
    table = np.zeros(SOFTMAX_TABLE_BYTES // 4, "<i4")
    distances = np.arange(min(len(table), (_LARGEST_EXPONENT >> int(shift)) + 1), dtype=np.int64)
    table[distances] = exponential(multiply(-distances << shift, int(multiplier)), _FRACTION_BITS)
    return table.tobytes()
