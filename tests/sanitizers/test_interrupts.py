"""Races with a handler, and a stack that only nested interrupts overflow."""

import pytest

from ringcheck import Settings
from ringcheck.target.bench import Bench
from support.debugged import COMPILERS
from support.memory_bugs import build, line_of, run

TIMER = r"""
#define TIME (*(volatile unsigned *)0x200bff8)
#define DUE ((volatile unsigned *)0x2004000)
#define FINISH(ok) (*(volatile unsigned *)0x100000 = (ok) ? 0x5555 : 0x13333)
#define ENABLE() __asm__ volatile("csrsi mstatus, 8" ::: "memory")
#define DISABLE() __asm__ volatile("csrci mstatus, 8" ::: "memory")
void on_timer(void);
static void start_timer(void) {
    DUE[1] = 0;
    DUE[0] = TIME;
    __asm__ volatile("csrw mtvec, %0; csrs mie, %1" ::"r"(on_timer), "r"(0x80));
    ENABLE();
}
__asm__(".section .text.start, \"ax\"; .globl _start; _start:"
        "la sp, " TOP "; call main; .previous");
"""
RACE = (
    '#define TOP "__stack_top"'
    + TIMER
    + """
volatile unsigned events, ticks;
__attribute__((interrupt, aligned(4))) void on_timer(void) {
    events++;
    DUE[0] = TIME + 100;
    ticks++;
}
int main(void) {
    start_timer();
    if (IS_GUARDED) DISABLE();
    events += 100;
    DISABLE();
    FINISH(events == ticks + 100);
}
"""
)
NESTED = (
    '#define TOP "stack + 512"'
    + TIMER
    + """
char stack[512] __attribute__((aligned(16)));
volatile int depth;
__attribute__((interrupt, aligned(4))) void on_timer(void) { // frame
    volatile char work[224];
    unsigned pc;
    __asm__ volatile("" ::"r"(work));
    __asm__ volatile("csrr %0, mepc" : "=r"(pc));
    if (++depth < LEVELS) ENABLE();
    DISABLE();
    DUE[1] = 1;
    __asm__ volatile("csrw mepc, %0; csrs mstatus, %1" ::"r"(pc), "r"(0x1800));
}
int main(void) {
    start_timer();
    FINISH(1);
}
"""
)

pytestmark = [
    pytest.mark.parametrize("compiler", COMPILERS),
    pytest.mark.parametrize("level", ["-O0", "-Os", "-O2"]),
]


def exit_code(image, aim_cycles):
    bench = Bench(Settings(image=image, platform="virt", sanitize=True).load(needs_host=False))
    bench.machine.sanitizer.aim_interrupt(aim_cycles)
    player = bench.begin()
    player.play(())
    return bench.result(player.finish()).details["exit_code"], bench.machine.sanitizer.race_windows


def test_an_aimed_interrupt_splits_an_open_update(tmp_path, compiler, level):
    image = build(tmp_path, RACE, compiler, f"{level} -DIS_GUARDED=0")
    assert exit_code(image, 0) == (0, 2)
    assert exit_code(image, 50_000) == (1, 2)


def test_a_guarded_update_has_no_window(tmp_path, compiler, level):
    assert exit_code(build(tmp_path, RACE, compiler, f"{level} -DIS_GUARDED=1"), 50_000) == (0, 0)


def test_a_nested_frame_overflows_the_stack(tmp_path, compiler, level):
    assert run(build(tmp_path, NESTED, compiler, f"{level} -DLEVELS=1")).failure is None
    failure = run(build(tmp_path, NESTED, compiler, f"{level} -DLEVELS=3")).failure
    assert failure.expected == "the stack inside stack"
    assert line_of(NESTED, "// frame") in failure.location
