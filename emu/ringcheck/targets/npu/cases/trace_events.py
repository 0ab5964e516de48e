"""TRACE-004 and TRACE-007: what is traced, and with which fields."""

from collections.abc import Sequence

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.fields import name_of
from ringcheck.targets.npu.steps.objects import IommuUnmap
from ringcheck.targets.npu.steps.services import SuspendDevice
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    SHORT_DEADLINE_CYCLES,
    await_next_epoch,
    begin_wait,
    cancel,
    occupy,
    ring_bad_doorbell,
    share_out,
    start,
    start_long,
)
from ringcheck.targets.npu.stimuli.lanes import Lane, engine_counts, label, make_lane, make_lanes
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.tracing import WatchedRing
from ringcheck.targets.npu.stimuli.workloads import UNKNOWN
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature
from ringcheck_protocol.control import FaultCause, RecoveryAction, WaitReason
from ringcheck_protocol.registers import ResetControllerRegisters
from ringcheck_protocol.trace import TraceKind, TraceRecord

_FIRST_BITS = {
    "dma": ResetControllerRegisters.ENGINE_RESET_DMA_SHIFT,
    "core": ResetControllerRegisters.ENGINE_RESET_CORE_SHIFT,
}


def _line(kind: TraceKind, detail: int, value: int, correlation_id: int) -> str:
    return f"{kind.name}(detail {detail}, value {value}, correlation_id {correlation_id:#x})"


class _Trace:
    """The records so far, sorted by queue."""

    def __init__(self, probe: NpuProbe) -> None:
        self._probe = probe
        with probe.preparing():
            self._ring = WatchedRing(probe)
        self._records: list[TraceRecord] = []

    def of(self, lane: Lane) -> list[TraceRecord]:
        """The queue's records that no call of `take` has returned."""
        known = set(TraceKind) - {TraceKind.CLOCK_SYNC}
        self._records += [each for each in self._ring.new_records() if each.kind in known]
        return [each for each in self._records if each.queue == lane.index]

    def take(self, lane: Lane) -> list[TraceRecord]:
        records = self.of(lane)
        self._records = [each for each in self._records if each.queue != lane.index]
        return records

    def expect(
        self, what: str, records: list[TraceRecord], kinds: Sequence[TraceKind], lines: list[str]
    ) -> None:
        found = [
            _line(TraceKind(each.kind), each.detail, each.value, each.correlation_id)
            for each in records
            if each.kind in kinds
        ]
        self._probe.equal(what, ", ".join(found) or "nothing", ", ".join(lines) or "nothing")

    def expect_command(
        self,
        lane: Lane,
        name: str,
        kind: str = "dma",
        jobs: Sequence[int] = (),
        *,
        engine: str | None = None,
        is_fault: bool = False,
    ) -> None:
        """Wait for it. It runs its jobs in turn, and `jobs` has the record number of each."""
        probe = self._probe
        with probe.preparing():
            probe.wait(name)
            done = probe.completion(name)
            if done is None:
                probe.fail(f"a completion for {label(probe, name)}", "a reset")
        records, what = self.take(lane), f"the trace of {label(probe, name)}"
        bits = [_FIRST_BITS[kind] + number for number in range(len(probe.engines(kind)))]
        if engine is not None:
            bits = [bits[list(probe.engines(kind)).index(engine)]]
        # Where the host did not see which engine it was, any of the right kind will do.
        used = iter(each.detail for each in records if each.kind == TraceKind.JOB_STARTED)
        events = [(TraceKind.COMMAND_STARTED, done.sequence, done.opcode)]
        for record_number in jobs:
            bit = next(used, bits[0])
            bit = bit if bit in bits else bits[0]
            events += [(TraceKind.JOB_STARTED, bit, record_number), (TraceKind.JOB_ENDED, bit, 0)]
        events.append((TraceKind.COMMAND_ENDED, done.sequence, done.status))
        kinds = [each for each in TraceKind if each not in (TraceKind.WAIT, TraceKind.FAULT)]
        self.expect(what, records, kinds, [_line(*each, done.correlation_id) for each in events])
        fault = probe.raw.fault()
        line = _line(TraceKind.FAULT, fault.cause, fault.action, done.correlation_id)
        self.expect(f"the faults in {what}", records, [TraceKind.FAULT], [line] * is_fault)


@case("TRACE-004")
def commands_of_every_queue(probe: NpuProbe) -> None:
    """Run a NOP, a refused command and each kind of job, on every queue at once."""
    lanes, trace = make_lanes(probe, contexts=2), _Trace(probe)
    rounds = [("dma", (), [NOP] * len(lanes)), ("dma", (), [UNKNOWN] * len(lanes))]
    for kind, jobs, specs in (
        *rounds,
        *((kind, (0,), [lane.work(kind, 1) for lane in lanes]) for kind in engine_counts(probe)),
    ):
        names = [
            lane.submit(spec, correlation_id=0xFEDC_BA00 + lane.index)
            for lane, spec in zip(lanes, specs, strict=True)
        ]
        for lane, name in zip(lanes, names, strict=True):
            trace.expect_command(lane, name, kind, jobs)


@case("TRACE-004")
def jobs_of_every_engine(probe: NpuProbe) -> None:
    """Keep every engine busy at once, and see which has each queue's job."""
    pairs, trace = share_out(probe, make_lanes(probe)), _Trace(probe)
    for job in [start(lane, kind, "late", 300_000) for lane, kind in pairs]:
        trace.expect_command(job.lane, job.name, job.kind, (0,), engine=job.engine)


@case("TRACE-004", features=Feature.COMMAND_BUFFERS)
def jobs_of_a_call(probe: NpuProbe) -> None:
    """Call a NOP, a fill and a loop over another fill, then run a fill outside a call."""
    lane, trace = make_lane(probe), _Trace(probe)
    loop = command(Opcode.LOOP, iterations=2, body_records=1)
    call = lane.call(NOP, lane.fill(1), loop, lane.fill(2))
    trace.expect_command(lane, lane.submit(call), jobs=(2, 4, 5))
    trace.expect_command(lane, lane.submit(lane.fill(3)), jobs=(0,))


@case("TRACE-004")
def failed_job_and_bad_doorbell(probe: NpuProbe) -> None:
    """Fail a fill, submit to its quarantined queue, and ring a bad doorbell on another."""
    (lane, other), trace = make_lanes(probe, 2, contexts=2), _Trace(probe)
    probe.play(IommuUnmap(lane.buffer))
    trace.expect_command(lane, lane.submit(lane.fill(1)), jobs=(0,), is_fault=True)
    trace.expect_command(lane, lane.submit(NOP))
    trace.expect_command(other, other.submit(NOP))
    ring_bad_doorbell(other)
    probe.run(RESPONSE_CYCLES)
    # RING-012 lets the device judge the same value afresh.
    first = [each for each in trace.take(other) if each.kind == TraceKind.FAULT][:1]
    line = _line(TraceKind.FAULT, FaultCause.BAD_DOORBELL, RecoveryAction.QUARANTINE_QUEUE, 0)
    trace.expect("the trace of a bad doorbell", first, [TraceKind.FAULT], [line])


@case("TRACE-004")
def timed_out_and_stuck_jobs(probe: NpuProbe) -> None:
    """Hang a job on each kind of engine until its deadline, then make a channel stick."""
    lane, trace = make_lane(probe), _Trace(probe)
    for kind in engine_counts(probe):
        job = start(lane, kind, "hang", deadline_cycles=SHORT_DEADLINE_CYCLES)
        trace.expect_command(lane, job.name, kind, (0,), engine=job.engine, is_fault=True)
        lane.reset()
    epoch = probe.raw.epoch
    start(lane, "dma", "stuck", deadline_cycles=SHORT_DEADLINE_CYCLES)
    with probe.preparing():
        await_next_epoch(probe, epoch)
        fault = probe.raw.fault()
        probe.equal("the fault's cause", fault.cause, FaultCause.ENGINE_STUCK)
    line = _line(TraceKind.FAULT, fault.cause, fault.action, fault.descriptor.correlation_id)
    trace.expect("the trace of a stuck engine", trace.take(lane), [TraceKind.FAULT], [line])


@case("TRACE-004", features=Feature.CANCEL)
def cancelled_job(probe: NpuProbe) -> None:
    """Cancel a long fill from another queue."""
    (lane, other), trace = make_lanes(probe, 2), _Trace(probe)
    job = start_long(lane)
    trace.expect_command(other, other.submit(cancel(probe, job.name)))
    trace.expect_command(lane, job.name, jobs=(0,), engine=job.engine)


@case("TRACE-004", features=Feature.TOKENS)
def timed_out_wait(probe: NpuProbe) -> None:
    """Wait on a token until a short deadline."""
    lane, trace = make_lane(probe), _Trace(probe)
    wait = begin_wait(lane, probe.token(lane.context), SHORT_DEADLINE_CYCLES)
    trace.expect_command(lane, wait.name, is_fault=True)


def _expect_wait(trace: _Trace, lane: Lane, reason: WaitReason) -> None:
    """A wait lasts until the queue's next record, so it must be the latest."""
    probe = lane.probe

    def is_shown() -> bool:
        return probe.queue_status(lane.queue).wait_reason == reason

    def latest() -> str:
        for record in trace.of(lane)[-1:]:
            is_wait = record.kind == TraceKind.WAIT
            detail = f" for {name_of(WaitReason, record.detail)}, value {record.value}" * is_wait
            return TraceKind(record.kind).name + detail
        return "none"

    with probe.preparing():
        probe.check(probe.run_until(is_shown, 2 * RESPONSE_CYCLES), f"{reason.name} shown", "not")
    expected = f"WAIT for {reason.name}, value 0"
    if not probe.run_until(lambda: latest() == expected, RESPONSE_CYCLES, polls=8):
        if not is_shown():
            probe.skip("a wait ended too soon to be seen in the trace")
        probe.equal(f"the latest record of queue {lane.index}", latest(), expected)


@case("TRACE-007")
def waits_for_a_slot_and_a_job(probe: NpuProbe) -> None:
    """Submit a command with the completion ring full, and start a long fill on another queue."""
    (lane, other), trace = make_lanes(probe, 2, completion_entries=2), _Trace(probe)
    probe.doorbell(lane.queue, "consumed", hold=True)
    for _ in range(3):
        lane.submit(NOP)
    _expect_wait(trace, lane, WaitReason.COMPLETION_SLOT)
    start_long(other)
    _expect_wait(trace, other, WaitReason.ENGINE_JOB)


@case("TRACE-007")
def waits_for_engines(probe: NpuProbe) -> None:
    """Keep every engine of a kind busy, and submit one more job."""
    lanes, trace = make_lanes(probe), _Trace(probe)
    reasons = {"dma": WaitReason.DMA_CHANNEL, "core": WaitReason.COMPUTE_CORE}
    for kind in engine_counts(probe):
        jobs, last = occupy(probe, lanes[:-1], kind, FOREVER_CYCLES), lanes[-1]
        last.submit(last.work(kind, 1))
        _expect_wait(trace, last, reasons[kind])
        for job in jobs:
            job.lane.reset()
        probe.wait(last.queue)


@case("TRACE-007", features=Feature.TOKENS)
def wait_for_a_token(probe: NpuProbe) -> None:
    """Wait on a token twice, with a queue reset between."""
    lane, trace = make_lane(probe), _Trace(probe)
    token = probe.token(lane.context)
    for _ in range(2):
        begin_wait(lane, token, FOREVER_CYCLES)
        _expect_wait(trace, lane, WaitReason.TOKEN)
        lane.reset()
        trace.take(lane)


@case("TRACE-007", features=Feature.SUSPEND)
def wait_for_resume(probe: NpuProbe) -> None:
    """Submit a command to a suspended device."""
    lane, trace = make_lane(probe), _Trace(probe)
    with probe.preparing():
        probe.play(SuspendDevice())
    lane.submit(NOP)
    _expect_wait(trace, lane, WaitReason.RESUME)
