"""Instructions and CSRs in a device module, as docs/cores.md shows them."""

import sys

import pytest

from ringcheck import Settings
from ringcheck.machine.events import Trap, WatchedAccesses
from ringcheck.machine.machine import Machine
from support.command_line import assert_refused, ringcheck
from support.manual import fenced_blocks
from support.programs import collect
from support.qemu import assemble

BLOCKS = dict(fenced_blocks("cores.md"))
MAC, DOT = ".insn r 0x0b, 0, 0, a0, a1, a2", ".insn i 0x0b, 1, a0, a1, -4"
FINISH = "li t0, 0x100000; li t1, 0x5555; sw t1, 0(t0)"
CHIP = ("--platform", "chip.toml", "--device-module", "mac.py")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "mac", raising=False)
    head = 'format = "ringcheck-platform"\nversion = 1\nextends = "virt"\n'
    (tmp_path / "chip.toml").write_text(f'{head}blocks.mac.type = "mac"')
    (tmp_path / "mac.py").write_text(BLOCKS["python"])
    return tmp_path


def build(folder, program, old="", new=""):
    assert old in BLOCKS["python"]
    (folder / "mac.py").write_text(BLOCKS["python"].replace(old, new, 1))
    (folder / "a.S").write_text(f".globl _start\n_start: {program}; {FINISH}\n")
    return assemble(folder / "a.S", folder)


def machine_of(elf):
    setup = Settings(image=elf, platform="chip.toml", device_modules=["mac.py"]).load(
        needs_host=False
    )
    machine = Machine(setup.platform)
    machine.load(setup.image)
    return machine


def test_a_hot_loop_has_its_results_cycles_and_names(folder):
    loop = f"li a2, -3; li a1, 100; csrwi 0x7c0, 7; 1: {MAC}; addi a1, a1, -1; bnez a1, 1b"
    elf = build(folder, f"{loop}; csrrci s0, 0x7c0, 1; csrr s1, 0x7c0")
    whole, sliced = machine_of(elf), machine_of(elf)
    start = sliced.snapshot()
    sliced.run(50)
    sliced.restore(start)
    whole.run(1000)
    for _ in range(1000):
        assert sliced.run(1).cycle == sliced.now
    total = 7 - 3 * 5050 & 0xFFFF_FFFF
    assert whole.registers[8:11] == sliced.registers[8:11] == (total, total & ~1, total)
    report = ringcheck("run", elf, *CHIP, "--instruction-trace", "t.txt", "--json").json
    assert report["cycles"] - report["instructions"] == 2 * 100
    assert "mac a0, a1, a2                     a0=fffffedb" in (folder / "t.txt").read_text()


def test_its_accesses_are_watched_and_reach_registers_and_its_faults_trap(folder):
    loads = "; ".join(f"li a1, {at + 4}; {DOT}" for at in (0x8000_1000, 0x1000_1000, 0x0600_0000))
    machine = machine_of(build(folder, loads))
    machine.write(0x8000_1000, bytes([1, 2, 3, 4]))
    machine.watch(0x8000_1000, 4, reads=True)
    batches, traps = collect(machine, WatchedAccesses), collect(machine, Trap)
    machine.run(100)
    assert [each.value for batch in batches for each in batch.accesses] == [0x0403_0201]
    assert (traps[0].cause, traps[0].value) == (5, 0x0600_0000)
    assert machine.registers[10] == sum(b"virt")


def test_a_handler_can_jump_or_refuse(folder):
    body = """cpu.x[5] = 1
        cpu.next_pc += 4
        if rs2:
            raise ringcheck.IllegalInstruction
        cpu.x[6] = 1
        self.total +="""
    elf = build(
        folder, f".insn r 0x0b, 0, 0, a0, a1, x0; .word 0; li t0, 2; {MAC}", "self.total +=", body
    )
    machine = machine_of(elf)
    traps = collect(machine, Trap)
    machine.run(100)
    assert (traps[0].cause, traps[0].pc, machine.registers[5:7]) == (2, 0x8000_000A, (2, 1))


@pytest.mark.parametrize(("status", "expected"), [(0x2000, 0x4040_0000), (0, 0)])
def test_with_only_f_a_handler_sees_32_bits_and_cannot_turn_them_on(folder, status, expected):
    (folder / "chip.toml").write_text(
        (folder / "chip.toml").read_text() + '\ncpu.isa = "rv32imafc"'
    )
    body = "cpu.f[1] = 0x3FC0_0000 + (cpu.f[2] >> 32); self.total +="
    program = f"li t0, {status}; csrs mstatus, t0; {MAC}; fadd.s f1, f1, f1; fmv.x.w s0, f1"
    machine = machine_of(build(folder, program, "self.total +=", body))
    traps = collect(machine, Trap)
    machine.run(100)
    assert machine.registers[8] == expected
    assert [each.value for each in traps[:1]] == ([] if status else [0x00C5_850B])


@pytest.mark.parametrize(
    ("old", "new", "causes"),
    [
        ("000 rd 0001011", "000 rd 0110011", ["mac's mac matches 0x33, an instruction of I"]),
        (
            "0000000 rs2 rs1 000 rd 0001011",
            "0-00101 rs2 rs1 110 rd 0110011",
            ["of Zbb, which rv32"],
        ),
        ("rs1 001 rd", "rs1 00- rd", ["mac's mac and mac's sum.b both match 0xb"]),
        ("0000000 rs2", "000000 rs2", ["mac.py: line", "has 31 bits"]),
        ("rd, rs1, rs2)", "rd, rs1)", ["mac.py: line", "rs2"]),
        ("0x7C0", "0x300", ["accumulator is CSR 0x300, which is already mstatus"]),
        ("0000000 rs2", "rd:7 rs2", ["mac.py: line", "rd has 12 bits"]),
        ("self.total +=", "raise ringcheck.BusError #", ["mac.py: line 10", "IllegalInstruction"]),
        ("self.total +=", "cpu.pc += 8; self.total +=", ["mac.py: line", "set cpu.next_pc"]),
        ("self.total +=", "self.totl +=", ["mac.py: line 10", "totl"]),
        ("self.total +=", "cpu.cycle = 1; self.total +=", ["mac.py: line 10", "cycle"]),
        (
            "        return self.total\n",
            "        return 1.5\n",
            ["mac.py: line", "is 1.5, not a whole"],
        ),
    ],
)
def test_a_mistake_is_refused_with_both_sides_or_its_line(folder, old, new, causes):
    assert_refused(ringcheck("run", build(folder, MAC, old, new), *CHIP), *causes)


def test_with_no_model_the_report_shows_the_encoding(folder):
    ran = ringcheck("run", build(folder, MAC), "--platform", "virt")
    assert (ran.status, "0x00c5850b is a custom instruction" in ran.out) == (1, True)
