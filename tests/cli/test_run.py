import re
import subprocess
import sys

import pytest

from ringcheck.machine.image import parse_image
from ringcheck_firmware.pack import read_sections
from ringcheck_firmware.reference import IMAGE_PATH, SOURCE_FOLDER
from support.command_line import assert_refused, ringcheck
from support.firmware import built_elf, platform_file

ELF = IMAGE_PATH.read_bytes()
BARE_PLATFORM = """format = "ringcheck-platform"
version = 1
cpu.boot_address = 0x1000
memories.ram = { base = 0x1000, size = "8K" }
"""


def test_the_sample_passes_and_json_is_all_that_is_printed():
    ran = ringcheck("run", "--json")
    report = ran.json
    assert (ran.status, report["status"], report["failure"], ran.err) == (0, "passed", None, "")
    assert (report["epoch"], report["completions"]) == (2, 5)
    assert 0 < report["evictions"] < report["page_ins"]
    assert 0 < report["instructions"] < report["cycles"]


def test_another_process_reports_the_same():
    command = [sys.executable, "-m", "ringcheck", "run", "--json"]
    other = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert other.stdout == ringcheck("run", "--json").out


def test_the_instruction_limit_is_exact():
    ran = ringcheck("run", "--max-instructions", "100_000", "--json")
    assert (ran.status, ran.json["instructions"]) == (1, 100_000)
    assert "limit of 100,000 instructions" in ran.json["failure"]["what"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (ELF[:3000], "cut short"),
        (ELF[:18] + b"\x3e\0" + ELF[20:], "not for RISC-V"),
        (ELF[:4] + b"\2" + ELF[5:], "64-bit"),
        (b"hello\n", "not an ELF file"),
        (ELF.replace(b"RCIM", b"XXXX"), "image header"),
    ],
    ids=["missing", "empty", "truncated", "x86", "64-bit", "text", "no header"],
)
def test_a_bad_image_is_refused(tmp_path, content, cause):
    path = tmp_path / "my firmware.elf"
    if content is not None:
        path.write_bytes(content)
    assert_refused(ringcheck("run", path), f"error: {path}: ", cause)
    assert ringcheck("run", path, "--json").json["status"] == "error"


def test_a_truncated_raw_image_is_refused(tmp_path):
    (tmp_path / "fw.bin").write_bytes(parse_image(ELF, "fw").flatten(0)[:-100])
    assert_refused(ringcheck("run", tmp_path / "fw.bin"), "fw.bin: is truncated")


@pytest.mark.parametrize("option", ["--platform", "--scenario"])
def test_a_malformed_file_is_refused_with_its_line(tmp_path, option):
    (tmp_path / "bad.toml").write_text("version = 1\nformat = \n")
    assert_refused(ringcheck("run", option, tmp_path / "bad.toml"), "bad.toml", "line 2")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('target = "other"', "no installed target has that name"),
        ("blocks.mailbox.base = 0x2000_0000", "has no mailbox at 0x10004000"),
        ('memories.itcm.size = "4K"', "instruction TCM holds 4,096"),
        ('memories.ddr.size = "4K"', "chip.toml: memories.ddr.size: is 4,096 bytes"),
    ],
)
def test_a_platform_that_cannot_serve_is_refused(tmp_path, text, cause):
    assert_refused(ringcheck("run", "--platform", platform_file(tmp_path, text)), cause)


@pytest.mark.parametrize(
    "arguments", [["nonsense"], ["run", "--nonsense"], ["run", "--max-instructions", "-1"], []]
)
def test_bad_usage_gives_status_2(arguments):
    assert_refused(ringcheck(*arguments), "Usage: ringcheck")


def test_a_fault_of_our_own_gives_status_3(monkeypatch):
    monkeypatch.setattr("ringcheck.cli.run.suited", lambda *_: 1 / 0)
    ran = ringcheck("run")
    assert ran.status == 3
    assert "This is a bug in Ringcheck" in ran.err


SLEEP = 'for (;;) { cpu_mask_interrupts(); __asm__("csrw mie, zero; wfi"); }'


@pytest.mark.parametrize(
    ("file", "anchor"),
    [("resident/main.c", "watchdog_arm();"), ("paged/softmax.c", "uint32_t elements =")],
    ids=["at boot", "in a kernel"],
)
@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("for (;;) {}", "spinning"),
        ("*(volatile int *)0xdead0000 = 1;", "store access fault on address 0xdead0000"),
        (SLEEP, "asleep"),
    ],
    ids=["spins", "traps", "sleeps"],
)
def test_stuck_firmware_fails_with_its_reason_and_line(tmp_path, file, anchor, code, reason):
    path = tmp_path / "my firmware.elf"
    path.write_bytes(built_elf((file, anchor, f"{code} {anchor}")))
    line = (SOURCE_FOLDER / file).read_text().partition(anchor)[0].count("\n") + 1
    ran = ringcheck("run", path)
    assert ran.status == 1
    assert reason in ran.out
    assert re.search(rf"firmware  \w+ \({file.split('/')[1]}:{line}\), instruction \d", ran.out)
    assert f"repeat    ringcheck run '{path}'" in ran.out


def test_a_page_that_is_corrupt_in_the_file_is_caught_by_the_firmware(tmp_path):
    page = next(each for each in read_sections(ELF, "fw") if each.name == ".paged.softmax")
    damaged = bytearray(ELF)
    damaged[page.file_offset + 20] ^= 1
    (tmp_path / "fw.elf").write_bytes(damaged)
    ran = ringcheck("run", tmp_path / "fw.elf")
    assert ran.status == 1
    assert f"page failed its CRC ({page.address:#x})" in ran.out
    assert re.search(r"WRONG +softmax", ringcheck("inspect", tmp_path / "fw.elf").out)


def test_the_log_reaches_the_terminal_as_text(tmp_path):
    hostile = r'log_line("\033[2J\r"); __builtin_trap(); uint32_t elements ='
    edits = [
        ("paged/softmax.c", "uint32_t elements =", hostile),
        ("paged/softmax.c", '#include "operand.h"', '#include "device.h"\n#include "operand.h"'),
    ]
    (tmp_path / "fw.elf").write_bytes(built_elf(*edits))
    out = ringcheck("run", tmp_path / "fw.elf").out
    assert r"\x1b[2J\r" in out
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("instruction", "reason"),
    [
        ("6f000000", "still running at the limit of 5,000"),
        ("73005010", "asleep"),
        ("00000000", "illegal instruction at pc 0x00001000"),
    ],
)
def test_a_platform_without_a_target_runs_a_raw_image(tmp_path, instruction, reason):
    (tmp_path / "chip.toml").write_text(BARE_PLATFORM)
    (tmp_path / "fw.bin").write_bytes(bytes.fromhex(instruction))
    options = ("--platform", tmp_path / "chip.toml", "--max-instructions", 5000)
    ran = ringcheck("run", tmp_path / "fw.bin", *options)
    assert ran.status == 1
    assert reason in ran.out
    outside = ringcheck("run", tmp_path / "fw.bin", *options, "--load-address", "0x8000")
    assert_refused(outside, "outside every memory")
