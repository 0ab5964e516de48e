"""CSRs, calls, returns and atomics in hot code, where Unicorn is not left to run them."""

import pytest

from ringcheck.machine.events import Trap, TrapCause
from ringcheck.machine.run_loop import EVENT_LOG_LENGTH
from support.manners import assert_same_as_stepped
from support.programs import boot, collect

S1, S2 = 9, 18
SKIP = "csrr t0, mepc; addi t0, t0, 4; csrw mepc, t0"
START = """
    .option arch, +a
    handle_traps_at handler
    li s0, RAM
    li a5, RAM + 0x1000
"""
# Machine mode alone may use the page at a5.
GUARD = """
    li t0, (RAM + 0x1000) / 4 | 0x1ff
    csrw pmpaddr0, t0
    li t0, -1
    csrw pmpaddr1, t0
    li t0, 0x1f18
    csrw pmpcfg0, t0
"""
# Points a2 at that page in every other round. An access that always faulted would stay stepped.
ALTERNATE = "xori a6, a6, 1; slli a2, a6, 12; add a2, a2, s0"
TO_USER_MODE = "la t0, 1f; csrw mepc, t0; mret"


def program(loop, handler=SKIP, start=""):
    return f"{START}; {start}; 1: {loop}; j 1b; .balign 4; handler: {handler}; mret"


def causes(outcome):
    return {event.cause for event in outcome["events"] if isinstance(event, Trap)}


@pytest.mark.parametrize(
    "loop",
    [
        "addi a0, a0, 1; csrr a1, mcycle; add a2, a2, a1; csrr a1, minstret; add a2, a2, a1",
        "csrrw a0, mscratch, a1; add a1, a0, s0; csrw mcycle, a1; csrr a1, mcycle",
        "amoadd.w a1, s0, (s0); lw a2, 0(s0); add a3, a3, a2; fence; amoswap.w zero, a3, (a5)",
        "lr.w a1, (s0); addi a1, a1, 3; sc.w a2, a1, (s0); sc.w a3, a1, (s0); add a4, a4, a3",
        "csrci mstatus, 8; addi a0, a0, 1; csrsi mstatus, 8; ecall; beqz a0, 1b",
        "addi a0, a0, 1; csrr a1, 0x5c0; addi a0, a0, 1; amoadd.w a1, a0, (zero); ecall; ecall",
    ],
)
def test_counts_and_results_are_exact(loop):
    assert_same_as_stepped(program(loop), 20_003)


def test_a_block_that_runs_on_into_the_next_page_keeps_the_branches_before_it():
    straight = ".rept 20000 / 4; addi a0, a0, 1; .endr"
    loop = f"li a1, 40; 2: addi a1, a1, -1; bnez a1, 2b; {straight}"
    assert_same_as_stepped(program(loop), 300 * 5082 + 4000)


@pytest.mark.parametrize("unmask", ["csrsi mstatus, 8", "csrsi mstatus, 8; csrw mie, a4"])
def test_a_pending_interrupt_is_taken_as_soon_as_it_is_unmasked(unmask):
    mask = "csrci mstatus, 8" if "mie" not in unmask else "csrw mie, zero"
    loop = f"{mask}; poke ALARM, 1; spin; {unmask}; addi s1, s1, 1; addi s1, s1, 1"
    handler = "poke ACKNOWLEDGE, 0; add s2, s2, s1"
    outcome = assert_same_as_stepped(program(loop, handler, "li a4, 0x80; csrw mie, a4"), 30_000)
    assert outcome["registers"][2][S2] > 0


def test_user_mode_never_gains_what_its_handler_may_do():
    loop = (
        f"{ALTERNATE}; spin; ecall; ecall; lw a0, 0(a2); or s1, s1, a0; spin; ecall; sw s0, 4(a2)"
    )
    handler = f"lw s2, 0(a5); addi s2, s2, 1; sw s2, 0(a5); {SKIP}"
    assembly = ".option norvc\n" + program(loop, handler, f"{GUARD}; {TO_USER_MODE}")
    outcome = assert_same_as_stepped(assembly, 40_000)
    faults = {TrapCause.LOAD_ACCESS_FAULT, TrapCause.STORE_ACCESS_FAULT}
    assert causes(outcome) == {TrapCause.USER_ECALL, *faults}
    assert outcome["registers"][2][S1] == 0


def test_the_rights_that_mprv_lends_hold_from_the_next_instruction():
    start = f"{GUARD}; li a4, 1 << 17"
    borrowed = "csrs mstatus, a4; lw a0, 0(a2); or s1, s1, a0; csrc mstatus, a4"
    loop = f"{ALTERNATE}; spin; sw a4, 0(a5); {borrowed}"
    outcome = assert_same_as_stepped(".option norvc\n" + program(loop, SKIP, start), 30_000)
    assert causes(outcome) == {TrapCause.LOAD_ACCESS_FAULT}
    assert outcome["registers"][2][S1] == 0


def test_an_atomic_that_changes_the_next_instruction_takes_effect():
    assembly = """
        li t0, MIXED
        jr t0
    .section .mixed, "awx"
    .option norvc
    .option arch, +a
        la s0, 2f
        li s1, RAM
    1:  addi a1, a1, 1
        andi t0, a1, 63
        seqz t0, t0
        sub t1, s0, s1
        mul t1, t1, t0
        add t1, t1, s1
        slli t0, t0, 20
        amoadd.w zero, t0, (t1)
    2:  addi a0, a0, 0
        j 1b
    """
    assert assert_same_as_stepped(assembly, 5000)["registers"][2][10] > 0


def test_calls_beside_data_in_the_page_of_the_code_are_exact():
    loop = "spin; sw a0, 0x700(a4); addi a0, a0, 1; amoadd.w a1, a0, (s0); ecall"
    moved = 'li t0, MIXED; jr t0\n.section .mixed, "awx"\n'
    assert_same_as_stepped(moved + program(loop, SKIP, "li a4, MIXED"), 40_000)


def listen_sparingly(machine):
    heard = []
    machine.subscribe(Trap, heard.append, routine_calls=False)
    return heard


def test_routine_calls_are_logged_and_heard_only_by_those_who_ask():
    logs = []
    for asks in (False, True):
        machine = boot(program("addi a0, a0, 1; ecall"))
        few, every = listen_sparingly(machine), collect(machine, Trap) if asks else []
        machine.run(10_000)
        assert len(few) == 1
        logs.append(machine.event_log)
    assert len(every) > EVENT_LOG_LENGTH
    assert logs[0] == logs[1] == every[-EVENT_LOG_LENGTH:]


@pytest.mark.parametrize(
    ("loop", "handler"),
    [("nop; ecall", "nop"), ("nop; ecall", "j 1b"), ("nop; ecall; ebreak", SKIP)],
    ids=["retried", "never returned from", "after a fault"],
)
def test_a_call_that_may_be_a_fault_is_not_routine(loop, handler):
    machine = boot(".option norvc\n" + program(loop, handler))
    few, every = listen_sparingly(machine), collect(machine, Trap)
    machine.run(2000)
    assert few == every
    assert len(every) > 100


def test_a_restore_forgets_a_listener_to_routine_calls():
    machine = boot(program("nop; ecall"))
    snapshot = machine.snapshot()
    heard = collect(machine, Trap)
    machine.restore(snapshot)
    machine.run(1000)
    assert not heard
