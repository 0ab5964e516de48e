"""Firmware images: ELF and raw binary, told apart by content."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import itertools
from dataclasses import dataclass, field
from functools import cached_property

from ringcheck.files import StrPath, read_file
from ringcheck.machine.debug_info import DebugInfo, LineRange, SourceLocation
from ringcheck_protocol.errors import InputError

__all__ = ["Image", "LineRange", "Segment", "SourceLocation", "load_image", "parse_image"]

MAX_IMAGE_BYTES = 256 << 20
MAX_SEGMENTS = 1024

_ELF_MAGIC = b"\x7fELF"
_ELF_HEADER_BYTES = 52


@dataclass(frozen=True)
class Segment:
    address: int
    """The physical address."""
    data: bytes = field(repr=False)
    name: str
    """The first section in it."""

    @property
    def end(self) -> int:
        return self.address + len(self.data)

    def __str__(self) -> str:
        return f"segment {self.name} ({self.address:#010x}-{self.end:#010x})"


@dataclass(frozen=True)
class Image:
    name: str
    data: bytes = field(repr=False)
    """The whole file."""
    is_elf: bool
    entry: int | None
    """None for a raw image with no load address, which goes wherever the platform boots."""
    segments: tuple[Segment, ...]
    """In order of address. They count from 0 while `entry` is None."""

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def segments_at(self, boot_address: int) -> tuple[Segment, ...]:
        """The segments as they lie on a platform that boots at this address."""
        if self.entry is not None:
            return self.segments
        return (dataclasses.replace(self.segments[0], address=boot_address),)

    def flatten(self, base: int, limit_bytes: int = MAX_IMAGE_BYTES) -> bytes:
        """The bytes by physical address from `base`, with zeros in the gaps."""
        segments = self.segments_at(base)
        for segment in segments:
            if segment.address < base or segment.end > base + limit_bytes:
                raise InputError(
                    f"{self.name}: {segment} is outside the image's range"
                    f" ({base:#010x}-{base + limit_bytes:#010x})"
                )
        flat = bytearray(segments[-1].end - base)
        for segment in segments:
            flat[segment.address - base : segment.end - base] = segment.data
        return bytes(flat)

    def locate(self, pc: int) -> SourceLocation | None:
        """The function and source line of an address, as far as the image tells."""
        return self._debug_info.locate(pc) if self.is_elf else None

    def line_ranges(self) -> tuple[LineRange, ...]:
        """The source line of each range of addresses, in order of address."""
        return self._debug_info.line_ranges if self.is_elf else ()

    @cached_property
    def _debug_info(self) -> DebugInfo:
        return DebugInfo(self.data)


def load_image(path: StrPath, load_address: int | None = None) -> Image:
    return parse_image(read_file(path, MAX_IMAGE_BYTES), str(path), load_address)


def parse_image(data: bytes, name: str, load_address: int | None = None) -> Image:
    if not data:
        raise InputError(f"{name}: is empty")
    if _ELF_MAGIC.startswith(data[:4]):
        if load_address is not None:
            raise InputError(f"{name}: is an ELF file, which sets its own load addresses")
        return _parse_elf(data, name)
    if name.lower().endswith(".elf"):
        raise InputError(f"{name}: is not an ELF file: it begins with {data[:4].hex(' ')}")
    if load_address is not None and not 0 <= load_address <= (1 << 32) - len(data):
        raise InputError(f"{name}: does not fit in 32 bits at load address {load_address:#x}")
    return Image(name, data, False, load_address, (Segment(load_address or 0, data, "raw"),))


def _parse_elf(data: bytes, name: str) -> Image:
    _require_bytes(data, name, _ELF_HEADER_BYTES, "the ELF header")
    if data[4] == 2:
        raise InputError(f"{name}: is a 64-bit ELF file; the controller is 32-bit RISC-V")
    if data[5] == 2:
        raise InputError(f"{name}: is a big-endian ELF file; the controller is little-endian")
    try:
        entry, segments = _read_elf(data, name)
    except InputError:
        raise
    except Exception as error:  # pyelftools raises many kinds of error on damaged input.
        raise InputError(f"{name}: is a damaged ELF file, or cut short: {error!r}") from None
    if not segments:
        raise InputError(f"{name}: has nothing to load")
    for lower, upper in itertools.pairwise(segments):
        if lower.end > upper.address:
            raise InputError(f"{name}: {lower} overlaps {upper}")
    return Image(name, data, True, entry, tuple(segments))


def _read_elf(data: bytes, name: str) -> tuple[int, list[Segment]]:
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile
    from elftools.elf.structs import ELFStructs

    # ELFFile reads the section table at once, so the header is checked without it.
    structs = ELFStructs(little_endian=True, elfclass=32)
    structs.create_basic_structs()
    header = structs.Elf_Ehdr.parse(data[:_ELF_HEADER_BYTES])
    if header.e_machine != "EM_RISCV":
        machine = str(header.e_machine).removeprefix("EM_")
        raise InputError(f"{name}: is an ELF file for machine {machine}, not for RISC-V")
    if header.e_type == "ET_REL":
        raise InputError(f"{name}: is an object file that has not been linked")
    if header.e_phnum > MAX_SEGMENTS:
        raise InputError(f"{name}: has {header.e_phnum} segments; the limit is {MAX_SEGMENTS}")
    segment_table_end = header.e_phoff + header.e_phnum * header.e_phentsize
    section_table_end = header.e_shoff + header.e_shnum * header.e_shentsize
    _require_bytes(data, name, segment_table_end, "the segment table")
    _require_bytes(data, name, section_table_end, "the section table")

    elf = ELFFile(io.BytesIO(data))
    sections = sorted(
        (section["sh_offset"], section.name)
        for section in itertools.islice(elf.iter_sections(), header.e_shnum)
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
        and section["sh_size"]
        and section["sh_type"] != "SHT_NOBITS"
    )
    segments = []
    total_bytes = 0
    for number, segment in enumerate(elf.iter_segments("PT_LOAD")):
        start, end = segment["p_offset"], segment["p_offset"] + segment["p_filesz"]
        if start == end:
            continue
        label = next((text for offset, text in sections if start <= offset < end), "")
        label = label if label and label.isprintable() else str(number)
        _require_bytes(data, name, end, f"segment {label}")
        total_bytes += end - start
        if total_bytes > MAX_IMAGE_BYTES:
            raise InputError(f"{name}: loads more than the limit of {MAX_IMAGE_BYTES:,} bytes")
        segments.append(Segment(segment["p_paddr"], data[start:end], label))
    return header.e_entry, sorted(segments, key=lambda segment: segment.address)


def _require_bytes(data: bytes, name: str, end: int, what: str) -> None:
    if len(data) < end:
        raise InputError(f"{name}: is cut short at {len(data):,} bytes: {what} ends at {end:,}")
