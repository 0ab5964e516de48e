"""Code windows, and code that changes."""

import pytest

from ringcheck.cpu import core
from ringcheck.machine.events import StaleFetch, Trap
from support.programs import MIXED, SLOTS, WINDOW, boot, collect, run_to_halt, words

RET = 0x0000_8067

# Calls a function 50 times, so that it is translated, then reports a0 and waits to go again.
CALLER = """
    handle_traps_at done
    li t0, 0x80
    csrw mie, t0
again:
    {before}
    spin
    li a0, 0
    li s0, 50
    li s1, {address}
1:  jalr s1
    addi s0, s0, -1
    bnez s0, 1b
.balign 4
done:
    report a0
    sw zero, ACKNOWLEDGE(tp)
    wfi
    j again
"""


def add(amount):
    return amount << 20 | 0x0005_0513


def caller(address=WINDOW, before="fence.i"):
    machine = boot(CALLER.format(address=address, before=before))
    return machine, collect(machine, Trap)


def call(machine):
    machine.blocks["probe"].ring()
    machine.run(max_instructions=100_000)
    return machine.blocks["probe"].reports.pop()


def test_a_fetch_from_an_unmapped_page_faults_even_after_it_has_run():
    machine, traps = caller(WINDOW + 0x10)
    machine.write(SLOTS + 0x10, words(add(1), RET))
    machine.map_window_page(WINDOW, SLOTS)
    assert call(machine) == 50
    machine.map_window_page(WINDOW, None)
    assert call(machine) == 0
    assert [(t.cause, t.pc, t.value) for t in traps] == [(1, WINDOW + 0x10, WINDOW + 0x10)]


def test_a_slot_runs_whatever_it_holds_now():
    machine, traps = caller()
    machine.map_window_page(WINDOW, SLOTS)
    whole = words(add(1), add(2), add(4), RET)
    corrupt = words(add(1), add(3), add(4), RET)
    other = words(add(100), add(200), add(400), RET)
    for _ in range(2):
        for content, total in ((whole, 7), (corrupt, 8), (other, 700), (whole[:8], 403)):
            machine.write(SLOTS, content)
            assert call(machine) == 50 * total
    assert not traps
    machine.write(SLOTS + 8, bytes(2))
    assert call(machine) == 3
    assert [(trap.cause, trap.pc) for trap in traps] == [(2, WINDOW + 8)]


def test_data_in_a_window_page_is_current_though_its_code_is_unchanged():
    machine, _ = caller()
    machine.map_window_page(WINDOW, SLOTS)
    load_from_s1_plus_64 = 0x0404_A503
    machine.write(SLOTS, words(load_from_s1_plus_64, RET))
    for value in (5, 6, 5):
        machine.write(SLOTS + 64, words(value))
        assert call(machine) == value


def test_a_window_page_cannot_be_written():
    machine, traps = caller()
    store_through_s1 = 0x0004_A023
    machine.write(MIXED, words(store_through_s1, RET))
    machine.map_window_page(WINDOW, MIXED)
    call(machine)
    assert [(trap.cause, trap.value) for trap in traps] == [(7, WINDOW)]


@pytest.mark.parametrize(("low", "high"), [(SLOTS, SLOTS + 4096), (SLOTS + 4096, SLOTS)])
def test_an_instruction_straddles_two_pages(low, high):
    machine, traps = caller(WINDOW + 0xFFA)
    machine.write(low + 0xFFA, words(add(1), add(0))[:6])
    machine.map_window_page(WINDOW, low)
    for amount in (2, 32, 2):
        machine.map_window_page(WINDOW + 4096, None)
        assert call(machine) == 1
        assert [(t.cause, t.pc, t.value) for t in traps] == [(1, WINDOW + 0xFFE, WINDOW + 0x1000)]
        traps.clear()
        machine.write(high, words(add(amount), RET)[2:])
        machine.map_window_page(WINDOW + 4096, high)
        assert call(machine) == 50 * (1 + amount)


def test_running_a_rewritten_page_without_fence_i_is_reported_once():
    machine, _ = caller(before="")
    stale = collect(machine, StaleFetch)
    machine.write(SLOTS, words(add(1), RET))
    machine.map_window_page(WINDOW, SLOTS)
    assert (call(machine), stale) == (50, [])
    machine.write(SLOTS, words(add(2)))
    written = machine.snapshot()
    for _ in range(2):
        machine.restore(written)
        assert call(machine) == 100
        assert [event.pc for event in stale] == [WINDOW]


def test_fence_i_or_a_reset_makes_new_code_safe():
    for before, restart in (("fence.i", False), ("", True)):
        machine, _ = caller(before=before)
        stale = collect(machine, StaleFetch)
        machine.map_window_page(WINDOW, SLOTS)
        for amount in (1, 2):
            machine.write(SLOTS, words(add(amount), RET))
            if restart:
                machine.restart_cpu()
            assert (call(machine), stale) == (50 * amount, [])


@pytest.mark.parametrize("code_pages", [core.CODE_PAGES, 4])
@pytest.mark.parametrize("entry", [MIXED, WINDOW])
def test_the_controller_rewrites_its_own_code(monkeypatch, code_pages, entry):
    monkeypatch.setattr(core, "CODE_PAGES", code_pages)
    machine = boot(f"""
        li s2, MIXED
        li s3, {add(0)}
        li s4, 30
        li s1, {entry}
    1:  slli t0, s4, 20
        or t0, t0, s3
        .irp value, zero, t0
        spin
        sw \\value, 0(s2)
        .endr
        spin
        fence.i
        li s0, 40
    2:  jalr s1
        addi s0, s0, -1
        bnez s0, 2b
        addi s4, s4, -1
        bnez s4, 1b
        report a0
        halt
    """)
    machine.write(MIXED + 4, words(RET))
    machine.map_window_page(WINDOW, MIXED)
    assert run_to_halt(machine) == [40 * sum(range(31))]


def test_translated_loads_see_stores_to_data_beside_code():
    machine = boot("""
        li t0, MIXED
        jr t0
    .section .mixed, "awx"
        li s0, 20
        la s1, 2f
    1:  spin
        lw a0, 0(s1)
        addi a0, a0, 3
        sw a0, 0(s1)
        addi s0, s0, -1
        bnez s0, 1b
        report a0
        halt
    2:  .word 0
    """)
    assert run_to_halt(machine) == [60]
