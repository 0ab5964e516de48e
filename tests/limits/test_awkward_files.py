"""Small or sparse files that would cost a careless reader all its memory or time."""

import os
import struct

import pytest

from support import crafted
from support.bundles import edited_sample
from support.command_line import assert_refused
from support.crafted import CONVERTED, chip, elf, section, segment, written

INFER = f"infer {CONVERTED} --input"
READERS = [
    ("run", "fw.elf"),
    ("pack", "fw.elf"),
    ("conform", "fw.elf"),
    ("fuzz", "fw.elf"),
    ("inspect", "anything"),
    ("run --platform", "chip.toml"),
    ("sweep", "steps.toml"),
    ("replay", "steps.toml"),
    ("replay", "edited.zip"),
    ("convert", "model.tflite"),
    (INFER, "in.npy"),
]


@pytest.mark.parametrize(("command", "name"), READERS, ids=lambda text: text.split()[0])
def test_a_terabyte_and_a_pipe_are_refused_unread(capped, command, name):
    assert_refused(capped(*command.split(), written(name, "", 1 << 40)), f"{name}: is 1,099,511")
    os.remove(name)
    os.mkfifo(name)
    assert_refused(capped(*command.split(), name), f"{name}: is not a regular file")


DEEP = 200_000
RECORD = ":010000007887"
CASES = {
    "arrays": ("inspect", lambda: chip("a = " + "[" * DEEP), "nested too deeply"),
    "tables": ("inspect", lambda: chip("a = " + "{a = " * DEEP), "nested too deeply"),
    "dotted key": ("inspect", lambda: chip("a." * DEEP + "a = 1"), "nested too deeply"),
    "quoted dotted key": (
        "inspect",
        lambda: chip("a = {" + '"a".' * DEEP + "a = 1}"),
        "nested too deeply",
    ),
    "escaped dotted key": ("inspect", lambda: chip('"\\"".' * DEEP + "a = 1"), "nested too deeply"),
    "long number": ("inspect", lambda: chip("tohost = " + "9" * 100_000), "Exceeds the limit"),
    "giant number": ("inspect", lambda: chip("tohost = " + "9" * 4_000_000), "memory to parse"),
    "manifest": ("inspect", lambda: crafted.converted(lambda _: "[" * DEEP), "is not JSON"),
    "bundle.json": (
        "inspect",
        lambda: edited_sample({"bundle.json": "[" * DEEP}).name,
        "nested too deeply",
    ),
    "zip member": ("inspect", lambda: crafted.bundle_declaring((2 << 30) - 1), "unpacks to"),
    "array shape": (INFER, lambda: crafted.array_header((1 << 40, 1 << 40)), "is truncated"),
    "array header": (
        INFER,
        lambda: written("in.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 0xFFFF_FFFF)),
        "damaged .npy header",
    ),
    "tensor shape": ("convert", lambda: crafted.model(shape=(2**31 - 1,) * 4), "bytes"),
    "segment": ("run", lambda: elf([segment(0xFFFF_FFFF)]), "is cut short"),
    "section that links to itself": (
        "run",
        lambda: elf([segment()], [section(crafted.SHT_SYMTAB, 16, link=2)]),
        "is a damaged ELF file",
    ),
    "one long name for all sections": (
        "pack",
        lambda: elf([segment()], [section()] * 60_000, b"x" * (1 << 20) + b"\0"),
        "unfold",
    ),
    "segments that each search the sections": (
        "run",
        lambda: elf(
            [segment(kind=crafted.PT_DYNAMIC)] * 1000, [section()] * 900, b"x" * 500 + b"\0"
        ),
        "unfold",
    ),
    "line feeds": ("run", lambda: written("fw.hex", RECORD + "\n" * (4 << 20)), "no end record"),
    "carriage returns": ("run", lambda: written("fw.hex", RECORD + "\r" * DEEP), "no end record"),
}


@pytest.mark.parametrize("case", CASES)
def test_deep_nesting_and_giant_declared_sizes_are_refused(capped, case):
    command, make, cause = CASES[case]
    name = make()
    assert_refused(capped(*command.split(), name), f"{name}: ", cause)
