"""The kinds of file that commands write, and how to tell each by its contents."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from ringcheck.files import peek
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

_HEAD_BYTES = 1 << 16


@frozen
class FileKind:
    name: str
    """As in "would replace it with LCOV"."""
    suffix: str
    matches: Callable[[Path], bool]
    is_report: bool = False
    """Whether it tells of one run, and so must not outlast the start of the next."""


def _begins(pattern: bytes) -> Callable[[Path], bool]:
    return lambda path: re.match(pattern, peek(path, _HEAD_BYTES) or b"", re.DOTALL) is not None


def _is_packed_image(path: Path) -> bool:
    from ringcheck.machine.image import MAX_IMAGE_BYTES, parse_image
    from ringcheck_protocol.image import read_header

    try:
        data = peek(path, MAX_IMAGE_BYTES) if is_elf(path) else None
        return bool(data and read_header(parse_image(data, path.name).flatten(0), path.name))
    except InputError:
        return False


def _is_reference_build(path: Path) -> bool:
    """An image's debug information names the folder that it was built in."""
    from ringcheck.machine.image import MAX_IMAGE_BYTES
    from ringcheck_firmware.reference import SOURCE_FOLDER

    folder = b"\0" + os.fsencode(SOURCE_FOLDER.resolve()) + b"\0"
    return _is_packed_image(path) and folder in (peek(path, MAX_IMAGE_BYTES) or b"")


def _is_converted_model(path: Path) -> bool:
    from ringcheck.convert.artifact.container import MAGIC
    from ringcheck.convert.reader import MAX_MODEL_BYTES

    return _is_tflite(path) and (peek(path, MAX_MODEL_BYTES) or b"").endswith(MAGIC)


def _is_saved_scenario(path: Path) -> bool:
    from ringcheck.scenario.storage import is_as_saved

    return is_as_saved(path)


is_elf = _begins(rb"\x7fELF")
is_zip = _begins(rb"PK\x03\x04")
_is_tflite = _begins(rb"....TFL3")
_FIRST_MEMBER = rb"PK\x03\x04.{26}"

LCOV = FileKind("LCOV", ".info", _begins(rb"(TN:\w*\r?\n)?SF:|TN:\w*\r?\n\Z"), is_report=True)
JUNIT = FileKind(
    "JUnit XML", ".xml", _begins(rb"(<\?xml[^>]*>)?\s*<testsuites?[\s/>]"), is_report=True
)
SARIF = FileKind(
    "SARIF",
    ".sarif",
    _begins(rb'\s*\{[^{]*("\$schema"\s*:\s*"[^"]*sarif|"version"\s*:\s*"2\.1\.0"\s*,\s*"runs")'),
    is_report=True,
)
# People write HTML too, so only our own pages count. They begin with the same policy.
PAGE = FileKind(
    "an HTML report",
    ".html",
    _begins(
        rb'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        rb'<meta http-equiv="Content-Security-Policy" content="default-src &#(x27|39);none'
    ),
    is_report=True,
)
TRACE = FileKind(
    "a Perfetto trace", ".pftrace", _begins(rb"\n.{,16}\x12\tRingcheck"), is_report=True
)
INSTRUCTION_TRACE = FileKind(
    "an instruction trace", ".txt", _begins(rb"# ringcheck-instruction-trace \d"), is_report=True
)
CPU_PROFILE = FileKind(
    "a CPU profile",
    ".txt",
    _begins(rb'# ringcheck-cpu-profile \d|\{\s*"format": "ringcheck-cpu-profile"'),
    is_report=True,
)
# VCD, or FST's header block: type 0, and a length of 329 bytes.
WAVES = FileKind(
    "a waveform", ".vcd", _begins(rb"\s*\$(date|version|timescale)\s|\0{7}\x01\x49"), is_report=True
)
BUNDLE = FileKind("a fault bundle", ".zip", _begins(_FIRST_MEMBER + rb"bundle\.json"))
TENSORS = FileKind(
    "a model's results", ".npz", _begins(rb"\x93NUMPY|" + _FIRST_MEMBER + rb"(output)?\d+\.npy")
)
SCENARIO = FileKind("a generated scenario", ".toml", _is_saved_scenario)
CONVERTED_MODEL = FileKind("a converted model", ".tflite", _is_converted_model)
PACKED_IMAGE = FileKind("a packed image", ".elf", _is_packed_image)
REFERENCE_BUILD = FileKind("the reference firmware", ".elf", _is_reference_build)

_DESCRIPTIONS = {
    "an ELF file": is_elf,
    "a TFLite model": _is_tflite,
    "a scenario": _begins(rb"(?i).*?format\W+ringcheck-scenario"),
    "a platform file": _begins(rb"(?i).*?format\W+ringcheck-platform"),
    **{
        kind.name: kind.matches
        for kind in (LCOV, JUNIT, SARIF, PAGE, TRACE, INSTRUCTION_TRACE, CPU_PROFILE, WAVES, BUNDLE)
    },
    "a NumPy array": _begins(rb"\x93NUMPY"),
    "a zip archive": is_zip,
    "a text file": _begins(rb"[^\0]*\Z"),
}


def describe(path: Path) -> str:
    """As in "is an ELF file"."""
    names = (name for name, matches in _DESCRIPTIONS.items() if matches(path))
    return next(names, "a file of another kind") if peek(path, 1) else "unreadable"
