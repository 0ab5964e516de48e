"""Local interrupts, the NMI and the CLIC."""

import pytest

from ringcheck.machine.events import Trap
from ringcheck.machine.machine import Machine
from ringcheck_models.block import CpuInterrupt
from support.command_line import ringcheck
from support.programs import PLATFORM, collect, compile_program, run_to_halt, small_platform
from support.qemu import assemble

CLIC, INTERRUPT = 0x2000_0000, 1 << 31
WITH_CLIC = f'blocks.clic = {{ type = "clic", base = {CLIC}, level_bits = 4 }}\n'
PENDING, ENABLED, VECTORED, EDGE, NEGATIVE = 1, 1 << 8, 1 << 16, 2 << 16, 4 << 16
# It reports each interrupt, and then masks it.
MASKING = """
    handle_traps_at 1f; li t0, -1; csrw mie, t0; csrr t0, mie; report t0; csrsi mstatus, 8; halt
    .balign 4
1:  csrr t0, mcause; report t0; li t1, 1; sll t1, t1, t0; csrc mie, t1; mret
"""
SET_LINE = f"""
.macro line number, value
    li t5, {CLIC + 0x1000} + 4 * \\number; li t6, \\value; sw t6, 0(t5)
.endm
    la t0, common + 3; csrw mtvec, t0; la t0, table; csrw 0x307, t0
"""


def boot(assembly, keys=""):
    machine = Machine(small_platform(PLATFORM + keys))
    machine.load(compile_program(assembly))
    return machine


@pytest.mark.parametrize(
    ("keys", "mie", "order"),
    [
        ("", 0x888, [11, 3, 7]),
        ("cpu.csrs.mie.writable = 0xFFFF_0888", 0xFFFF_0888, [31, 30, 16, 11, 3, 7]),
        (
            'blocks.u = { type = "uart16550", base = 0x3000_0000, interrupt = "Local30" }',
            0x4000_0888,
            [30, 11, 3, 7],
        ),
        (
            "cpu.csrs.mie.writable = 0x4001_0888\ncpu.interrupt_order = [7, 16]",
            0x4001_0888,
            [7, 16, 30, 11, 3],
        ),
    ],
)
def test_local_lines_exist_where_the_platform_says_and_come_in_its_order(keys, mie, order):
    machine = boot(MASKING, keys)
    for line in (3, 7, 11, 16, 30, 31):
        machine.set_cpu_interrupt(CpuInterrupt(line), True, "test")
    assert run_to_halt(machine) == [mie, *(INTERRUPT | line for line in order)]


NMI_IN_A_HANDLER = """
    handle_traps_at 1f; ecall
    .balign 64
1:  wfi; csrr t0, mcause; report t0; halt
    .org 0xc0
    csrr t0, mcause; report t0; spin; mret
"""


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("cpu.nmi.address = 0xc0", [INTERRUPT, INTERRUPT]),
        ("cpu.nmi = { offset = 0x80, cause = 9, recoverable = true }", [9, 11]),
        ('cpu.nmi = { offset = 0x80, cause = 9, trigger = "level" }', [9, 9, 9]),
    ],
)
def test_an_nmi_wakes_a_masked_core_and_does_not_nest(keys, expected):
    machine = boot(NMI_IN_A_HANDLER, keys)
    machine.run(100)
    machine.set_cpu_interrupt(CpuInterrupt.NMI, True)
    assert machine.is_waking
    machine.after(150, lambda: machine.set_cpu_interrupt(CpuInterrupt.NMI, False))
    assert run_to_halt(machine) == expected


def test_a_clic_preempts_by_level_and_clears_an_edge_that_it_vectors():
    program = f"""{SET_LINE}
    line 17, {0x20 << 24 | ENABLED | VECTORED | EDGE}
    line 18, {0x3F << 24 | ENABLED | VECTORED | EDGE}
    line 19, {0x2F << 24 | ENABLED | VECTORED | EDGE}
    csrsi mstatus, 8
    line 17, {0x20 << 24 | ENABLED | VECTORED | EDGE | PENDING}
    csrr t0, 0xfb1; report t0; halt
low:
    csrr s0, mepc; csrr s1, mcause; report s1; csrsi mstatus, 8
    line 19, {0x2F << 24 | ENABLED | VECTORED | EDGE | PENDING}
    line 18, {0x3F << 24 | ENABLED | VECTORED | EDGE | PENDING}
    csrr t0, 0xfb1; report t0; csrci mstatus, 8; csrw mepc, s0; csrw mcause, s1; mret
other:
    csrr t0, mcause; report t0; mret
    .balign 64
common: halt
    .balign 64
table: .fill 17, 4, 0; .word low, other, other
    """
    entered = INTERRUPT | 3 << 28 | 1 << 27
    expected = [entered | 17, entered | 0x2F << 16 | 18, 0x2F << 24, entered | 19, 0]
    assert run_to_halt(boot(program, WITH_CLIC)) == expected


def test_mnxti_claims_in_order_of_priority_above_the_threshold():
    lines = ((20, 0x41), (21, 0x42), (22, 0x42), (23, 0x10))
    setting = "; ".join(f"line {n}, {c << 24 | ENABLED | EDGE | PENDING}" for n, c in lines)
    program = f"""{SET_LINE} {setting}
    li t0, 0x1f; csrw 0x347, t0; li t0, 5; csrw mscratch, t0; csrsi mstatus, 8; halt
    .balign 64
common:
    csrrw t0, 0x349, zero; report t0
1:  csrrci t0, 0x345, 8; beqz t0, 2f; la t1, table; sub t0, t0, t1; report t0; j 1b
2:  mret
    .balign 64
table:
    """
    assert run_to_halt(boot(program, WITH_CLIC)) == [5, 4 * 22, 4 * 21, 4 * 20]


@pytest.mark.parametrize(("attributes", "woken"), [(0, 47), (NEGATIVE, 0), (EDGE, 47)])
def test_the_cores_own_inputs_are_lines_of_a_clic(attributes, woken):
    program = f"""{SET_LINE} line 7, {ENABLED | attributes}
    li t0, -1; csrw mie, t0; csrr t0, mie; report t0; poke ALARM, 50
    csrr t0, mcycle; wfi; csrr t1, mcycle; sub t0, t1, t0; addi t0, t0, -2; report t0; halt
    .balign 64
common: table:
    """
    assert run_to_halt(boot(program, WITH_CLIC)) == [0, woken]


def test_a_vector_that_cannot_be_fetched_traps_and_is_fetched_again_at_mret():
    program = f"""{SET_LINE} li t0, RAM; csrw 0x307, t0
    line 1, {ENABLED | VECTORED | EDGE | PENDING}
    csrsi mstatus, 8
    .balign 64
common: csrr t0, mcause; srli t0, t0, 30; report t0; la t0, table; csrw mepc, t0; mret
handler: csrr t0, mcause; srli t0, t0, 30; report t0; halt
    .balign 64
table: .word handler
    """
    machine = boot(program, WITH_CLIC)
    traps = collect(machine, Trap)
    assert run_to_halt(machine) == [1, 0]
    assert [(each.cause, each.value) for each in traps] == [(1, 0x4_0004)]


def test_a_core_with_no_clic_keeps_its_mode():
    assert run_to_halt(boot("csrwi mtvec, 3; csrr t0, mtvec; report t0; halt")) == [0]


def test_an_nmi_with_an_exception_s_cause_is_reported_as_an_nmi(tmp_path):
    ring = "li t0, 0x10000000; li t1, 2; sb t1, 1(t0)"
    (tmp_path / "a.S").write_text(f".globl _start\n_start: {ring}; 1: j 1b; .org 64; 2: j 2b")
    (chip := tmp_path / "chip.toml").write_text(
        'format = "ringcheck-platform"\nversion = 1\nextends = "virt"\ncpu.core = "veer-el2"\n'
        'cpu.nmi.address = 0x8000_0040\nblocks.uart.interrupt = "nmi"\n'
    )
    report = ringcheck(
        "run", assemble(tmp_path / "a.S", tmp_path), "--platform", chip, "--json"
    ).json
    assert report["failure"]["observed"] == "an NMI at pc 0x8000000a"
