"""The emulator's speed against Unicorn with a Python block hook, and the cost of its events.

Exits with status 1 if a workload is less than 50 times as fast.
"""

import statistics
import struct
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import unicorn

from ringcheck.machine.events import WatchedAccesses
from ringcheck.machine.image import Image, load_image
from ringcheck.machine.machine import Machine, Snapshot
from ringcheck.machine.platform import load_platform
from ringcheck_models.block import Block, CpuInterrupt

REQUIRED_RATIO = 50
REPEATS = 9
# Workload, optimisation, and rounds enough for a few milliseconds on the tuned path. -O2 unrolls
# the CRC into one long block, which is the Python hook's best case.
WORKLOADS = (("crc", "-Os", 40), ("crc", "-O2", 200), ("sort", "-O2", 15))
EVENT_ROUNDS = 20_000
CALLS = 2000
ADDRESSES = {"STACK_TOP": 0xFFF0, "WINDOW": 0x10_0000, "DEVICE": 0x1000_0000, "DDR": 0x4000_0000}
STACK_TOP, WINDOW, DEVICE, DDR = ADDRESSES.values()
SLOTS, DATA, RAM_BYTES, PAGE_BYTES = 0x2000, 0x4000, 0x1_0000, 4096
LINKER_SCRIPT = f"""SECTIONS {{
  .text 0 : {{ *(.text.reset) *(.text*) }}
  .bss {DATA} : {{ *(.bss* .sbss*) }}
  /DISCARD/ : {{ *(.eh_frame*) }}
}}"""
SEPARATE_RAMS = f"""
memories.code = {{ base = 0, size = {DATA}, access = "rx" }}
memories.data = {{ base = {DATA}, size = {RAM_BYTES - DATA}, access = "rw" }}
"""
ONE_RAM = f'memories.code = {{ base = 0, size = {RAM_BYTES}, access = "rwx" }}'


class Device(Block):
    """A result register, an alarm and a two-slot pager."""

    def connect(self) -> None:
        self.result = 0
        self.resident = [WINDOW + 3 * PAGE_BYTES, WINDOW + 4 * PAGE_BYTES]
        self.slot = 0

    def read(self, offset: int) -> int:
        return self.result

    def write(self, offset: int, value: int) -> None:
        if offset == 0:
            self.result = value
        elif offset == 4:
            self.soc.set_cpu_interrupt(CpuInterrupt.TIMER, False)
            self.soc.after(value, self.ring)
        else:
            self.slot ^= 1
            slot_address = SLOTS + self.slot * PAGE_BYTES
            self.soc.map_window_page(self.resident[self.slot], None)
            page = self.soc.memories["ddr"].read(DDR + value - WINDOW, PAGE_BYTES)
            self.soc.memories["code"].write(slot_address, page)
            self.soc.map_window_page(value, slot_address)
            self.resident[self.slot] = value

    def ring(self) -> None:
        self.soc.set_cpu_interrupt(CpuInterrupt.TIMER, True)


def build(folder: Path, workload: str, optimisation: str = "-O2") -> Image:
    (folder / "link.ld").write_text(LINKER_SCRIPT)
    command = [
        *(sys.executable, "-m", "ziglang", "cc", "-target", "riscv32-freestanding-none"),
        *("-mcpu=generic_rv32+m+c+zicsr+zifencei", "-nostdlib", optimisation, "-Wl,-T,link.ld"),
        *("-Wall", "-Wextra", "-Werror", f"-DWORKLOAD={workload}", "-o", "workload.elf"),
        *(f"-D{name}={address}" for name, address in ADDRESSES.items()),
        str(Path(__file__).resolve().with_suffix(".c")),
    ]
    subprocess.run(command, cwd=folder, check=True)
    return load_image(folder / "workload.elf")


def make_machine(folder: Path, image: Image, rounds: int, rams: str, ddr: str = "64M") -> Machine:
    (folder / "chip.toml").write_text(f"""
        format = "ringcheck-platform"
        version = 1
        cpu.boot_address = 0
        {rams}
        memories.ddr = {{ base = {DDR}, size = "{ddr}", access = "rw" }}
        windows.code = {{ base = {WINDOW}, size = "64K" }}
        blocks.device = {{ type = "device", base = {DEVICE} }}
    """)
    machine = Machine(load_platform(folder / "chip.toml", {"device": Device}))
    machine.load(image)
    machine.write(STACK_TOP, struct.pack("<I", rounds))
    return machine


def seconds(action: Callable[[], object]) -> float:
    """Processor time, which other programs on the machine disturb less than the clock."""
    start = time.thread_time()
    action()
    return time.thread_time() - start


def run_with_python_hook(image: Image, rounds: int) -> tuple[float, int]:
    """Unicorn as it comes, with a hook that only counts blocks. Gives the time and the result."""
    engine = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
    engine.mem_map(0, RAM_BYTES)
    engine.mem_map(DEVICE, PAGE_BYTES)
    engine.mem_write(0, image.flatten(0))
    engine.mem_write(STACK_TOP, struct.pack("<I", rounds))
    block_count = 0

    def on_block(*_: object) -> None:
        nonlocal block_count
        block_count += 1

    engine.hook_add(unicorn.UC_HOOK_BLOCK, on_block)
    elapsed = seconds(lambda: engine.emu_start(0, RAM_BYTES))
    return elapsed, int.from_bytes(engine.mem_read(DEVICE, 4), "little")


def compare_rates(folder: Path, workload: str, optimisation: str, rounds: int) -> float:
    """Every run starts cold and does the same work. Returns the lower of the two ratios."""
    image = build(folder, workload, optimisation)
    title = f"{workload} {optimisation}"
    layouts = {"code and data apart": SEPARATE_RAMS, "code and data in one RAM": ONE_RAM}
    baseline: list[float] = []
    tuned: dict[str, list[float]] = {name: [] for name in layouts}
    for _ in range(REPEATS):
        elapsed, result = run_with_python_hook(image, rounds)
        baseline.append(elapsed)
        for name, rams in layouts.items():
            machine = make_machine(folder, image, rounds, rams)
            tuned[name].append(seconds(machine.run))
            if machine.read_register(DEVICE) != result:
                raise SystemExit(f"{workload}: the two emulators disagree")
    millions, slow = machine.instructions / 1e6, statistics.median(baseline)
    print(f"{title:9} {'Python block hook':26} {millions / slow:7.1f} M instructions/s")
    medians = {name: statistics.median(times) for name, times in tuned.items()}
    for name, fast in medians.items():
        print(f"{title:9} {name:26} {millions / fast:7.1f} M instructions/s {slow / fast:5.0f}x")
    return slow / max(medians.values())


def report(name: str, seconds_each: float) -> None:
    print(f"{name:32} {seconds_each * 1e6:7.2f} us")


def measure_events(folder: Path) -> None:
    """What each event adds to a loop of about 200 instructions."""
    workloads = ("only_work", "register_access", "watched_store", "wake_up", "page_in")
    images = {workload: build(folder, workload) for workload in workloads}
    times: dict[str, list[float]] = {workload: [] for workload in workloads}
    jump_to_next, return_to_caller = 0x0040006F, 0x00008067
    for _ in range(REPEATS):
        for workload, image in images.items():
            machine = make_machine(folder, image, EVENT_ROUNDS, SEPARATE_RAMS)
            for page in range(3):
                hundred_blocks = [jump_to_next] * (99 + page) + [return_to_caller]
                code = struct.pack(f"<{len(hundred_blocks)}I", *hundred_blocks)
                machine.write(DDR + page * PAGE_BYTES, code)
            machine.watch(DDR, 4)
            machine.subscribe(WatchedAccesses, lambda batch: None)
            times[workload].append(seconds(machine.run) / EVENT_ROUNDS)
    loop_seconds = statistics.median(times.pop("only_work"))
    for workload, each in times.items():
        report(workload.replace("_", " "), statistics.median(each) - loop_seconds)


def dirty_and_restore(machine: Machine, snapshot: Snapshot) -> None:
    machine.memories["ddr"].edit(DDR, 16 * PAGE_BYTES)
    machine.restore(snapshot)


def run_with_action(machine: Machine) -> None:
    machine.after(1, int)
    machine.run(1)


def measure_host_calls(folder: Path) -> None:
    image = build(folder, "only_work")
    running = make_machine(folder, image, 1 << 31, SEPARATE_RAMS)
    calls: dict[str, Callable[[], object]] = {
        "run, one instruction": partial(running.run, 1),
        "the same with a clock action": partial(run_with_action, running),
    }
    for ddr in ("64M", "2G"):
        machine = make_machine(folder, image, 0, SEPARATE_RAMS, ddr)
        restore = partial(dirty_and_restore, machine, machine.snapshot())
        calls[f"restore, 16 pages of {ddr} dirty"] = restore
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(REPEATS):
        for name, call in calls.items():
            times[name].append(timeit.timeit(call, timer=time.thread_time, number=CALLS) / CALLS)
    for name, each in times.items():
        report(name, statistics.median(each))


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ratios = [compare_rates(folder, *workload) for workload in WORKLOADS]
        measure_events(folder)
        measure_host_calls(folder)
    return 0 if min(ratios) >= REQUIRED_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
