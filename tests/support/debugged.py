"""A user's own program for virt, built by either compiler, with whatever debug information."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ringcheck.machine.image import parse_image
from support.firmware import GCC, needs_gcc

COMMANDS = {
    "zig": (
        *(sys.executable, "-m", "ziglang", "cc", "-target", "riscv32-freestanding-none"),
        *("-mcpu=generic_rv32+m+a+c+zicsr+zifencei", "-fno-sanitize=undefined"),
    ),
    "gcc": (GCC, "-march=rv32imac_zicsr_zifencei", "-mabi=ilp32", "-Wl,--no-warn-rwx-segments"),
}
WITH_CFI = "-g -fno-unwind-tables -fno-asynchronous-unwind-tables"

LINKER_SCRIPT = """
ENTRY(_start)
SECTIONS {
  .text BASE : { KEEP(*(.text.start)) *(.text .text.*) }
  .rodata : { *(.rodata* .srodata*) }
  .data : { *(.data* .sdata* .bss* .sbss*) }
  /DISCARD/ : { *(.eh_frame*) DISCARDED }
}
"""

START = """
.section .text.start, "ax"
.globl _start
_start:
    la sp, stack_top
    la t0, on_trap
    csrw mtvec, t0
    call main
1:  j 1b
.data
.balign 16
    .zero 16384
.globl stack_top
stack_top:
"""

PROGRAM = """
#define NOINLINE __attribute__((noinline))
volatile int sink, rounds = 3;

NOINLINE void finish(int code) {
    *(volatile int *)0x100000 = code << 16 | 0x3333; // finish
    for (;;) {}
}
NOINLINE int leaf(int n) {
    sink = n;
    return n + 1;
}
static inline __attribute__((always_inline)) void check(int n) {
    if (n == 0) finish(7); // check
    sink = 9;
}
NOINLINE int recurse(int n) {
    return n ? leaf(recurse(n - 1)) + sink : 0;
}
NOINLINE int large(int n) {
    volatile char buffer[5000];
    buffer[n] = 1;
    return leaf(buffer[n]) + sink;
}
NOINLINE int variable(int n) {
    volatile char buffer[n * 16];
    buffer[0] = 1;
    return leaf(buffer[0]) + sink;
}
NOINLINE int choose(int n) {
    switch (n) {
    case 0: return leaf(4) + 1;
    case 1: return leaf(7) * 3;
    case 2: return leaf(1) - 5;
    case 3: return leaf(9) ^ 2;
    case 4: return leaf(2) | 8;
    case 5: return leaf(3) << 2;
    }
    return 0;
}
int (*volatile pointer)(int) = choose;
NOINLINE void never_called(void) {
    sink = 1; // never
}
void discarded(void) {
    sink = 2; // discarded
}
NOINLINE void serve(void) {
    check(sink); // serve
    sink = 5;
}
__attribute__((interrupt, aligned(4))) void on_trap(void) {
    unsigned pc;
    serve(); // on_trap
    __asm__ volatile("csrr %0, mepc" : "=r"(pc));
    __asm__ volatile("csrw mepc, %0" ::"r"(pc + 4));
}
NOINLINE void system_call(int n) {
    sink = n;
    __asm__ volatile("ecall"); // system_call
}
int main(void) {
    sink = recurse(rounds) + large(rounds) + variable(rounds) + pointer(rounds);
    if (rounds == 100) never_called();
    system_call(1);
    system_call(0); // main
    return sink;
}
"""

COMPILERS = ["zig", pytest.param("gcc", marks=needs_gcc)]


def line_of(mark):
    return PROGRAM.partition(f"// {mark}\n")[0].count("\n") + 1


def build_in(folder, compiler="zig", flags=f"-O2 {WITH_CFI}", *, cfi=True, base=0x8000_0000):
    script = LINKER_SCRIPT.replace("BASE", hex(base))
    (folder / "link.ld").write_text(script.replace("DISCARDED", "" if cfi else "*(.debug_frame)"))
    (folder / "start.S").write_text(START)
    (folder / "program.c").write_text(PROGRAM)
    common = "-nostdlib -ffreestanding -fno-pic -ffunction-sections -Wl,--gc-sections,-T,link.ld"
    libraries = ["-lgcc"] * ("-msave-restore" in flags)
    command = [*COMMANDS[compiler], *common.split(), *flags.split(), "start.S", "program.c"]
    if libraries:  # Debian's libraries are found by the plain name of the architecture.
        query = [GCC, "-march=rv32imac", "-mabi=ilp32", "-print-libgcc-file-name"]
        libraries = [subprocess.check_output(query, text=True, timeout=60).strip()]
    subprocess.run([*command, *libraries, "-o", "program.elf"], cwd=folder, check=True, timeout=300)
    return folder / "program.elf"


@functools.cache
def program_image(*arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        return parse_image(
            build_in(Path(folder), *arguments, **options).read_bytes(), "program.elf"
        )


def raw_copy(image):
    return parse_image(image.flatten(image.entry), "program.bin")
