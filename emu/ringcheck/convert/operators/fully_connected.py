"""FULLY_CONNECTED."""

from ringcheck.convert.model import Options
from ringcheck.convert.operands import OperatorView
from ringcheck.convert.requantization import (
    output_limits,
    weighted_constants,
    weighted_precision,
    weights_offset,
)
from ringcheck.convert.step import MAX_AXIS, SAME, AxisReach, Lowered, PlanStep, StepInput, Tile
from ringcheck_protocol.commands import FullyConnected, NpuCommand


def lower_fully_connected(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=3)
    weights = operands.weights(rank=2, channel_axis=0)
    options = operands.operator.options or Options()
    if options.weights_format != "DEFAULT":
        raise operands.unsupported(
            "constants",
            f"the weights format {options.weights_format} is not supported",
            "export the weights unshuffled",
        )
    channels, depth = weights.shape
    rows, left_over = divmod(source.elements, depth)
    if left_over:
        raise operands.malformed(
            f"input has shape {list(source.shape)}, which does not divide into rows of {depth}"
        )
    # The output may keep the input's leading dimensions.
    if output.shape[-1:] != (channels,) or output.elements != rows * channels:
        operands.expect_shape(output, (rows, channels))
    operands.check_size("inputs to each output", depth, MAX_AXIS)
    constants = weighted_constants(operands, source, weights, output)
    precision = weighted_precision(operands, source)
    output_min, output_max = output_limits(operands, options.activation, output)

    def command(tile: Tile) -> NpuCommand:
        return FullyConnected(
            input_offset=tile.input_offsets[0],
            output_offset=tile.output_offset,
            weights_offset=weights_offset(tile),
            scales_offset=tile.constants_offset,
            rows=tile.shape[1],
            input_channels=depth,
            output_channels=tile.shape[3],
            input_zero_point=source.zero_point,
            output_zero_point=output.zero_point,
            output_min=output_min,
            output_max=output_max,
            precision=precision,
        )

    operand = StepInput(source, (1, rows, 1, depth), (SAME, SAME, SAME, AxisReach.whole(depth)))
    return (PlanStep((operand,), output, (1, rows, 1, channels), command, depth, constants),)
