"""Wrong handling of command buffers, shown to the monitors of a good system."""

import dataclasses

import pytest

from ringcheck.machine.events import WatchedAccesses
from ringcheck_models.events import (
    JobStarted,
)
from ringcheck_protocol.commands import (
    Barrier,
    Call,
    CommandFlag,
    Loop,
    Nop,
    TokenWait,
)
from ringcheck_protocol.constants import TENSOR_HANDLE


def swap_records(rig, commands, *seen):
    """The monitors find these records, and the firmware those that are in the buffer."""
    real = commands.read()

    def rule(event):
        if event.accesses[0].address in range(
            commands.physical_address, commands.physical_address + len(real)
        ):
            return []
        rig.ddr.write(commands.physical_address, b"".join(seen))
        rig.tap.show(event)
        rig.ddr.write(commands.physical_address, real)
        return []

    rig.on(WatchedAccesses, rule)


@pytest.mark.parametrize(
    ("requirement", "seen"),
    [("CALL-003", b"\1\0\0\0"), ("CMD-003", b"\x13\0\4\0"), ("CMD-006", b"\1\1\4\0")],
)
def test_a_bad_record_is_passed_over(rig, requirement, seen):
    commands = rig.commands(Nop(), Nop())
    swap_records(rig, commands, Nop().encode(), seen)
    assert rig.verdict(lambda: rig.queue.call(commands)) == requirement


def test_a_record_does_not_wait_at_a_barrier(rig):
    rig.inject("dma0", "late", 200_000)
    fill = rig.fill.replace(destination=TENSOR_HANDLE).encode(CommandFlag.ASYNC)
    commands = rig.commands(fill, Nop(), rig.copy.encode(CommandFlag.ASYNC))
    real = commands.read()

    def rule(event):
        if event.source == "dma0":
            rig.ddr.write(commands.physical_address + len(fill), Barrier().encode())
            rig.tap.show(event)
            rig.ddr.write(commands.physical_address, real)
            return []
        return None

    rig.on(JobStarted, rule)
    assert rig.verdict(lambda: rig.queue.call(commands)) == "CALL-007"


def test_a_loop_does_not_step(rig):
    fill = rig.fill.replace(row_bytes=4).encode(CommandFlag.STEPPED)
    commands = rig.commands(Loop(iterations=2, body_bytes=32, destination_step=4), fill)
    first = []

    def rule(event):
        if event.source.startswith("dma"):
            first.append(event.job)
            return [dataclasses.replace(event, job=first[0])]
        return None

    rig.on(JobStarted, rule)
    assert rig.verdict(lambda: rig.queue.call(commands)) == "ENG-001"
    assert len(first) == 2


@pytest.mark.parametrize(("requirement", "changes"), [(None, {}), ("ENG-002", {"row_bytes": 65})])
def test_a_rewritten_call_may_do_anything_inside_its_context(rig, requirement, changes):
    commands = rig.commands(TokenWait(token=rig.token.handle, value=1), rig.fill)
    call = rig.queue.submit(Call(buffer=commands.handle, body_bytes=commands.size_bytes))
    rig.device.run(200_000)
    commands.write(rig.fill.replace(pattern=5).encode(), 12)
    rig.alter_job(**changes)
    rig.monitors.broken_duties.remove("HOST-006")
    assert rig.verdict(lambda: (rig.other.signal(rig.token, 1), call.check())) == requirement


@pytest.mark.parametrize(("extra_reads", "requirement"), [(0, None), (1, "RING-013")])
def test_a_loop_of_one_nop_allows_one_read_for_each_turn(rig, extra_reads, requirement):
    inner = Loop(iterations=5, body_bytes=4).encode() + Nop().encode()
    commands = rig.commands(Loop(iterations=3, body_bytes=len(inner)), inner)
    nop_address = commands.physical_address + commands.size_bytes - 4
    turns = []

    def rule(access):
        if access.address != nop_address:
            return None
        turns.append(access)
        return [access] * (1 + extra_reads * (len(turns) == 1))

    rig.on_access(rule)
    assert rig.verdict(lambda: rig.queue.call(commands)) == requirement
    assert len(turns) == 15
