"""Firmware images: ELF, Intel HEX, S-record and raw binary, told apart by content."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import cached_property
from pathlib import Path

from ringcheck.files import StrPath, read_file
from ringcheck.machine.debug_info import DebugInfo, LineRange, SourceLocation
from ringcheck.machine.elf import ELF_MAGIC, parse_elf
from ringcheck.machine.joined_debug_info import JoinedDebugInfo
from ringcheck.machine.records import parse_records, record_format
from ringcheck.machine.segment import MAX_IMAGE_BYTES, Segment
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.text import decode_text

__all__ = [
    "MAX_IMAGE_BYTES",
    "MAX_LOADS",
    "Image",
    "LineRange",
    "LoadedFile",
    "Segment",
    "SourceLocation",
    "load_image",
    "parse_image",
    "split_load",
]

MAX_LOADS = 32

_KINDS = {"elf": "an ELF file", "hex": "an Intel HEX file", "srec": "an S-record file"}
_SUFFIXES = {
    "elf": (".elf",),
    "hex": (".hex", ".ihex", ".ihx"),
    "srec": (".srec", ".s19", ".s28", ".s37", ".mot"),
}


@frozen
class LoadedFile:
    """What identifies an image that was given with `--load`."""

    sha256: str
    address: int | None = None
    """Of a raw image."""

    def __str__(self) -> str:
        return self.sha256[:12] + ("" if self.address is None else f"@{self.address:#x}")


@frozen
class Image:
    name: str
    data: bytes = field(repr=False)
    """The whole file."""
    container: str
    """One of "elf", "hex", "srec" and "raw"."""
    entry: int | None
    """None if the file names none. A raw image's is its load address."""
    segments: tuple[Segment, ...]
    """In order of address. A raw image with no load address counts from 0."""
    zeroed: tuple[range, ...] = ()
    """Where `.bss` is."""
    extensions: frozenset[str] = frozenset()
    """Those that it was built for, in lower case, as far as it tells."""
    host_symbols: Mapping[str, int] = field(default_factory=dict, hash=False)
    """The addresses of `tohost` and `fromhost`, if it has them."""
    source_folder: Path | None = None
    """Where the relative paths of its debug information start, if that is known."""
    loads: tuple[Image, ...] = ()
    """The images that are loaded with it. Their symbols and lines count as its own."""

    @cached_property
    def parts(self) -> tuple[Image, ...]:
        """Each file by itself: this one, and then its `loads`."""
        return (dataclasses.replace(self, loads=()), *self.loads) if self.loads else (self,)

    @property
    def load_address(self) -> int | None:
        """The one that a raw image was given."""
        return self.entry if self.container == "raw" else None

    @property
    def loaded_files(self) -> tuple[LoadedFile, ...]:
        return tuple(LoadedFile(each.sha256, each.load_address) for each in self.loads)

    @property
    def load_argument(self) -> str:
        """As `--load` takes it."""
        return self.name + ("" if self.load_address is None else f"@{self.load_address:#x}")

    @property
    def is_elf(self) -> bool:
        return self.container == "elf"

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def segments_at(self, boot_address: int) -> tuple[Segment, ...]:
        """Its segments and those of its `loads`, on a platform that boots at this address."""
        if self.loads:
            return tuple(each for part in self.parts for each in part.segments_at(boot_address))
        if self.container != "raw" or self.entry is not None:
            return self.segments
        return (dataclasses.replace(self.segments[0], address=boot_address),)

    def linked_segments(self) -> Iterator[Segment]:
        """An ELF file's segments at the addresses where they run, not where they are loaded."""
        from elftools.elf.elffile import ELFFile

        for each in ELFFile(io.BytesIO(self.data)).iter_segments("PT_LOAD") if self.is_elf else ():
            yield Segment(each["p_vaddr"], each.data(), "page")

    def section(self, name: str) -> Segment | None:
        """One that an ELF file has contents for, at the address where it is linked."""
        from elftools.elf.elffile import ELFFile

        found = ELFFile(io.BytesIO(self.data)).get_section_by_name(name) if self.is_elf else None
        if found is None or found["sh_type"] == "SHT_NOBITS":
            return None
        start = found["sh_offset"]
        return Segment(found["sh_addr"], self.data[start : start + found["sh_size"]], name)

    def flatten(self, base: int, limit_bytes: int = MAX_IMAGE_BYTES) -> bytes:
        """This file's bytes by physical address from `base`, with zeros in the gaps."""
        segments = self.parts[0].segments_at(base)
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
        return self.debug_info.locate(pc) if self.is_elf or self.loads else None

    def line_ranges(self) -> tuple[LineRange, ...]:
        """The source line of each range of addresses, in order of address."""
        return self.debug_info.line_ranges if self.is_elf or self.loads else ()

    @cached_property
    def debug_info(self) -> DebugInfo:
        if self.loads:
            return JoinedDebugInfo([part.debug_info for part in self.parts])
        return DebugInfo(self.data)


def split_load(argument: StrPath) -> tuple[StrPath, int | None]:
    """`FILE[@ADDRESS]`. Any other `@` is part of the file's name, as is all of a path object."""
    if not isinstance(argument, str) or not (found := re.fullmatch(r"(?s)(.+)@(\d\w*)", argument)):
        return argument, None
    try:
        return found[1], int(found[2], 16 if found[2].lower().startswith("0x") else 10)
    except ValueError:
        raise InputError(
            f"--load {argument}: {found[2]} is not an address",
            "hint: write it in decimal, or as in 0x80100000",
        ) from None


def load_image(path: StrPath, load_address: int | None = None) -> Image:
    return parse_image(read_file(path, MAX_IMAGE_BYTES), str(path), load_address)


def parse_image(data: bytes, name: str, load_address: int | None = None) -> Image:
    if not data:
        raise InputError(f"{name}: is empty")
    container = "elf" if ELF_MAGIC.startswith(data[:4]) else record_format(data)
    if container is None:
        return _raw_image(data, name, load_address)
    if load_address is not None:
        raise InputError(f"{name}: is {_KINDS[container]}, which sets its own load addresses")
    if container != "elf":
        return Image(name, data, container, *parse_records(data, name, container))
    elf = parse_elf(data, name)
    return Image(
        name, data, container, elf.entry, elf.segments, elf.zeroed, elf.extensions, elf.host_symbols
    )


def _raw_image(data: bytes, name: str, load_address: int | None) -> Image:
    # Any bytes are a raw image, so only its name can show that a file of another kind is damaged.
    for container, suffixes in _SUFFIXES.items():
        if name.lower().endswith(suffixes) and (container == "elf" or _is_text(data)):
            place = name if container == "elf" else f"{name}: line 1"
            start = data[:4].hex(" ")
            raise InputError(f"{place}: is not {_KINDS[container]}: it begins with {start}")
    if load_address is not None and not 0 <= load_address <= (1 << 32) - len(data):
        raise InputError(f"{name}: does not fit in 32 bits at load address {load_address:#x}")
    return Image(name, data, "raw", load_address, (Segment(load_address or 0, data, "raw"),))


def _is_text(data: bytes) -> bool:
    start = decode_text(data[:256])
    return "".join(start.split()).isprintable() and start.count("\ufffd") < 2
