import struct
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringcheck import InputError, open_device
from ringcheck.machine.image import parse_image
from ringcheck_firmware.pack import pack, read_sections
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_protocol.image import ImageHeader, page_table, read_header

ELF = IMAGE_PATH.read_bytes()
SECTIONS = {section.name: section for section in read_sections(ELF, "reference")}
FLAT = parse_image(ELF, "reference").flatten(0)


def unpacked():
    elf = bytearray(ELF)
    start, table = SECTIONS[".text"].file_offset, SECTIONS[".page_table"]
    elf[start + 12 : start + 64] = bytes(52)
    elf[table.file_offset : table.file_offset + table.size_bytes] = bytes(table.size_bytes)
    return bytes(elf)


def test_the_header_describes_the_sections():
    header = read_header(FLAT, "reference")
    assert header.resident_bytes == SECTIONS[".text"].size_bytes
    assert (header.stack_low, header.stack_high) == (0x40000, 0x41000)
    assert header.read_only_address == SECTIONS[".rodata"].address
    paged = [section for name, section in SECTIONS.items() if name.startswith(".paged.")]
    for section, page in zip(paged, page_table(header, FLAT), strict=True):
        content = ELF[section.file_offset : section.file_offset + section.size_bytes]
        assert page.window_address == section.address
        assert FLAT[page.image_offset : page.image_offset + page.length_bytes] == content
        assert page.crc == zlib.crc32(content)


def test_packing_fills_in_a_bare_header_and_can_be_repeated():
    with pytest.raises(InputError, match="not filled in"):
        read_header(parse_image(unpacked(), "bare").flatten(0), "bare")
    assert pack(unpacked(), "bare") == ELF
    assert pack(ELF, "packed") == ELF


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (FLAT[:40], "does not start with a complete image header"),
        (FLAT[:-1], "is truncated"),
        (FLAT[:200] + b"\xff" + FLAT[201:], "does not match the CRC"),
        (ImageHeader.unpack(FLAT).replace(page_count=9999).pack() + FLAT[64:], "does not match"),
        (ImageHeader.unpack(FLAT).replace(format_version=2).pack() + FLAT[64:], "is version 2"),
    ],
    ids=["short", "truncated", "changed", "page count", "newer"],
)
def test_a_damaged_image_is_refused(image, message):
    with pytest.raises(InputError, match=f"^fw.bin: .*{message}"):
        read_header(image, "fw.bin")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b".stack\0", b".stuck\0", "has no .stack section"),
        (b".page_table\0", b".page_tabl_\0", "need a loaded .page_table section"),
        (b"RCIM", b"XXXX", "has no image header"),
    ],
)
def test_pack_names_what_is_missing(old, new, message):
    with pytest.raises(InputError, match=message):
        pack(ELF.replace(old, new), "fw.elf")


def test_data_that_loads_outside_the_image_is_refused():
    data = SECTIONS[".rodata"]
    addresses = struct.pack("<II", data.address, data.image_offset)
    loaded_in_place = ELF.replace(addresses, struct.pack("<II", data.address, data.address), 1)
    with pytest.raises(InputError, match=r"section \.rodata loads at 0x00041000.*\n.*AT>"):
        pack(loaded_in_place, "fw.elf")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(-1400, 700), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_tables_give_a_valid_image_or_a_refusal(damage):
    elf = bytearray(unpacked())
    for offset, value in damage:
        elf[offset] = value
    try:
        packed = pack(bytes(elf), "fw.elf")
    except InputError as error:
        refusal = str(error)
    else:
        refusal = "fw.elf: "
        assert len(packed) == len(elf)
    assert refusal.startswith("fw.elf: ")


def test_the_stored_image_of_format_1_still_runs():
    with open_device(Path(__file__).parents[2] / "fixtures/image-v1.bin") as device:
        context = device.context()
        buffer = context.buffer(6)
        context.queue().fill(buffer, 0x64636261).check()
        assert buffer.read() == b"abcdab"
