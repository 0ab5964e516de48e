"""However a run is observed or interrupted, it gives the same counts, events and bytes."""

import random

import pytest

from ringcheck.machine.events import Trap, WatchedAccesses
from ringcheck.machine.machine import Activity, StopReason
from ringcheck_models.block import Event
from support.programs import DDR, MIXED, RAM, RAM_END, ROM, boot, collect

START = """
    li sp, RAM_END
    handle_traps_at on_trap
    li t0, 0x80
    csrw mie, t0
    csrsi mstatus, 8
    poke ALARM, 100
    call main
    halt

.section .paged, "ax"
.macro kernel name, step
\\name:
    li t0, 150
1:  addi a0, a0, \\step
    slli t1, a0, 3
    xor a0, a0, t1
    addi t0, t0, -1
    bnez t0, 1b
    ret
.endm
.globl first, second, straddler, beside_data
    kernel first, 3
.org 0x1000
    kernel second, 5
.org 0x2ffa
.option norvc
    kernel straddler, 7

.section .mixed, "awx"
beside_data:
    la t1, 2f
    li t0, 40
1:  lw t2, 0(t1)
    add a0, a0, t2
    sw a0, 0(t1)
    addi t0, t0, -1
    bnez t0, 1b
    ret
2:  .word 1
"""

PROGRAM = r"""
#define REGISTER(offset) (*(volatile unsigned *)(PROBE + offset))
#define CSR(name) ({ unsigned v; __asm__ volatile("csrr %0, " #name : "=r"(v)); v; })
unsigned first(unsigned), second(unsigned), straddler(unsigned), beside_data(unsigned);
static volatile unsigned trail;
static unsigned table[64];

__attribute__((interrupt("machine"), aligned(4))) void on_trap(void) {
    trail = trail * 31 + CSR(mepc) + CSR(mcycle) + CSR(minstret);
    if ((int)CSR(mcause) < 0) {
        REGISTER(ACKNOWLEDGE) = 0;
        REGISTER(ALARM) = 150 + trail % 1500;
    } else {
        REGISTER(PAGE_IN) = CSR(mtval);
        __asm__ volatile("fence.i");
    }
}

__attribute__((noinline)) static unsigned fibonacci(unsigned n) {
    return n < 2 ? trail : fibonacci(n - 1) * 3 + fibonacci(n - 2) / 5;
}

void main(void) {
    unsigned value = 1;
    for (unsigned round = 0; round < 60; round++) {
        value = straddler(second(first(value))) + beside_data(value) + fibonacci(7);
        for (unsigned i = 0; i < 64; i++) {
            table[(value + i * 7) % 64] += value >> (i & 15);
            ((volatile unsigned *)DDR)[(round * 300 + i) % 16384] = table[i];
        }
        __asm__ volatile("fence w, w" ::: "memory");
        REGISTER(REPORT) = value + REGISTER(REPORT);
        if (round % 4 == 0) {
            __asm__ volatile("wfi");
        }
    }
}
"""


def start():
    machine = boot(START, PROGRAM)
    return machine, collect(machine, Event)


def finish(machine):
    assert machine.run().reason is StopReason.ASLEEP
    assert machine.activity is Activity.HELD


def outcome(machine, events):
    spans = ((ROM, 0x4000), (RAM, 0x8000), (DDR, 0x1_0000), (MIXED, 0x1000))
    return {
        "counts": (machine.now, machine.instructions, machine.fence_count, machine.pc),
        "registers": machine.registers,
        "events": [event for event in events if not isinstance(event, WatchedAccesses)],
        "log": list(machine.event_log),
        "bytes": [machine.read(*span) for span in spans],
        "edges": machine.edges.tobytes(),
        "executed": machine.executed_ranges(),
    }


@pytest.fixture(scope="module")
def expected():
    machine, events = start()
    finish(machine)
    assert machine.instructions > 200_000
    assert machine.now > machine.instructions
    assert sum(isinstance(event, Trap) for event in events) > 200
    return outcome(machine, events)


def test_two_runs_agree(expected):
    machine, events = start()
    finish(machine)
    assert outcome(machine, events) == expected


@pytest.mark.parametrize("seed", range(3))
def test_stops_at_a_thousand_random_instructions_change_nothing(expected, seed):
    machine, events = start()
    for target in sorted(random.Random(seed).sample(range(expected["counts"][1]), 1000)):
        stop = machine.run(max_instructions=target - machine.instructions)
        assert (stop.reason, stop.instructions) == (StopReason.INSTRUCTION_LIMIT, target)
    finish(machine)
    assert outcome(machine, events) == expected


def test_stops_every_few_cycles_change_nothing(expected):
    """Runs this short are stepped throughout, so this also holds the stepper against Unicorn."""
    machine, events = start()
    while machine.now + 17 < expected["counts"][0]:
        assert machine.now + 17 == machine.run(max_cycles=17).cycle
    finish(machine)
    assert outcome(machine, events) == expected


def test_stops_at_every_event_change_nothing(expected):
    machine, events = start()
    machine.subscribe(Event, lambda event: machine.request_stop())
    while machine.run().reason is StopReason.REQUESTED:
        pass
    assert outcome(machine, events) == expected


def test_watching_changes_nothing(expected):
    machine, events = start()
    machine.watch(DDR, 64 << 20)
    machine.watch(RAM, 64, reads=True, at_once=True)
    machine.watch(MIXED, 4096, reads=True)
    machine.limit_stack(RAM + 0x1000, RAM_END)
    machine.track_unfenced("ram")
    finish(machine)
    assert any(isinstance(event, WatchedAccesses) for event in events)
    assert outcome(machine, events) == expected


def test_any_snapshot_restores_any_number_of_times(expected):
    machine, events = start()
    chooser = random.Random(1)
    saved = []
    for _ in range(12):
        saved.append((machine.snapshot(), machine.edges.copy()))
        machine.run(max_instructions=chooser.randrange(15_000))
    for snapshot, edges in chooser.choices(saved, k=30):
        machine.restore(snapshot)
        machine._core.set_edges(edges)
        finish(machine)
        assert outcome(machine, events) == expected
