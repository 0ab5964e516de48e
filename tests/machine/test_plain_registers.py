"""Registers that the core serves by itself must behave as their models do."""

import random
from unittest import mock

import pytest

from ringcheck import Block, InputError, PlainRegister, RegisterBlock, WritesSeen, make_cells
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck.machine.user_devices import BlockTypes
from ringcheck_models.clint.model import MTIME, MTIMECMP, Clint
from ringcheck_models.stub.model import Stub
from ringcheck_models.timer.model import Timer
from ringcheck_protocol.registers import TimerRegisters
from support.programs import PLATFORM, RAM, Probe, compile_program

BASE = 0x2000_0000
STUB = """
registers.plain = { offset = 0, value = 5 }
registers.mixed = { offset = 4, value = 0xfffff, read_only = 0xff0, write_one_to_clear = 0xff00 }
registers.counted = { offset = 8, value = 0xff, read_to_clear = 0xf }
"""


def chip(tmp_path, kind, assembly, keys=""):
    path = tmp_path / "chip.toml"
    path.write_text(f'{PLATFORM}\n[blocks.it]\ntype = "{kind}"\nbase = {BASE}\n{keys}')
    machine = Machine(load_platform(path, BlockTypes([__file__])))
    machine.load(compile_program(f"li s0, {BASE}; li s1, {RAM}; {assembly}; halt"))
    return machine


def traffic(offsets):
    """Random accesses. What each load gives, and then `mip`, goes to RAM."""
    dice, lines = random.Random(1), []
    for _ in range(300):
        lines.append(f"li t0, {dice.choice(offsets)}; add t0, t0, s0")
        lines.append(f"li t1, {dice.choice([0, 0, 7, 900, dice.getrandbits(32)])}")
        lines.append(dice.choice(["sw t1, 0(t0)", "lw t2, 0(t0)", "amoor.w t2, t1, (t0)"]))
        lines.append("sw t2, 0(s1); csrr t1, mip; sw t1, 4(s1); addi s1, s1, 8")
    return ".option arch, +a\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("model", "kind", "keys", "offsets"),
    [
        (Stub, "stub", STUB, [0, 4, 8]),
        (Clint, "clint", "cycles_per_tick = 3", [0, MTIME, MTIME + 4, MTIMECMP, MTIMECMP + 4]),
        (Timer, "timer", "", [TimerRegisters.NOW]),
    ],
    ids=["stub", "clint", "timer"],
)
def test_the_core_gives_what_the_model_would(tmp_path, model, kind, keys, offsets):
    results, read_counts = [], []
    for declare in (Block.plain_register, model.plain_register):
        with (
            mock.patch.object(model, "plain_register", declare),
            mock.patch.object(model, "read", autospec=True, side_effect=model.read) as read,
        ):
            machine = chip(tmp_path, kind, traffic(offsets), keys)
            machine.run(max_instructions=100_000)
            read_counts.append(read.call_count)
        last = [machine.read_register(BASE + offset) for offset in offsets]
        results.append((machine.read(RAM, 2400), machine.debug.recent_accesses(), last))
    assert results[0] == results[1]
    assert read_counts[1] < read_counts[0] / 2


def test_a_snapshot_restores_what_the_core_wrote(tmp_path):
    machine = chip(tmp_path, "stub", "1: lw a0, 0(s0); addi a0, a0, 1; sw a0, 0(s0); j 1b", STUB)
    machine.run(100)
    snapshot, counts = machine.snapshot(), []
    for _ in range(2):
        machine.run(400)
        counts.append(machine.read_register(BASE))
        machine.restore(snapshot)
    assert counts == [machine.read_register(BASE) + 100] * 2


class Latch(Block):
    def __init__(self, soc, placement, settings):
        super().__init__(soc, placement, settings)
        self.cells, self.writes = make_cells([0]), []

    def plain_register(self, offset):
        return PlainRegister(self.cells, writes_seen=WritesSeen.CHANGES)

    def write(self, offset, value):
        self.writes.append(value)
        self.cells[0] = value


class Echo(Latch):
    def write(self, offset, value):
        super().write(offset, value)


class Confused(Latch):
    def plain_register(self, offset):
        return 4


class Outside(Latch):
    def plain_register(self, offset):
        return PlainRegister(self.cells, index=1)


class Counter(RegisterBlock):
    def on_read_plain(self):
        self["plain"] += 1


DEVICES = {each.__name__: each for each in (Probe, Latch, Echo, Confused, Outside, Counter)}
WRITES = "".join(f"li t0, {value}; sw t0, 0(s0);" for value in (1, 1, 2, 2, 1))


@pytest.mark.parametrize(("kind", "seen"), [("latch", [1, 2, 1]), ("echo", [1, 1, 2, 2, 1])])
def test_a_subclass_that_replaces_an_access_sees_them_all(tmp_path, kind, seen):
    machine = chip(tmp_path, kind, WRITES)
    machine.run(100)
    assert machine.blocks["it"].writes == seen


def test_a_read_handler_is_called_each_time(tmp_path):
    machine = chip(tmp_path, "counter", "lw a0, 0(s0);" * 3, STUB)
    machine.run(100)
    assert machine.registers[10] == 8


@pytest.mark.parametrize(
    ("kind", "message"), [("confused", "not a PlainRegister"), ("outside", "there is no cell 1")]
)
def test_a_bad_declaration_is_the_users_error(tmp_path, kind, message):
    with pytest.raises(InputError, match=message):
        chip(tmp_path, kind, WRITES).run(100)
