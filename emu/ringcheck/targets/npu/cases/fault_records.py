"""FAULT-001: the fault record tells what went wrong, and whose fault it was."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.fields import name_of
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    SHORT_DEADLINE_CYCLES,
    await_next_epoch,
    begin_wait,
    cancel,
    preparing,
    ring_bad_doorbell,
    start,
    start_long,
    time_out,
)
from ringcheck.targets.npu.stimuli.lanes import Lane, engine_counts, make_lanes
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_BINDINGS, Feature, Status
from ringcheck_protocol.control import NO_QUEUE, FaultCause, RecoveryAction
from ringcheck_protocol.rings import Descriptor

_QUARANTINE = (RecoveryAction.QUARANTINE_QUEUE,)
_AFTER_A_JOB = (RecoveryAction.QUARANTINE_QUEUE, RecoveryAction.RESET_ENGINE)


def _as_submitted(probe: NpuProbe, name: str) -> tuple[int, bytes]:
    """A command's sequence number and descriptor."""
    submission = probe.session.commands[name].submission
    address = submission.queue.raw.descriptor_address(submission.sequence)
    return submission.sequence, probe.session.transport.read(address, Descriptor.size_bytes)


class _Record:
    """Follows the fault record from one fault to the next, in the epoch of its making."""

    def __init__(self, probe: NpuProbe) -> None:
        self._probe = probe
        self._epoch = probe.status().epoch
        self._count = probe.raw.fault().count

    def expect_unchanged(self) -> None:
        self._probe.equal("the fault count", self._probe.raw.fault().count, self._count)

    def expect(
        self,
        cause: FaultCause,
        actions: Collection[RecoveryAction],
        lane: Lane | None = None,
        name: str | None = None,
    ) -> None:
        """One more fault, which blames this lane and command. It waits for the command."""
        probe = self._probe
        sequence, status, descriptor = 0, 0, bytes(Descriptor.size_bytes)
        if name is not None:
            submission = probe.session.commands[name].submission
            sequence, descriptor = _as_submitted(probe, name)
            with preparing(probe):
                probe.wait(name)
            status = submission.completion.status if submission.completion else 0
        record = probe.raw.fault()
        probe.equal("the fault's cause", record.cause, cause)
        self._count = (self._count + 1) & 0xFFFF_FFFF
        if cause is FaultCause.BAD_DOORBELL:
            # RING-012 lets the device judge the same value afresh.
            self._count = max(self._count, record.count)
        context_id = probe.session.contexts[lane.context].id if lane else 0
        for field, observed, expected in (
            ("count", record.count, self._count),
            ("context_id", record.context_id, context_id),
            ("queue", record.queue, lane.index if lane else NO_QUEUE),
            ("epoch", record.epoch, self._epoch),
            ("sequence", record.sequence, sequence),
            ("status", record.status, Status(status)),
            ("descriptor", record.descriptor.pack(), descriptor),
        ):
            probe.equal(f"`{field}` in the record of {cause.name}", observed, expected)
        probe.check(
            record.action in actions,
            f"the action for {cause.name}: {' or '.join(action.name for action in actions)}",
            name_of(RecoveryAction, record.action),
        )


@case("FAULT-001")
def refusals_across_the_wrap(probe: NpuProbe) -> None:
    """As the fault count wraps, have a command refused on every queue, between good ones."""
    probe.play(Boot(fault_count=0xFFFF_FFFE))
    lanes, record = make_lanes(probe, contexts=2), _Record(probe)
    for number, lane in enumerate([*lanes, *lanes[:2]]):
        spec, descriptor = (
            (command(0xEE, trailing=bytes(range(1, 49))), {}),
            (lane.fill(1, at=1 << 20), {"deadline_cycles": 12_345}),
            (NOP, {"epoch": probe.raw.epoch + 1}),
        )[number % 3]
        name = lane.submit(spec, **descriptor)
        record.expect(FaultCause.COMMAND_REFUSED, (RecoveryAction.FAIL_COMMAND,), lane, name)
        probe.wait(lane.submit(NOP))
        record.expect_unchanged()


@case("FAULT-001", features=Feature.COMMAND_BUFFERS)
def refused_record(probe: NpuProbe) -> None:
    """Call a buffer whose second record is refused."""
    lane, record = make_lanes(probe, 2, contexts=2)[1], _Record(probe)
    name = lane.submit(lane.call(lane.background_fill(1), command(0xEE)))
    record.expect(FaultCause.COMMAND_REFUSED, (RecoveryAction.FAIL_COMMAND,), lane, name)


@case("FAULT-001")
def bad_doorbell(probe: NpuProbe) -> None:
    """After a refusal elsewhere, ring a bad doorbell, and submit to the quarantined queue."""
    other, lane = make_lanes(probe, 2, contexts=2)
    probe.wait(other.submit(command(0xEE)))
    probe.wait(lane.submit(NOP))
    record = _Record(probe)
    ring_bad_doorbell(lane)
    probe.wait(lane.submit(NOP))
    record.expect(FaultCause.BAD_DOORBELL, _QUARANTINE, lane)


@case("FAULT-001")
def long_job_that_times_out(probe: NpuProbe) -> None:
    """Time a long fill out."""
    lane, record = make_lanes(probe, 2, contexts=2)[1], _Record(probe)
    job = start_long(lane, deadline_cycles=1000)
    time_out(job)
    record.expect(FaultCause.ENGINE_TIMEOUT, _AFTER_A_JOB, lane, job.name)


@case("FAULT-001")
def failed_and_hung_jobs(probe: NpuProbe) -> None:
    """On each kind of engine, fail a job and hang one, while an innocent context runs later."""
    innocent, lane = make_lanes(probe, 2, contexts=2)
    record = _Record(probe)
    for kind in engine_counts(probe):
        job = start(lane, kind, "late", FOREVER_CYCLES)
        probe.wait(innocent.submit(NOP))
        job.inject("error")
        record.expect(FaultCause.ENGINE_ERROR, _AFTER_A_JOB, lane, job.name)
        lane.reset()
        job = start(lane, kind, "hang", deadline_cycles=SHORT_DEADLINE_CYCLES)
        innocent.submit(NOP)
        record.expect(FaultCause.ENGINE_TIMEOUT, (RecoveryAction.RESET_ENGINE,), lane, job.name)
        lane.reset()


@case("FAULT-001", features=Feature.TOKENS)
def wait_that_times_out(probe: NpuProbe) -> None:
    """Wait in vain on a token."""
    lane, record = make_lanes(probe, 2, contexts=2)[1], _Record(probe)
    wait = begin_wait(lane, probe.token(lane.context), 1000)
    record.expect(FaultCause.DEPENDENCY_TIMEOUT, _QUARANTINE, lane, wait.name)


@case("FAULT-001")
def stopping_a_hung_job_is_no_fault(probe: NpuProbe) -> None:
    """Stop a hung job by resetting its queue, and another by a cancel if that is offered."""
    (lane, other), record = make_lanes(probe, 2), _Record(probe)
    start(lane, "dma", "hang", deadline_cycles=FOREVER_CYCLES)
    lane.reset()
    if probe.offers(Feature.CANCEL):
        job = start(lane, "dma", "hang", deadline_cycles=FOREVER_CYCLES)
        other.submit(cancel(probe, job.name))
        probe.wait()
    record.expect_unchanged()


@case("FAULT-001")
def stuck_engine(probe: NpuProbe) -> None:
    """Make a job's engine stuck, while an innocent context runs later."""
    innocent, lane = make_lanes(probe, 2, contexts=2)
    record = _Record(probe)
    job = start(lane, "dma", "stuck", deadline_cycles=SHORT_DEADLINE_CYCLES)
    innocent.submit(NOP)
    record.expect(FaultCause.ENGINE_STUCK, (RecoveryAction.WARM_RESET,), lane, job.name)


def _stick_through_a_boot(probe: NpuProbe, work: Callable[[Lane], CommandSpec]) -> None:
    innocent, lane = make_lanes(probe, 2, contexts=2)
    probe.wait(innocent.submit(command(0xEE)))
    epoch = probe.raw.epoch
    job = start(
        lane, "dma", "stuck_until_cold", deadline_cycles=SHORT_DEADLINE_CYCLES, spec=work(lane)
    )
    sequence, descriptor = _as_submitted(probe, job.name)
    with preparing(probe):
        await_next_epoch(probe, epoch)
    record, guilty_id = probe.raw.fault(), probe.session.contexts[lane.context].id
    probe.equal("the fault's cause", record.cause, FaultCause.ENGINE_STUCK)
    probe.equal("the fault's action", record.action, RecoveryAction.COLD_RESET)
    probe.check(
        (record.context_id, record.queue) in ((guilty_id, lane.index), (0, NO_QUEUE)),
        f"a record that blames context {guilty_id} and queue {lane.index}, or none",
        f"context {record.context_id} and queue {record.queue}",
    )
    if record.context_id and any(record.descriptor.pack()):
        probe.equal("the guilty sequence number", record.sequence, sequence)
        probe.equal("the guilty descriptor", record.descriptor.pack(), descriptor)


@case("FAULT-001")
def engine_stuck_at_boot(probe: NpuProbe) -> None:
    """Make an engine stuck until a cold reset, after an innocent context's command is refused."""
    _stick_through_a_boot(probe, lambda lane: lane.fill(0x11))


@case("FAULT-001", features=Feature.COMMAND_BUFFERS)
def longest_descriptor_stuck_at_boot(probe: NpuProbe) -> None:
    """Make an engine stuck until a cold reset, in a call whose bindings fill its descriptor."""

    def call(lane: Lane) -> CommandSpec:
        records = probe.command_buffer(lane.context, lane.fill(0x11))
        return command(Opcode.CALL, buffer=records, bindings=(lane.buffer,) * MAX_BINDINGS)

    probe.play(Boot(epoch=0x1234))  # So that no byte of a handle's epoch is zero.
    _stick_through_a_boot(probe, call)


@case("FAULT-001")
def bite(probe: NpuProbe) -> None:
    """Stall the controller during a job, after a refusal that blamed the job's queue."""
    lane = make_lanes(probe, 2, contexts=2)[1]
    probe.wait(lane.submit(command(0xEE)))
    start(lane, "dma", "late", FOREVER_CYCLES)
    record, epoch = _Record(probe), probe.raw.epoch
    probe.fault("cpu", "stall")
    with preparing(probe):
        await_next_epoch(probe, epoch)
    record.expect(FaultCause.WATCHDOG, (RecoveryAction.WARM_RESET,))
