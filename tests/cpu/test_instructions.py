"""The stepper and Unicorn must agree on every instruction, since either may run it."""

import random
import struct

import pytest
import unicorn
from unicorn import riscv_const

from ringcheck.cpu import bindings
from ringcheck.cpu.core import Core, Span
from ringcheck.cpu.features import CpuFeatures
from support.programs import MIXED, RAM, boot

CODE, DATA, HANDLER, MEMORY_BYTES = 0x1000, 0x3000, 0x10, 0x5000
ILLEGAL = 2
X = [riscv_const.UC_RISCV_REG_X0 + number for number in range(32)]
AWKWARD = (0, 1, 31, 32, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF)


class Pair:
    """One instruction at a time, on our core (a single step is never translated) and on Unicorn."""

    def __init__(self):
        self.core = Core([Span(0, MEMORY_BYTES, "rwx")], CODE, CpuFeatures())
        self.core.port.deadline_cycle = bindings.NEVER
        self.unicorn = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        self.unicorn.ctl_set_cpu_model(riscv_const.UC_CPU_RISCV32_SIFIVE_E31)
        self.unicorn.mem_map(0, MEMORY_BYTES)
        self.put(DATA - 0x1000, random.Random(0).randbytes(0x3000))

    def put(self, address, data):
        self.core.announce_write(address, len(data))
        self.core.arena[address : address + len(data)] = data
        self.unicorn.mem_write(address, data)

    def compare(self, code, registers):
        """Returns whether our core took it as legal."""
        self.put(CODE, code)
        self.core.reset()
        hart = self.core.hart
        hart.x[:], hart.mtvec = registers, HANDLER
        self.core.port.retired_limit = hart.retired + 1
        trapped = self.core.run() == bindings.EXIT_TRAP
        if trapped and hart.mcause == ILLEGAL:
            return False

        self.unicorn.reg_write_batch(list(zip(X[1:], registers[1:], strict=True)))
        self.unicorn.ctl_remove_cache(CODE, CODE + 4)
        failure = None
        try:
            self.unicorn.emu_start(CODE, CODE + len(code), count=1)
        except unicorn.UcError as error:
            failure = error.errno
        # Unicorn looks ahead to a jump's target, which may be unmapped.
        assert trapped == (failure not in (None, unicorn.UC_ERR_FETCH_UNMAPPED)), code.hex()
        *theirs, pc = self.unicorn.reg_read_batch([*X, riscv_const.UC_RISCV_REG_PC])
        assert list(hart.x) == theirs, code.hex()
        assert trapped or hart.pc == pc, code.hex()
        assert self.core.arena[0x2000:0x5000] == self.unicorn.mem_read(0x2000, 0x3000), code.hex()
        return True


def pointers(chooser):
    return [0, *(DATA + chooser.randrange(-64, 64) for _ in range(31))]


def numbers(chooser):
    return [0, *(chooser.choice((*AWKWARD, *chooser.choices(range(1 << 32), k=7))) for _ in X[1:])]


def test_every_compressed_instruction_matches_unicorn():
    pair, chooser = Pair(), random.Random(1)
    values, addresses = numbers(chooser), pointers(chooser)
    legal = 0
    for half in (half for half in range(1 << 16) if half & 3 != 3):
        uses_memory = half & 3 != 1 and half >> 13 in (2, 6)
        if half % 251 == 0:
            values = numbers(chooser)
        legal += pair.compare(struct.pack("<H", half), addresses if uses_memory else values)
    # Of the 24 groups of 2,048, 9 are floating-point or reserved. The rest lose these encodings:
    # c.addi4spn 8, c.lui and c.addi16sp 32, RV64 arithmetic 768, c.slli 1,024, c.lwsp 64, c.jr 1.
    assert legal == 15 * 2048 - (8 + 32 + 768 + 1024 + 64 + 1)


@pytest.mark.parametrize("opcode", [0x03, 0x13, 0x17, 0x23, 0x33, 0x37, 0x63, 0x67, 0x6F])
def test_random_base_instructions_match_unicorn(opcode):
    pair, chooser = Pair(), random.Random(opcode)
    legal = 0
    for _ in range(1500 if opcode in (0x13, 0x33) else 400):
        variant = chooser.choice((0, 1, 0x20, chooser.getrandbits(7)))
        bits = variant << 25 | chooser.getrandbits(18) << 7 | opcode
        if opcode in (0x03, 0x23):
            bits |= 1 << 15  # Keeps x0 from being the base.
        registers = pointers(chooser) if opcode in (0x03, 0x23) else numbers(chooser)
        legal += pair.compare(struct.pack("<I", bits), registers)
    assert legal > 30


def run_in_slices(machine, total, slice_length):
    while machine.instructions < total:
        machine.run(max_instructions=min(slice_length, total - machine.instructions))
    memory = machine.read(MIXED, 0x4000), machine.read(RAM, 0x8000)
    return machine.now, machine.pc, machine.registers, machine.edges.tobytes(), memory


@pytest.mark.parametrize("seed", range(6))
def test_random_bytes_run_the_same_translated_and_stepped(seed):
    """The handler skips whatever traps, and starts again whenever the code jumps away."""
    assembly = """
        handle_traps_at skip
    again:
        li sp, RAM + 0x400
        li s0, RAM + 0xffd
        li s1, MIXED + 0x1f80
        csrr t6, minstret
        andi t6, t6, 0x7e
        slli t6, t6, 6
        li t5, MIXED
        add t6, t6, t5
        jr t6
    .balign 4
    skip:
        csrr t6, mepc
        addi t6, t6, 2
        csrw mepc, t6
        li t5, MIXED
        sub t6, t6, t5
        srli t6, t6, 13
        bnez t6, again
        mret
    """
    chooser = random.Random(seed)
    # Mostly compressed instructions that do not jump, so that blocks are long and run often.
    halves = [
        chooser.getrandbits(16) & (0xFFFF if chooser.random() < 0.2 else 0x5FFD) | 1
        if chooser.random() < 0.8
        else chooser.getrandbits(16)
        for _ in range(4096)
    ]
    results = []
    for slice_length in (200_000, 20):
        machine = boot(assembly)
        machine.write(MIXED, struct.pack("<4096H", *halves))
        machine.after(997, Kick(machine))
        results.append(run_in_slices(machine, 200_000, slice_length))
    assert results[0] == results[1]


class Kick:
    """Ends the endless loops that random code falls into."""

    def __init__(self, machine):
        self.machine = machine

    def __call__(self):
        self.machine.restart_cpu()
        self.machine.after(997, self)
