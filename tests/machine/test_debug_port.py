"""Breakpoints, traces and the recent past, which must leave a run as it is."""

import numpy as np

from ringcheck.machine.debug_port import Branch
from ringcheck.machine.machine import StopReason
from support.programs import DDR, boot

LOOP = """
    li s0, 5000
    j 1f
.org 0x100
.option norvc
1:  addi a0, a0, 3
    xori a1, a0, 1
    addi s0, s0, -1
    bnez s0, 1b
    report a0
    wfi
"""


def ending(machine):
    return machine.registers, machine.instructions, machine.now, machine.edges.tobytes()


def finished():
    machine = boot(LOOP)
    machine.run()
    return machine


def test_a_breakpoint_in_hot_code_stops_every_pass_and_changes_nothing():
    machine = boot(LOOP)
    machine.run(10_000)
    machine.debug.set_breakpoints([0x104])
    counters = []
    while machine.run().reason is StopReason.BREAKPOINT:
        assert machine.run().reason is StopReason.BREAKPOINT
        assert machine.pc == 0x104
        counters.append(machine.registers[8])
        machine.debug.pass_breakpoint()
    assert counters == list(range(counters[0], 0, -1))
    assert len(counters) > 2000
    assert ending(machine) == ending(finished())


def test_a_trace_has_every_instruction_and_changes_nothing():
    machine, batches = boot(LOOP), []
    machine.debug.trace(batches.append)
    machine.run()
    entries = np.concatenate(batches)
    assert len(batches) > 2
    assert entries["cycle"].tolist() == list(range(machine.instructions))
    assert (entries["pc"][1:] == entries["next_pc"][:-1]).all()
    assert entries["result"][entries["pc"] == 0x100].tolist() == list(range(3, 15_001, 3))
    assert ending(machine) == ending(finished())


def test_a_trace_shows_a_trap_with_its_cause():
    machine, batches = boot("li a0, 0x100; csrw mtvec, a0; ecall; .org 0x100; wfi"), []
    machine.debug.trace(batches.append)
    machine.run()
    trap = np.concatenate(batches)[-2]
    assert (trap["length"], trap["bits"], trap["next_pc"]) == (0, 11, 0x100)


def test_the_latest_branches_and_register_accesses_are_kept():
    machine = finished()
    assert machine.debug.recent_branches() == [Branch(0x10C, 0x100)] * 30 + [Branch(0x10C, 0x110)]
    (access,) = machine.debug.recent_accesses()
    assert (access.value, access.is_write, access.size) == (15_000, True, 4)


def test_peek_and_poke_stop_at_the_end_of_memory():
    machine = boot("wfi")
    assert machine.debug.poke(DDR + 4094, b"abcd")
    assert machine.read(DDR + 4094, 4) == machine.debug.peek(DDR + 4094, 4) == b"abcd"
    end = machine.memories["ddr"].end
    assert not machine.debug.poke(end - 2, b"abcd")
    assert machine.debug.peek(end - 2, 4) == bytes(2)
