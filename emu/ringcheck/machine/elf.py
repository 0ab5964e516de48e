"""What an ELF file loads, and what it needs of the core (RISC-V ELF psABI)."""

from __future__ import annotations

import io
import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ringcheck.cpu.isa import names_in
from ringcheck.machine.debug_records import printable
from ringcheck.machine.segment import MAX_IMAGE_BYTES, MAX_SEGMENTS, Segment, in_order
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

ELF_MAGIC = b"\x7fELF"
MAX_TABLE_BYTES = 4 << 20
SOURCE_NAME = rb"[^\0$.][^\0]*+"
"""A symbol's name, unless a compiler or an assembler made it up."""

_HEADER_BYTES = 52
_SYMBOL = struct.Struct("<IIIBxH")  # Its name, value, size, kind and section.
_FLAG_COMPRESSED, _FLAG_FLOAT_ABI = 0x1, 0x6
_FLOAT_ABIS = {0x2: "f", 0x4: "d", 0x6: "q"}
_ZEROED_SECTION = re.compile(r"\.?[st]?bss(\..*)?")


@frozen
class ElfContents:
    entry: int
    segments: tuple[Segment, ...]
    zeroed: tuple[range, ...]
    extensions: frozenset[str]
    host_symbols: dict[str, int]


class ElfSymbol(NamedTuple):
    name: str
    value: int
    size_bytes: int
    kind: int
    """The number of an `STT_` constant."""
    section_number: int


class _MeteredStream(io.BytesIO):
    """pyelftools reads a table or a name again for each entry that points to it."""

    read_bytes = 0

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.read_bytes += len(data)
        if self.read_bytes > MAX_TABLE_BYTES:
            raise OverflowError
        return data


def parse_elf(data: bytes, name: str) -> ElfContents:
    _require_bytes(data, name, _HEADER_BYTES, "the ELF header")
    if data[4] == 2:
        raise InputError(f"{name}: is a 64-bit ELF file; the controller is 32-bit RISC-V")
    if data[5] == 2:
        raise InputError(f"{name}: is a big-endian ELF file; the controller is little-endian")
    stream = _MeteredStream(data)
    try:
        return _read(data, stream, name)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pyelftools raises many kinds of error on damaged input.
        if stream.read_bytes > MAX_TABLE_BYTES:
            raise InputError(
                f"{name}: its headers and their names unfold past the limit of"
                f" {MAX_TABLE_BYTES:,} bytes"
            ) from None
        raise InputError(f"{name}: is a damaged ELF file, or cut short: {error!r}") from None


def read_symbols(
    sections: Sequence[Any], data: bytes, name_pattern: bytes = SOURCE_NAME
) -> Iterator[ElfSymbol]:
    """Those whose whole names match. pyelftools is too slow to do this at each start."""
    table = next((section for section in sections if section["sh_type"] == "SHT_SYMTAB"), None)
    if table is None:
        return
    names, entries = _contents(table.stringtable, data), _contents(table, data)
    wanted = re.compile(rb"(%s)\0" % name_pattern)
    names = names[: names.rfind(0) + 1]  # Or the search would take quadratic time.
    if wanted.search(names):
        whole = entries[: len(entries) - len(entries) % _SYMBOL.size]
        for name_at, value, size_bytes, kind, section_number in _SYMBOL.iter_unpack(whole):
            if name := wanted.match(names, name_at):
                yield ElfSymbol(printable(name[1]), value, size_bytes, kind & 15, section_number)


def _read(data: bytes, stream: io.BytesIO, name: str) -> ElfContents:
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile

    header = _check_header(data, name)
    elf = ELFFile(stream)
    sections = list(itertools.islice(elf.iter_sections(), header.e_shnum))
    placed = [s for s in sections if s["sh_flags"] & SH_FLAGS.SHF_ALLOC and s["sh_size"]]
    filled = sorted((s["sh_offset"], s.name) for s in placed if s["sh_type"] != "SHT_NOBITS")
    headers_end = header.e_phoff + header.e_phnum * header.e_phentsize
    spans = []
    total_bytes = 0
    for number, segment in enumerate(elf.iter_segments("PT_LOAD")):
        start, end = segment["p_offset"], segment["p_offset"] + segment["p_filesz"]
        first, label = next(((at, text) for at, text in filled if start <= at < end), (end, ""))
        label = label if label and label.isprintable() else str(number)
        if start < end:
            _require_bytes(data, name, end, f"segment {label}")
        # Linkers put the file's own headers below the first section, often where no memory is.
        if start >= _HEADER_BYTES:
            first = start
        elif not filled:
            first = end - len(data[headers_end:end].lstrip(b"\0"))
        total_bytes += end - first
        if total_bytes > MAX_IMAGE_BYTES:
            raise InputError(f"{name}: loads more than the limit of {MAX_IMAGE_BYTES:,} bytes")
        if first < end:
            spans.append((segment["p_paddr"] + first - start, slice(first, end), label))
    segments = (Segment(address, data[span], label) for address, span, label in spans)
    zeroed = tuple(
        range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
        for section in placed
        if section["sh_type"] == "SHT_NOBITS" and _ZEROED_SECTION.fullmatch(section.name)
    )
    return ElfContents(
        header.e_entry,
        in_order(segments, name),
        zeroed,
        _extensions(header.e_flags, sections, data),
        {each.name: each.value for each in read_symbols(sections, data, b"tohost|fromhost")},
    )


def _check_header(data: bytes, name: str) -> Any:
    """ELFFile reads the section table at once, so the header is checked without it."""
    from elftools.elf.structs import ELFStructs

    structs = ELFStructs(little_endian=True, elfclass=32)
    structs.create_basic_structs()
    header = structs.Elf_Ehdr.parse(data[:_HEADER_BYTES])
    if header.e_machine != "EM_RISCV":
        machine = str(header.e_machine).removeprefix("EM_")
        raise InputError(f"{name}: is an ELF file for machine {machine}, not for RISC-V")
    if header.e_type == "ET_REL":
        raise InputError(f"{name}: is an object file that has not been linked")
    if header.e_phnum > MAX_SEGMENTS:
        raise InputError(f"{name}: has {header.e_phnum:,} segments; the limit is {MAX_SEGMENTS:,}")
    segment_table_end = header.e_phoff + header.e_phnum * header.e_phentsize
    section_table_end = header.e_shoff + header.e_shnum * header.e_shentsize
    _require_bytes(data, name, segment_table_end, "the segment table")
    _require_bytes(data, name, section_table_end, "the section table")
    return header


def _extensions(flags: int, sections: list[Any], data: bytes) -> frozenset[str]:
    """The flags are the last resort, since they cannot tell C from Zca."""
    # By pattern: pyelftools refuses a section that holds any tag which it does not know.
    for section in sections:
        if section["sh_type"] == "SHT_RISCV_ATTRIBUTES":
            contents = _contents(section, data)[:4096].lower()
            if architecture := re.search(rb"\x05rv32(\w*)\0", contents):
                return frozenset(names_in(architecture[1].decode()))
    compressed = "c" if flags & _FLAG_COMPRESSED else ""
    return frozenset((*compressed, *_FLOAT_ABIS.get(flags & _FLAG_FLOAT_ABI, "")))


def _contents(section: Any, data: bytes) -> bytes:
    return data[section["sh_offset"] : section["sh_offset"] + section["sh_size"]]


def _require_bytes(data: bytes, name: str, end: int, what: str) -> None:
    if len(data) < end:
        raise InputError(f"{name}: is cut short at {len(data):,} bytes: {what} ends at {end:,}")
