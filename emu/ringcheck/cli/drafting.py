"""A first platform file and target, from an image's segments, symbols and types."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import re
from pathlib import Path
from typing import Any

import tomli_w
from elftools.elf.elffile import ELFFile

from ringcheck.describe.headers import CTypes
from ringcheck.describe.records import CRecord
from ringcheck.machine.image import load_image
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.machine.register_files import read_register_file
from ringcheck.machine.stub_keys import extent_bytes
from ringcheck_models.stub.model import StubSettings
from ringcheck_protocol.errors import InputError

_JOINED_GAP_BYTES = 64 << 10
_DEFAULT_BASE = 0x4000_0000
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
    platform["memories"], register_line, notes = _memories(elf), "", ""
    if registers is not None:
        link = os.path.relpath(registers, folder)
        register_line = f"registers = ringcheck.register_map({link!r})\n"
        platform["blocks"], notes = _blocks(Path(registers), link, platform["memories"])
    commands = "".join(_commands(Path(image_path), image.data, elf))
    link = os.path.relpath(image_path, folder)
    lines = (line.partition(" = ") for line in tomli_w.dumps(platform).splitlines())
    return {
        "chip.toml": notes
        + "".join(
            f"{key}{equals}{hex(int(value)) if key in _ADDRESS_KEYS else value}\n"
            for key, equals, value in lines
        ),
        "target.py": _TARGET.format(image=link, registers=register_line, commands=commands),
    }


def _blocks(path: Path, link: str, memories: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """And a comment on each peripheral that is left out."""
    taken = {name: range(e["base"], e["base"] + e["size"]) for name, e in memories.items()}
    blocks: dict[str, Any] = {}
    notes = ""
    for name, each in read_register_file(path).items():
        base = _DEFAULT_BASE if each.base is None else each.base
        span = range(base, base + extent_bytes(StubSettings(tuple(each.registers))))
        clashes = [n for n, other in taken.items() if other.start < span.stop and base < other.stop]
        if clashes or base % 4 or not span:
            cause = f"overlaps {clashes[0]}" if clashes else "has no registers on a word boundary"
            notes += f"# {name} is left out, since it {cause}.\n"
            continue
        key = re.sub(r"\W+", "_", name.lower()).strip("_") or "registers"
        taken[key], blocks[key] = span, {"type": "stub", "register_map": link}
        blocks[key] |= {"base": base} if each.base is None else {}
        blocks[key] |= {"peripheral": name} if name and key != name.lower() else {}
    return blocks, notes


def _memories(elf: Any) -> dict[str, dict[str, Any]]:
    spans = []
    for segment in elf.iter_segments("PT_LOAD"):
        # Data that start-up code copies is only read where it is loaded.
        places = (("p_vaddr", "p_memsz", segment["p_flags"]), ("p_paddr", "p_filesz", 0))
        for key, size, flags in places:
            if segment[size]:
                spans.append((segment[key], segment[key] + segment[size], flags))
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
    """A line for each struct that has an opcode, with any constant that is named after it."""
    if not elf.get_section_by_name(".debug_info"):
        return []
    types, found = CTypes(path, data), {}
    for name in filter(str.isidentifier, dir(types)):
        with contextlib.suppress(ValueError):  # It cannot be mapped.
            found[name] = types[name]
    constants = [name for name, value in found.items() if isinstance(value, int)]
    lines = []
    for name, record in found.items():
        if isinstance(record, CRecord) and (key := _opcode_field(record)):
            opcode = _opcode_of(name, constants)
            line = f'"{name}": Command(c.{name}, {key}={f"c.{opcode}" if opcode else 0}),'
            lines.append(f"    {line}\n" if opcode else f"    # {line}\n")
    return lines


def _opcode_field(record: CRecord) -> str | None:
    """Its own, or else that of a header that is its member."""
    nested = (name for key in _OPCODE_FIELDS for name in record.fields if name.endswith(f"_{key}"))
    return next(itertools.chain(filter(record.fields.__contains__, _OPCODE_FIELDS), nested), None)


def _opcode_of(struct: str, constants: list[str]) -> str | None:
    """`OP_COPY` for `copy`, and `ACME_OP_COPY` for `acme_copy` or `acme_cmd_copy_t`."""
    words = [each for each in struct.lower().split("_") if each not in (*_OPCODE_FIELDS, "t", "s")]
    for split in range(min(len(words), 2)):
        start, end = "_".join(words[:split]), "_" + "_".join(words[split:])
        if fits := [
            n for n in constants if n.lower().startswith(start) and n.lower().endswith(end)
        ]:
            return min(fits)
    return None
