"""Small RV32 programs, and a small chip to run them on."""

import functools
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ringcheck.machine.image import parse_image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_models.block import Block, BusError, CpuInterrupt, Event
from ringcheck_models.catalog import block_type

ROM, SLOTS, RAM, WINDOW = 0x0, 0x2000, 0x4_0000, 0x10_0000
PROBE, DDR, BACKING, MIXED = 0x1000_0000, 0x4000_0000, 0x4010_0000, 0x8000_0000
RAM_END = RAM + 0x8000

# The probe's registers.
REPORT, ALARM, ACKNOWLEDGE, PAGE_IN, HOST_INTERRUPT, HOLD, RESTART = range(0, 28, 4)

PLATFORM = f"""
format = "ringcheck-platform"
version = 1
cpu.boot_address = 0
memories.rom = {{ base = {ROM}, size = "16K", access = "rx" }}
memories.ram = {{ base = {RAM}, size = "32K", access = "rw" }}
memories.ddr = {{ base = {DDR}, size = "64M", access = "rw" }}
memories.mixed = {{ base = {MIXED}, size = "1M", access = "rwx" }}
windows.code = {{ base = {WINDOW}, size = "64K" }}
blocks.probe = {{ type = "probe", base = {PROBE} }}
"""

_LINKER_SCRIPT = f"""
SECTIONS {{
  .text {ROM} : {{ *(.text.start) *(.text .text.* .rodata* .srodata*) }}
  .data {RAM} : {{ *(.data* .sdata* .bss* .sbss*) }}
  .paged {WINDOW} : AT({BACKING}) {{ KEEP(*(.paged)) }}
  .mixed {MIXED} : AT({MIXED}) {{ KEEP(*(.mixed)) }}
  /DISCARD/ : {{ *(.eh_frame*) }}
}}
"""

_CONSTANTS = ("RAM", "RAM_END", "WINDOW", "DDR", "MIXED", "SLOTS", "PROBE")
_REGISTERS = ("REPORT", "ALARM", "ACKNOWLEDGE", "PAGE_IN", "HOST_INTERRUPT", "HOLD", "RESTART")
_PRELUDE = """
.macro report register
    sw \\register, REPORT(tp)
.endm
.macro poke offset, value
    li t6, \\value
    sw t6, \\offset(tp)
.endm
.macro handle_traps_at label
    la t6, \\label
    csrw mtvec, t6
.endm
/* 101 instructions: long enough that what follows is translated, once it has run before. */
.macro spin
    li t6, 50
9:  addi t6, t6, -1
    bnez t6, 9b
.endm
.macro halt
    sw zero, HOLD(tp)
.endm
.option norelax
.section .text.start, "ax"
.globl _start
_start:
    lui tp, %hi(PROBE)
"""


@dataclass(frozen=True, slots=True)
class Report(Event):
    kind = "report"
    value: int


class Probe(Block):
    """Takes a program's reports, and gives it a timer and a two-slot pager."""

    faults = ("deaf",)

    def __init__(self, soc, placement, settings):
        super().__init__(soc, placement, settings)
        self.reports = []
        self.residents = [None, None]
        self.page_ins = 0
        self.deaf = False

    def read(self, offset):
        if offset != REPORT:
            raise BusError
        return self.soc.now & 0xFFFF_FFFF

    def write(self, offset, value):
        if offset == REPORT:
            if not self.deaf:
                self.reports.append(value)
                self.soc.emit(Report(self.soc.now, self.name, value))
        elif offset == ALARM:
            self.soc.after(value, self.ring)
        elif offset == ACKNOWLEDGE:
            self.soc.set_cpu_interrupt(CpuInterrupt.TIMER, False)
        elif offset == PAGE_IN:
            self.page_in(value & ~0xFFF)
        elif offset == HOST_INTERRUPT:
            self.soc.set_host_interrupt(bool(value))
        elif offset == HOLD:
            self.soc.hold_cpu()
        elif offset == RESTART:
            self.soc.restart_cpu()
        else:
            raise BusError

    def inject(self, fault, cycles):
        self.deaf = True

    def ring(self):
        self.soc.set_cpu_interrupt(CpuInterrupt.TIMER, True)

    def page_in(self, address):
        slot = self.page_ins % 2
        self.page_ins += 1
        if self.residents[slot] is not None:
            self.soc.map_window_page(self.residents[slot], None)
        page = self.soc.memories["ddr"].read(BACKING + address - WINDOW, 4096)
        self.soc.memories["rom"].write(SLOTS + 4096 * slot, page)
        self.soc.map_window_page(address, SLOTS + 4096 * slot)
        self.residents[slot] = address


@functools.cache
def compile_program(assembly, c_source=""):
    """Link assembly that starts at the boot address, with `tp` at the probe, and optional C."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "link.ld").write_text(_LINKER_SCRIPT)
        (folder / "start.S").write_text(_PRELUDE + assembly + "\n")
        (folder / "program.c").write_text(c_source)
        command = [
            *(sys.executable, "-m", "ziglang", "cc", "-target", "riscv32-freestanding-none"),
            *("-mcpu=generic_rv32+m+c+zicsr+zifencei", "-nostdlib", "-O2", "-g"),
            *("-ffunction-sections", "-fno-builtin", "-Wl,-T,link.ld", "-o", "program.elf"),
            *(f"-D{name}={globals()[name]}" for name in _CONSTANTS + _REGISTERS),
            *(["start.S", "program.c"] if c_source else ["start.S"]),
        ]
        subprocess.run(command, cwd=folder, check=True, timeout=120)
        return parse_image((folder / "program.elf").read_bytes(), "program.elf")


@functools.cache
def small_platform(text=PLATFORM):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "small.toml"
        path.write_text(text)
        return load_platform(
            path, {**{name: block_type(name) for name in ("clic", "uart16550")}, "probe": Probe}
        )


def boot(assembly, c_source=""):
    machine = Machine(small_platform())
    machine.load(compile_program(assembly, c_source))
    return machine


def collect(machine, event_type):
    """A list that receives every later event of this class."""
    found = []
    machine.subscribe(event_type, found.append)
    return found


def run_to_halt(machine):
    """The values that the program reported."""
    machine.run(max_instructions=5_000_000)
    assert machine.activity.value == "held", machine.location()
    return machine.blocks["probe"].reports


def words(*values):
    return b"".join(value.to_bytes(4, "little") for value in values)
