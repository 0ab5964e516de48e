"""PAD."""

from ringcheck.convert.operands import OperatorView
from ringcheck.convert.step import AxisReach, Lowered, PlanStep, StepInput, Tile, elements
from ringcheck_protocol.commands import Fill, NpuCommand, Pad
from ringcheck_protocol.constants import TENSOR_HANDLE


def lower_pad(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=2)
    use = operands.input(1, "paddings")
    amounts, rank = use.integers(), len(source.shape)
    if len(amounts) != 2 * rank or (amounts < 0).any():
        raise use.malformed(f"must hold {rank} pairs of sizes that are not negative")
    axes = list(zip(source.shape, amounts[::2].tolist(), amounts[1::2].tolist(), strict=True))
    operands.expect_shape(output, tuple(map(sum, axes)))
    operands.expect_same_quantization(source, output)

    # An axis without padding can join the one before it.
    for axis in reversed(range(1, rank)):
        size, before, after = axes[axis]
        if len(axes) > 3 and not before and not after:
            outer, outer_before, outer_after = axes[axis - 1]
            axes[axis - 1 : axis + 1] = [(outer * size, outer_before * size, outer_after * size)]
    if len(axes) > 4:
        raise operands.unsupported(
            "axes", "pads more than 4 axes, counting the first", "use two PAD operators"
        )
    axes = [(1, 0, 0)] * (4 - len(axes)) + axes
    reaches = tuple(AxisReach(before=before) for _, before, _ in axes)
    value = output.zero_point.to_bytes(output.element_bytes, "little", signed=True)

    def command(tile: Tile) -> NpuCommand:
        if not elements(tile.input_boxes[0]):
            return Fill(
                destination=TENSOR_HANDLE,
                destination_offset=tile.output_offset,
                row_bytes=elements(tile.box) * output.element_bytes,
                pattern=int.from_bytes((value * 4)[:4], "little"),
            )
        _, rows_before, columns_before, channels_before = (
            inputs.start - reach.start(outputs.start)
            for inputs, reach, outputs in zip(tile.input_boxes[0], reaches, tile.box, strict=True)
        )
        _, height, width, channels = tile.input_shape()
        return Pad(
            input_offset=tile.input_offsets[0],
            output_offset=tile.output_offset,
            input_height=height,
            input_width=width,
            input_channels=channels,
            output_height=tile.shape[1],
            output_width=tile.shape[2],
            output_channels=tile.shape[3],
            rows_before=rows_before,
            columns_before=columns_before,
            channels_before=channels_before,
            value=output.zero_point,
            precision=source.precision,
        )

    operand = StepInput(source, tuple(size for size, _, _ in axes), reaches)
    return (PlanStep((operand,), output, tuple(map(sum, axes)), command),)
