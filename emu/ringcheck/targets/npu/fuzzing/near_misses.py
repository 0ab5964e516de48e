"""For each rule that the specification gives a command's fields, the least change that breaks it.

Some changes stop just short of the rule, for firmware that refuses too much. Random values would
seldom land on a rule that ties one field to another.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.operands import PAD_AXES, POOLS, operands_of, with_numbers
from ringcheck.targets.npu.reference.streams import encoded_lengths
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.fields import Value
from ringcheck_protocol import commands
from ringcheck_protocol.constants import (
    MAX_BINDINGS,
    MAX_MULTIPLIES,
    MAX_PICTURE_SIDE,
    MAX_SOFTMAX_DEPTH,
    MAX_TRANSFER_BYTES,
    Feature,
)

Changes = dict[str, Value]

_LARGEST_COUNT = 0xFFFF


def near_misses(spec: CommandSpec, owner: Tenant) -> list[Changes]:
    command = with_numbers(spec.opcode, spec.fields)
    if command is None:
        return []
    misses: list[Changes] = []
    for name, field in command.fields.items():
        if field.names is not None:
            misses.append({name: max(member.value for member in field.names) + 1})
        elif field.is_reserved:
            misses.append({name: 1})
    for operand in operands_of(spec.opcode, spec.fields):
        misses.append({operand.offset_field: -operand.bytes_above})
        if operand.alignment > 1:
            offset = getattr(command, operand.offset_field)
            misses.append({operand.offset_field: offset ^ operand.alignment // 2})
    if isinstance(command, commands.Copy | commands.Fill):
        misses += _transfer(command) + _without_permission(command, owner)
    elif isinstance(command, commands.Picture):
        misses += _picture(command) + _without_permission(command, owner)
    elif isinstance(command, commands.Resample):
        misses += _resample(command) + _without_permission(command, owner)
    elif isinstance(command, commands.Decode):
        lengths, vast = encoded_lengths(command), MAX_TRANSFER_BYTES + 1
        misses += [
            {"encoded_bytes": end + n} for end in (lengths.start, lengths.stop) for n in (-1, 0)
        ]
        misses += [{"decoded_bytes": 0}, {"decoded_bytes": vast, "encoded_bytes": vast}]
    elif isinstance(command, commands.Call):
        misses += [{"body_bytes": 0}, {"body_bytes": command.body_bytes - 2}]
        misses += [{"binding_count": MAX_BINDINGS + 1}, {"buffer": owner.data[0].name}]
    elif isinstance(command, commands.Loop):
        misses += [{"iterations": 0}, {"body_bytes": 0}, {"body_bytes": command.body_bytes - 2}]
        misses += [{"body_bytes": command.body_bytes + 4}, {"body_bytes": -4}]
    elif Feature.COMPUTE in command.feature:
        misses += _compute(command)
    return misses


def _transfer(command: commands.Copy | commands.Fill) -> list[Changes]:
    row_bytes, rows, planes = command.row_bytes, command.rows, command.planes
    plane_bytes = (rows - 1) * abs(command.destination_row_stride) + row_bytes
    misses: list[Changes] = [{"row_bytes": 0}, {"rows": 0}, {"planes": 0}]
    misses += [{"row_bytes": MAX_TRANSFER_BYTES + n, "rows": 1, "planes": 1} for n in (0, 1)]
    for sign in (1, -1):
        misses += [
            {"rows": max(rows, 2), "planes": 1, "destination_row_stride": sign * (row_bytes - 1)},
            {"planes": max(planes, 2), "destination_plane_stride": sign * (plane_bytes - 1)},
        ]
        # A plane's extent wraps to that of one row.
        wrapping: Changes = {"rows": 5, "destination_row_stride": sign << 30}
        misses.append(wrapping | {"planes": 2, "destination_plane_stride": row_bytes})
    for side in command.handle_fields:
        misses += _wrapping_strides(command, side)
    return misses


def _without_permission(command: commands.NpuCommand, owner: Tenant) -> list[Changes]:
    return [
        {side: name}
        for side in command.handle_fields
        for name in owner.by_name
        if name not in owner.names_by_side[side]
    ]


def _picture(command: commands.Picture) -> list[Changes]:
    nv12 = commands.PixelFormat.NV12.value
    misses: list[Changes] = [{"output_format": nv12}, {"options": sum(commands.PictureOption) + 1}]
    for axis, edge in (("width", "crop_left"), ("height", "crop_top")):
        whole, used = (getattr(command, f"{name}_{axis}") for name in ("source", "crop"))
        misses += [{f"crop_{axis}": 0}, {f"output_{axis}": 0}, {edge: whole - used + 1}]
        misses += [{edge: _LARGEST_COUNT}, {"source_format": nv12, f"source_{axis}": whole | 1}]
        misses += [{f"{side}_{axis}": MAX_PICTURE_SIDE + 1} for side in ("source", "output")]
    return misses


def _resample(command: commands.Resample) -> list[Changes]:
    counts = ("up", "down", "taps", "channels", "source_frames", "output_frames")
    misses: list[Changes] = [{name: 0} for name in counts]
    # The operand's length wraps to what it was.
    misses += [{name: getattr(command, name) | 1 << 31} for name in counts[-2:]]
    return misses + _most_multiplies("output_frames", "taps", up=1)


def _wrapping_strides(command: commands.Copy | commands.Fill, side: str) -> list[Changes]:
    """The last row or plane is far outside, and back at the start in 32 bits. All else is valid."""
    misses: list[Changes] = []
    for unit in ("row", "plane"):
        changes: Changes = {"row_bytes": 1, "rows": 1, "planes": 1, f"{unit}s": 5}
        for each in command.handle_fields:
            changes |= {f"{each}_offset": 8 * (each == "source"), f"{each}_{unit}_stride": 1}
        misses.append(changes | {f"{side}_{unit}_stride": 1 << 30})
    return misses


def _compute(command: Any) -> list[Changes]:
    # Another precision changes the operands' sizes and alignment, and the range of the limits.
    misses: list[Changes] = [
        {"precision": each.value} for each in commands.Precision if each != command.precision
    ]
    for name, field in command.fields.items():
        if field.is_signed:
            if command.precision == commands.Precision.INT8:
                misses += [{name: -129}, {name: 128}]
        elif not (
            name.endswith(("_offset", "_before"))
            or name.startswith(("pad", "reserved"))
            or field.names
        ):
            misses.append({name: 0})
    if "output_min" in command.fields:
        misses += [{"output_min": least, "output_max": 0} for least in (0, 1, 1)]
    return misses + _OWN_RULES[type(command)](command)


def _most_multiplies(*factors: str, **others: int) -> list[Changes]:
    """Sizes whose product is MAX_MULTIPLIES, one more, or just past 32 bits if they can be."""
    products: tuple[tuple[int, ...], ...] = ((1 << 13, 1 << 13), (1613, 41605))
    if len(factors) == 3:
        products = ((512, 512, 256), (1613, 157, 265), (2050, 1023, 2049))
    return [{**dict(zip(factors, sizes, strict=True)), **others} for sizes in products]


def _softmax(command: commands.Softmax) -> list[Changes]:
    rows = MAX_MULTIPLIES // MAX_SOFTMAX_DEPTH + 1
    deepest: list[Changes] = [{"channels": MAX_SOFTMAX_DEPTH + n} for n in (0, 1) * 2]
    return [*deepest, {"channels": MAX_SOFTMAX_DEPTH, "rows": rows}]


def _add(command: commands.Add) -> list[Changes]:
    axes = ("height", "width", "channels")
    misses = _most_multiplies(*axes, addend_height=1, addend_width=1, addend_channels=1)
    for axis in axes:
        size = getattr(command, axis)
        misses += [{f"addend_{axis}": size + 1}, {axis: size + 2, f"addend_{axis}": size + 1}]
    return misses


def _pad(command: commands.Pad) -> list[Changes]:
    misses = _most_multiplies(*(f"output_{axis}" for axis in PAD_AXES))
    for axis, padding in PAD_AXES.items():
        size, whole = getattr(command, f"input_{axis}"), getattr(command, f"output_{axis}")
        misses += [
            {padding: whole - size + 1},
            {padding: _LARGEST_COUNT + 1 - size, f"input_{axis}": size + 1},
        ]
    return misses


def _concatenation(command: commands.Concatenation) -> list[Changes]:
    misses: list[Changes] = [{"input_channels": command.output_channels + n} for n in (0, 1)]
    return misses + _most_multiplies("rows", "output_channels")


def _window(command: commands.WindowCommand) -> list[Changes]:
    misses: list[Changes] = [{"output_channels": command.output_channels + 1}] * 2
    vast = ("input_height", "input_width", "output_height", "output_width")
    misses.append({"stride_height": 1, "stride_width": 1, **dict.fromkeys(vast, _LARGEST_COUNT)})
    for axis, edge in (("height", "top"), ("width", "left")):
        size, kernel, stride, dilation = (
            getattr(command, f"{name}_{axis}") for name in ("input", "kernel", "stride", "dilation")
        )
        last_start = size + getattr(command, f"pad_{edge}") - 1
        misses += [
            {f"pad_{edge}": (kernel - 1) * dilation + 1},
            {f"output_{axis}": last_start // max(stride, 1) + 2},
            {f"output_{axis}": 513, f"stride_{axis}": 128},  # The last start wraps in 16 bits.
        ]
    if isinstance(command, POOLS):
        unused = ("weights_offset", "scales_offset", "input_zero_point", "output_zero_point")
        misses += [{name: 4} for name in (*unused, "dilation_height", "dilation_width")]
    return misses


_OWN_RULES: dict[type[commands.NpuCommand], Callable[[Any], list[Changes]]] = {
    commands.Conv2d: _window,
    commands.DepthwiseConv2d: _window,
    commands.AveragePool2d: _window,
    commands.MaxPool2d: _window,
    commands.FullyConnected: lambda _: _most_multiplies(
        "rows", "input_channels", "output_channels"
    ),
    commands.Softmax: _softmax,
    **dict.fromkeys((commands.Add, commands.Mul, commands.Prelu), _add),
    commands.Lookup: lambda _: _most_multiplies("rows", "channels"),
    commands.Mean: lambda _: _most_multiplies("rows", "terms", "channels"),
    commands.Pad: _pad,
    commands.Concatenation: _concatenation,
    commands.Reshape: lambda _: _most_multiplies("rows", "channels"),
    commands.Relu: lambda _: _most_multiplies("rows", "channels"),
}
