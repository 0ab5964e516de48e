"""RING: what the device makes of each value of SUBMITTED and CONSUMED."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.objects import Free, Write
from ringcheck.targets.npu.steps.queues import RestartQueue, doorbell_address
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe
from ringcheck.targets.npu.stimuli.workloads import (
    App,
    completion_ring,
    expect_working,
    fill,
    let_settle,
    make_app,
)
from ringcheck_protocol.constants import RESPONSE_CYCLES, Status
from ringcheck_protocol.control import FaultCause, QueueState
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.rings import doorbell_value

_FIRST = 0xFFFE
"""A first sequence number that puts the wrap among a case's commands."""


def _value(probe: NpuProbe, count: int, epoch_offset: int = 0) -> int:
    return doorbell_value((probe.status().epoch + epoch_offset) & 0xFFFF, (_FIRST + count) & 0xFFFF)


def _expect_doorbells(probe: NpuProbe, queue: str, first_sequence: int, when: str) -> None:
    expected = doorbell_value(probe.status().epoch, first_sequence)
    for register in ("submitted", "consumed"):
        address = doorbell_address(register, probe.session.queues[queue].index)
        value = probe.raw.transport.read_register(address)
        probe.equal(f"{register.upper()} after {when}", hex(value), hex(expected))


@case("RING-001")
def doorbells_are_set(probe: NpuProbe) -> None:
    """Read both doorbells after a used queue is reset, replaced, and made again in a new epoch."""
    probe.play(Boot(epoch=0x9876))
    context = probe.context()
    for first_sequence in (0xFFFF, 0):
        queue = probe.queue(context, entries=2, first_sequence=first_sequence)
        _expect_doorbells(probe, queue, first_sequence, "CREATE_QUEUE")
        for step in (RestartQueue(queue), Free(queue)):
            for _ in range(3):
                probe.expect(queue, NOP, Status.OK)
            probe.play(step)
            if isinstance(step, RestartQueue):
                _expect_doorbells(probe, queue, first_sequence, "RESET_QUEUE")
    queues = [probe.queue(context, first_sequence=7) for _ in range(probe.capabilities.max_queues)]
    probe.reset()
    for queue in queues:
        _expect_doorbells(probe, queue, 7, "CREATE_QUEUE in a later epoch")


def _block(probe: NpuProbe) -> tuple[App, App, list[str]]:
    """Five one-byte fills on a queue with two completion slots, and another app."""
    app = make_app(probe, entries=8, completion_entries=2, first_sequence=_FIRST)
    other = make_app(probe)
    probe.expect(other.queue, NOP, Status.OK)
    probe.play(Write(app.buffer, bytes(5)))
    probe.doorbell(app.queue, "consumed", hold=True)
    names = [probe.submit(app.queue, fill(app.buffer, 1, 1, offset)) for offset in range(5)]
    with probe.preparing():
        probe.finished(names[1], Status.OK)
    return app, other, names


def _expect_started(probe: NpuProbe, app: App, other: App, count: int, when: str) -> None:
    let_settle(probe, other.queue)
    probe.equal(f"commands that have run {when}", sum(probe.read(app.buffer)[:5]), count)


@case("RING-009")
def no_start_without_a_slot(probe: NpuProbe) -> None:
    """Submit five fills to a queue with two completion slots, and free one slot at a time."""
    app, other, names = _block(probe)
    for freed in range(3):
        _expect_started(probe, app, other, 2 + freed, f"with {freed} slots freed")
        probe.doorbell(app.queue, "consumed", value=_value(probe, freed + 1), hold=True)
        probe.finished(names[2 + freed], Status.OK, "a command whose slot was freed")


def _expect_refused(probe: NpuProbe, queue: str, marker: str, count: int, what: str) -> None:
    faults = probe.raw.fault().count
    probe.doorbell(queue, value=_value(probe, count), hold=True)
    let_settle(probe, marker)
    fault = probe.raw.fault()
    probe.equal(f"the state after {what}", probe.queue_status(queue).state, QueueState.QUARANTINED)
    probe.equal(f"the fault's cause after {what}", fault.cause, FaultCause.BAD_DOORBELL)
    probe.equal(f"new faults after {what}", fault.count != faults, True)


@case("RING-010")
def submitted_out_of_bounds(probe: NpuProbe) -> None:
    """Write SUBMITTED one back, one past a full ring, and half way round, over fresh fills."""
    probe.play(Boot(fault_count=0xFFFF_FFFE))
    app, other = make_app(probe, entries=4, first_sequence=_FIRST), make_app(probe)
    data = probe.read(app.buffer)
    for offset in (-1, 5, 0x8000):
        for _ in range(2):
            probe.expect(app.queue, NOP, Status.OK)
        ring = completion_ring(probe, app.queue)
        probe.doorbell(app.queue, hold=True)
        probe.submit(app.queue, fill(app.buffer, 0))
        what = f"SUBMITTED moved by {offset:,} in a ring of 4"
        _expect_refused(probe, app.queue, other.queue, 2 + offset, what)
        _expect_refused(probe, app.queue, other.queue, 9, "a second bad value")
        probe.equal(f"the completions after {what}", completion_ring(probe, app.queue), ring)
        probe.expect_data(app.buffer, data)
        probe.play(RestartQueue(app.queue))
        probe.doorbell(app.queue)


@case("RING-010")
def submitted_with_unfinished_commands(probe: NpuProbe) -> None:
    """With three commands unfinished, write SUBMITTED among them, and a ring past the oldest."""
    app, other, _ = _block(probe)
    probe.run(RESPONSE_CYCLES)
    _expect_refused(probe, app.queue, other.queue, 4, "SUBMITTED went back by 1")
    _expect_refused(probe, app.queue, other.queue, 11, "SUBMITTED went 9 past the oldest of 8")


@case("RING-011")
def consumed_out_of_bounds(probe: NpuProbe) -> None:
    """On a full completion ring, write CONSUMED of other epochs, too far ahead, and back."""
    app, other, names = _block(probe)
    for count, epoch_offset in ((2, 1), (2, -1), (3, 0), (-1, 0), (0x8001, 0)):
        value = _value(probe, count, epoch_offset)
        probe.doorbell(app.queue, "consumed", value=value, hold=True)
        _expect_started(probe, app, other, 2, f"after CONSUMED {value:#010x}")
    probe.doorbell(app.queue, "consumed", value=_value(probe, 2), hold=True)
    probe.finished(names[3], Status.OK, "a command whose slot was freed")
    probe.doorbell(app.queue, "consumed", value=_value(probe, 1), hold=True)
    _expect_started(probe, app, other, 4, "after CONSUMED went back by 1")
    probe.doorbell(app.queue, "consumed", value=_value(probe, 3), hold=True)
    probe.finished(names[4], Status.OK, "a command whose slot was freed")


def _expect_no_effect(probe: NpuProbe, app: App, other: App, ring: bytes) -> None:
    let_settle(probe, other.queue)
    page = probe.status()
    probe.equal("the completion ring", completion_ring(probe, app.queue), ring)
    probe.equal("the fault count", page.fault.count, 0)
    probe.equal("stale_doorbells", page.stale_doorbells, 0)


@case("RING-012")
def repeated_doorbells(probe: NpuProbe) -> None:
    """Write both doorbells again with their values, on a blocked queue and on an empty one."""
    app, other, names = _block(probe)
    ring = completion_ring(probe, app.queue)
    probe.doorbell(app.queue)
    probe.doorbell(app.queue, "consumed", value=_value(probe, 0), hold=True)
    _expect_no_effect(probe, app, other, ring)
    probe.doorbell(app.queue, "consumed")
    probe.finished(names[-1], Status.OK)
    ring = completion_ring(probe, app.queue)
    for register in ("submitted", "consumed", "submitted"):
        probe.doorbell(app.queue, register, restore_after_cycles=1000)
    _expect_no_effect(probe, app, other, ring)
    expect_working(probe, app)


@case("RING-012")
def doorbells_of_no_queue(probe: NpuProbe) -> None:
    """Write good, wild and stale values to the doorbells of a destroyed queue."""
    app, other = make_app(probe, first_sequence=_FIRST), make_app(probe)
    probe.request(RequestCode.DESTROY_QUEUE, Status.OK, handle=app.queue)
    ring = completion_ring(probe, app.queue)
    for count, epoch_offset in ((1, 0), (3, 0), (999, 0), (1, 1)):
        for register in ("submitted", "consumed"):
            probe.doorbell(app.queue, register, value=_value(probe, count, epoch_offset))
        _expect_no_effect(probe, app, other, ring)
        probe.equal("the queue's state", probe.queue_status(app.queue).state, QueueState.UNUSED)


@case("RING-012")
def spurious_doorbells(probe: NpuProbe) -> None:
    """Pulse every line of the mailbox with no write."""
    app, other, _ = _block(probe)
    ring = completion_ring(probe, app.queue)
    probe.fault("mailbox", "spurious_doorbell")
    _expect_no_effect(probe, app, other, ring)
