"""Images, and their debug data."""

import random

import pytest

from ringcheck.machine.image import load_image, parse_image
from ringcheck.machine.machine import Machine
from ringcheck_protocol.errors import InputError
from support.programs import (
    BACKING,
    DDR,
    RAM_END,
    WINDOW,
    compile_program,
    run_to_halt,
    small_platform,
)

SOURCE = """volatile int counter = 0x01020304;
void discarded(void) { for (int i = 0; i < 99; i++) counter = counter * i / 3; }
__attribute__((section(".paged"), noinline)) void far_away(void) {
    counter++;
}
"""


@pytest.fixture
def image():
    return compile_program("li sp, RAM_END\ncall far_away\nreport sp\nhalt", SOURCE)


def test_segments_lie_at_their_physical_addresses(image):
    assert (image.is_elf, image.entry) == (True, 0)
    assert [(segment.name, segment.address) for segment in image.segments] == [
        (".text", 0),
        (".data", 0x4_0000),
        (".paged", BACKING),
    ]
    with pytest.raises(InputError, match=r"segment \.paged .* is outside"):
        image.flatten(0)


def test_flatten_fills_gaps_with_zeros():
    image = compile_program("la a0, 1f\n.data\n1: .word 0x01020304")
    text, flat = image.segments[0].data, image.flatten(0)
    assert flat == text.ljust(0x4_0000, b"\0") + b"\4\3\2\1"


def test_lines_are_found_by_virtual_address_and_discarded_code_is_ignored(image):
    assert str(image.locate(WINDOW)) == "far_away (program.c:3)"
    assert image.locate(0).file.endswith("start.S")
    assert image.locate(BACKING) is None
    in_c = [lines for lines in image.line_ranges() if lines.file.endswith("program.c")]
    assert {lines.line for lines in in_c} == {3, 4, 5}
    assert min(lines.start for lines in in_c) == WINDOW


def test_a_raw_image_goes_at_the_boot_address_or_where_it_is_told(tmp_path):
    code = compile_program("li a0, 7\nreport a0\nhalt").flatten(0)
    (tmp_path / "a b.bin").write_bytes(code)
    machine = Machine(small_platform())
    machine.load(load_image(tmp_path / "a b.bin"))
    machine.load(load_image(tmp_path / "a b.bin", load_address=DDR))
    assert run_to_halt(machine) == [7]
    assert machine.read(DDR, len(code)) == code
    assert (machine.image.locate(DDR), machine.image.line_ranges()) == (None, ())


def test_an_image_that_does_not_fit_is_refused_and_loads_nothing():
    machine = Machine(small_platform())
    with pytest.raises(InputError) as refusal:
        machine.load(parse_image(b"abcd", "fw.bin", RAM_END - 2))
    assert str(refusal.value).startswith(
        "fw.bin: segment raw (0x00047ffe-0x00048002) is partly outside every memory of platform"
        ' "small"\n  memories: rom 0x00000000+16K, ram 0x00040000+32K'
    )
    assert machine.read(RAM_END - 2, 2) == b"\0\0"
    with pytest.raises(InputError, match="hint: it fits --platform npu"):
        machine.load(parse_image(b"abcd", "fw.bin", 0x0100_0000))


@pytest.mark.parametrize(
    ("offset", "patch", "message"),
    [
        (0, b"MZ", "is not an ELF file"),
        (4, b"\2", "64-bit"),
        (5, b"\2", "big-endian"),
        (16, b"\1", "has not been linked"),
        (18, b"\x28", "for machine ARM"),
        (44, b"\0\0", "nothing to load"),
        (44, b"\xff\xff", "the limit is"),
        (52 + 32 + 12, b"\0\0\0\0", "overlaps"),
    ],
)
def test_a_foreign_file_is_refused(image, offset, patch, message):
    data = image.data[:offset] + patch + image.data[offset + len(patch) :]
    with pytest.raises(InputError, match=f"fw.ELF: .*{message}"):
        parse_image(data, "fw.ELF")


def test_a_file_cut_anywhere_is_refused_whatever_its_name(image):
    for length in (0, 1, 4, 51, 52, *range(60, len(image.data), 97), len(image.data) - 1):
        with pytest.raises(InputError, match="cut short" if length else "is empty"):
            parse_image(image.data[:length], "fw.bin")


def test_damage_gives_a_refusal_or_an_image_whose_debug_data_never_raises(image):
    chooser, loaded = random.Random(0), 0
    tail = image.data.rindex(image.segments[-1].data)
    places = [*range(4, 200), *range(tail, len(image.data))]
    for _ in range(150):
        data = bytearray(image.data)
        for place in chooser.sample(places, 6):
            data[place] = chooser.choice((0, 0xFF, chooser.randrange(256)))
        try:
            damaged = parse_image(bytes(data), "fw.elf")
        except InputError:
            continue
        loaded += 1
        assert str(damaged.locate(WINDOW)).isprintable()
        assert all(lines.start < lines.end for lines in damaged.line_ranges())
    assert 50 < loaded < 150
