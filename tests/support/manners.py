"""The ways in which the core can run a program, which must all give the same."""

from unittest import mock

from ringcheck.cpu.engine import UnicornEngine
from support.programs import MIXED, RAM, boot

_CSRS = (0x300, 0x340, 0x341, 0x342, 0x343, 0xB00, 0xB02)


def outcome(assembly, manner, instructions):
    with mock.patch.object(UnicornEngine, "joins_translator", manner != "plain Unicorn"):
        machine = boot(assembly)
    if manner == "stepped":
        machine.debug.trace(len)
    while manner == "stopped often" and instructions > 211 and machine.activity.value == "running":
        machine.run(max_instructions=211)
        instructions -= 211
    machine.run(max_instructions=instructions)
    debug = machine.debug
    return {
        "counts": (machine.now, machine.instructions, machine.fence_count, debug.trap_depth),
        "registers": (machine.pc, debug.privilege, machine.registers),
        "csrs": [debug.read_csr(number) for number in _CSRS],
        "memory": (machine.read(MIXED, 0x1000), machine.read(RAM, 0x8000)),
        "edges": {int(edge): machine.edges[edge] for edge in machine.edges.nonzero()[0]},
        "executed": machine.executed_ranges(),
        "branches": debug.recent_branches(),
        "events": machine.event_log,
    }


def assert_same_as_stepped(assembly, instructions):
    """Gives the outcome."""
    stepped = outcome(assembly, "stepped", instructions)
    for manner in ("at once", "stopped often", "plain Unicorn"):
        assert outcome(assembly, manner, instructions) == stepped, manner
    return stepped
