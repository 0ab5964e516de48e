"""Firmware in which only a tick runs: a deadlock fails soon, and every kind of sleeper passes."""

import pytest

from ringcheck.target.hostless import idle_probe
from ringcheck.target.hostless import session as free_run
from support.command_line import ringcheck
from support.firmware import needs_gcc
from support.qemu import assemble
from support.virt import FIXTURES, gcc, on_virt

pytestmark = needs_gcc

IDLE = "the firmware is idle but for its tick"
KERNEL = """
typedef unsigned u32;
typedef unsigned long long u64;
#define REGISTER(type, address) (*(volatile type *)(address))
#define MTIME REGISTER(u64, 0x0200BFF8)
#define MTIMECMP REGISTER(u64, 0x02004000)

volatile u32 ticks, small, slow, never = ~0u, wakes[3] = {~0u, 3000, 1};
volatile u64 long_ticks, long_never = ~0ull, long_wake = 6000000000;
volatile unsigned short short_ticks = 63000;
volatile char text[3001];
u64 next;

void *on_trap(void *frame) {
    MTIMECMP = next += PERIOD;
    ticks++;
    if (WAKES) REGISTER(u32, 0x100000) = 0x5555;
    return frame;
}

int main(void) {
    SETUP;
    MTIMECMP = next = MTIME + PERIOD;
    __asm volatile("csrw mie, %0; csrsi mstatus, 8" : : "r"(0x880));
    for (;;) IDLE;
}
"""
WFI, SPIN = '__asm volatile("wfi")', "while (never)"


def build(folder, wakes, *flags, idle=WFI, period=10_000, setup=""):
    """A tick is a millisecond by default. The run passes at the first at which `wakes` is true."""
    values = {"WAKES": f"({wakes})", "IDLE": idle, "PERIOD": period, "SETUP": setup}
    defines = "".join(f"#define {name} {value}\n" for name, value in values.items())
    (folder / "kernel.c").write_text(defines + KERNEL)
    common = FIXTURES / "scheduler"
    files = ("-T", common / "link.ld", common / "start.S", folder / "kernel.c")
    return gcc(folder / "kernel.elf", *flags, *files)


@pytest.fixture
def in_miniature(monkeypatch):
    """Short probes from the start, and a small default limit, so that 3,000 ticks is long."""
    monkeypatch.setattr(free_run, "_FIRST_PROBE_CYCLES", 1 << 16)
    monkeypatch.setattr(free_run, "_SLICE_CYCLES", 1 << 16)
    monkeypatch.setattr(free_run, "DEFAULT_INSTRUCTIONS", 5_000_000)
    monkeypatch.setattr(idle_probe, "_MAX_TICKS", 128)
    for module in (free_run, idle_probe):
        monkeypatch.setattr(module, "MIN_PROBE_INSTRUCTIONS", 1 << 19)


@pytest.mark.parametrize("idle", [WFI, SPIN], ids=["wfi", "spin"])
def test_a_deadlock_fails_long_before_the_limit(tmp_path, idle):
    report = on_virt(build(tmp_path, "ticks >= never", idle=idle), "--json").json
    assert IDLE in report["failure"]["what"]
    assert "--max-instructions" in report["failure"]["observed"]
    assert report["instructions"] < free_run.DEFAULT_INSTRUCTIONS / 2
    assert report["cycles"] < 20_000 * 10**6


def test_two_minutes_of_counted_ticks_pass(tmp_path):
    report = on_virt(build(tmp_path, "ticks >= 12000", period=100_000), "--json").json
    assert (report["status"], report["cycles"] // 10**9) == ("passed", 120)


DEADLOCKS = {
    "nothing compared": "0",
    "overflow": "ticks == 0",
    "a past deadline": "ticks == small",
    "a flag": "({ small = ticks >= never; small; })",
    "64 bits": "++long_ticks >= long_never",
    "a carry": "({ u32 sum = small += 10000; slow += sum < wakes[1]; 0; })",
    "the clock": "MTIME >= long_never",
    "a prescaler": "++small == 20 && (small = 0, ++slow >= never)",
    "a timer wheel": "(ticks & 31) == never",
}
SLEEPERS = {
    "counts up": "ticks >= 3000",
    "counts down": "--wakes[1] == 0",
    "counts up to zero": "(int)(ticks - wakes[1]) >= 0",
    "half the range": "({ small = ticks - wakes[1]; slow = 0x7FFFFFFF; small < slow; })",
    "one of several": "({ int due = 0; for (small = 0; small < 3; small++)"
    " due += ticks == wakes[small]; due && ticks > 1; })",
    "a flag": "({ small = ticks >= wakes[1]; small; })",
    "a remainder": "ticks % wakes[1] == 0",
    "a quotient": "({ small = ticks / 1500; small == 2; })",
    "one bit": "ticks & 2048",
    "16 bits": "++short_ticks == 0",
    "64 bits": "++long_ticks >= wakes[1]",
    "a long prescaler": "++small == 1000 && (small = 0, ++slow == 3)",
    "a short prescaler": "++small == 20 && (small = 0, ++slow == 150)",
    "between the two": "++small == 100 && (small = 0, ++slow == 30)",
    "a table": "text[ticks] == 0",
}
FILL_TEXT = "for (int at = 0; at < 3000; at++) text[at] = 1 + at % 20"


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("name", DEADLOCKS)
def test_a_tick_that_nears_no_deadline_fails(tmp_path, in_miniature, name, level):
    assert IDLE in on_virt(build(tmp_path, DEADLOCKS[name], level)).out


@pytest.mark.parametrize("name", SLEEPERS)
def test_a_sleeper_passes(tmp_path, in_miniature, name):
    report = on_virt(build(tmp_path, SLEEPERS[name], setup=FILL_TEXT), "--json").json
    assert (report["failure"], report["cycles"] > 2 * 10**9) == (None, True)


@pytest.mark.parametrize("wakes", ["MTIME >= long_wake", "(long_ticks += 2000000) >= long_wake"])
def test_a_deadline_that_only_a_high_word_shows_passes(tmp_path, in_miniature, wakes):
    assert on_virt(build(tmp_path, wakes, period=2_000_000)).status == 0


SLOW_DEVICE = """
import ringcheck

class Slow(ringcheck.Block):
    is_done = False

    def read(self, offset):
        return int(self.is_done)

    def write(self, offset, value):
        self.soc.after(value, self.finish)

    def finish(self):
        self.is_done = True

    def is_steady(self, offset):
        return True

DEVICES = {"slow": Slow}
"""


def test_a_slow_device_is_waited_for(tmp_path, in_miniature):
    (module := tmp_path / "slow_device.py").write_text(SLOW_DEVICE)
    (chip := tmp_path / "chip.toml").write_text(
        'format = "ringcheck-platform"\nversion = 1\nname = "two"\nextends = "virt"\n'
        'blocks.slow = { type = "slow", base = 0x0300_0000 }\n'
    )
    status = "REGISTER(u32, 0x03000000)"
    image = build(tmp_path, status, setup=f"{status} = 3000000000")
    ran = ringcheck("run", image, "--platform", chip, "--device-module", module)
    assert ran.status == 0, ran


def test_a_task_that_prints_is_not_idle(tmp_path, in_miniature, monkeypatch):
    monkeypatch.setattr(free_run, "DEFAULT_INSTRUCTIONS", 200_000)
    ran = on_virt(build(tmp_path, "REGISTER(char, 0x10000000) = '.', 0"))
    assert "still running at the limit" in ran.out


def test_a_higher_limit_lets_a_deadlock_run_on(tmp_path, in_miniature, monkeypatch):
    monkeypatch.setattr(free_run, "DEFAULT_INSTRUCTIONS", 200_000)
    image = build(tmp_path, "0")
    assert IDLE in on_virt(image, "--max-instructions", 200_000).out
    assert "at the limit of 200,001" in on_virt(image, "--max-instructions", 200_001).out


@pytest.mark.parametrize("busy_ticks", [0, 220])  # The limit comes at tick 250.
def test_a_spinning_sleeper_outlasts_the_default_limit_only(tmp_path, in_miniature, busy_ticks):
    idle = f"if (ticks < {busy_ticks}) slow++; else {SPIN}"
    image = build(tmp_path, "ticks >= 1000", idle=idle, period=200)
    assert on_virt(image).status == 0
    assert "at the limit of 5,000,000" in on_virt(image, "--max-instructions", 5_000_000).out


@pytest.mark.parametrize("idle", [WFI, SPIN], ids=["wfi", "spin"])
def test_one_long_timer_is_waited_for(tmp_path, in_miniature, idle):
    assert on_virt(build(tmp_path, "1", idle=idle, period=200_000)).status == 0


def test_a_periodic_task_does_not_move_the_limit_for_ever(tmp_path, in_miniature):
    image = build(tmp_path, "++small == 200 && (small = 0)", idle=SPIN, period=200)
    report = on_virt(image, "--json").json
    assert (report["status"], report["instructions"] < 10**8) == ("failed", True)


NAPPING = """
.globl _start
_start: li sp, 0x80100000; li s1, DEADLINE; li t0, 0x80; csrw mie, t0
    li a2, 0x02004000; sw zero, 4(a2); li a0, 0; li a1, 0
1:  addi a0, a0, 1; addi a1, a1, 100; sw a1, 0(a2); jal nap; bltu a0, s1, 1b
    li t0, 0x100000; li t1, 0x5555; sw t1, 0(t0)
nap: cm.push {ra, s0-s1}, -16; li s1, 7; wfi; cm.popret {ra, s0-s1}, 16
"""


@pytest.mark.parametrize(("deadline", "verdict"), [(3000, "PASSED"), (-1, IDLE)])
def test_a_deadline_that_zcmp_pushed_before_the_probe_is_seen(
    tmp_path, in_miniature, deadline, verdict
):
    (tmp_path / "a.S").write_text(NAPPING.replace("DEADLINE", str(deadline)))
    (chip := tmp_path / "chip.toml").write_text(
        'format = "ringcheck-platform"\nversion = 1\nextends = "virt"\ncpu.isa = "rv32imc_zcmp"\n'
    )
    elf = assemble(tmp_path / "a.S", tmp_path, "+zca+zcmp")
    assert verdict in ringcheck("run", elf, "--platform", chip).out
