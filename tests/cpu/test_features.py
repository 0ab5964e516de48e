"""What a platform chooses for its core, and what QEMU cannot vouch for."""

import pytest

from ringcheck.machine.events import Trap, TrapCause, WatchedAccesses
from ringcheck.machine.machine import Machine, StopReason
from ringcheck.machine.platform import load_platform
from ringcheck_protocol.errors import InputError
from support.programs import (
    PLATFORM,
    PROBE,
    RAM,
    collect,
    compile_program,
    run_to_halt,
    small_platform,
)

MSTATUS, MISA, MCYCLE, PMPCFG0, PMPADDR0 = 0x300, 0x301, 0xB00, 0x3A0, 0x3B0
STOP_AT_TRAPS = """
.option arch, +a
    handle_traps_at 1f
    j 2f
.balign 4
1:  halt
2:
"""
ENTER_USER_MODE = "la t0, 8f; csrw mepc, t0; mret; 8:"
OPEN_ALL_MEMORY = "li t0, -1; csrw pmpaddr7, t0; li t0, 0x1f000000; csrw pmpcfg1, t0;"


def boot(assembly, keys=""):
    machine = Machine(small_platform(PLATFORM + keys))
    prelude = ".option norvc" if "isa" in keys else ""
    # Only its bytes, since the ELF file's attributes name extensions that the core may lack.
    machine.write(0, compile_program(prelude + STOP_AT_TRAPS + assembly).flatten(0))
    return machine


def only_trap(machine):
    traps = collect(machine, Trap)
    run_to_halt(machine)
    (trap,) = traps
    return trap


def test_the_reference_chip_is_rv32imc_in_machine_mode():
    platform = load_platform("npu")
    assert (platform.cpu.isa, "a" in platform.cpu.extensions) == ("rv32imc", False)
    debug = Machine(platform).debug
    for number in (MSTATUS, PMPCFG0, PMPADDR0):
        debug.write_csr(number, 0x22_0007)
    values = [debug.read_csr(number) for number in (MISA, MSTATUS, PMPCFG0, PMPADDR0, 0x306)]
    assert values == [0x4000_1104, 0x1800, 0, 0, None]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('cpu.isa = "rv64imac"', "cpu.isa: .* is not a core"),
        ('cpu.isa = "rv32imacv"', 'cpu.isa: "rv32imacv" is not a core .* lacks "v"'),
        ('cpu.isa = "rv32imc_zbaa"', 'it lacks "zbaa"'),
        ('cpu.isa = "rv32gc_zcmp"', "c with d, which implies zcd, and zcmp use the same"),
        ('cpu.isa = "rv32i_smepmp"\ncpu.pmp_entries = 0', "has smepmp, and pmp_entries is 0"),
        ("cpu.cache_block = 48", "power of two"),
        ("cpu.interrupt_order = [3, 3]", "once"),
        ("cpu.nmi.address = 5", "must be even"),
        ("cpu.csrs.mcycle.reset = 1", "mcycle, which a platform cannot change"),
        ("cpu.csrs.mtvec.reset = 3", "has the mode 3"),
        ('cpu.core = "ibx"', "unknown value"),
        ("cpu.pmp_entries = 65", "must be 0 to 64"),
        ('cpu.misaligned = "ignore"', "unknown value"),
        ("cpu.csrs.mine.number = 0x300", "0x300 is already mstatus"),
        ("cpu.csrs.mine.number = 0x1000", "must be 0 to 4,095"),
        ("cpu.csrs.mepc.number = 0x7c0", "is the name of CSR 0x341"),
        ("cpu.csrs = { a.number = 0x7c0, b.number = 0x7c0 }", "0x7c0 is already a"),
        ("cpu.csrs.mine = { number = 0x7c0, writeable = 1 }", "unknown key"),
        ("".join(f"cpu.csrs.c{n}.number = {n}\n" for n in range(65)), "the limit is 64"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_core_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        small_platform(PLATFORM + keys)


@pytest.mark.parametrize(
    ("written", "isa", "misa"),
    [
        (" RV32IMC_Zicsr_Zifencei", "rv32imc", 0x1104),
        ("rv32gc", "rv32imafdc", 0x112D),
        ("rv32i2p1_m2p0_zicsr2p0_zmmul1p0_zbb1p0", "rv32im_zbb", 0x1100),
        ("rv32imzba_zca_zcmp", "rv32im_zca_zcmp_zba", 0x1104),
        ("rv32if_zca_sdtrig", "rv32if_zca_sdtrig", 0x120),
        ("rv32ib", "rv32ib", 0x102),
    ],
)
def test_an_isa_may_be_written_as_a_compiler_writes_it(written, isa, misa):
    cpu = small_platform(PLATFORM + f'cpu.isa = "{written}"').cpu
    assert (cpu.isa, cpu.misa & 0xFFFF) == (isa, misa)


@pytest.mark.parametrize(
    ("isa", "instruction", "bits"),
    [
        ("rv32iac", "mul a0, a0, a0", 0x02A5_0533),
        ("rv32imc", "amoadd.w zero, a1, (a0)", 0x00B5_202F),
        ("rv32ima", ".half 0x0505, 0x0505", 0x0505),
    ],
)
def test_an_absent_extension_is_illegal(isa, instruction, bits):
    trap = only_trap(boot(instruction, f'cpu.isa = "{isa}"'))
    assert (trap.cause, trap.value) == (TrapCause.ILLEGAL_INSTRUCTION, bits)


@pytest.mark.parametrize("link", ["zero", "ra"])
def test_without_compressed_instructions_a_hot_jump_traps_on_its_alignment(link):
    assembly = f"""
        li s0, 1000
        la s1, 1f
        j 1f
    .org 0x200
    1:  addi s0, s0, -1
        seqz t0, s0
        slli t0, t0, 1
        add t0, t0, s1
        li ra, 0
        jalr {link}, t0
    """
    machine = boot(assembly, 'cpu.isa = "rv32ima"')
    assert only_trap(machine) == Trap(9 + 6 * 1000 - 1, "cpu", 0, 0x214, 0x202, 0x14)
    assert machine.registers[1] == 0


HOT_ACCESS = """
    li s0, 1000
1:  addi s0, s0, -1
    seqz a0, s0
    li t0, RAM
    add a0, a0, t0
    {}
    bnez s0, 1b
    halt
"""


@pytest.mark.parametrize(
    ("instruction", "policy", "cause"),
    [
        ("lw a1, 0(a0)", "trap", TrapCause.LOAD_MISALIGNED),
        ("lhu a1, 0(a0)", "trap", TrapCause.LOAD_MISALIGNED),
        ("sh tp, 0(a0)", "trap", TrapCause.STORE_MISALIGNED),
        ("lr.w a1, (a0)", "allow", TrapCause.LOAD_MISALIGNED),
        ("sc.w a1, a1, (a0)", "allow", TrapCause.STORE_MISALIGNED),
        ("amoor.w a1, a1, (a0)", "allow", TrapCause.STORE_MISALIGNED),
    ],
)
def test_a_misaligned_access_traps_in_hot_code(instruction, policy, cause):
    trap = only_trap(boot(HOT_ACCESS.format(instruction), f'cpu.misaligned = "{policy}"'))
    assert (trap.cause, trap.value) == (cause, RAM + 1)


@pytest.mark.parametrize(
    ("instruction", "address", "cause"),
    [
        ("amoadd.w a1, a1, (a0)", 0x100, TrapCause.STORE_ACCESS_FAULT),
        ("amoadd.w a1, a1, (a0)", PROBE + 0x40, TrapCause.STORE_ACCESS_FAULT),
        ("sc.w a1, a1, (a0)", 0x100, TrapCause.STORE_ACCESS_FAULT),
        ("lr.w a1, (a0)", PROBE, TrapCause.LOAD_ACCESS_FAULT),
    ],
)
def test_an_atomic_faults(instruction, address, cause):
    trap = only_trap(boot(f"li a0, {address}; {instruction}"))
    assert (trap.cause, trap.value) == (cause, address)


@pytest.mark.parametrize(("offset", "fails"), [(3, 0), (4, 1), (7, 1), (8, 0)])
def test_another_master_ends_a_reservation(offset, fails):
    machine = boot("li a0, RAM + 4; lr.w a1, (a0); spin; sc.w a1, a0, (a0); report a1; halt")
    machine.run(50)
    machine.write(RAM + offset, b"\0")
    assert run_to_halt(machine) == [fails]


def test_watches_see_atomics():
    machine = boot("""
        li a0, RAM
        li a1, 5
        amoadd.w a2, a1, (a0)
        lr.w a2, (a0)
        sc.w a2, a0, (a0)
        sc.w a2, a1, (a0)
        halt
    """)
    machine.watch(RAM, 4, reads=True)
    batches = collect(machine, WatchedAccesses)
    run_to_halt(machine)
    seen = [(access.is_write, access.value) for batch in batches for access in batch.accesses]
    assert seen == [(False, 0), (True, 5), (False, 5), (True, RAM)]


def test_vendor_csrs_keep_their_writable_bits_until_reset():
    keys = """
        cpu.csrs.cache = { number = 0x7c0, reset = 0x1234, writable = 0xff }
        cpu.csrs.mvendorid = { number = 0xf11, reset = 7 }
    """
    assembly = """
        li t0, -1
        csrrw a0, 0x7c0, t0
        csrr a1, 0x7c0
        csrr a2, mvendorid
        report a0; report a1; report a2
        csrw mvendorid, t0
    """
    machine = boot(assembly, keys)
    assert only_trap(machine).cause == TrapCause.ILLEGAL_INSTRUCTION
    machine.restart_cpu()
    assert run_to_halt(machine) == [0x1234, 0x12FF, 7] * 2
    assert machine.platform.cpu.csr_names[0x7C0] == "cache"


def test_inhibited_counters_stand_still():
    machine = boot("""
        csrwi minstret, 0
        csrwi mcycle, 0
        csrwi mcountinhibit, 4
        spin
        csrr a0, minstret
        csrwi mcountinhibit, 1
        spin
        csrr a1, minstret
        csrr a2, mcycle
        report a0; report a1; report a2
        halt
    """)
    assert run_to_halt(machine) == [2, 103, 104]
    machine.debug.write_csr(MCYCLE, 77)
    assert machine.debug.read_csr(MCYCLE) == 77


def test_time_follows_the_timebase():
    machine = boot("spin; rdtime a0; rdtimeh a1; report a0; report a1; halt")
    machine.set_timebase(-11, 10)
    assert run_to_halt(machine) == [0xFFFF_FFFF, 0xFFFF_FFFF]


def test_user_mode_has_no_memory_until_pmp_gives_it_some():
    assert only_trap(boot(ENTER_USER_MODE + "ecall")).cause == TrapCause.INSTRUCTION_ACCESS_FAULT
    without_pmp = boot(ENTER_USER_MODE + "ecall", "cpu.pmp_entries = 0")
    assert only_trap(without_pmp).cause == TrapCause.USER_ECALL


def test_user_mode_may_sleep_but_not_call_the_host():
    call = ".option norvc; slli zero, zero, 31; ebreak; srai zero, zero, 7"
    machine = boot(f"{OPEN_ALL_MEMORY} li t0, 0x80; csrw mie, t0; {ENTER_USER_MODE} {call}; wfi")
    machine.serve_semihosting(lambda *_: pytest.fail("served"))
    assert only_trap(machine).cause == TrapCause.BREAKPOINT
    machine = boot(f"{OPEN_ALL_MEMORY} {ENTER_USER_MODE} wfi")
    assert (machine.run().reason, machine.debug.privilege) == (StopReason.ASLEEP, 0)


def test_a_handler_that_user_mode_cannot_fetch_is_no_trap_loop():
    machine = boot("csrr t0, mtvec; csrw mepc, t0; mret")
    trap = only_trap(machine)
    assert (trap.cause, trap.pc) == (TrapCause.INSTRUCTION_ACCESS_FAULT, trap.handler)


def test_a_misaligned_store_into_a_protected_word_writes_nothing():
    machine = boot("""
        li a0, RAM
        li t0, (RAM + 4) >> 2
        csrw pmpaddr0, t0
        li t0, 0x91
        csrw pmpcfg0, t0
        sw t0, 2(a0)
    """)
    trap = only_trap(machine)
    assert (trap.cause, trap.value) == (TrapCause.STORE_ACCESS_FAULT, RAM + 4)
    assert machine.read(RAM, 8) == bytes(8)


def test_a_restore_and_a_reset_bring_back_the_protection_of_their_time():
    machine = boot(HOT_ACCESS.format("lb a1, 0(a0)"))
    free = machine.snapshot()
    machine.run(3000)
    machine.debug.write_csr(PMPADDR0, RAM >> 2 | 0x1FF)
    machine.debug.write_csr(PMPCFG0, 0x98)
    locked = machine.snapshot()
    for snapshot, resets, causes in ((free, 0, []), (locked, 0, [5]), (locked, 1, [])):
        machine.restore(snapshot)
        traps = collect(machine, Trap)
        if resets:
            machine.restart_cpu()
        run_to_halt(machine)
        assert [trap.cause for trap in traps] == causes
