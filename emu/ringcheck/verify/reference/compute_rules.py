"""Validation of compute commands, from BAD_ARGUMENT onwards."""

from __future__ import annotations

from ringcheck.verify.reference.objects import Context, Refusal
from ringcheck.verify.reference.work import (
    ARITHMETIC_FIELDS,
    Layer,
    Work,
    compute_work,
    layer_from,
    matrix_layer,
    weights_per_channel,
)
from ringcheck_protocol.commands import FullyConnected, Opcode, Precision, Softmax, WindowCommand
from ringcheck_protocol.constants import MAX_MULTIPLIES, MAX_SOFTMAX_DEPTH, Status

_SIZE_FIELDS = Layer._fields.index("pad_top")
_PRECISIONS = frozenset(Precision)


def validate_compute(
    command: WindowCommand | FullyConnected | Softmax, context: Context
) -> Work | Refusal:
    if isinstance(command, Softmax):
        channels = command.channels
        layer = matrix_layer(command.rows, channels, channels, precision=command.precision)
        weights = scales = command.table_offset
    else:
        weights, scales = command.weights_offset, command.scales_offset
        if isinstance(command, FullyConnected):
            arithmetic = {name: getattr(command, name) for name in ARITHMETIC_FIELDS}
            sizes = (command.rows, command.input_channels, command.output_channels)
            layer = matrix_layer(*sizes, **arithmetic)
        else:
            layer = layer_from(vars(command))

    opcode = command.opcode
    if reason := _broken_rule(opcode, layer, names_weights=bool(weights or scales)):
        return Refusal(Status.BAD_ARGUMENT, "COMP-006", reason)
    if scales % 4:
        return Refusal(Status.MISALIGNED, "COMP-007", f"offset {scales} is not a multiple of 4")
    base = context.share_address
    offsets = (command.input_offset, command.output_offset, weights, scales)
    work = compute_work(opcode, layer, *(base + offset for offset in offsets))
    output = work.destination.rows
    sources = [source.rows for source in work.sources]
    if max(rows.high for rows in (output, *sources)) > base + context.share_bytes:
        return Refusal(Status.OUT_OF_RANGE, "COMP-008", "an operand passes the end of the share")
    if any(rows.low < output.high and output.low < rows.high for rows in sources):
        return Refusal(Status.OVERLAP, "COMP-009", "the output meets another operand")
    return work


def _broken_rule(opcode: Opcode, layer: Layer, names_weights: bool) -> str | None:
    if layer.precision not in _PRECISIONS:
        return "the precision is unknown"
    if 0 in layer[:_SIZE_FIELDS]:
        return "a size, stride or dilation is 0"
    outputs = layer.output_height * layer.output_width * layer.output_channels
    if outputs * weights_per_channel(opcode, layer) > MAX_MULTIPLIES:
        return "it needs more than MAX_MULTIPLIES"
    zero_points = (layer.input_zero_point, layer.output_zero_point)
    if min(zero_points) < -128 or max(zero_points) > 127:
        return "a zero point is not an int8"
    if not -128 <= layer.output_min <= layer.output_max <= 127:
        return "the limits are not int8 values in order"
    if (
        layer.pad_top > (layer.kernel_height - 1) * layer.dilation_height
        or layer.pad_left > (layer.kernel_width - 1) * layer.dilation_width
        or (layer.output_height - 1) * layer.stride_height - layer.pad_top >= layer.input_height
        or (layer.output_width - 1) * layer.stride_width - layer.pad_left >= layer.input_width
    ):
        return "a window lies wholly in the padding"
    if opcode == Opcode.DEPTHWISE_CONV_2D and layer.output_channels % layer.input_channels:
        return "the output channels are not a multiple of the input channels"
    if opcode == Opcode.AVERAGE_POOL_2D:
        if layer.output_channels != layer.input_channels:
            return "a pool changes the number of channels"
        if (layer.dilation_height, layer.dilation_width) != (1, 1):
            return "a pool is dilated"
        if names_weights or any(zero_points):
            return "a pool has weights, scales or a zero point"
    if opcode == Opcode.SOFTMAX and layer.input_channels > MAX_SOFTMAX_DEPTH:
        return "the channels are above MAX_SOFTMAX_DEPTH"
    return None
