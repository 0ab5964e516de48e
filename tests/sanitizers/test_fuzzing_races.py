"""The fuzzer aims an interrupt at a race that does not happen by itself."""

import construct
import pytest

from ringcheck import CheckFailed, Settings, Target
from ringcheck.scenario.steps import AimInterrupt
from support.campaigns import first_failure
from support.memory_bugs import build

REQUEST, REPLY = 0x8010_0000, 0x8010_0004
FIRMWARE = r"""
#define TIME (*(volatile unsigned *)0x200bff8)
#define DUE ((volatile unsigned *)0x2004000)
#define BOX ((volatile unsigned *)0x80100000)
#define MASK(verb) __asm__ volatile(#verb " mstatus, 8" ::: "memory")
volatile unsigned events, ticks;
__attribute__((interrupt, aligned(4))) void on_timer(void) {
    DUE[1] = 1;
    events++;
    ticks++;
}
int main(void) {
    DUE[1] = 1;
    __asm__ volatile("csrw mtvec, %0; csrs mie, %1" ::"r"(on_timer), "r"(0x80));
    for (unsigned served = 1;; served++) {
        while (!BOX[0]) {
        }
        BOX[0] = 0;
        DUE[0] = TIME + 3;
        DUE[1] = 0;
        UPDATE;
        while (DUE[1] == 0) {
            MASK(csrsi);
            MASK(csrci);
        }
        BOX[1] = events == ticks + served ? 1 : 2;
    }
}
__asm__(".section .text.start, \"ax\"; .globl _start; _start: la sp, __stack_top; j main");
"""


class Counting(Target):
    name = "counting"
    messages = {"count": construct.Struct("unused" / construct.Byte)}  # noqa: RUF012
    result_cycles = 50_000

    def send(self, message):
        self.chip.write(REQUEST, b"\1")

    def receive(self):
        reply = self.chip.read(REPLY, 1)[0]
        self.chip.write(REPLY, b"\0")
        return reply or None

    def check(self, message, result):
        if result != 1:
            raise CheckFailed("COUNT", "every event counted", "one lost")


def fuzzed(folder, update, **options):
    image = build(folder, FIRMWARE.replace("UPDATE", update))
    return first_failure(
        Settings(image=image, platform="virt", target=Counting, **options).load(), 40
    )


def test_an_open_update_is_found_only_by_aiming(tmp_path):
    update = "MASK(csrsi); events++; MASK(csrci)"
    failure, steps = fuzzed(tmp_path, update)
    assert failure.requirement == "COUNT"
    assert any(isinstance(step, AimInterrupt) for step in steps)
    with pytest.raises(pytest.fail.Exception, match="nothing failed"):
        fuzzed(tmp_path, update, sanitize=False)


def test_a_window_that_does_no_harm_is_no_finding(tmp_path):
    with pytest.raises(pytest.fail.Exception, match="nothing failed"):
        fuzzed(tmp_path, "MASK(csrsi); (void)events; MASK(csrci); events++")
