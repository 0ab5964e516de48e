"""What the core assumes of Unicorn. A new version must pass these before the pin moves."""

import struct

import pytest
import unicorn
from unicorn import riscv_const

PC, A0 = riscv_const.UC_RISCV_REG_PC, riscv_const.UC_RISCV_REG_A0
INCREMENT_A0, LOAD_FROM_ZERO, STORE_TO_ZERO = 0x00150513, 0x00002583, 0x00B02023
JUMP_BACK_4, JUMP_TO_ZERO, WFI, READ_MCYCLE = 0xFFDFF06F, 0x00000067, 0x10500073, 0xB0002573
CODE = 0x1000


class Rig:
    """Unicorn with one page of code, and a TLB that refuses every other page."""

    def __init__(self, *instructions, start=CODE):
        self.start = start
        self.pages = {CODE: CODE}
        self.blocks = []
        self.refused = []
        engine = self.engine = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        engine.ctl_set_cpu_model(riscv_const.UC_CPU_RISCV32_SIFIVE_E31)
        engine.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        engine.ctl_exits_enabled(True)
        engine.mem_map(0, 0x4000)
        self.put(start, *instructions)
        engine.hook_add(unicorn.UC_HOOK_TLB_FILL, self.on_fill)
        engine.hook_add(unicorn.UC_HOOK_BLOCK, self.on_block)

    def put(self, address, *instructions):
        self.engine.mem_write(address, struct.pack(f"<{len(instructions)}I", *instructions))

    def on_fill(self, engine, address, access, entry, _):
        if address not in self.pages:
            self.refused.append((address, access))
            return False
        entry.paddr, entry.perms = self.pages[address], unicorn.UC_PROT_ALL
        return True

    def on_block(self, engine, address, size, _):
        self.blocks.append((address, size))
        if len(self.blocks) == 3:
            engine.emu_stop()

    def run(self):
        """The PC and a0 at the stop."""
        self.engine.reg_write(A0, 0)
        try:
            self.engine.emu_start(self.start, 0)
            self.error = None
        except unicorn.UcError as error:
            self.error = error.errno
        return self.engine.reg_read(PC), self.engine.reg_read(A0)


def test_a_stop_in_the_block_hook_comes_before_the_block_even_when_chained():
    assert Rig(INCREMENT_A0, JUMP_BACK_4).run() == (CODE, 2)


@pytest.mark.parametrize(
    ("instruction", "access"),
    [(LOAD_FROM_ZERO, unicorn.UC_MEM_READ), (STORE_TO_ZERO, unicorn.UC_MEM_WRITE)],
)
def test_a_refused_access_stops_in_mid_block_with_exact_registers(instruction, access):
    rig = Rig(INCREMENT_A0, instruction, INCREMENT_A0, JUMP_BACK_4)
    assert rig.run() == (CODE + 4, 1)
    assert (rig.blocks, rig.refused) == ([(CODE, 16)], [(0, access)])


def test_a_refused_fetch_stops_at_the_target():
    rig = Rig(INCREMENT_A0, JUMP_TO_ZERO)
    assert rig.run() == (0, 1)
    assert rig.refused == [(0, unicorn.UC_MEM_FETCH)]


def test_a_block_that_straddles_into_a_refused_page_does_not_start():
    rig = Rig(INCREMENT_A0, INCREMENT_A0, start=CODE + 0xFFA)
    assert rig.run() == (CODE + 0xFFA, 0)
    assert (rig.blocks, rig.refused) == ([], [(CODE + 0x1000, unicorn.UC_MEM_FETCH)])


def test_a_block_ends_with_its_page():
    rig = Rig(INCREMENT_A0, INCREMENT_A0, INCREMENT_A0, start=CODE + 0xFF8)
    assert rig.run() == (CODE + 0x1000, 2)
    assert rig.blocks == [(CODE + 0xFF8, 8)]


def test_an_illegal_half_is_left_out_of_its_block_and_reported_4_bytes_on():
    rig = Rig(INCREMENT_A0, 0)
    assert rig.run() == (CODE + 8, 1)
    assert (rig.error, rig.blocks) == (unicorn.UC_ERR_EXCEPTION, [(CODE, 4)])


def test_translations_belong_to_physical_pages_and_remapping_needs_a_flush():
    rig = Rig(INCREMENT_A0, JUMP_TO_ZERO)
    rig.put(0x2000, INCREMENT_A0, INCREMENT_A0, JUMP_TO_ZERO)
    results = [rig.run()[1]]
    for physical, flush in ((0x2000, False), (0x2000, True), (CODE, True)):
        rig.pages[CODE] = physical
        rig.blocks.clear()
        if flush:
            rig.engine.ctl(unicorn.UC_CTL_TLB_FLUSH, unicorn.UC_CTL_IO_WRITE)
        results.append(rig.run()[1])
    assert results == [1, 1, 2, 1]


def test_mcycle_is_not_repeatable_so_system_instructions_are_stepped():
    assert len({Rig(READ_MCYCLE, WFI).run() for _ in range(3)}) > 1
