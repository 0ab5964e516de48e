"""`--console-input`, for the UART and semihosting."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from ringcheck.target.hostless import idle_probe, session
from support.command_line import assert_refused, ringcheck
from support.crafted import PLATFORM
from support.debugger import needs_gdb, serving
from support.firmware import needs_gcc
from support.virt import assemble

pytestmark = needs_gcc

GET = """
    .macro get
1:  lbu t0, 5(s0); andi t0, t0, 1; beqz t0, 1b; lbu a0, 0(s0)
    .endm
    li s0, 0x10000000
"""
# It clears the FIFOs first, as drivers do, and exits with the byte after a full stop.
ECHO = f"""{GET}
    put 0x10000002, 7, sb
2:  get; sb a0, 0(s0); li t0, '.'; bne a0, t0, 2b
last: get
done: exit_with a0
"""
ON_INTERRUPT = """
    li s0, 0x10000000; handle_traps_at handler
    put 0x0c000028, 1; put 0x0c002000, 1 << 10; put 0x10000001, 1, sb
    li t0, 0x800; csrw mie, t0; csrsi mstatus, 8
1:  wfi; j 1b
    .balign 4
handler:
    li s1, 0x0c200004; lw s2, 0(s1); lbu t0, 2(s0); addi t0, t0, '0'; sb t0, 0(s0)
    lbu a0, 0(s0); sb a0, 0(s0); sw s2, 0(s1); mret
"""
PORT = """
from ringcheck import Block

class Port(Block):
    def read(self, offset):
        return sum(self.soc.console_input.take(1))

    def is_steady(self, offset):
        return True

DEVICES = {"port": Port}
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(text, data, *options, chip=""):
    Path("input").write_bytes(data)
    Path("chip.toml").write_text(f'{PLATFORM}extends = "virt"\n{chip}')
    given = ("--platform", "chip.toml", "--console-input", "input", "--json", *options)
    return ringcheck("run", assemble(Path(), text), "--max-instructions", 400_000, *given).json


def test_the_uart_gives_every_byte_in_order():
    report = run(ECHO, b"more than a FIFO holds\0\xff.\x07ab")
    assert (report["console"], report["exit_code"]) == ("more than a FIFO holds\0\\xff.", 7)
    assert "console input: the firmware left 2 of 28 bytes unread" in report["unchecked"]
    assert "--console-input input" in report["repeat"]


@pytest.mark.parametrize(
    "chip", ["", "blocks.plic.retrigger = false", "blocks.uart.cycles_per_byte = 5000"]
)
def test_each_byte_interrupts_and_then_the_sleep_is_a_deadlock(chip):
    report = run(ON_INTERRUPT, b"abc", chip=chip)
    assert report["console"] == "4a4b4c"
    assert report["failure"]["what"] == "the controller is asleep, and nothing has woken it"
    assert report["failure"]["observed"] == "the console input has ended, after 3 bytes"


def test_bytes_can_be_paced():
    text = f"{GET}\nget; get; csrr a0, mcycle; li t0, 1000; div a0, a0, t0; exit_with a0"
    assert run(text, b"ab", chip="blocks.uart.cycles_per_byte = 30_000")["exit_code"] == 60


def test_the_interrupt_ends_when_semihosting_takes_the_last_byte():
    text = "put 0x10000001, 1, sb; csrr s0, mip; semihost 7; csrr a0, mip; sub a0, s0, a0"
    chip = 'blocks.uart.interrupt = "software"'
    assert run(f"{text}; exit_with a0", b"x", chip=chip)["exit_code"] == 8


def test_input_waits_out_a_loopback_and_a_reboot():
    text = f"""{GET}
        li s2, 0x80300000; lw t0, 0(s2); bnez t0, 2f; sw s2, 0(s2)
        put 0x10000004, 0x10, sb; lbu a1, 5(s0); put 0x10000000, 'L', sb; get
        put 0x10000004, 0, sb; sb a1, 0(s0); sb a0, 0(s0); get; sb a0, 0(s0); put 0x100000, 0x7777
    2:  get; exit_with a0
    """
    report = run(text, b"ab")
    assert (report["console"], report["exit_code"]) == ("`La", ord("b"))


def test_only_the_first_uart_that_takes_input_gets_it():
    text = "li t0, 0x10000000; lbu a0, 5(t0); lbu a1, 0x105(t0); sub a0, a0, a1; addi a0, a0, 2"
    second = 'blocks.second = { type = "uart16550", base = 0x10000100 }\n'
    for chip, code in ((second, 3), (second + "blocks.uart.takes_input = false", 1)):
        assert run(f"{text}; exit_with a0", b"x", chip=chip)["exit_code"] == code


def test_semihosting_reads_characters_and_blocks_and_then_the_end():
    text = """
        .macro show; addi a0, a0, '0'; li t0, 0x10000000; sb a0, 0(t0); .endm
        semihost 7; show
        la a1, open; semihost 1; la s0, read; sw a0, 0(s0); sw a0, 12(s0)
        addi a1, s0, 12; semihost 6; show
        .rept 3; mv a1, s0; semihost 6; show; la a1, buffer; semihost 4; .endr
        semihost 7; show; pass
        .data
    open: .word name, 0, 3
    read: .word 0, buffer, 4, 0, 0x70000000, 4
    name: .asciz ":tt"
    buffer: .zero 8
    """
    # A bad address reads nothing. READ gives the count that is missing, and READC gives -1.
    assert run(text, b"\x01abcdef")["console"] == "1" + "4" + "0abcd" + "2efcd" + "4efcd" + "/"


@pytest.mark.parametrize(
    ("loop", "data", "polled"),
    [
        ("get", b"a" * 9000, "uart.LSR"),
        ("lbu a0, 0(s0)", b"\0" * 9000, "uart.RBR/THR"),
        ("semihost 7", b"a" * 9000, "the console input"),
    ],
    ids=["status", "data", "semihosting"],
)
def test_a_reader_is_stuck_only_when_the_input_has_ended(loop, data, polled):
    failure = run(f"{GET}\n2: {loop}; j 2b", data)["failure"]
    assert failure["what"].startswith(f"the firmware polls {polled} for ever")
    assert failure["observed"] == "the console input has ended, after 9,000 bytes"


def test_a_device_in_python_can_take_input_and_its_reader_is_not_stuck():
    Path("port.py").write_text(PORT)
    text = "li s0, 0x40000000; 1: lw a0, 0(s0); bnez a0, 1b; pass"
    chip = 'blocks.port = { type = "port", base = 0x40000000 }'
    assert run(text, b"a" * 20_000, "--device-module", "port.py", chip=chip)["status"] == "passed"


def test_a_loop_that_ignores_pending_input_is_stuck():
    failure = run(f"{GET}\n2: lbu t0, 5(s0); j 2b", b"abc")["failure"]
    assert failure["what"].startswith("the firmware polls uart.LSR for ever")


@pytest.mark.parametrize("printing", ["sb s0, 0(s0)", "la a1, _start; semihost 3; semihost 7"])
def test_a_loop_that_prints_runs_to_the_limit(printing):
    text = f"{GET}\n2: lbu t0, 0(s0); {printing}; .rept 50; nop; .endr; j 2b"
    assert run(text, b"", "--max-instructions", 40_000)["failure"]["signature"]["rule"] == "limit"


@pytest.mark.parametrize(("at_end", "rule"), [("pass", None), ("mret", "hang")])
def test_a_tick_that_takes_input_is_not_idle(monkeypatch, at_end, rule):
    monkeypatch.setattr(session, "_FIRST_PROBE_CYCLES", 1 << 16)
    monkeypatch.setattr(session, "_SLICE_CYCLES", 1 << 16)
    monkeypatch.setattr(idle_probe, "_MAX_TICKS", 64)
    text = """
        li s0, 0x10000000; li s1, 0x2004000; sw zero, 4(s1); sw zero, 0(s1); handle_traps_at tick
        li t0, 0x80; csrw mie, t0; csrsi mstatus, 8
    1:  wfi; j 1b
        .balign 4
    tick:
        addi s2, s2, 100; sw s2, 0(s1); lbu t0, 5(s0); andi t0, t0, 1; beqz t0, 2f
        lbu t0, 0(s0); mret
    2:
    """
    failure = run(text + at_end, b"a" * 1000)["failure"]
    assert (failure and failure["signature"]["rule"]) == rule


def test_a_slow_pipe_gives_the_same_run_as_a_file_and_its_bundle_repeats_it():
    expected = run(ECHO, b"ab.c")
    os.mkfifo("pipe")

    def write_slowly():
        with open("pipe", "wb", buffering=0) as pipe:
            for byte in b"ab.c":
                time.sleep(0.02)
                pipe.write(bytes([byte]))

    threading.Thread(target=write_slowly, daemon=True).start()
    options = ("--platform", "virt", "--console-input", "pipe", "--bundle", "b.zip", "--json")
    report = ringcheck("run", "program.elf", *options).json
    for key in ("console", "exit_code", "cycles"):
        assert report[key] == expected[key]
    (result,) = ringcheck("replay", "b.zip", "--json").json["results"]
    assert (result["same_failure"], result["failure"]) == (True, report["failure"])


def test_standard_input_is_read_and_never_replaced():
    command = [sys.executable, "-m", "ringcheck", "run", assemble(Path(), ECHO)]
    command += ["--platform", "virt", "--console-input", "-"]
    ran = subprocess.run(command, input=b"\x1b[2J.A", capture_output=True, timeout=60)
    assert ran.stdout.startswith(b"\\x1b[2J.\n\nFAILED the firmware exited with failure code 65")
    Path("a.info").write_text(content := "TN:\nSF:a.c\nend_of_record\n")
    with open("a.info") as file:
        ran = subprocess.run(
            [*command, "--coverage", "a.info"], stdin=file, capture_output=True, timeout=60
        )
    assert (ran.returncode, Path("a.info").read_text()) == (2, content)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("absent", "absent: cannot read"),
        (".", ".: cannot read: Is a directory"),
        ("/dev/zero", "/dev/zero: goes on past the limit of 16,777,216 bytes"),
    ],
)
def test_bad_input_is_refused(source, cause):
    assert_refused(ringcheck("run", "--console-input", source), cause)


@needs_gdb
def test_going_backwards_gives_the_same_input_again():
    Path("input").write_bytes(b"ab.cd")
    options = ("--platform", "virt", "--console-input", "input")
    with serving("run", assemble(Path(), ECHO), *options) as server:
        there = ("break *last", "break *done", "continue", "continue", "p/c $a0")
        back = ("reverse-continue", "p/c $a0", "x/bx 0x10000000", "continue", "p/c $a0")
        printed = [each[:11] for each in server.gdb(*there, *back) if each.startswith("$")]
    assert printed == ["$1 = 99 'c'", "$2 = 46 '.'", "$3 = 99 'c'"]
