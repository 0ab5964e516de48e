"""Exceptions, interrupts, sleep and counters."""

import pytest

from ringcheck.machine.events import CpuRestart, Trap, TrapCause
from ringcheck.machine.machine import Activity, StopReason
from ringcheck_models.block import CpuInterrupt
from support.programs import PROBE, RAM_END, WINDOW, boot, collect, run_to_halt

TIMER = 0x8000_0007
SITE = 0x200

# The faulting instruction is in the middle of a block that has already run many times.
FAULT_IN_HOT_LOOP = """
    handle_traps_at handler
    li a0, RAM
    li a1, {address}
    li s0, 100
    j 1f
.org 0x1f8
.option norvc
1:  addi s1, s1, 1
    addi s0, s0, -1
    {instruction}
    addi s2, s2, 1
    bnez s0, 1b
    mv a0, a1
    j 1b
.org 0x218
handler:
    csrr a5, minstret
    .irp name, mcause, mepc, mtval
    csrr t0, \\name
    report t0
    .endr
    report s1
    report s2
    report a5
    halt
"""


@pytest.mark.parametrize(
    ("instruction", "address", "cause", "value"),
    [
        ("lw t0, 4(a0)", 0x2000_0000, TrapCause.LOAD_ACCESS_FAULT, 0x2000_0004),
        ("sb t0, 1(a0)", 0x2000_0000, TrapCause.STORE_ACCESS_FAULT, 0x2000_0001),
        ("sw t0, 0(a0)", 0x100, TrapCause.STORE_ACCESS_FAULT, 0x100),
        ("lw t0, 0(a0)", WINDOW, TrapCause.LOAD_ACCESS_FAULT, WINDOW),
        ("lw t0, 0(a0)", RAM_END - 2, TrapCause.LOAD_ACCESS_FAULT, RAM_END),
        ("sw s1, 0(a0)", RAM_END - 2, TrapCause.STORE_ACCESS_FAULT, RAM_END),
        ("lw t0, 0x40(a0)", PROBE, TrapCause.LOAD_ACCESS_FAULT, PROBE + 0x40),
        ("sw t0, 0x40(a0)", PROBE, TrapCause.STORE_ACCESS_FAULT, PROBE + 0x40),
        ("lh t0, 0(a0)", PROBE, TrapCause.LOAD_ACCESS_FAULT, PROBE),
    ],
)
def test_an_access_fault_is_exact(instruction, address, cause, value):
    machine = boot(FAULT_IN_HOT_LOOP.format(instruction=instruction, address=address))
    traps = collect(machine, Trap)
    *reports, retired = run_to_halt(machine)
    assert reports == [cause, SITE, value, 101, 100]
    setup_count = 9 if address == RAM_END - 2 else 8
    assert retired == setup_count + 100 * 5 + 2 + 2
    assert traps == [Trap(retired, "cpu", cause, SITE, value, SITE + 24)]
    assert machine.read(RAM_END - 2, 2) == b"\0\0"


@pytest.mark.parametrize(
    ("instruction", "cause", "value"),
    [
        ("ecall", TrapCause.MACHINE_ECALL, 0),
        ("ebreak", TrapCause.BREAKPOINT, SITE),
        (".half 0x9002", TrapCause.BREAKPOINT, SITE),
        (".half 0", TrapCause.ILLEGAL_INSTRUCTION, 0),
        (".half 0x6000", TrapCause.ILLEGAL_INSTRUCTION, 0x6000),
        (".word 0x00b5302f", TrapCause.ILLEGAL_INSTRUCTION, 0x00B5302F),
        ("csrr t0, 0x7c0", TrapCause.ILLEGAL_INSTRUCTION, 0x7C0022F3),
        ("csrw mhartid, t0", TrapCause.ILLEGAL_INSTRUCTION, 0xF1429073),
    ],
)
def test_an_instruction_traps(instruction, cause, value):
    machine = boot(FAULT_IN_HOT_LOOP.format(instruction=instruction, address=0))
    assert run_to_halt(machine)[:5] == [cause, SITE, value, 1, 0]


def test_running_data_is_a_fetch_fault():
    machine = boot("handle_traps_at 1f; li t0, RAM_END - 4; jr t0; .balign 4; 1: halt")
    traps = collect(machine, Trap)
    run_to_halt(machine)
    assert [(t.cause, t.pc, t.value) for t in traps] == [(1, RAM_END - 4, RAM_END - 4)]


def test_an_interrupt_lands_on_its_exact_instruction_wherever_that_is_in_a_block():
    machine = boot("""
        handle_traps_at handler
        li t0, 0x80
        csrw mie, t0
        csrsi mstatus, 8
    .option norvc
        j 1f
    .org 0x200
    1:  .rept 9
        addi s0, s0, 1
        .endr
        j 1b
    handler:
        .irp name, mcycle, mepc, mcause, mstatus
        csrr t0, \\name
        report t0
        .endr
        halt
    """)
    start = machine.snapshot()
    for cycle in range(1000, 1021):
        machine.restore(start)
        machine.after(cycle, machine.blocks["probe"].ring)
        assert run_to_halt(machine) == [cycle, SITE + 4 * ((cycle - 8) % 10), TIMER, 0x1880]


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("csrw mie, t0", "csrsi mstatus, 8"),
        ("csrsi mstatus, 8", "csrw mie, t0"),
        ("csrw mie, t0; csrw mstatus, t0; csrw mepc, s1", "mret"),
    ],
)
def test_a_pending_interrupt_is_taken_as_soon_as_it_is_unmasked(first, last):
    machine = boot(f"""
        handle_traps_at handler
        li t0, 0x80
        la s1, 1f
        {first}
        {last}
    1:  li s0, 1
        j 1b
    .balign 4
    handler:
        csrr t0, mepc
        sub t0, t0, s1
        report t0
        report s0
        halt
    """)
    machine.set_cpu_interrupt(CpuInterrupt.TIMER, True)
    assert run_to_halt(machine) == [0, 0]


def test_vectored_interrupts_come_in_priority_order_and_exceptions_use_the_base():
    machine = boot("""
        handle_traps_at vectors + 1
        li t0, 0x888
        csrw mie, t0
        csrsi mstatus, 8
        ecall
    .balign 64
    .option norvc
    vectors:
        .rept 12
        jal common
        .endr
    common:
        la t0, vectors + 4
        sub t0, ra, t0
        srli t0, t0, 2
        report t0
        li t1, 1
        sll t1, t1, t0
        csrc mie, t1
        beqz t0, 1f
        mret
    1:  halt
    """)
    for line in CpuInterrupt:
        machine.set_cpu_interrupt(line, True)
    assert run_to_halt(machine) == [11, 3, 7, 0]


def test_wfi_skips_idle_time_and_wakes_with_interrupts_disabled():
    machine = boot("""
        li t0, 0x80
        csrw mie, t0
        wfi
        .irp name, mcycle, mcycleh, minstret, mip
        csrr t0, \\name
        report t0
        .endr
        halt
    """)
    machine.set_cpu_interrupt(CpuInterrupt.EXTERNAL, True)
    assert machine.run().reason is StopReason.ASLEEP
    assert (machine.activity, machine.now) == (Activity.ASLEEP, 4)
    machine.after((5 << 32) - 4, machine.blocks["probe"].ring)
    assert run_to_halt(machine) == [0, 5, 8, 0x880]


def test_counters_can_be_written():
    machine = boot("""
        li t0, -2
        csrw minstret, t0
        csrr a0, minstret
        nop
        csrr a1, minstreth
        csrwi mcycle, 9
        csrr a2, cycle
        report a0
        report a1
        report a2
        halt
    """)
    assert run_to_halt(machine) == [0xFFFF_FFFE, 1, 9]


def test_a_trap_loop_ends_a_run_but_lets_a_watchdog_bite():
    machine = boot("li t0, 0x20000000\ncsrw mtvec, t0\nebreak")
    traps, restarts = collect(machine, Trap), collect(machine, CpuRestart)
    machine.after(5000, machine.restart_cpu)
    assert machine.run(max_instructions=100) == (StopReason.TRAP_LOOP, 3, 3)
    assert [trap.cause for trap in traps] == [3, 1]
    assert machine.location() == machine.location(traps[0].pc)
    assert machine.run(max_cycles=9997) == (StopReason.TRAP_LOOP, 10_000, 6)
    assert restarts == [CpuRestart(5000, "cpu")]


def test_an_illegal_instruction_that_ends_a_translated_block_is_exact():
    machine = boot("""
        handle_traps_at 1f
    .balign 4
    1:  spin
        j 2f
    .org 0x1fe
    2:  addi s0, s0, 1
        .half 0
    """)
    traps = collect(machine, Trap)
    machine.run(1000)
    assert [(t.cycle - traps[0].cycle, t.pc) for t in traps] == [(103 * n, SITE) for n in range(9)]
