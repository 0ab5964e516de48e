"""The bytes that a command touches, so that a generator can aim them at an edge."""

from __future__ import annotations

from typing import Any, NamedTuple

from ringcheck.targets.npu.reference.operations import BY_OPCODE
from ringcheck.targets.npu.reference.units import unit_operands
from ringcheck.targets.npu.steps.fields import Fields
from ringcheck_protocol import commands

POOLS = (commands.AveragePool2d, commands.MaxPool2d)
PAD_AXES = {"height": "rows_before", "width": "columns_before", "channels": "channels_before"}


class OperandFields(NamedTuple):
    offset_field: str
    handle_field: str | None
    """None for an operand that is always in the share."""
    bytes_below: int
    """From its lowest byte to its offset."""
    bytes_above: int
    """From its offset to its end."""
    alignment: int = 1


def with_numbers(opcode: int, fields: Fields) -> commands.NpuCommand | None:
    """The command, with defaults in place of its names. None for an unknown opcode."""
    shape = commands.COMMANDS.get(opcode)
    if shape is None:
        return None
    return shape(**{name: value for name, value in fields.items() if isinstance(value, int)})


def operands_of(opcode: int, fields: Fields) -> list[OperandFields]:
    """The one that is written comes first."""
    match command := with_numbers(opcode, fields):
        case commands.Copy():
            return [_side(command, "destination"), _side(command, "source")]
        case commands.Fill():
            return [_side(command, "destination")]
        case commands.Decode():
            return [
                OperandFields("destination_offset", None, 0, command.decoded_bytes),
                OperandFields("source_offset", "source", 0, command.encoded_bytes),
            ]
        case commands.Call():
            return [OperandFields("offset", "buffer", 0, command.body_bytes, 4)]
        case commands.Picture() | commands.Resample():
            return [
                OperandFields(offset_field, name, 0, size, alignment)
                for name, (offset_field, size, alignment) in reversed(
                    unit_operands(command).items()
                )
            ]
        case commands.NpuCommand() if operation := BY_OPCODE.get(opcode):
            spans = operation.spans(operation.layer_of_command(vars(command)))
            return [
                OperandFields(name, None, 0, size, alignment) for name, size, alignment in spans
            ]
    return []


def _side(command: Any, name: str) -> OperandFields:
    row_reach = getattr(command, f"{name}_row_stride") * (command.rows - 1)
    plane_reach = getattr(command, f"{name}_plane_stride") * (command.planes - 1)
    below = -min(row_reach, 0) - min(plane_reach, 0)
    above = below + row_reach + plane_reach + command.row_bytes
    return OperandFields(f"{name}_offset", name, below, above)
