"""Smepmp, triggers, fixed bits of standard CSRs, and the presets."""

import pytest

from ringcheck.machine.events import Trap
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from support.manual import table_rows
from support.programs import (
    MIXED,
    PLATFORM,
    RAM,
    collect,
    compile_program,
    run_to_halt,
    small_platform,
)

MSECCFG, PMPCFG0, PMPADDR0, MTVEC = 0x747, 0x3A0, 0x3B0, 0x305
LOCKDOWN, WHITELIST, BYPASS = 1, 2, 4
SMEPMP = 'cpu.isa = "rv32imc_smepmp"\n'
# From the specification's table, by the bits L, R, W and X: what machine and user mode may do.
LOCKED_DOWN = """-/- -/x rw/r rw/rw -/r -/rx -/rw -/rwx -/- x/- x/x rx/x r/- rx/- rw/- r/r"""


def boot(assembly, keys):
    machine = Machine(small_platform(PLATFORM + keys))
    machine.load(compile_program(assembly))
    return machine


@pytest.mark.parametrize("row", range(16))
def test_lockdown_gives_each_mode_what_the_specification_does(row):
    """Each access is hot, and the modes take turns, so that Unicorn's TLB is tested too."""
    program = """
        handle_traps_at trap; li s1, MIXED; li s2, 12
    again:
        andi t0, s2, 1; neg t0, t0; srli t0, t0, 30; slli t0, t0, 11; csrw mstatus, t0
        la t0, 1f; csrw mepc, t0; li s0, 7; mret
    1:  spin; lw t0, 8(s1); j 2f
    2:  spin; sw t0, 8(s1); j 3f
    3:  spin; jalr s1; ecall
    .balign 4
    trap:
        csrr t0, mcause; csrr t1, mepc; addi t1, t1, 2; li t2, 1
        addi t3, t0, -5; beqz t3, 4f
        li t2, 2; addi t3, t0, -7; beqz t3, 4f
        li t2, 4; mv t1, ra; addi t3, t0, -1; beqz t3, 4f
        report s0; addi s2, s2, -1; bnez s2, again; halt
    4:  xor s0, s0, t2; csrw mepc, t1; mret
    """
    machine = boot(
        program.replace("lw t0, 8(s1)", "c.lw a0, 8(s1)").replace("sw t0,", "c.sw a0,"), SMEPMP
    )
    machine.write(MIXED, b"\x82\x80")
    config = row >> 3 << 7 | row >> 2 & 1 | row & 2 | (row & 1) << 2
    for number, value in (
        (MSECCFG, BYPASS),
        (PMPADDR0, 0x7FF),
        (PMPADDR0 + 1, MIXED >> 2 | 0x1FF),
        (MSECCFG, BYPASS | LOCKDOWN),
        (PMPCFG0, 0x9A | (config | 0x18) << 8),
    ):
        machine.debug.write_csr(number, value)
    rights = LOCKED_DOWN.split()[row].split("/")
    in_machine, in_user = (sum(1 << "rwx".index(c) for c in each.strip("-")) for each in rights)
    assert run_to_halt(machine) == [in_user, in_machine] * 6


def test_mseccfg_is_sticky_and_guards_locked_rules():
    debug = boot("halt", SMEPMP).debug

    def written(number, value):
        debug.write_csr(number, value)
        return debug.read_csr(number)

    assert written(MSECCFG, BYPASS) == BYPASS
    assert (written(PMPCFG0, 0x99), written(PMPCFG0, 0x9B)) == (0x99, 0x9B)
    assert (written(MSECCFG, LOCKDOWN | WHITELIST), written(MSECCFG, BYPASS)) == (3, 3)
    assert written(PMPCFG0, 0x99_9D_00) == 0x99_00_9B  # No more code for machine mode.


@pytest.mark.parametrize(("mseccfg", "cause"), [(WHITELIST, 5), (LOCKDOWN, 1)])
def test_machine_mode_loses_memory_that_no_rule_matches(mseccfg, cause):
    rules = "li t0, 0x7ff; csrw pmpaddr0, t0; li t0, 0x9d; csrw pmpcfg0, t0"
    program = f"{rules}; csrwi 0x747, {mseccfg}; li a0, MIXED; lw a1, 0(a0); jr a0"
    machine = boot(f"handle_traps_at 1f; {program}; .balign 4; 1: j 1b", SMEPMP)
    traps = collect(machine, Trap)
    machine.run(100)
    assert [(each.cause, each.value) for each in traps] == [(cause, MIXED)]


@pytest.mark.parametrize(
    ("control", "address", "is_hit"),
    [
        (0x41, "RAM + 2", True),
        (0x42, "RAM + 2", False),
        (0x42, "RAM + 8", True),
        (0x44, "3b", True),
        (0x09, "RAM", False),
        (0xC1, "RAM", False),
    ],
)
def test_a_trigger_fires_before_its_instruction_even_in_hot_code(control, address, is_hit):
    program = f"""
        handle_traps_at 1f; csrsi mstatus, 8; li a0, RAM; li s0, 3
    2:  spin
    3:  lw a1, 0(a0); sw s0, 8(a0); addi s0, s0, -1; addi t0, s0, -1; bnez t0, 4f
        csrwi tselect, 1; la t0, {address}; csrw tdata2, t0
        li t0, {2 << 28 | control}; csrw tdata1, t0
    4:  bnez s0, 2b; halt
    .balign 4
    1:  csrr t0, mcause; report t0; halt
    """
    machine = boot(program, 'cpu.isa = "rv32imc_sdtrig"')
    assert run_to_halt(machine) == [3] * is_hit
    assert machine.read(RAM + 8, 1)[0] == 1 + is_hit


def test_a_standard_csr_keeps_its_meaning_under_a_reset_value_and_a_mask():
    show = "csrr t0, mtvec; report t0"
    program = f"ecall; .org 0x100; {show}; li t0, 0x2fc; csrw mtvec, t0; {show}; halt"
    machine = boot(program, "cpu.csrs.mtvec = { reset = 0x101, writable = 0xFFFF_FF00 }")
    assert run_to_halt(machine) == [0x101, 0x201]
    machine.restart_cpu()
    assert run_to_halt(machine) == [0x101, 0x201] * 2


def test_a_vendors_csr_still_replaces_one_that_virt_has_gained(tmp_path):
    keys = 'extends = "virt"\ncpu.csrs.tselect = { number = 0x7A0, reset = 9 }'
    (tmp_path / "p.toml").write_text(f'format = "ringcheck-platform"\nversion = 1\n{keys}')
    assert Machine(load_platform(tmp_path / "p.toml")).debug.read_csr(0x7A0) == 9


@pytest.mark.parametrize(
    ("name", "isa"), [row[:2] for row in table_rows("cores.md", "Preset", "`isa`", "Leaves out")]
)
def test_a_preset_lies_between_a_file_and_its_base(tmp_path, name, isa):
    name = name.split("`")[1]
    keys = f'extends = "virt"\ncpu.core = "{name.upper()}"\ncpu.csrs.mvendorid.reset = 5'
    (tmp_path / "p.toml").write_text(f'format = "ringcheck-platform"\nversion = 1\n{keys}')
    machine = Machine(load_platform(tmp_path / "p.toml"))
    assert f"`{machine.platform.cpu.isa}`" == isa
    assert machine.debug.read_csr(0xF11) == 5
    assert machine.debug.read_csr(0xF12) in (22, 4, 0x10, 0x1B)
    assert (machine.debug.read_csr(MTVEC) == 0x8000_0001) == name.startswith("ibex")
