import io
import json
import random

import pytest
from elftools.elf.elffile import ELFFile

from ringcheck.debug import unwind
from ringcheck.debug.coverage import lcov, measure
from ringcheck.debug.post_mortem import PostMortem
from ringcheck.machine.crash_state import keep_crash_state
from ringcheck.machine.debug_info import DebugInfo
from ringcheck.machine.events import StackOverflow, Trap
from ringcheck.machine.image import parse_image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from support.debugged import COMPILERS, WITH_CFI, line_of, program_image, raw_copy
from support.firmware import needs_gcc
from support.programs import RAM_END, Report, boot
from support.virt import NO_STEPS, hostless_bench

MRET = 0x3020_0073
EXPECTED = [
    (name, line_of(name)) for name in ("finish", "check", "serve", "on_trap", "system_call", "main")
]


def started(image):
    machine = Machine(load_platform("virt"))
    machine.load(image)
    return machine


def backtrace(image):
    result = hostless_bench(image, load_platform("virt"), 10_000).play(NO_STEPS)
    assert "failure code 7" in result.failure.what
    return PostMortem(result.crash_state).backtrace


def wrong_stacks(image):
    """Steps the program, and compares each backtrace with the calls that were seen to be made."""
    machine, calls, wrong = started(image), [], []

    def follow(entries):
        for entry in entries:
            bits = int(entry["bits"])
            if not entry["length"] or (bits & 0x77 == 0x67 and bits >> 7 & 31 == 1):
                calls.append(int(entry["pc"]))
            elif bits in (MRET, 0x8067):
                calls.pop()

    machine.debug.trace(follow)
    while machine.instructions < 1000 and machine.activity.value == "running":
        machine.crash_state = None
        crash_state = keep_crash_state(machine)
        found = [frame.pc for frame in unwind.Unwinder(crash_state).frames()[1:]]
        symbol = image.debug_info.symbol_at(crash_state.pc)
        if found != calls[::-1] and not (symbol and symbol.name.startswith("__riscv_")):
            wrong.append((machine.location(), hex(crash_state.pc), found, calls[::-1]))
        machine.run(max_instructions=1)
    assert 150 < machine.instructions < 1000
    return wrong


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    "flags", ["-O0 -gdwarf-4", "-O1 -gdwarf-5", "-O2 -gdwarf-4", "-O2 -gdwarf-5"]
)
def test_call_frame_information_leads_through_inlining_and_a_trap(compiler, flags, monkeypatch):
    monkeypatch.setattr(unwind.Unwinder, "_possible_starts", lambda *_: ())
    frames = backtrace(program_image(compiler, f"{WITH_CFI} {flags}"))
    assert [(frame.function, frame.line) for frame in frames[:-1]] == EXPECTED
    assert frames[-1].function == "_start"
    assert [frame.function for frame in frames if frame.inlined] == ["check"]
    assert [frame.function for frame in frames if frame.interrupted] == ["system_call"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_raw_image_gives_the_same_addresses_and_no_names(compiler):
    image = program_image(compiler, f"{WITH_CFI} -O2 -gdwarf-5")
    frames = backtrace(raw_copy(image))
    assert [each.pc for each in frames] == [
        each.pc for each in backtrace(image) if not each.inlined
    ]
    assert {(frame.function, frame.file) for frame in frames} == {(None, None)}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_without_call_frame_information_the_stack_is_right_at_every_instruction(compiler):
    image = program_image(compiler, "-g -O2", cfi=False)
    assert image.debug_info.frame_rule(backtrace(image)[2].pc) is None
    assert wrong_stacks(image) == []


@pytest.mark.campaign
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2"])
@pytest.mark.parametrize("kind", ["cfi", "symbols", "raw"])
def test_the_stack_is_right_at_every_instruction_of_every_build(compiler, level, kind):
    image = program_image(compiler, f"{WITH_CFI} {level}", cfi=kind == "cfi")
    assert wrong_stacks(raw_copy(image) if kind == "raw" else image) == []


@needs_gcc
def test_shared_routines_that_save_registers_are_followed():
    frames = backtrace(program_image("gcc", "-g -Os -msave-restore", cfi=False))
    assert [(frame.function, frame.line) for frame in frames[:-1]] == EXPECTED


def test_a_fault_in_a_handler_with_its_own_stack_leads_to_the_interrupted_code():
    machine = boot("""
        li sp, RAM_END
        li t0, RAM + 0x100
        csrw mscratch, t0
        handle_traps_at handler
        call outer
    outer:
        addi sp, sp, -16
        sw ra, 12(sp)
        call inner
    inner:
        ecall
    .balign 4
    handler:
        csrrw sp, mscratch, sp
        addi sp, sp, -16
        sw ra, 0(sp)
        call wild
        mret
    wild:
        sw zero, -4(zero)
    """)
    machine.subscribe(Trap, lambda trap: trap.cause == 7 and keep_crash_state(machine))
    machine.run(max_instructions=100)
    names = [frame.function for frame in PostMortem(machine.crash_state).backtrace]
    assert names == ["wild", "handler", "inner", "outer", "_start"]


def test_a_call_into_nowhere_shows_its_caller():
    machine = boot("li sp, RAM_END\nli t0, 0x7000000\ncsrw mtvec, t0\nli a0, 0x5000000\njalr a0")
    machine.run()
    details = PostMortem(keep_crash_state(machine))
    assert [(each.pc >> 24, each.function) for each in details.backtrace] == [
        (5, None),
        (0, "_start"),
    ]
    assert details.sections()["at"] == ["0x05000000  (no instruction)"]


def test_a_crash_state_outlasts_the_reset_that_its_instruction_asks_for():
    machine = boot("li a0, 77\nreport a0\nnop")
    machine.subscribe(Report, lambda _: (keep_crash_state(machine), machine.restart_cpu()))
    machine.run(max_instructions=4)
    assert machine.registers[10] == 0
    report = PostMortem(keep_crash_state(machine)).as_json()
    assert (report["instruction"], report["registers"]["a0"]) == ("sw a0, 0(tp)", 77)
    assert [(each["register"], each["value"]) for each in report["accesses"]] == [("probe+0x0", 77)]


def test_an_overflow_shows_the_instruction_that_moved_the_stack_pointer():
    machine = boot("li sp, RAM_END\ncall deep\nj .\ndeep: addi sp, sp, -512\nj .")
    machine.limit_stack(RAM_END - 256, RAM_END)
    machine.subscribe(StackOverflow, lambda _: keep_crash_state(machine))
    machine.run(max_instructions=20)
    details = PostMortem(machine.crash_state)
    assert details.as_json()["instruction"] == "c.addi16sp sp, -0x200"
    assert [frame.function for frame in details.backtrace] == ["deep", "_start"]


def test_endless_recursion_is_bounded_and_folded():
    machine = boot("li sp, RAM_END\nagain: addi sp, sp, -16\nsw ra, 0(sp)\ncall again")
    machine.run(max_instructions=4000)
    details = PostMortem(keep_crash_state(machine))
    assert len(details.backtrace) == unwind.MAX_FRAMES
    assert details.sections()["stack"][-1].endswith(" times")


def test_damaged_debug_information_still_gives_a_report():
    image, chooser = program_image("zig", f"{WITH_CFI} -O2 -gdwarf-5"), random.Random(0)
    sound = backtrace(image)
    spans = debug_sections(image.data)
    changed = 0
    for span in [*spans.values()] * 2:
        data = bytearray(image.data)
        for place in chooser.choices(span, k=8):
            data[place] = chooser.choice((0, 0xFF, chooser.randrange(256)))
        damaged = parse_image(bytes(data), "damaged.elf")
        bench = hostless_bench(damaged, load_platform("virt"), 10_000)
        machine, result = bench.machine, bench.play(NO_STEPS)
        details = PostMortem(result.crash_state)
        assert all(row.isprintable() for rows in details.sections().values() for row in rows)
        assert details.backtrace[0].pc == sound[0].pc
        assert json.dumps(details.as_json())
        assert lcov(measure(damaged, machine.executed_ranges())).startswith(b"TN:")
        changed += details.backtrace != sound
    assert changed > 3


def test_a_count_that_would_take_hours_to_parse_costs_only_its_unit():
    image = program_image("zig", f"{WITH_CFI} -O2 -gdwarf-5")
    data, start = bytearray(image.data), debug_sections(image.data)[".debug_line"].start
    # The directory table of a version 5 header: no fields, and four billion entries.
    table = start + 17 + data[start + 17]
    data[table : table + 6] = b"\0\xff\xff\xff\xff\x0f"
    info = DebugInfo(bytes(data))
    assert str(info.locate(image.entry)) == "_start"
    assert {lines.file.rpartition("/")[2] for lines in info.line_ranges} == {"program.c"}


def debug_sections(data):
    sections = ELFFile(io.BytesIO(data)).iter_sections()
    return {
        each.name: range(each["sh_offset"], each["sh_offset"] + each["sh_size"])
        for each in sections
        if each.name.startswith(".debug")
    }
