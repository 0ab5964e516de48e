"""The geometry that convolutions and pools share."""

from collections.abc import Iterator
from typing import TypeVar

from ringcheck.convert.operands import Activation, Operands
from ringcheck.convert.requantization import output_limits
from ringcheck.convert.step import Placement
from ringcheck_protocol.commands import WindowCommand

Window = TypeVar("Window", bound=WindowCommand)


def window_command(
    kind: type[Window],
    operands: Operands,
    source: Activation,
    output: Activation,
    kernel: tuple[int, ...],
    output_channels: int,
) -> Window:
    """The command for one image, without its offsets and zero points."""
    options = operands.options
    if options.padding not in ("SAME", "VALID"):
        raise operands.refusal(f"the padding {options.padding} is not supported")
    for name, pair in (
        ("window", kernel),
        ("stride", options.stride),
        ("dilation", options.dilation),
    ):
        if min(pair) < 1:
            raise operands.refusal(f"the {name} is {list(pair)}; expected at least 1 on each axis")

    batch, height, width, channels = source.shape
    sizes, pads = [], []
    for size, taps, stride, dilation in zip(
        (height, width), kernel, options.stride, options.dilation, strict=True
    ):
        reach = (taps - 1) * dilation + 1
        starts = size if options.padding == "SAME" else size - reach + 1
        if starts < 1:
            raise operands.refusal(f"the window spans {reach}, but the input only {size}")
        sizes.append((starts + stride - 1) // stride)
        # An odd amount of padding puts the extra row or column after the input.
        pads.append(max((sizes[-1] - 1) * stride + reach - size, 0) // 2)
    operands.expect_shape(output, (batch, *sizes, output_channels))

    output_min, output_max = output_limits(operands, options.activation, output)
    return kind(
        input_height=height,
        input_width=width,
        input_channels=channels,
        output_height=sizes[0],
        output_width=sizes[1],
        output_channels=output_channels,
        kernel_height=kernel[0],
        kernel_width=kernel[1],
        stride_height=options.stride[0],
        stride_width=options.stride[1],
        dilation_height=options.dilation[0],
        dilation_width=options.dilation[1],
        pad_top=pads[0],
        pad_left=pads[1],
        output_min=output_min,
        output_max=output_max,
    )


def for_each_image(
    command: Window, source: Activation, output: Activation, at: Placement
) -> Iterator[Window]:
    batch = source.shape[0]
    for image in range(batch):
        yield command.replace(
            input_offset=at.inputs[0] + image * source.size_bytes // batch,
            output_offset=at.output + image * output.size_bytes // batch,
        )
