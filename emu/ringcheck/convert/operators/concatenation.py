"""CONCATENATION. A command joins two inputs, so more are joined in a tree."""

import math
from dataclasses import replace

from ringcheck.convert.operands import Activation, OperatorView
from ringcheck.convert.step import SAME, Alias, AxisReach, Lowered, PlanStep, StepInput, Tile
from ringcheck_protocol.commands import Concatenation, NpuCommand, Reshape


def lower_concatenation(operands: OperatorView) -> Lowered:
    count = max(len(operands.operator.inputs), 1)
    *sources, output = operands.activations(max_inputs=count, sources=count)
    options, first = operands.options, sources[0].shape
    if not -len(first) <= options.axis < len(first):
        raise operands.malformed(
            f"joins along axis {options.axis}, but the input has {len(first)} dimensions"
        )
    axis = options.axis % len(first)
    outer, inner = first[:axis], first[axis + 1 :]
    for shape in (each.shape for each in sources):
        if (len(shape), shape[:axis], shape[axis + 1 :]) != (len(first), outer, inner):
            raise operands.malformed(f"cannot join {list(first)} and {list(shape)} on axis {axis}")
    operands.expect_shape(output, (*outer, sum(each.shape[axis] for each in sources), *inner))
    if options.activation != "NONE":
        raise operands.unsupported(
            "activation",
            f"the fused activation {options.activation} is not supported",
            "make it an operator of its own",
        )
    for each in sources:
        operands.expect_same_quantization(each, output)
    if count == 1:
        return Alias(sources[0], output)

    rows, steps = math.prod(outer), []
    spare_indices = operands.spare_indices()

    def join(parts: list[Activation]) -> Activation:
        if len(parts) == 1:
            return parts[0]
        left, right = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
        joined = output
        if len(parts) < count:
            joined = replace(
                output, index=next(spare_indices), shape=(left.elements + right.elements,)
            )
        steps.append(join_pair(left, right, joined, rows))
        return joined

    join(sources)
    return tuple(steps)


def join_pair(left: Activation, right: Activation, output: Activation, rows: int) -> PlanStep:
    def command(tile: Tile) -> NpuCommand:
        _, tile_rows, _, channels = tile.shape
        left_channels = tile.input_shape(0)[3]
        if left_channels in (0, channels):
            return Reshape(
                input_offset=tile.input_offsets[0 if left_channels else 1],
                output_offset=tile.output_offset,
                rows=tile_rows,
                channels=channels,
                precision=output.precision,
            )
        return Concatenation(
            input_offset=tile.input_offsets[0],
            output_offset=tile.output_offset,
            second_offset=tile.input_offsets[1],
            rows=tile_rows,
            input_channels=left_channels,
            output_channels=channels,
            precision=output.precision,
        )

    inputs = tuple(
        StepInput(
            each, (1, rows, 1, each.elements // rows), (SAME, SAME, SAME, AxisReach(before=before))
        )
        for each, before in ((left, 0), (right, left.elements // rows))
    )
    return PlanStep(inputs, output, (1, rows, 1, output.elements // rows), command)
