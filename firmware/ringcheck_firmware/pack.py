"""Filling in the header and page table of an ELF image, from anyone's build system."""

import io
import zlib

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from ringcheck_protocol.constants import PAGE_BYTES
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.image import (
    IMAGE_FORMAT_VERSION,
    MAX_IMAGE_BYTES,
    ImageHeader,
    PageEntry,
    has_header,
    image_crc,
)

PAGED_PREFIX = ".paged."


@frozen
class Section:
    name: str
    address: int
    size_bytes: int
    file_offset: int
    image_offset: int | None
    """Its load address; None if it has no bytes in the file."""


def pack(elf: bytes, name: str) -> bytes:
    """The same ELF with its header filled in. Packing a packed image changes nothing."""
    sections = read_sections(elf, name)
    loaded = [section for section in sections if section.image_offset is not None]
    image = _flatten(elf, loaded, name)
    if not has_header(bytes(image)):
        raise InputError(
            f"{name}: has no image header at address 0",
            "hint: `ringcheck init DIR` copies a firmware that has one, in resident/start.S",
        )
    by_name = {section.name: section for section in sections}
    if ".stack" not in by_name:
        raise InputError(f"{name}: has no .stack section, which gives the stack's bounds")
    stack, read_only = by_name[".stack"], by_name.get(".rodata")
    pages = _pages(image, loaded, name)
    declared = ImageHeader.unpack(image)
    header = ImageHeader(
        jump=declared.jump,
        abi_major=declared.abi_major,
        abi_minor=declared.abi_minor,
        format_version=IMAGE_FORMAT_VERSION,
        page_count=len(pages),
        image_bytes=len(image),
        resident_bytes=_resident_bytes(loaded, name),
        stack_low=stack.address,
        stack_high=stack.address + stack.size_bytes,
        read_only_address=read_only.address if read_only else 0,
        read_only_bytes=read_only.size_bytes if read_only else 0,
        page_table_offset=_place_table(image, pages, by_name.get(".page_table"), name),
    )
    image[: header.size_bytes] = header.pack()
    image[: header.size_bytes] = header.replace(crc=image_crc(header, bytes(image))).pack()
    packed = bytearray(elf)
    for section in loaded:
        start = section.image_offset or 0
        packed[section.file_offset : section.file_offset + section.size_bytes] = image[
            start : start + section.size_bytes
        ]
    return bytes(packed)


def read_sections(elf: bytes, name: str) -> list[Section]:
    """Those that take up memory."""
    try:
        parsed = ELFFile(io.BytesIO(elf))
        segments = [segment.header for segment in parsed.iter_segments("PT_LOAD")]
        headers = [(section.name, section.header) for section in parsed.iter_sections()]
    except Exception as error:  # pyelftools raises many kinds on a damaged file.
        raise InputError(f"{name}: is not a readable ELF file: {error}") from None
    sections = []
    for section_name, header in headers:
        if not header.sh_flags & SH_FLAGS.SHF_ALLOC or header.sh_size == 0:
            continue
        image_offset = None
        for segment in segments if header.sh_type != "SHT_NOBITS" else ():
            if 0 <= header.sh_offset - segment.p_offset <= segment.p_filesz - header.sh_size:
                image_offset = segment.p_paddr + header.sh_offset - segment.p_offset
        if image_offset is not None and header.sh_offset + header.sh_size > len(elf):
            raise InputError(f"{name}: is truncated: section {section_name} passes its end")
        sections.append(
            Section(section_name, header.sh_addr, header.sh_size, header.sh_offset, image_offset)
        )
    return sections


def _flatten(elf: bytes, loaded: list[Section], name: str) -> bytearray:
    image = bytearray()
    for section in loaded:
        start = section.image_offset or 0
        end = start + section.size_bytes
        if end > MAX_IMAGE_BYTES:
            raise InputError(
                f"{name}: section {section.name} loads at {start:#010x}, "
                f"and an image ends at {MAX_IMAGE_BYTES:#010x}",
                "hint: load addresses start at 0 and follow one another; use AT> in the script",
            )
        image.extend(bytes(max(0, end - len(image))))
        image[start:end] = elf[section.file_offset : section.file_offset + section.size_bytes]
    return image


def _resident_bytes(loaded: list[Section], name: str) -> int:
    end = 0
    for section in sorted(loaded, key=lambda section: section.address):
        if section.image_offset != section.address:
            continue
        if section.address > end + PAGE_BYTES:
            raise InputError(
                f"{name}: section {section.name} loads at {section.address:#010x}, "
                "where it runs, but only instruction TCM is loaded by the host",
                "hint: give it a load address after the resident code, with AT> in the script",
            )
        end = max(end, section.address + section.size_bytes)
    if end < ImageHeader.size_bytes:
        raise InputError(f"{name}: the section that holds the header is not linked at address 0")
    return end


def _pages(image: bytearray, loaded: list[Section], name: str) -> list[PageEntry]:
    pages = []
    for section in loaded:
        if not section.name.startswith(PAGED_PREFIX):
            continue
        if section.address % PAGE_BYTES:
            raise InputError(
                f"{name}: section {section.name} is at {section.address:#010x}, "
                f"which is not a multiple of {PAGE_BYTES}"
            )
        for offset in range(0, section.size_bytes, PAGE_BYTES):
            start = (section.image_offset or 0) + offset
            content = image[start : start + min(PAGE_BYTES, section.size_bytes - offset)]
            pages.append(
                PageEntry(
                    window_address=section.address + offset,
                    image_offset=start,
                    length_bytes=len(content),
                    crc=zlib.crc32(content),
                )
            )
    return pages


def _place_table(image: bytearray, pages: list[PageEntry], room: Section | None, name: str) -> int:
    if not pages:
        return 0
    table = b"".join(page.pack() for page in pages)
    if room is None or room.image_offset is None or room.size_bytes < len(table):
        raise InputError(
            f"{name}: its {len(pages)} pages need a loaded .page_table section "
            f"of {len(table)} bytes or more"
        )
    image[room.image_offset : room.image_offset + room.size_bytes] = table.ljust(
        room.size_bytes, b"\0"
    )
    return room.image_offset
