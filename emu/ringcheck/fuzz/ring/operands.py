"""The bytes that a command touches, so that a generator can aim them at an edge."""

from __future__ import annotations

from typing import Any, NamedTuple

from ringcheck.verify.ring_target.fields import Fields
from ringcheck_protocol import commands
from ringcheck_protocol.constants import SOFTMAX_TABLE_BYTES
from ringcheck_protocol.jobs import ChannelScale


class Operand(NamedTuple):
    offset_field: str
    handle_field: str | None
    """None for an operand that is always in the share."""
    bytes_below: int
    """From its lowest byte to its offset."""
    bytes_above: int
    """From its offset to its end."""
    alignment: int = 1


def with_numbers(opcode: int, fields: Fields) -> commands.Command | None:
    """The command, with defaults in place of its names. None for an unknown opcode."""
    shape = commands.COMMANDS.get(opcode)
    if shape is None:
        return None
    return shape(**{name: value for name, value in fields.items() if isinstance(value, int)})


def operands_of(opcode: int, fields: Fields) -> list[Operand]:
    """The one that is written comes first."""
    match command := with_numbers(opcode, fields):
        case commands.Copy():
            return [_side(command, "destination"), _side(command, "source")]
        case commands.Fill():
            return [_side(command, "destination")]
        case commands.Call():
            return [Operand("offset", "buffer", 0, command.body_bytes, 4)]
        case commands.Softmax():
            elements = command.rows * command.channels
            table = Operand("table_offset", None, 0, SOFTMAX_TABLE_BYTES, 4)
            return [*_tensors(output=elements, input=elements), table]
        case commands.FullyConnected():
            return _tensors(
                output=command.rows * command.output_channels,
                input=command.rows * command.input_channels,
                weights=command.output_channels * command.input_channels,
                scales=command.output_channels * ChannelScale.size_bytes,
            )
        case commands.WindowCommand():
            return _window(command)
    return []


def _side(command: Any, name: str) -> Operand:
    row_reach = getattr(command, f"{name}_row_stride") * (command.rows - 1)
    plane_reach = getattr(command, f"{name}_plane_stride") * (command.planes - 1)
    below = -min(row_reach, 0) - min(plane_reach, 0)
    above = below + row_reach + plane_reach + command.row_bytes
    return Operand(f"{name}_offset", name, below, above)


def _window(command: commands.WindowCommand) -> list[Operand]:
    sizes = {
        "output": command.output_height * command.output_width * command.output_channels,
        "input": command.input_height * command.input_width * command.input_channels,
    }
    if not isinstance(command, commands.AveragePool2d):
        depth = command.input_channels if isinstance(command, commands.Conv2d) else 1
        taps = command.kernel_height * command.kernel_width
        sizes["weights"] = taps * depth * command.output_channels
        sizes["scales"] = command.output_channels * ChannelScale.size_bytes
    return _tensors(**sizes)


def _tensors(**sizes: int) -> list[Operand]:
    return [
        Operand(f"{name}_offset", None, 0, size, 4 if name == "scales" else 1)
        for name, size in sizes.items()
    ]
