"""The clock, the host's side, events, faults and snapshots."""

import pytest

from ringcheck.machine.events import (
    CpuRestart,
    FaultInjected,
    HostRegisterWrite,
    HostWrite,
    Trap,
)
from ringcheck.machine.machine import LIVELOCK_ONSET_CYCLES, Activity, StopReason
from ringcheck.machine.run_loop import EVENT_LOG_LENGTH
from ringcheck_models.block import BusError, Event
from ringcheck_protocol.errors import InputError
from support.programs import (
    DDR,
    PROBE,
    RAM,
    RAM_END,
    Report,
    boot,
    collect,
    run_to_halt,
)

SPIN = "1: addi s0, s0, 1; j 1b"
REPORTER = "1: addi s0, s0, 1; report s0; j 1b"
TICKING = """
    handle_traps_at handler
    li t0, 0x80
    csrw mie, t0
    poke ALARM, 100
    {loop}
.balign 4
handler:
    sw zero, ACKNOWLEDGE(tp)
    poke ALARM, 100
    addi s1, s1, 1
    mret
"""


def test_now_is_exact_inside_register_accesses():
    machine = boot("""
        li s0, 20
    1:  li t0, 50
    2:  addi t0, t0, -1
        bnez t0, 2b
        nop
        lw a0, REPORT(tp)
        nop
        report a0
        addi s0, s0, -1
        bnez s0, 1b
        halt
    """)
    events = collect(machine, Report)
    assert run_to_halt(machine) == [104 + 107 * lap for lap in range(20)]
    assert all(event.cycle == event.value + 2 for event in events)


def test_actions_run_at_their_cycle_in_the_order_set():
    machine, seen = boot(SPIN), []

    def note(name):
        return lambda: seen.append((name, machine.now, machine.registers[8]))

    machine.after(1001, note("late"))
    machine.after(500, note("first"))
    withdrawn = machine.after(500, note("withdrawn"))
    machine.after(500, note("second"))
    machine.cancel(withdrawn)
    machine.cancel(None)
    assert machine.run(max_cycles=1001) == (StopReason.CYCLE_LIMIT, 1001, 1001)
    assert seen == [("first", 500, 250), ("second", 500, 250), ("late", 1001, 500)]


def test_idle_time_is_not_skipped_to_a_withdrawn_action():
    machine = boot("report zero; wfi")
    tickets = [machine.after(1000 + delay, pytest.fail) for delay in range(200)]
    machine.subscribe(Report, lambda event: [machine.cancel(ticket) for ticket in tickets])
    assert machine.run() == (StopReason.ASLEEP, 3, 3)
    assert machine.run(max_cycles=10) == (StopReason.CYCLE_LIMIT, 13, 3)


def test_a_host_interrupt_ends_the_run_after_the_store():
    machine = boot("poke HOST_INTERRUPT, 1;" + SPIN)
    for _ in range(2):
        assert machine.run(100, until_host_interrupt=True) == (StopReason.HOST_INTERRUPT, 3, 3)
    assert machine.run(100).reason is StopReason.CYCLE_LIMIT


def test_a_requested_stop_does_not_repeat_the_store():
    machine = boot(REPORTER)
    machine.subscribe(Report, lambda event: machine.request_stop())
    assert [machine.run(100).instructions for _ in range(3)] == [3, 6, 9]
    assert machine.blocks["probe"].reports == [1, 2, 3]


def test_an_exception_in_a_listener_leaves_run_and_a_restore_recovers():
    machine = boot(REPORTER)
    start = machine.snapshot()
    machine.subscribe(Report, lambda event: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        machine.run(100)
    machine.restore(start)
    machine.run(6)
    assert machine.blocks["probe"].reports == [1, 2]


def test_a_run_cannot_be_nested_or_saved_half_way():
    for method in ("run", "snapshot"):
        machine = boot(REPORTER)
        machine.after(5, getattr(machine, method))
        with pytest.raises(RuntimeError, match="during a run"):
            machine.run(100)


def test_a_restart_follows_the_store_and_keeps_memory_and_time():
    machine = boot("""
        report s0
        li s0, RAM
        lw t0, 0(s0)
        report t0
        sw s0, 0(s0)
        bnez t0, 1f
        sw zero, RESTART(tp)
        report s0
    1:  halt
    """)
    restarts = collect(machine, CpuRestart)
    assert run_to_halt(machine) == [0, 0, 0, RAM]
    assert restarts == [CpuRestart(8, "cpu")]


def test_host_events_come_after_memory_and_before_registers():
    machine, seen = boot(SPIN), []
    probe = machine.blocks["probe"]
    machine.subscribe(Event, lambda e: seen.append((e, machine.read(RAM, 2), len(probe.reports))))
    machine.write(RAM, b"hi")
    machine.write_register(PROBE, 7)
    assert seen == [
        (HostWrite(0, "host", RAM, 2), b"hi", 0),
        (HostRegisterWrite(0, "host", PROBE, 7), b"hi", 0),
        (Report(0, "probe", 7), b"hi", 1),
    ]


def test_nothing_is_touched_outside_a_memory_or_register():
    machine = boot(SPIN)
    with pytest.raises(BusError, match="0x00047fff"):
        machine.write(RAM_END - 1, b"ab")
    with pytest.raises(BusError, match="0x10000002"):
        machine.read_register(PROBE + 2)
    with pytest.raises(IndexError, match="outside ram"):
        machine.memories["ram"].edit(RAM_END - 1, 2)
    with pytest.raises(ValueError, match="read-only"):
        machine.memories["ram"].view(RAM, 1)[0] = 1
    assert machine.read(RAM_END - 1, 1) == b"\0"


def test_the_event_log_keeps_the_latest():
    machine = boot(REPORTER)
    machine.run(3 * 2000)
    assert [event.value for event in machine.event_log] == list(range(2001))[-EVENT_LOG_LENGTH:]


def test_faults_are_announced_then_injected_and_unknown_ones_refused():
    machine, seen = boot(SPIN), []
    machine.subscribe(FaultInjected, lambda e: seen.append((e, machine.blocks["probe"].deaf)))
    with pytest.raises(InputError, match='did you mean "probe"'):
        machine.inject("prob", "deaf")
    with pytest.raises(InputError, match='did you mean "stall"'):
        machine.inject("cpu", "stal")
    machine.inject("probe", "deaf", 9)
    assert seen == [(FaultInjected(0, "probe", "deaf", 9), False)]
    assert machine.blocks["probe"].deaf


def test_a_stalled_controller_executes_nothing_until_a_reset():
    machine = boot(TICKING.format(loop="csrsi mstatus, 8;" + SPIN))
    machine.run(50)
    machine.inject("cpu", "stall")
    assert machine.run(1000).instructions == 50
    assert machine.activity is Activity.STALLED
    machine.restart_cpu()
    assert machine.run(1000).instructions == 1050


@pytest.mark.parametrize(
    "loop",
    [
        "csrsi mstatus, 8;" + SPIN,
        "1: wfi; addi s0, s0, 1; csrsi mstatus, 8; csrci mstatus, 8; j 1b",
    ],
)
def test_a_livelocked_controller_only_serves_interrupts(loop):
    machine = boot(TICKING.format(loop=loop))
    machine.inject("cpu", "livelock")
    machine.run(1100)
    assert machine.registers[8] <= 1  # It may first have to wake, and unmask.
    assert machine.registers[9] == 10
    machine.restart_cpu()
    machine.run(1100)
    assert machine.registers[8] > 0


def test_a_livelock_never_takes_a_masked_interrupt():
    machine = boot(TICKING.format(loop=SPIN))
    machine.inject("cpu", "livelock")
    assert machine.run(2 * LIVELOCK_ONSET_CYCLES).instructions == LIVELOCK_ONSET_CYCLES
    assert (machine.activity, machine.registers[9]) == (Activity.STALLED, 0)


def test_location_names_the_current_instruction():
    source = """
    static inline void tell(unsigned value) {
        *(volatile unsigned *)PROBE = value;
    }
    void unused(volatile int *p) { for (int i = 0; i < 9; i++) p[i * i] = p[i] / i; }
    void main(void) {
        tell(1);
        __asm__ volatile("ecall");
        __asm__ volatile("wfi");
        tell(2);
    }
    """
    machine = boot(
        """
        li sp, RAM_END
        handle_traps_at 1f
        call main
    .balign 4
    1:  csrr t0, mepc; addi t0, t0, 4; csrw mepc, t0; mret
    """,
        source,
    )
    places = []
    for kind in (Report, Trap):
        machine.subscribe(kind, lambda event: places.append(machine.location()))
    machine.run()
    places.append(machine.location())
    assert places == ["tell (program.c:3)", "main (program.c:8)", "main (program.c:9)"]
    machine.image = None
    assert machine.location(0x10) == "pc 0x00000010"


def test_a_snapshot_covers_every_writer_listeners_and_extra_roots():
    machine = boot("li t0, DDR + 0x5000; 1: addi s0, s0, 1; spin; sw s0, 0(t0); j 1b")
    ddr, notes = machine.memories["ddr"], {"count": [1]}
    machine.snapshot()  # So that the code's page is not among those saved below.
    machine.write(DDR, b"old")
    machine.run(1001)
    before, snapshot = ddr.read(DDR, 0x10000), machine.snapshot(notes)
    for change in (
        lambda: machine.run(1040),
        lambda: machine.write(DDR + 0xFFF, b"new"),
        lambda: ddr.edit(DDR + 0x2000, 0x2001).fill(7),
        ddr.clear,
    ):
        late_events = collect(machine, Event)
        notes["count"].append(2)
        change()
        assert ddr.read(DDR, 0x10000) != before
        machine.restore(snapshot)
        assert (ddr.read(DDR, 0x10000), notes, machine.now) == (before, {"count": [1]}, 1001)
        late_events.clear()
        machine.write_register(PROBE, 1)
        assert not late_events
    with pytest.raises(ValueError, match="another machine"):
        boot(SPIN).restore(snapshot)


def test_clear_zeroes_one_memory():
    machine = boot(SPIN)
    for address in (RAM, DDR, DDR + (64 << 20) - 1):
        machine.write(address, b"x")
        machine.snapshot()
    machine.write(DDR + 0x8000, b"x")
    machine.memories["ddr"].clear()
    assert not machine.memories["ddr"].view(DDR, 64 << 20).any()
    assert machine.read(RAM, 1) == b"x"
