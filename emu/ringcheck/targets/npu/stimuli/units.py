"""Small valid commands for the vision and audio units."""

from ringcheck.targets.npu.engine_kinds import VISION, EngineKind
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.fields import Value
from ringcheck_protocol.commands import Opcode

OPERAND_BYTES = 48
"""The size of every operand of a `small_unit_command`."""


def picture(width: int, height: int, **fields: Value) -> CommandSpec:
    """By default it takes the whole picture, at its own size."""
    sizes: dict[str, Value] = {}
    for name in ("source", "crop", "output"):
        sizes |= {f"{name}_width": width, f"{name}_height": height}
    return CommandSpec(Opcode.PICTURE, sizes | fields)


def small_unit_command(kind: EngineKind, source: Value, destination: Value) -> CommandSpec:
    """By default its operands are at offset 0, and a filter follows the samples."""
    places = {"source": source, "destination": destination}
    if kind is VISION:
        return picture(4, 4, **places)
    sizes = {"source_frames": 12, "channels": 2, "taps": 12, "output_frames": 24, "up": 2}
    filter_place = {"filter": source, "filter_offset": OPERAND_BYTES}
    return CommandSpec(Opcode.RESAMPLE, {**places, **filter_place, **sizes})
