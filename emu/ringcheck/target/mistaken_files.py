"""Telling what a file is, when it was given where another kind belongs."""

import os

from ringcheck.files import StrPath, peek
from ringcheck.text import command_line
from ringcheck.tomlfile import declared_format
from ringcheck_protocol.errors import InputError


def is_bundle(path: StrPath) -> bool:
    """Whether it is meant to be one, by its name or its first bytes."""
    return os.fspath(path).lower().endswith(".zip") or peek(path, 4) == b"PK\x03\x04"


def refuse_as_image(path: str, data: bytes) -> None:
    declared = declared_format(data)
    if data[4:8] == b"TFL3" or path.lower().endswith(".tflite"):
        what, command = "a TFLite model", command_line("infer", path, input="INPUT.npy")
    elif is_bundle(path):
        what, command = "a fault bundle", command_line("replay", path)
    elif declared == "ringcheck-platform":
        what, command = "a platform file", command_line("run", "IMAGE", platform=path)
    elif declared or path.lower().endswith(".toml"):
        what, command = "a scenario", command_line("run", scenario=path)
    else:
        return
    raise InputError(f"{path}: is {what}, not a firmware image", f"hint: {command}")
