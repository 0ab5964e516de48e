"""A first platform file and target, from an image's segments, symbols and types."""

from __future__ import annotations

import contextlib
import io
import os
from pathlib import Path
from typing import Any

import tomli_w
from elftools.elf.elffile import ELFFile

from ringcheck.describe.headers import CTypes
from ringcheck.describe.records import CRecord
from ringcheck.machine.image import load_image
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.machine.register_files import read_register_file
from ringcheck_protocol.errors import InputError

_JOINED_GAP_BYTES = 64 << 10
_EXECUTABLE, _WRITABLE = 1, 2
_ADDRESS_KEYS = ("base", "size", "boot_address")
_OPCODE_FIELDS = ("opcode", "opc", "op", "cmd", "command", "type", "kind")

_TARGET = '''"""A draft. Fill in each part that has a comment; docs/rings.md explains them."""

import ringcheck
from ringcheck import Command, Ring, RingPair

c = ringcheck.c_types({image!r})  # Your header would also give its macros.
{registers}
# Give each field its valid values, and say what each command makes, uses and frees.
COMMANDS = {{
{commands}}}


class Draft(ringcheck.RingTarget):
    name = "draft"
    commands = COMMANDS
    host_memory = range(0)  # The memory that holds the rings, and the host's buffers.

    def rings(self, queue):
        # Each ring's entry, address, size and indices, and the fields of a result.
        submit = Ring(c.command, address=0, entries=0, tail=0)
        complete = Ring(c.completion, address=0, entries=0, phase="phase")
        return RingPair(submit, complete, tag="id", status="status")
'''


def draft(image_path: str, registers: str | None, folder: str) -> dict[str, str]:
    """The text of each file. Paths in them start from the folder."""
    image = load_image(image_path, None)
    if image.container != "elf":
        raise InputError(f"{image_path}: is not an ELF file, so it has no segments or types")
    elf = ELFFile(io.BytesIO(image.data))
    platform: dict[str, Any] = {"format": "ringcheck-platform", "version": 1}
    platform |= {"name": "draft", "target": "draft", "cpu": {"boot_address": elf["e_entry"]}}
    platform["memories"], register_line = _memories(elf), ""
    if registers is not None:
        link = os.path.relpath(registers, folder)
        register_line = f"registers = ringcheck.register_map({link!r})\n"
        platform["blocks"] = {
            name.lower() or "registers": {"type": "stub", "register_map": link}
            | ({"base": 0x4000_0000} if each.base is None else {})
            for name, each in read_register_file(Path(registers)).items()
        }
    commands = "".join(_commands(Path(image_path), image.data, elf))
    link = os.path.relpath(image_path, folder)
    lines = (line.partition(" = ") for line in tomli_w.dumps(platform).splitlines())
    return {
        "chip.toml": "".join(
            f"{key}{equals}{hex(int(value)) if key in _ADDRESS_KEYS else value}\n"
            for key, equals, value in lines
        ),
        "target.py": _TARGET.format(image=link, registers=register_line, commands=commands),
    }


def _memories(elf: Any) -> dict[str, dict[str, Any]]:
    spans = []
    for segment in elf.iter_segments("PT_LOAD"):
        for key, size in (("p_vaddr", "p_memsz"), ("p_paddr", "p_filesz")):
            if segment[size]:
                spans.append((segment[key], segment[key] + segment[size], segment["p_flags"]))
    for table in elf.iter_sections("SHT_SYMTAB"):
        for symbol in table.iter_symbols():
            # A stack is often no more than a symbol at its top.
            if "stack" in symbol.name.lower() and symbol["st_info"]["type"] == "STT_NOTYPE":
                top = symbol["st_value"]
                spans += [(top - 1, top, _WRITABLE)] * (
                    top > 0 and "size" not in symbol.name.lower()
                )
    joined: list[list[int]] = []
    for start, stop, flags in sorted(spans):
        if not joined or start > joined[-1][1] + _JOINED_GAP_BYTES:
            joined.append([start & -PAGE_BYTES, 0, 0])
        joined[-1][1:] = max(joined[-1][1], stop + -stop % PAGE_BYTES), joined[-1][2] | flags
    return {
        f"memory{index}": {
            "base": start,
            "size": stop - start,
            "access": "r" + "w" * bool(flags & _WRITABLE) + "x" * bool(flags & _EXECUTABLE),
        }
        for index, (start, stop, flags) in enumerate(joined)
    }


def _commands(path: Path, data: bytes, elf: Any) -> list[str]:
    """A line for each struct that has an opcode, with any constant whose name ends in its own."""
    if not elf.get_section_by_name(".debug_info"):
        return []
    types, found = CTypes(path, data), {}
    for name in filter(str.isidentifier, dir(types)):
        with contextlib.suppress(ValueError):  # It cannot be mapped.
            found[name] = types[name]
    lines = []
    for name, record in found.items():
        if isinstance(record, CRecord) and (
            keys := [k for k in _OPCODE_FIELDS if k in record.fields]
        ):
            fits = (n for n, v in found.items() if isinstance(v, int))
            opcode = min((n for n in fits if n.lower().endswith(f"_{name.lower()}")), default=None)
            line = f'"{name}": Command(c.{name}, {keys[0]}={f"c.{opcode}" if opcode else 0}),'
            lines.append(f"    {line}\n" if opcode else f"    # {line}\n")
    return lines
