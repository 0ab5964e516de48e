"""Watches, fences, stack bounds and coverage."""

import numpy as np
import pytest

from ringcheck.machine.events import StackOverflow, WatchedAccesses
from ringcheck_models.block import Event
from support.programs import DDR, RAM, RAM_END, Report, boot, collect, run_to_halt

ACCESSES = """
    li s0, DDR
    li a0, 0x11223344
    j 1f
.org 0x100
.option norvc
1:  sw a0, 0(s0)
    sh a0, 7(s0)
    fence w, w
    sb a0, 9(s0)
    lb a1, 8(s0)
    sw a0, 16(s0)
    report a0
    sw a0, 12(s0)
    wfi
"""


def test_watched_accesses_arrive_in_order_before_later_events():
    machine = boot(ACCESSES)
    events = collect(machine, Event)
    machine.watch(DDR + 8, 8, reads=True)
    machine.run()
    assert [type(event) for event in events] == [WatchedAccesses, Report, WatchedAccesses]
    assert events[0].accesses == (
        (DDR + 7, 2, 0x3344, True, 0, 0x104),
        (DDR + 9, 1, 0x44, True, 1, 0x10C),
        (DDR + 8, 1, 0x33, False, 1, 0x110),
    )
    assert events[2].accesses[0].address == DDR + 12


def test_words_in_a_row_are_joined_into_runs():
    machine = boot("""
        li s0, DDR
        .irp offset, 52, 56, 60, 64, 68
            li a0, \\offset
            sw a0, \\offset(s0)
        .endr
        fence w, w
        sw a0, 72(s0)
        lw a0, 76(s0)
        lw a0, 80(s0)
        lh a0, 84(s0)
        lw a0, 86(s0)
        lw a0, 90(s0)
        wfi
    """)
    batches = collect(machine, WatchedAccesses)
    machine.watch(DDR, 128, reads=True)
    machine.run()
    log = batches[0].accesses
    runs = [(address - DDR, size) for address, size, *_ in log.joined()]
    assert runs == [(52, 12), (64, 8), (72, 4), (76, 8), (84, 2), (86, 4), (90, 4)]
    assert [run[2] for run in log.joined() if run[1] > 4] == [0, 3, 6]
    assert log.words(3, 8) == bytes([64, 0, 0, 0, 68, 0, 0, 0])
    assert [log.fields(index) for index in range(11)] == list(log)


def test_a_watch_at_once_is_delivered_with_its_instruction():
    machine = boot(ACCESSES)
    batches = collect(machine, WatchedAccesses)
    machine.watch(DDR, 1, at_once=True)
    machine.run()
    assert [batch.cycle for batch in batches] == [6]


def test_a_watch_catches_every_store_of_a_hot_loop_while_it_is_set():
    machine = boot("li s0, DDR; 1: addi a0, a0, 1; sw a0, 0(s0); lw a1, 0(s0); j 1b")
    batches = collect(machine, WatchedAccesses)
    machine.run(2 + 4 * 1000)
    unwatched = machine.snapshot()
    machine.watch(DDR, 4)
    machine.run(4 * 3000)
    machine.unwatch(DDR, 4)
    machine.run(4000)
    assert [a.value for batch in batches for a in batch.accesses] == list(range(1001, 4001))
    machine.watch(DDR, 4)
    machine.restore(unwatched)
    machine.run(4000)
    assert not batches


def test_only_fences_that_order_writes_count():
    machine = boot("""
        li s0, 100
    1:  fence
        fence w, o
        fence r, rw
        fence w, r
        fence.i
        addi s0, s0, -1
        bnez s0, 1b
        halt
    """)
    run_to_halt(machine)
    assert machine.fence_count == 200


def test_unfenced_sees_only_the_controllers_changes_since_its_last_fence():
    machine = boot("li s0, RAM; sw s0, 4(s0); report s0; fence; report s0; halt")
    with pytest.raises(ValueError, match="not being tracked"):
        machine.unfenced(RAM, 4)
    with pytest.raises(ValueError, match="up to"):
        machine.track_unfenced("ddr")
    machine.track_unfenced("ram")
    machine.write(RAM, b"host")
    start = machine.snapshot()
    for _ in range(2):
        machine.restore(start)
        machine.memories["ram"].edit(RAM + 8, 4).fill(1)
        seen = []
        machine.subscribe(
            Report,
            lambda event, seen=seen: seen.append([machine.unfenced(RAM + i, 4) for i in (0, 4, 8)]),
        )
        run_to_halt(machine)
        assert seen == [[False, True, False], [False, False, False]]


@pytest.mark.parametrize("warm_up_cycles", [0, 300])
@pytest.mark.parametrize("push", ["addi sp, sp, -48", "sub sp, sp, s1"])
def test_a_stack_overflow_names_its_instruction_though_sp_comes_back(push, warm_up_cycles):
    machine = boot(f"""
        li s1, 48
        li sp, RAM_END
        j 1f
    .org 0x100
    .option norvc
    1:  nop
        {push}
        addi sp, sp, 32
        j 1b
    """)
    overflows = collect(machine, StackOverflow)
    machine.subscribe(StackOverflow, lambda event: machine.request_stop())
    machine.run(warm_up_cycles)
    machine.limit_stack(RAM_END - 4096, RAM_END)
    machine.run(10_000)
    assert overflows == [StackOverflow(4 + 254 * 4 + 2, "cpu", 0x104, RAM_END - 4112)]


def test_setting_up_the_stack_is_not_an_overflow():
    machine = boot("li sp, RAM + 0x900; li sp, RAM + 0x8f0; report sp; sw zero, RESTART(tp)")
    machine.limit_stack(RAM + 0x800, RAM + 0x900)
    overflows = collect(machine, StackOverflow)
    machine.run(100)
    assert len(machine.blocks["probe"].reports) > 5
    assert not overflows


def test_edges_count_branches_and_stop_at_255():
    machine = boot("li s0, 100; 1: addi s0, s0, -1; bnez s0, 1b; 2: j 2b")
    machine.run(10_000)
    assert sorted(machine.edges[np.flatnonzero(machine.edges)]) == [1, 99, 255]
    machine.clear_edges()
    assert not machine.edges.any()


def test_executed_ranges_are_exact_and_outlast_a_restore():
    machine = boot("""
    .option norvc
        handle_traps_at 3f
        li s0, RAM
        lw s0, 0(s0)
        j 1f
    .org 0x100
    1:  beqz s0, 2f
        lw t0, 0(s0)
        nop
    2:  nop
    3:  sw zero, HOLD(tp)
    """)
    start = machine.snapshot()
    machine.write(RAM, b"\0\0\0\x20")
    run_to_halt(machine)
    assert machine.executed_ranges() == [(0, 0x1C), (0x100, 0x104), (0x110, 0x114)]
    machine.restore(start)
    run_to_halt(machine)
    assert machine.executed_ranges() == [(0, 0x1C), (0x100, 0x104), (0x10C, 0x114)]


def test_code_first_reached_from_translated_code_counts_as_executed():
    machine = boot("spin; j 1f; .org 0x100; 1: nop; spin; halt")
    run_to_halt(machine)
    assert machine.executed_ranges() == [(0, 0x10), (0x100, 0x110)]
