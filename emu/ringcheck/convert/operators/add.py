"""ADD, with broadcasting."""

import itertools
import math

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
from ringcheck_protocol.commands import Add, NpuCommand

_HEADROOM_BITS = {"int8": 20, "int16": 15}


def lower_add(operands: OperatorView) -> Lowered:
    source, addend, output = operands.activations(max_inputs=2, sources=2)
    if addend.elements > source.elements:
        source, addend = addend, source
    shape, source_shape, addend_shape = _broadcast(operands, source, addend, output)
    common = 2 * max(source.scale, addend.scale)
    scales = (
        source.scale / common,
        addend.scale / common,
        common / (2 ** _HEADROOM_BITS[source.dtype] * output.scale),
    )
    table = pack_scales(*checked_split(operands, "the factor from the sum to the output", scales))
    options = operands.operator.options or Options()
    output_min, output_max = output_limits(operands, options.activation, output)

    def command(tile: Tile) -> NpuCommand:
        _, height, width, channels = tile.shape
        _, addend_height, addend_width, addend_channels = tile.input_shape(1)
        return Add(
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
        PlanStep(inputs, output, shape, command, constants=Constants(table), largest_tile=largest),
    )


def _broadcast(
    operands: OperatorView, source: Activation, addend: Activation, output: Activation
) -> tuple[Shape, ...]:
    """The output's shape and the inputs', with neighbouring axes that repeat alike merged."""
    pairs = list(itertools.zip_longest(source.shape[::-1], addend.shape[::-1], fillvalue=1))[::-1]
    if any(min(pair) not in (1, max(pair)) for pair in pairs):
        raise operands.malformed(f"cannot add {list(source.shape)} and {list(addend.shape)}")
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
