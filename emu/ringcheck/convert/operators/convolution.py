"""CONV_2D and DEPTHWISE_CONV_2D."""

from ringcheck.convert.operands import Activation, OperatorView, Weights
from ringcheck.convert.requantization import weighted_constants, weighted_precision, weights_offset
from ringcheck.convert.step import MAX_AXIS, AxisReach, Lowered, PlanStep, Tile
from ringcheck.convert.window import slide_window
from ringcheck_protocol.commands import Conv2d, DepthwiseConv2d, NpuCommand, WindowCommand


def lower_convolution(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=3, rank=4)
    weights = operands.weights(rank=4, channel_axis=0)
    channels = source.shape[3]
    if weights.shape[3] != channels:
        cause = (
            f"the weights are for {weights.shape[3]} input channels, but the input has {channels}"
        )
        if channels % weights.shape[3]:
            raise operands.malformed(cause)
        raise operands.unsupported(
            "groups", cause, "replace the grouped convolution with a plain or a depthwise one"
        )
    operands.check_size("input channels", channels, MAX_AXIS)
    return _lower(Conv2d, operands, source, output, weights, AxisReach.whole(channels))


def lower_depthwise_convolution(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=3, rank=4)
    weights = operands.weights(rank=4, channel_axis=3)
    # Writers may leave the multiplier at 0, since the shapes imply it.
    multiplier = operands.options.depth_multiplier or max(weights.channels // source.shape[3], 1)
    expected = (1, *weights.shape[1:3], source.shape[3] * multiplier)
    if weights.shape != expected:
        raise operands.malformed(
            f"the weights have shape {list(weights.shape)}; "
            f"expected {list(expected)} for a depth multiplier of {multiplier}"
        )
    # With one input channel, any range of output channels is a depthwise convolution of it.
    reach = AxisReach.whole(1) if source.shape[3] == 1 else AxisReach(divisor=multiplier)
    return _lower(DepthwiseConv2d, operands, source, output, weights, reach)


def _lower(
    kind: type[WindowCommand],
    operands: OperatorView,
    source: Activation,
    output: Activation,
    weights: Weights,
    channel_reach: AxisReach,
) -> Lowered:
    kernel = weights.shape[1:3]
    window = slide_window(kind, operands, source, output, kernel, weights.channels, channel_reach)
    precision = weighted_precision(operands, source)

    def command(tile: Tile) -> NpuCommand:
        return window.command(tile).replace(
            scales_offset=tile.constants_offset,
            weights_offset=weights_offset(tile),
            input_zero_point=source.zero_point,
            output_zero_point=output.zero_point,
            precision=precision,
        )

    step = PlanStep(
        (window.source,),
        output,
        output.shape,
        command,
        depth=len(weights.data) // weights.channels,
        constants=weighted_constants(operands, source, weights, output),
        channel_unit=channel_reach.divisor,
    )
    return (step,)
