"""ADD, SUB, MUL and PRELU, with broadcasting."""

import itertools
import math
from dataclasses import replace

import numpy as np

from ringcheck.convert.model import Options
from ringcheck.convert.operands import Activation, OperatorView
from ringcheck.convert.requantization import checked_split, output_limits, pack_scales
from ringcheck.convert.step import (
    MAX_AXIS,
    SAME,
    AxisReach,
    Constants,
    Lowered,
    PlanStep,
    Shape,
    StepInput,
    Tile,
)
from ringcheck_protocol.commands import Add, Mul, NpuCommand, Prelu

_HEADROOM_BITS = {"int8": 20, "int16": 15}
_SUM_FACTOR = "the factor from the sum to the output"


def lower_add(operands: OperatorView) -> Lowered:
    source, addend, output, _ = _larger_first(operands)
    scales = _sum_scales(source, addend, output)
    table = pack_scales(*checked_split(operands, _SUM_FACTOR, scales))
    return _lower(operands, Add, source, addend, output, table)


def lower_sub(operands: OperatorView) -> Lowered:
    """An ADD with negative multipliers.

    Rounding is not symmetric about zero, so of the inputs' multipliers only the larger, an exact
    half, may change sign. Where that gives the opposite difference, the output's changes too.
    """
    source, addend, output, are_swapped = _larger_first(operands)
    scales = _sum_scales(source, addend, output)
    multipliers, shifts = checked_split(operands, _SUM_FACTOR, scales)
    exact, subtracted = int(addend.scale >= source.scale), int(not are_swapped)
    multipliers[[exact] if exact == subtracted else [exact, 2]] *= -1
    return _lower(operands, Add, source, addend, output, pack_scales(multipliers, shifts))


def lower_mul(operands: OperatorView) -> Lowered:
    source, factor, output, _ = _larger_first(operands)
    scale = source.scale * factor.scale / output.scale
    split = checked_split(operands, "the product of the input scales / output scale", scale)
    return _lower(operands, Mul, source, factor, output, pack_scales(*split))


def lower_prelu(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=2)
    use = operands.input(1, "slopes")
    slopes = use.activation()
    if slopes.dtype != source.dtype:
        if slopes.dtype != "int8" or slopes.data is None:
            raise use.unsupported(
                "precisions",
                f"is {slopes.dtype}, but the input is {source.dtype}",
                "make the slopes an int8 constant",
            )
        # A command's tensors have one type.
        data = np.frombuffer(slopes.data, np.int8).astype("<i2").tobytes()
        slopes = replace(slopes, index=next(operands.spare_indices()), dtype="int16", data=data)
    scales = (source.scale / output.scale, source.scale * slopes.scale / output.scale)
    split = checked_split(operands, "the factor from the input to the output", scales)
    return _lower(operands, Prelu, source, slopes, output, pack_scales(*split))


def _larger_first(operands: OperatorView) -> tuple[Activation, Activation, Activation, bool]:
    """The inputs, the output, and whether the inputs changed places."""
    first, second, output = operands.activations(max_inputs=2, sources=2)
    if second.elements > first.elements:
        return second, first, output, True
    return first, second, output, False


def _sum_scales(source: Activation, addend: Activation, output: Activation) -> tuple[float, ...]:
    common = 2 * max(source.scale, addend.scale)
    return (
        source.scale / common,
        addend.scale / common,
        common / (2 ** _HEADROOM_BITS[source.dtype] * output.scale),
    )


def _lower(
    operands: OperatorView,
    kind: type[Add],
    source: Activation,
    addend: Activation,
    output: Activation,
    scales: bytes,
) -> Lowered:
    shape, source_shape, addend_shape = _broadcast(operands, source, addend, output)
    options = operands.operator.options or Options()
    output_min, output_max = output_limits(operands, options.activation, output)

    def command(tile: Tile) -> NpuCommand:
        _, height, width, channels = tile.shape
        _, addend_height, addend_width, addend_channels = tile.input_shape(1)
        return kind(
            input_offset=tile.input_offsets[0],
            output_offset=tile.output_offset,
            addend_offset=tile.input_offsets[1],
            scales_offset=tile.constants_offset,
            height=height,
            width=width,
            channels=channels,
            addend_height=addend_height,
            addend_width=addend_width,
            addend_channels=addend_channels,
            input_zero_point=source.zero_point,
            addend_zero_point=addend.zero_point,
            output_zero_point=output.zero_point,
            output_min=output_min,
            output_max=output_max,
            precision=source.precision,
        )

    inputs = tuple(
        StepInput(each, sizes, tuple(AxisReach.whole(1) if size == 1 else SAME for size in sizes))
        for each, sizes in ((source, source_shape), (addend, addend_shape))
    )
    # A command repeats only its addend, so tiles repeat the other input.
    largest = (1, *(min(size, MAX_AXIS) for size in source_shape[1:]))
    return (
        PlanStep(
            inputs,
            output,
            shape,
            command,
            constants=Constants(scales),
            largest_tile=largest,
            feature=kind.feature,
        ),
    )


def _broadcast(
    operands: OperatorView, source: Activation, addend: Activation, output: Activation
) -> tuple[Shape, ...]:
    """The output's shape and the inputs', with neighbouring axes that repeat alike merged."""
    pairs = list(itertools.zip_longest(source.shape[::-1], addend.shape[::-1], fillvalue=1))[::-1]
    if any(min(pair) not in (1, max(pair)) for pair in pairs):
        verb = "add" if operands.operator.name == "ADD" else "broadcast"
        raise operands.malformed(f"cannot {verb} {list(source.shape)} and {list(addend.shape)}")
    operands.expect_shape(output, tuple(map(max, pairs)))
    axes = []
    for _, group in itertools.groupby(
        (pair for pair in pairs if max(pair) > 1), lambda pair: (pair[0] == 1, pair[1] == 1)
    ):
        sizes = [math.prod(each) for each in zip(*group, strict=True)]
        axes.append((max(sizes), *sizes))
    if len(axes) > 4:
        raise operands.unsupported(
            "axes",
            f"broadcasts {list(addend.shape)} to {list(output.shape)}, which takes over 4 axes",
            "put the axes that repeat next to each other",
        )
    return tuple(zip(*[(1, 1, 1)] * (4 - len(axes)), *axes, strict=True))
