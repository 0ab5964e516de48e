"""FULLY_CONNECTED."""

from collections.abc import Iterator

from ringcheck.convert.model import Options
from ringcheck.convert.operands import Operands
from ringcheck.convert.requantization import output_limits, pack_channel_scales
from ringcheck.convert.step import Placement, Step, check_multiplies
from ringcheck_protocol.commands import Command, FullyConnected


def lower_fully_connected(operands: Operands) -> Step:
    source, output = operands.activations(max_inputs=3)
    weights = operands.weights(rank=2, channel_axis=0)
    options = operands.operator.options or Options()
    if options.weights_format != "DEFAULT":
        raise operands.refusal(f"the weights format {options.weights_format} is not supported")
    channels, depth = weights.shape
    rows, left_over = divmod(source.elements, depth)
    if left_over:
        raise operands.refusal(
            f"input has shape {list(source.shape)}, which does not divide into rows of {depth}"
        )
    # The output may keep the input's leading dimensions.
    if output.shape[-1:] != (channels,) or output.elements != rows * channels:
        operands.expect_shape(output, (rows, channels))
    check_multiplies(operands, rows * channels * depth)
    scales = pack_channel_scales(operands, source, weights, output)
    output_min, output_max = output_limits(operands, options.activation, output)

    def commands(at: Placement) -> Iterator[Command]:
        yield FullyConnected(
            input_offset=at.inputs[0],
            output_offset=at.output,
            weights_offset=at.constants + len(scales),
            scales_offset=at.constants,
            rows=rows,
            input_channels=depth,
            output_channels=channels,
            input_zero_point=source.zero_point,
            output_zero_point=output.zero_point,
            output_min=output_min,
            output_max=output_max,
        )

    return Step((source,), output, commands, scales + weights.data)
