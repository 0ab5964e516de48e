"""The geometry that convolutions and pools share."""

from ringcheck.convert.operands import Activation, OperatorView
from ringcheck.convert.requantization import output_limits
from ringcheck.convert.step import SAME, AxisReach, Shape, StepInput, Tile
from ringcheck_protocol.commands import WindowCommand
from ringcheck_protocol.frozen import frozen

_MAX_WINDOW_FIELD = WindowCommand.fields["kernel_height"].values[-1]


@frozen
class Window:
    source: StepInput
    template: WindowCommand
    """With the fields that all tiles share."""

    def command(self, tile: Tile) -> WindowCommand:
        _, height, width, channels = tile.input_shape()
        _, output_height, output_width, output_channels = tile.shape
        pad_top, pad_left = (
            tile.input_boxes[0][axis].start - self.source.reaches[axis].start(tile.box[axis].start)
            for axis in (1, 2)
        )
        return self.template.replace(
            input_offset=tile.input_offsets[0],
            output_offset=tile.output_offset,
            input_height=height,
            input_width=width,
            input_channels=channels,
            output_height=output_height,
            output_width=output_width,
            output_channels=output_channels,
            pad_top=pad_top,
            pad_left=pad_left,
        )


def slide_window(
    kind: type[WindowCommand],
    operands: OperatorView,
    source: Activation,
    output: Activation,
    kernel: Shape,
    output_channels: int,
    channel_reach: AxisReach,
) -> Window:
    options = operands.options
    if options.padding not in ("SAME", "VALID"):
        raise operands.malformed(f"the padding {options.padding} is neither SAME nor VALID")
    pairs = {"window": kernel, "stride": options.stride, "dilation": options.dilation}
    for name, pair in pairs.items():
        if min(pair) < 1:
            raise operands.malformed(
                f"the {name} is {list(pair)}; expected at least 1 on each axis"
            )

    sizes, reaches = [], []
    for size, taps, stride, dilation in zip(
        source.shape[1:3], kernel, options.stride, options.dilation, strict=True
    ):
        span = (taps - 1) * dilation + 1
        starts = size if options.padding == "SAME" else size - span + 1
        if starts < 1:
            raise operands.malformed(f"the window spans {span}, but the input only {size}")
        sizes.append((starts + stride - 1) // stride)
        # An odd amount of padding puts the extra row or column after the input.
        reaches.append(AxisReach(stride, span, max((sizes[-1] - 1) * stride + span - size, 0) // 2))
    operands.expect_shape(output, (source.shape[0], *sizes, output_channels))

    pairs["leading padding"] = tuple(reach.before for reach in reaches)
    for name, pair in pairs.items():
        if max(pair) > _MAX_WINDOW_FIELD:
            raise operands.unsupported(
                "size",
                f"the {name} is {list(pair)}; the limit is {_MAX_WINDOW_FIELD} on each axis",
                "use several layers with smaller windows",
            )
    output_min, output_max = output_limits(operands, options.activation, output)
    template = kind(
        kernel_height=kernel[0],
        kernel_width=kernel[1],
        stride_height=options.stride[0],
        stride_width=options.stride[1],
        dilation_height=options.dilation[0],
        dilation_width=options.dilation[1],
        output_min=output_min,
        output_max=output_max,
        precision=source.precision,
    )
    return Window(StepInput(source, source.shape, (SAME, *reaches, channel_reach)), template)
