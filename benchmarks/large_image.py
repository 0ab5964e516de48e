"""One failure report, with and without coverage, on an image of 10 MB: this tree against another.

    python benchmarks/large_image.py OLD_TREE [FOLDER]

OLD_TREE is a checkout of release 0.1.0, after `make setup` there. The images are built in FOLDER,
where a later run finds them. Times are the processor time of the whole process, and memory is its
peak resident size. Exits with status 1 if a report takes over a quarter of either.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import Ratios

MAX_RATIO = 0.25
IMAGE_BYTES = 10_000_000
FUNCTIONS_IN_UNIT = 40
PACKAGES = ("emu", "protocol", "firmware", "rtl_models")
COMPILERS = {
    "gcc": ("riscv64-unknown-elf-gcc", "-march=rv32imac", "-mabi=ilp32"),
    "zig": (
        *(sys.executable, "-m", "ziglang", "cc", "-target", "riscv32-freestanding-none"),
        *("-mcpu=generic_rv32+m+a+c", "-fno-sanitize=undefined"),
    ),
}
FLAGS = (
    "-O2 -g -ffreestanding -ffunction-sections -fno-unwind-tables -fno-asynchronous-unwind-tables"
)
LINKER_SCRIPT = """
SECTIONS {
  .text 0x80000000 : { *(.text.start) KEEP(*(.text .text.*)) }
  .data : ALIGN(4096) { *(.rodata* .srodata* .data* .sdata* .bss* .sbss*) }
}
"""
START = """
__asm__(".section .text.start, \\"ax\\"; .globl _start;"
        "_start: li sp, 0x81000000; call main; .text");
volatile int sink;
void fail(void) { *(volatile int *)0x100000 = 0x73333; }
int enter_0(int);
int main(void) { return enter_0(3) + sink; }
"""
FUNCTION = """
struct state_N { int count, limit; short flags[4]; struct state_N *next; unsigned char mode; };
static inline int clamp_N(const struct state_N *state, int value) {
    if (value > state->limit) return state->limit;
    return value < 0 ? -value : value;
}
int work_N(struct state_N *state, int rounds) {
    int total = sink;
    for (int i = 0; i < rounds; i++) {
        total += clamp_N(state, total ^ state->flags[i & 3]);
        if (state->mode == (i & 7)) sink = total;
        if (state->next) state = state->next;
    }
    state->count = clamp_N(state, total);
    return total;
}
"""
# The failure is at the end of a chain of calls through this many units.
CALLED_UNITS = 6


def unit_source(number: int) -> str:
    callee = f"enter_{number + 1}" if number + 1 < CALLED_UNITS else None
    call = f"{callee}(depth + 1)" if callee else "(fail(), depth)"
    return "".join(
        [
            f"extern volatile int sink;\nvoid fail(void);\nint enter_{number + 1}(int);\n",
            *(FUNCTION.replace("_N", f"_{number}_{n}") for n in range(FUNCTIONS_IN_UNIT)),
            f"int enter_{number}(int depth) {{ return {call} + sink; }}\n",
        ]
    )


def build(compiler: str, folder: Path) -> Path:
    """Adds units until the image is large enough."""
    folder.mkdir(parents=True, exist_ok=True)
    image, objects = folder / "large.elf", []

    def run(*arguments: str) -> None:
        subprocess.run([*COMPILERS[compiler], *arguments], cwd=folder, check=True, timeout=600)

    def add(name: str, source: str) -> None:
        (folder / f"{name}.c").write_text(source)
        run(*FLAGS.split(), "-c", f"{name}.c", "-o", f"{name}.o")
        objects.append(f"{name}.o")

    while (size := image.stat().st_size if image.exists() else 0) < IMAGE_BYTES:
        if not objects:
            (folder / "link.ld").write_text(LINKER_SCRIPT)
            add("start", START)
            size = 0
        count = len(objects) - 1
        for number in range(count, count * IMAGE_BYTES // size + 1 if size else CALLED_UNITS):
            add(f"unit_{number}", unit_source(number))
        run("-nostdlib", "-g", "-Wl,-T,link.ld", *objects, "-o", image.name)
    return image


def cost(tree: Path, image: Path, *options: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    command = [sys.executable, "-m", "ringcheck", "run", image.name, "--platform", "virt", *options]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(str(tree / p) for p in PACKAGES)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with subprocess.Popen(
        command, cwd=image.parent, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdout is not None
        report = process.stdout.read().decode()
        usage = os.wait4(process.pid, 0)[2]
    if f"enter_{CALLED_UNITS - 1} (unit_{CALLED_UNITS - 1}.c:" not in report:
        sys.exit(f"{tree} gave no backtrace:\n{report}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def compare(old_tree: Path, image: Path, rounds: int, *options: str) -> float:
    """Prints both ratios, and returns the worse."""
    trees = Path(__file__).absolute().parents[1], old_tree
    pairs = [[cost(tree, image, *options) for tree in trees] for _ in range(rounds)]
    seconds, memory = (Ratios([(new[n], old[n]) for new, old in pairs]) for n in (0, 1))
    print(
        f"  {'coverage' if options else 'report  '}"
        f"  {seconds.ours:.2f} s against {seconds.theirs:.1f} s: {seconds}"
        f"  {memory.ours:.0f} MB against {memory.theirs:.0f} MB: {memory}",
        flush=True,
    )
    return max(seconds.median, memory.median)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old_tree", type=Path)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    old_tree, worst = given.old_tree.absolute(), 0.0
    if not (old_tree / "emu/ringcheck/cpu/libringcheck_core.so").exists():
        parser.error(f"{old_tree} is not a checkout in which `make setup` has run")
    with tempfile.TemporaryDirectory() as scratch:
        for compiler in COMPILERS:
            image = build(compiler, (given.folder or Path(scratch)) / compiler)
            print(f"{compiler}: {image.stat().st_size / 1e6:.1f} MB", flush=True)
            worst = max(worst, compare(old_tree, image, given.rounds))
            compare(old_tree, image, given.rounds, "--coverage", "large.info")
    return int(worst > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
