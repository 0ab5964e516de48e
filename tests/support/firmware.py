"""Builds of the reference firmware: with other flags, or with edits to a copy."""

import functools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from ringcheck.machine.image import parse_image
from ringcheck_firmware.build import build
from ringcheck_firmware.reference import SOURCE_FOLDER
from support.object_cache import cached_build

GCC = "riscv64-unknown-elf-gcc"

needs_gcc = pytest.mark.skipif(
    not shutil.which(GCC) and not os.environ.get("CI"), reason=f"{GCC} is not installed"
)


def edit(folder, file, old, new):
    path = Path(folder, file)
    text = path.read_text()
    assert text.count(old) == 1, f"{file} has {text.count(old)} of {old!r}"
    path.write_text(text.replace(old, new))


@functools.cache
def built_elf(*edits, cc=None, cflags=""):
    """Each edit is (file, old text, new text)."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(SOURCE_FOLDER, Path(scratch, "firmware"))
        for change in edits:
            edit(folder, *change)
        cflags += " -Wno-unused" * bool(edits)
        return build(folder, cc, cflags) if cc else cached_build(folder, cflags)


def built_image(*edits, cc=None, cflags=""):
    return parse_image(built_elf(*edits, cc=cc, cflags=cflags), "built.elf")


def platform_file(folder, text):
    """The reference chip, with some keys changed."""
    path = Path(folder, "chip.toml")
    path.write_text(f'format = "ringcheck-platform"\nversion = 1\nextends = "npu"\n{text}\n')
    return path
