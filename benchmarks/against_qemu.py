"""The emulator's speed on the virt platform against QEMU with `-icount shift=0`.

Arguments choose the cases whose names contain them. Times are processor time. QEMU's start-up,
measured with no rounds of work, is taken off its time.
Exits with status 1 if a median ratio misses its target.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from measuring import ROUNDS, Ratios, children_seconds
from ringcheck.machine.image import load_image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_models.block import ConsoleOutput

QEMU = "qemu-system-riscv32"
PLAIN_TARGET, PLAIN_MEAN_TARGET = 1.3, 1.7
TICKS_IN_10_000_INSTRUCTIONS = 100
LINKER_SCRIPT = """SECTIONS {{
  . = 0x80000000;
  .text : {{ *(.text.reset) *(.text*) *(.rodata*) }}
  .data : ALIGN({data_alignment}) {{ *(.data* .sdata*) }}
  .bss : {{ *(.bss* .sbss*) }}
  stack_top = ALIGN(. + 1K, 16);
  .kernel ALIGN(stack_top, 4K) : {{ *(.kernel) }}
  /DISCARD/ : {{ *(.eh_frame*) }}
}}"""


@dataclass(frozen=True)
class Case:
    workload: str
    optimisation: str
    rounds: int
    target: float
    shares_page: bool = False
    has_timer: bool = False
    in_user_mode: bool = False
    extensions: str = ""

    def __str__(self) -> str:
        place = ", data in the code's page" * self.shares_page
        conditions = ", timer" * self.has_timer + ", user mode under PMP" * self.in_user_mode
        return f"{self.workload} {self.optimisation}{place}{conditions} {self.extensions}"


PLAIN_CASES = (
    Case("crc", "-Os", 600, PLAIN_TARGET),
    Case("crc", "-O2", 6000, PLAIN_TARGET),
    Case("sort", "-Os", 200, PLAIN_TARGET),
    Case("sort", "-O2", 200, PLAIN_TARGET),
)
CASES = (
    *PLAIN_CASES,
    Case("crc", "-Os", 600, 1.2, has_timer=True),
    Case("sort", "-O2", 200, 1.2, has_timer=True),
    Case("sort", "-O2", 200, 1.0, in_user_mode=True),
    Case("tasks", "-O2", 100, 0.7),
    Case("tasks", "-O2", 100, 0.7, in_user_mode=True),
    Case("sort", "-O2", 200, 0.8, extensions="+zba+zbb+zbs"),
    Case("bitmap", "-Os", 1500, 0.8, extensions="+zba+zbb+zbs"),
    Case("bitmap", "-O2", 1500, 0.8, extensions="+zba+zbb+zbs"),
    Case("filter", "-O2", 300, 0.8, extensions="+f"),
    Case("orbit", "-O2", 400, 0.8, extensions="+d"),
    # Stores beside code are so slow on QEMU that fewer rounds must do.
    Case("sort", "-O2", 10, PLAIN_TARGET, shares_page=True),
    Case("sort", "-O2", 10, 1.2, shares_page=True, has_timer=True),
)


def build(folder: Path, case: Case, rounds: int) -> Path:
    script = LINKER_SCRIPT.format(data_alignment=4 if case.shares_page else 4096)
    (folder / "link.ld").write_text(script)
    elf = folder / f"{rounds}.elf"
    command = [
        *(sys.executable, "-m", "ziglang", "cc", "-target", "riscv32-freestanding-none"),
        *(
            f"-mcpu=generic_rv32+m+a+c+zicsr{case.extensions}",
            "-fno-math-errno",
            "-nostdlib",
            "-Wl,-T,link.ld",
            "-o",
            str(elf),
        ),
        *("-Wall", "-Wextra", "-Werror", f"-DWORKLOAD={case.workload}", f"-DROUNDS={rounds}"),
        case.optimisation,
        f"-DIN_USER_MODE={case.in_user_mode:d}",
        f"-DTIMER_TICKS={TICKS_IN_10_000_INSTRUCTIONS * case.has_timer}",
        str(Path(__file__).resolve().with_suffix(".c")),
    ]
    subprocess.run(command, cwd=folder, check=True)
    return elf


def time_qemu(elf: Path) -> tuple[float, bytes]:
    command = [
        *(QEMU, "-M", "virt", "-bios", "none", "-kernel", str(elf), "-icount", "shift=0"),
        *("-nodefaults", "-display", "none", "-serial", "stdio"),
    ]
    start = children_seconds()
    printed = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=300)
    return children_seconds() - start, printed


def time_ringcheck(elf: Path) -> tuple[float, bytes, int]:
    machine = Machine(load_platform("virt"))
    machine.load(load_image(elf))
    printed = bytearray()
    machine.subscribe(ConsoleOutput, lambda event: printed.extend(event.data))
    start = time.thread_time()
    machine.run(max_instructions=10**10)
    return time.thread_time() - start, bytes(printed), machine.instructions


def verdict(ratio: float, target: float) -> str:
    return f"{target:.1f}x, {'met' if ratio >= target else 'MISSED'}"


def compare(folder: Path, case: Case) -> float:
    idle, busy = build(folder, case, 0), build(folder, case, case.rounds)
    rates = []
    for _ in range(ROUNDS):
        start_up, _ = time_qemu(idle)
        whole, expected = time_qemu(busy)
        elapsed, printed, instructions = time_ringcheck(busy)
        if printed != expected:
            raise SystemExit(f"{case}: the two emulators disagree")
        rates.append((instructions / 1e6 / elapsed, instructions / 1e6 / (whole - start_up)))
    ratios = Ratios(rates)
    rates_text = f"{ratios.ours:10.0f}{ratios.theirs:6.0f}"
    print(
        f"{case!s:42}{rates_text}  {ratios!s:26}{verdict(ratios.median, case.target)}", flush=True
    )
    return ratios.median


def main() -> int:
    if not shutil.which(QEMU):
        raise SystemExit(f"{QEMU} is not installed; Debian has it in qemu-system-misc")
    print(f"{'Million instructions a second':42}{'Ringcheck':>10}{'QEMU':>6}  {'Ratio':26}Target")
    with tempfile.TemporaryDirectory() as name:
        chosen = (case for case in CASES if all(word in str(case) for word in sys.argv[1:]))
        medians = {case: compare(Path(name), case) for case in chosen}
    are_met = all(median >= case.target for case, median in medians.items())
    if medians.keys() >= set(PLAIN_CASES):
        mean = statistics.geometric_mean(medians[case] for case in PLAIN_CASES)
        title = "Geometric mean of the first four"
        print(f"{title:60}{f'{mean:.2f}x':26}{verdict(mean, PLAIN_MEAN_TARGET)}")
        are_met &= mean >= PLAIN_MEAN_TARGET
    return int(not are_met)


if __name__ == "__main__":
    sys.exit(main())
