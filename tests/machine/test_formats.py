"""HEX and S-record images, ordinary variations of text files, and damage to every kind of file."""

import contextlib
import dataclasses
import random
import re
from pathlib import Path

import bincopy
import pytest

from ringcheck.machine.image import parse_image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import check_scenario
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_protocol.errors import InputError
from support.command_line import assert_refused, ringcheck
from support.npu import RING_STEPS, SAMPLE_PATH, load_ring_scenario
from support.programs import compile_program

ROOT = Path(__file__).parents[2]
VIRT = (ROOT / "emu/ringcheck/machine/platforms/virt.toml").read_text()
SAMPLE = SAMPLE_PATH.read_text()
HEX = ":0200000480007A\n:04000000AABBCCDDEE\n:020004001122C7\n:040000058000000275\n:00000001FF\n"
SREC = "S0030000FC\nS30980000000AABBCCDD68\nS30780000004112241\nS5030002FA\nS7058000000278\n"

VARIATIONS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: ("\n\n" + text + "\n \n").encode(),
    "comment": lambda text: ("# Écrit à la main\n" + text).encode(),
    "case": lambda text: (
        text.lower() if text[0] in ":S" else re.sub(r"(?m)^\w+ =", lambda m: m[0].upper(), text)
    ).encode(),
    "padding": lambda text: re.sub(r"(?m)^([:S]\w+|\w+ = \d+)$", r"  \1 \t", text).encode(),
}


def contents(data):
    image = parse_image(data, "fw")
    return image.entry, [(segment.address, segment.data.hex()) for segment in image.segments]


def hex_record(kind, address, data):
    return bincopy.pack_ihex(kind, address, len(data), data) + "\n"


@pytest.mark.parametrize("vary", VARIATIONS.values(), ids=VARIATIONS)
def test_ordinary_variations_read_as_the_clean_files_do(tmp_path, vary):
    for text in (HEX, SREC):
        assert contents(vary(text)) == (0x8000_0002, [(0x8000_0000, "aabbccdd1122")])
    path = tmp_path / "my file.toml"
    for text, load in ((VIRT, load_platform), (SAMPLE, load_ring_scenario)):
        path.write_text(text)
        clean = load(path)
        path.write_bytes(vary(text))
        assert load(path) == clean


def test_segment_records_wrap_and_give_a_start():
    text = hex_record(2, 0, b"\x10\0") + hex_record(0, 0xFFFF, b"\1\2")
    text += hex_record(3, 0, b"\x10\0\0\4") + hex_record(0, 8, b"") + hex_record(1, 0, b"")
    assert contents(text.encode()) == (0x1_0004, [(0x1_0000, "02"), (0x1_FFFF, "01")])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEX.replace("DDEE", "DDEF"), "line 2: the checksum is EF, and should be EE"),
        (SREC.replace("2241", "2341"), "line 3: the checksum is 41, and should be 40"),
        (HEX[:31], "line 2: the record is cut short"),
        (HEX[:30], "line 2: .* is cut short"),
        (HEX.removesuffix(":00000001FF\n"), "line 4: the file is cut short"),
        (SREC[:34], "line 2: the file is cut short"),
        (SREC.replace("S30780000004112241\n", ""), "line 3: counts 2 data records, but 1"),
        (HEX + HEX, r"segment at line 2 \(0x80000000-0x80000006\) overlaps segment at line 7"),
        (hex_record(6, 0, b"") + HEX, "line 1: record type 06 is unknown"),
        (hex_record(4, 0, b"") + HEX, "line 1: a record of type 04 holds 2 bytes"),
        (":00000001FF\n", "has nothing to load"),
        ("hello\n" + HEX, "line 1: is not an Intel HEX file"),
    ],
    ids=range(12),
)
def test_bad_records_are_refused_by_line(text, cause):
    with pytest.raises(InputError, match=f"fw.hex: {cause}"):
        parse_image(text.encode(), "fw.hex")


def test_the_reference_firmware_runs_alike_in_every_format(tmp_path):
    image, records = parse_image(IMAGE_PATH.read_bytes(), "fw"), bincopy.BinFile()
    for segment in image.segments:
        records.add_binary(segment.data, segment.address)
    of_the_file = dict.fromkeys(("repeat", "image", "image_sha256"))
    expected = ringcheck("run", "--json").json | of_the_file
    expected["unchecked"].insert(0, "OVERRUN and FREED: the image has no symbols")
    for container, text in (("hex", records.as_ihex()), ("srec", records.as_srec())):
        (tmp_path / "fw").write_text(text)
        assert ringcheck("run", tmp_path / "fw", "--json").json | of_the_file == expected
        assert ringcheck("inspect", tmp_path / "fw", "--json").json["container"] == container
        assert_refused(ringcheck("run", tmp_path / "fw", "--load-address", 0), "its own load")


@pytest.mark.parametrize(
    ("data", "hint"),
    [
        (b"\x1c\0\0\0TFL3", "ringcheck infer"),
        (SAMPLE.encode(), "--scenario"),
        (VIRT.encode(), "--platform"),
    ],
    ids=["model", "scenario", "platform"],
)
def test_another_kind_of_file_is_pointed_to_its_command(tmp_path, data, hint):
    (tmp_path / "file").write_bytes(data)
    assert_refused(ringcheck("run", tmp_path / "file"), "not a firmware image", hint)


def damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        # An ELF file's tables are at its two ends.
        at = rng.choice([1, -1]) * rng.randrange(min(len(data), 700))
        data[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, 0x0A, 0x30, 0x46, rng.randrange(256)])
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def random_records(rng):
    """With good checksums, so that they get past the first check."""
    lines = []
    for _ in range(rng.randint(1, 6)):
        data = rng.choice([b"", b"\xff\xff", b"\x80\0", rng.randbytes(4)])
        lines.append(
            hex_record(rng.choice([0, 0, 0, 1, 2, 3, 4, 5]), rng.choice([0, 1, 0xFFFF]), data)
        )
    return "".join([*lines, hex_record(1, 0, b"")]).encode()


VALUES = (
    *("-1", "0", "1", "3", "4095", "0xffffffff", "0xfffffffc", "0x80000000", "1e99", "true"),
    *('""', '"\\u0000"', '"2G"', '"ram"', '"timer"', '"stub"', '"plic"', "[]", '[""]', "[1]", "{}"),
)


def damaged_text(text, rng):
    for _ in range(rng.randint(1, 2)):
        found = rng.choice(list(re.finditer(r'(\w+) = ("[^"\n]*"|\w+)', text)))
        other_key = rng.choice(re.findall(r"(\w+) = ", text))
        key = other_key if rng.random() < 0.2 else found[1]
        text = f"{text[: found.start()]}{key} = {rng.choice(VALUES)}{text[found.end() :]}"
    return text


def count_accepted(attempt, count):
    """Anything but a result or an InputError fails the test."""
    accepted = 0
    for seed in range(count):
        with contextlib.suppress(InputError):
            attempt(random.Random(seed))
            accepted += 1
    return accepted


@pytest.mark.parametrize("kind", ["elf", "hex", "srec", "records"])
def test_a_damaged_image_loads_or_is_refused(kind):
    elf = compile_program("tohost: halt").data
    clean = {"elf": elf, "hex": HEX.encode(), "srec": SREC.encode()}.get(kind)
    virt = load_platform("virt")
    rom = dataclasses.replace(virt.memories["flash"], base=0)
    machine = Machine(dataclasses.replace(virt, memories={**virt.memories, "flash": rom}))

    def attempt(rng):
        machine.load(parse_image(damaged_bytes(clean, rng) if clean else random_records(rng), "fw"))

    assert 0 < count_accepted(attempt, 300) < 300


def test_a_damaged_platform_runs_or_is_refused(tmp_path):
    more = """[aliases.low]\nof = "ram"\nbase = 0x40000000\noffset = 0\nsize = 100
        [memories.tiny]\nbase = 0x50000010\nsize = 6\naccess = "rw"\n"""

    def attempt(rng):
        (tmp_path / "chip.toml").write_text(damaged_text(VIRT + more, rng))
        machine = Machine(load_platform(tmp_path / "chip.toml"))
        machine.load(parse_image(b"\1\0", "fw"))
        machine.reboot()
        machine.run(10)

    assert 0 < count_accepted(attempt, 400) < 400


def test_a_damaged_scenario_reads_or_is_refused(tmp_path):
    npu, text = load_platform("npu"), (ROOT / "fixtures/scenario-v1.toml").read_text()
    (tmp_path / "scenario-v1.bin").write_bytes((ROOT / "fixtures/scenario-v1.bin").read_bytes())

    def attempt(rng):
        (tmp_path / "test.toml").write_text(damaged_text(text, rng))
        check_scenario(load_ring_scenario(tmp_path / "test.toml"), RING_STEPS, npu)

    assert 0 < count_accepted(attempt, 200) < 200
