"""CONV_2D and DEPTHWISE_CONV_2D."""

from collections.abc import Iterator

from ringcheck.convert.operands import Activation, Operands, Weights
from ringcheck.convert.requantization import pack_channel_scales
from ringcheck.convert.step import Placement, Step, check_multiplies
from ringcheck.convert.window import for_each_image, window_command
from ringcheck_protocol.commands import Command, Conv2d, DepthwiseConv2d, WindowCommand


def lower_convolution(operands: Operands) -> Step:
    source, output = operands.activations(max_inputs=3, rank=4)
    weights = operands.weights(rank=4, channel_axis=0)
    if weights.shape[3] != source.shape[3]:
        raise operands.refusal(
            f"the weights are for {weights.shape[3]} input channels, "
            f"but the input has {source.shape[3]}",
            "grouped convolution is not supported",
        )
    return _step(Conv2d, operands, source, output, weights)


def lower_depthwise_convolution(operands: Operands) -> Step:
    source, output = operands.activations(max_inputs=3, rank=4)
    weights = operands.weights(rank=4, channel_axis=3)
    # Writers may leave the multiplier at 0, since the shapes imply it.
    multiplier = operands.options.depth_multiplier or max(weights.channels // source.shape[3], 1)
    expected = (1, *weights.shape[1:3], source.shape[3] * multiplier)
    if weights.shape != expected:
        raise operands.refusal(
            f"the weights have shape {list(weights.shape)}; "
            f"expected {list(expected)} for a depth multiplier of {multiplier}"
        )
    return _step(DepthwiseConv2d, operands, source, output, weights)


def _step(
    kind: type[WindowCommand],
    operands: Operands,
    source: Activation,
    output: Activation,
    weights: Weights,
) -> Step:
    window = window_command(kind, operands, source, output, weights.shape[1:3], weights.channels)
    check_multiplies(operands, window.output_height * window.output_width * len(weights.data))
    scales = pack_channel_scales(operands, source, weights, output)

    def commands(at: Placement) -> Iterator[Command]:
        command = window.replace(
            scales_offset=at.constants,
            weights_offset=at.constants + len(scales),
            input_zero_point=source.zero_point,
            output_zero_point=output.zero_point,
        )
        return for_each_image(command, source, output, at)

    return Step((source,), output, commands, scales + weights.data)
