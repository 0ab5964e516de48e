"""The header and page table of a firmware image."""

import zlib

from ringcheck_protocol.constants import ABI_MAJOR, ABI_MINOR, PAGE_BYTES
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.record import U16, U32, Record, reserved, wire

IMAGE_MAGIC = int.from_bytes(b"RCIM", "little")
IMAGE_FORMAT_VERSION = 1
MAX_IMAGE_BYTES = 1 << 22


class ImageHeader(Record):
    jump: int = wire(U32, "The first instruction: a jump over this header.")
    magic: int = wire(U32, '"RCIM".', default=IMAGE_MAGIC)
    abi_major: int = wire(U16, "The firmware's major version.", default=ABI_MAJOR)
    abi_minor: int = wire(U16, "The firmware's minor version.", default=ABI_MINOR)
    format_version: int = wire(U16, "Of this header; zero until the image is packed.")
    page_count: int = wire(U16, "Entries in the page table; zero without paging.")
    image_bytes: int = wire(U32, "The size of the whole image.")
    resident_bytes: int = wire(U32, "How much of its start the host copies to instruction TCM.")
    stack_low: int = wire(U32, "The lowest address of the stack.")
    stack_high: int = wire(U32, "The address just past the stack.")
    read_only_address: int = wire(U32, "Where read-only data lives while the firmware runs.")
    read_only_bytes: int = wire(U32, "Its size.")
    page_table_offset: int = wire(U32, "Of the page table, in the image.")
    reserved0: tuple[int, ...] = reserved(U32, count=4)
    crc: int = wire(U32, "Of every byte of the image but this field and the pages.")


class PageEntry(Record):
    window_address: int = wire(U32, "Where the page runs: a multiple of `PAGE_BYTES`.")
    image_offset: int = wire(U32, "Where the page is stored.")
    length_bytes: int = wire(U32, "From 1 to `PAGE_BYTES`.")
    crc: int = wire(U32, "Of those bytes.")


def page_table(header: ImageHeader, image: bytes) -> tuple[PageEntry, ...]:
    return tuple(
        PageEntry.unpack(image, header.page_table_offset + index * PageEntry.size_bytes)
        for index in range(header.page_count)
    )


def is_intact(page: PageEntry, image: bytes) -> bool:
    return zlib.crc32(image[page.image_offset : page.image_offset + page.length_bytes]) == page.crc


def image_crc(header: ImageHeader, image: bytes) -> int:
    """Pages are left out: each has its own CRC, which the firmware checks as it loads it."""
    covered = bytearray(image[: header.image_bytes])
    gaps = [(page.image_offset, page.length_bytes) for page in page_table(header, image)]
    for offset, length_bytes in [(ImageHeader.offset_of("crc"), 4), *gaps]:
        covered[offset : offset + length_bytes] = bytes(length_bytes)
    return zlib.crc32(covered)


def has_header(image: bytes) -> bool:
    return len(image) >= ImageHeader.size_bytes and ImageHeader.unpack(image).magic == IMAGE_MAGIC


def read_header(image: bytes, name: str) -> ImageHeader:
    """The header of a whole, packed and undamaged image, of any ABI."""
    if not has_header(image):
        raise InputError(
            f"{name}: does not start with a complete image header",
            "hint: `ringcheck init DIR` copies a firmware that has one, in start.S",
        )
    header = ImageHeader.unpack(image)
    if header.format_version == 0:
        raise InputError(
            f"{name}: the image header is not filled in", "hint: run `ringcheck pack` on it"
        )
    if header.format_version > IMAGE_FORMAT_VERSION:
        raise InputError(
            f"{name}: the image header is version {header.format_version}, "
            f"and this Ringcheck reads up to version {IMAGE_FORMAT_VERSION}"
        )
    if len(image) < header.image_bytes:
        raise InputError(
            f"{name}: is truncated: it has {len(image):,} of {header.image_bytes:,} bytes"
        )
    if not _is_consistent(header, image) or header.crc != image_crc(header, image):
        raise InputError(
            f"{name}: the image does not match the CRC in its header",
            "hint: it is damaged, or was changed after `ringcheck pack`",
        )
    return header


def _is_consistent(header: ImageHeader, image: bytes) -> bool:
    table_end = header.page_table_offset + header.page_count * PageEntry.size_bytes
    return (
        ImageHeader.size_bytes <= header.resident_bytes <= header.image_bytes
        and table_end <= header.image_bytes
        and all(
            0 < page.length_bytes <= min(PAGE_BYTES, header.image_bytes - page.image_offset)
            for page in page_table(header, image)
        )
    )
