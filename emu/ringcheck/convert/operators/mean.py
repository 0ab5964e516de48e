"""MEAN, over neighbouring axes."""

import math

from ringcheck.convert.operands import OperatorView
from ringcheck.convert.reader import MAX_RANK
from ringcheck.convert.requantization import checked_split, pack_scales
from ringcheck.convert.step import (
    MAX_AXIS,
    SAME,
    AxisReach,
    Constants,
    Lowered,
    PlanStep,
    StepInput,
    Tile,
)
from ringcheck_protocol.commands import Mean, NpuCommand


def lower_mean(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=2)
    sizes, axes = source.shape, reduced_axes(operands)
    dropped = tuple(size for axis, size in enumerate(sizes) if axis not in axes)
    if output.shape != dropped and (dropped or output.shape != (1,)):
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(sizes))
        operands.expect_shape(output, kept if len(output.shape) == len(sizes) else dropped)

    long_axes = [axis for axis in axes if sizes[axis] > 1]
    start, stop = (long_axes[0], long_axes[-1] + 1) if long_axes else (0, 0)
    rows, terms, channels = map(math.prod, (sizes[:start], sizes[start:stop], sizes[stop:]))
    if rows * channels != output.elements:
        raise operands.unsupported(
            "axes",
            f"reduces the axes {axes}, which are not neighbours",
            "use one MEAN for each run of neighbouring axes",
        )
    operands.check_size("terms in each mean", terms, MAX_AXIS)
    multiplier, shift = map(
        int, checked_split(operands, "input scale / output scale", source.scale / output.scale)
    )
    # The division joins the multiplier, which first gains as many bits as it is about to lose.
    gain = min(terms.bit_length() - 1, 31 + shift)
    scale = Constants(pack_scales((multiplier << gain) // terms, shift - gain))

    def command(tile: Tile) -> NpuCommand:
        return Mean(
            input_offset=tile.input_offsets[0],
            output_offset=tile.output_offset,
            scales_offset=tile.constants_offset,
            rows=tile.shape[1],
            terms=terms,
            channels=tile.shape[3],
            input_zero_point=source.zero_point,
            output_zero_point=output.zero_point,
            output_min=output.limits[0],
            output_max=output.limits[1],
            precision=source.precision,
        )

    operand = StepInput(
        source, (1, rows, terms, channels), (SAME, SAME, AxisReach.whole(terms), SAME)
    )
    return (PlanStep((operand,), output, (1, rows, 1, channels), command, terms, scale),)


def reduced_axes(operands: OperatorView) -> list[int]:
    """In order, once each, and counted from the front."""
    rank = len(operands.input(0, "input").tensor.shape)
    use = operands.input(1, "axes")
    if use.tensor.elements > MAX_RANK:
        raise use.malformed(f"lists {use.tensor.elements:,} axes; the limit is {MAX_RANK}")
    axes = set(use.integers().tolist())
    if outside := sorted(axis for axis in axes if not -rank <= axis < rank):
        raise operands.malformed(f"reduces axis {outside[0]}, but the input has {rank} dimensions")
    return sorted({axis % rank for axis in axes})
