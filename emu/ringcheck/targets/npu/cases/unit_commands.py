"""VISION and AUDIO: the results of PICTURE and RESAMPLE, and the rules for their fields."""

from itertools import product

import numpy as np

from ringcheck.conformance.case import case
from ringcheck.targets.npu.engine_kinds import AUDIO, VISION, EngineKind
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.stimuli.probe import NpuProbe, command
from ringcheck.targets.npu.stimuli.units import OPERAND_BYTES, picture, small_unit_command
from ringcheck.targets.npu.stimuli.workspace import (
    SHARE,
    SMALLEST_SHARE_BYTES,
    Workspace,
    changed,
)
from ringcheck_protocol.commands import COMMANDS, Opcode, PictureOption, PixelFormat
from ringcheck_protocol.constants import (
    MAX_MULTIPLIES,
    MAX_PICTURE_SIDE,
    MAX_TRANSFER_BYTES,
    Permission,
    Status,
)

_BUFFER_BYTES = 4096
_HALF = _BUFFER_BYTES // 2
_Variants = dict[str, dict[str, int]]


@case("VISION-001")
def every_format_and_option(probe: NpuProbe) -> None:
    """Crop, resize and scale a picture of each format into each format, and with each option."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    memories, random = (space.buffer(_BUFFER_BYTES), SHARE), space.random
    results = [each for each in PixelFormat if each != PixelFormat.NV12]
    for number, (source, result) in enumerate(product(PixelFormat, results)):
        fields: dict[str, Value] = {
            **{"source": memories[number % 2], "source_offset": number},
            **{"destination": memories[number // 2 % 2], "destination_offset": _HALF + number},
            **{"crop_left": 3, "crop_top": 1, "crop_width": 13, "crop_height": 10},
            **{"output_width": random.randint(1, 20), "output_height": random.randint(1, 20)},
            **{f"gain{n}": random.randint(-5000, 5000) for n in range(3)},
            **{f"bias{n}": random.randint(-1000, 3000) for n in range(3)},
            **{"source_format": source, "output_format": result},
            "options": number % (sum(PictureOption) + 1),
        }
        space.runs({f"PICTURE from {source.name} to {result.name}": picture(18, 12, **fields)})
    places = {"source": memories[0], "destination": SHARE}
    space.runs(
        {
            "a PICTURE of 300 columns": picture(300, 1, **places),
            "a PICTURE of 300 rows": picture(1, 300, **places),
        }
    )


@case("AUDIO-001")
def ratios_and_channels(probe: NpuProbe) -> None:
    """Resample up, down and by a fraction, with several channels, and past the source's end."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    taps = np.array([space.random.randint(-(2**22), 2**22) for _ in range(_HALF // 4)], "<i4")
    space.load_share(taps.tobytes() * 2)
    samples = space.buffer(_BUFFER_BYTES)
    names = ("up", "down", "taps", "channels", "source_frames", "output_frames")
    for number, sizes in enumerate(
        (
            (1, 1, 1, 1, 1, 1),
            (3, 1, 9, 2, 20, 70),
            (1, 3, 8, 3, 300, 90),
            (300, 257, 500, 1, 9, 300),
        )
    ):
        places: dict[str, Value] = {
            **{"source": samples, "source_offset": 2 * number},
            **{"filter": SHARE, "filter_offset": 4 * number},
            **{"destination": (samples, SHARE)[number % 2], "destination_offset": _HALF + 2},
        }
        spec = command(Opcode.RESAMPLE)
        spec = changed(spec, **places, **dict(zip(names, sizes, strict=True)))
        space.runs({f"RESAMPLE by {sizes[0]}/{sizes[1]}": spec})


def _check_fields(probe: NpuProbe, kind: EngineKind, broken: _Variants, allowed: _Variants) -> None:
    space = Workspace(probe)
    base = small_unit_command(kind, space.buffer(_BUFFER_BYTES), space.buffer(_BUFFER_BYTES))
    name = Opcode(base.opcode).name
    wrong = {f"{name} with {what}": changed(base, **fields) for what, fields in broken.items()}
    space.refuses(Status.BAD_ARGUMENT, wrong)
    for what, fields in allowed.items():
        space.gets_past(Status.BAD_ARGUMENT, f"{name} with {what}", changed(base, **fields))


@case("VISION-002")
def sides_crops_and_formats(probe: NpuProbe) -> None:
    """Put each side and crop just inside and outside its limit, and give unknown formats."""
    most = MAX_PICTURE_SIDE
    broken: _Variants = {
        "an unknown source_format": {"source_format": max(PixelFormat) + 1},
        "a result in NV12": {"output_format": PixelFormat.NV12},
        **{f"option bit {bit}": {"options": 1 << bit} for bit in range(len(PictureOption), 8)},
    }
    allowed: _Variants = {}
    for side in ("source", "output"):
        largest = {f"{side}_width": most, f"{side}_height": most}
        broken[f"an RGB {side} above MAX_TRANSFER_BYTES"] = largest
        allowed[f"a GRAY {side} of MAX_TRANSFER_BYTES"] = largest | {
            f"{side}_format": PixelFormat.GRAY
        }
    for axis, edge in (("width", "crop_left"), ("height", "crop_top")):
        for name in (f"source_{axis}", f"crop_{axis}", f"output_{axis}"):
            broken |= {f"{name} of {size:,}": {name: size} for size in (0, most + 1)}
        broken[f"a crop one past the {axis}"] = {edge: 1}
        broken[f"a crop whose {edge} wraps"] = {edge: 0xFFFF, f"crop_{axis}": 2}
        broken[f"NV12 of an odd {axis}"] = {"source_format": PixelFormat.NV12, f"source_{axis}": 5}
        allowed[f"a crop that ends with the {axis}"] = {edge: 3, f"crop_{axis}": 1}
    _check_fields(probe, VISION, broken, allowed)


@case("AUDIO-002")
def zeros_and_multiplies(probe: NpuProbe) -> None:
    """Give a zero for each count, counts whose bytes wrap, and the most multiplies and more."""
    counts = ("up", "down", "taps", "channels", "source_frames", "output_frames")
    most = {"output_frames": MAX_MULTIPLIES // 64, "taps": 128}
    broken: _Variants = {
        **{f"{name} of 0": {name: 0} for name in counts},
        "one tap more than MAX_MULTIPLIES allows": most | {"taps": 129},
        "multiplies that wrap": {"output_frames": 1 << 20, "taps": 1 << 13},
        "a source whose bytes wrap": {"source_frames": (1 << 30) + 1},
        "a source above MAX_TRANSFER_BYTES": {"source_frames": MAX_TRANSFER_BYTES // 4 + 1},
    }
    allowed: _Variants = {
        "MAX_MULTIPLIES": most,
        "a source of MAX_TRANSFER_BYTES": {"source_frames": MAX_TRANSFER_BYTES // 4},
    }
    _check_fields(probe, AUDIO, broken, allowed)


def _check_operands(probe: NpuProbe, kind: EngineKind, alignments: dict[str, int]) -> None:
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    buffer = space.buffer(_BUFFER_BYTES)
    readable, writable = (space.buffer(128, each) for each in (Permission.READ, Permission.WRITE))
    base = small_unit_command(kind, readable, writable)
    for name in COMMANDS[base.opcode].handle_fields:
        step, what = alignments.get(name, 1), f"{Opcode(base.opcode).name} with its {name}"
        forbidden = readable if name == "destination" else writable
        refused = {f"{what} lacking the permission": changed(base, **{name: forbidden})}
        space.refuses(Status.NO_PERMISSION, refused)
        for memory in (buffer, SHARE):
            last = _BUFFER_BYTES - OPERAND_BYTES
            for status, where, offset in (
                (Status.OK, "at the very end", last),
                (Status.OUT_OF_RANGE, "just past the end", last + step),
                (Status.OUT_OF_RANGE, "at an offset that wraps", 2**32 - 4),
                *[(Status.MISALIGNED, "misaligned", step // 2)] * (step > 1),
            ):
                _gets(space, status, f"{what} {where}", _placed(base, name, memory, offset))
            for status, where, distance in (
                (Status.OK, "just before", -OPERAND_BYTES),
                (Status.OVERLAP, "ending in", step - OPERAND_BYTES),
                (Status.OVERLAP, "starting in", OPERAND_BYTES - step),
                (Status.OK, "just after", OPERAND_BYTES),
            ) * (name != "destination"):
                spec = _placed(base, "destination", memory, _HALF)
                spec = _placed(spec, name, memory, _HALF + distance)
                _gets(space, status, f"{what} {where} the destination", spec)


def _placed(spec: CommandSpec, operand: str, memory: str, offset: int) -> CommandSpec:
    place: dict[str, Value] = {operand: memory, f"{operand}_offset": offset}
    return changed(spec, **place)


def _gets(space: Workspace, status: Status, what: str, spec: CommandSpec) -> None:
    if status == Status.OK:
        space.accepts({what: spec})
    else:
        space.refuses(status, {what: spec})


@case("VISION-003")
def operands_of_a_picture(probe: NpuProbe) -> None:
    """Take each operand's permission away, and put it at the end of its memory and by another."""
    _check_operands(probe, VISION, {})


@case("AUDIO-003")
def operands_of_a_sound(probe: NpuProbe) -> None:
    """Take each operand's permission away, misalign it, and put it at an end and by another."""
    _check_operands(probe, AUDIO, {"source": 2, "filter": 4, "destination": 2})
