"""Checks that the trace tells of each command, job and fault, and of nothing that did not happen.

`lost` does not say what was dropped. So each event that is missing must be paid for by a loss
of its own, counted while its command was in hand.

A record of something that must not happen is often the first sign of a graver fault. So it is held
against the device until the next completion, a reset or the end, so that the others can name that.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from ringcheck.checks.deadlines import Deadline
from ringcheck.checks.differences import differences
from ringcheck.checks.reporter import Breach
from ringcheck.targets.npu.engine_kinds import ENGINE_BITS
from ringcheck.targets.npu.monitors.device import DeviceModel, JobModel, QueueModel
from ringcheck.targets.npu.monitors.execution import Execution
from ringcheck.targets.npu.monitors.status_page import FaultFields
from ringcheck.targets.npu.monitors.trace_ring import RecordRing
from ringcheck.text import named
from ringcheck_protocol.constants import RESPONSE_CYCLES, Status
from ringcheck_protocol.control import NO_QUEUE, FaultCause, RecoveryAction
from ringcheck_protocol.rings import Completion, Descriptor
from ringcheck_protocol.trace import TraceKind

_STARTED, _ENDED = int(TraceKind.COMMAND_STARTED), int(TraceKind.COMMAND_ENDED)
_JOB_STARTED, _JOB_ENDED = int(TraceKind.JOB_STARTED), int(TraceKind.JOB_ENDED)
_FAULT = int(TraceKind.FAULT)
_FIELDS = ("detail", "correlation_id", "value")
_REMEMBERED_FAULTS = 32


class Told(NamedTuple):
    """A fault, as far as both the fault record and the trace show it."""

    cause: int
    action: int
    queue: int

    def __str__(self) -> str:
        place = "" if self.queue == NO_QUEUE else f" in queue {self.queue}"
        return f"{named(FaultCause, self.cause)}, {named(RecoveryAction, self.action)}{place}"


class _Held(NamedTuple):
    cycle: int
    expected: str
    observed: str
    pc: int
    fields: tuple[str, ...]


class EventCheck:
    def __init__(self, device: DeviceModel) -> None:
        self._device = device
        self.is_stopping = False
        """A request to stop tracing is pending."""
        self._ring: RecordRing | None = None
        self._from_cycle = 0  # Some ring has been live ever since.
        self._spare_losses = 0
        self._held: _Held | None = None
        # Faults that only one of the two has shown so far, since which cycle. Either may be first.
        self._untraced: list[tuple[Told, int]] = []
        self._unrecorded: list[tuple[Told, int]] = []
        self._perhaps_lost: deque[Told] = deque(maxlen=_REMEMBERED_FAULTS)
        device.deadlines.add_source(self._deadlines)

    def switch(self, ring: RecordRing | None) -> None:
        """The reply to a SET_TRACE."""
        if self._ring is None:
            self._from_cycle = self._device.machine.now
        self._ring = ring
        if ring is None:
            self._excuse_faults()

    def reset(self) -> None:
        self.switch(None)
        self.is_stopping, self._spare_losses, self._held = False, 0, None
        self._unrecorded.clear()

    def on_loss(self) -> None:
        self._device.epoch.trace_losses += 1
        self._spare_losses += 1
        self._excuse_faults()

    def on_record(self, fields: tuple[int, ...], pc: int) -> None:
        """The fields of a `TraceRecord`."""
        try:
            self._check_record(*fields[1:])
        except Breach as breach:
            if breach.requirement != "TRACE-004":
                raise
            if self._held is None:
                now = self._device.machine.now
                self._held = _Held(now, breach.expected, breach.observed, pc, breach.fields)

    def _check_record(
        self, kind: int, index: int, detail: int, correlation_id: int, value: int
    ) -> None:
        if not _STARTED <= kind <= _JOB_ENDED:
            if kind == _FAULT:
                self._on_traced_fault(Told(detail, value, index), correlation_id)
            return
        queue = self._device.epoch.queues.get(index)
        if queue is not None and queue.context.is_void:
            return
        if queue is None or (fetch := queue.fetches.get(queue.completed)) is None:
            expected = f"no {TraceKind(kind).name} record, since queue {index} has taken nothing"
            raise Breach("TRACE-004", expected, "one", field="idle queue")
        story, execution = fetch.story, queue.execution
        if story.traced_status is not None or (kind == _STARTED and story.is_begun):
            raise _out_of_turn(queue, kind, "its first" if kind == _STARTED else "COMMAND_ENDED")
        descriptor = execution.descriptor if execution else Descriptor.unpack(fetch.data)
        own_detail, own_value = detail, 0
        if kind == _STARTED:
            if queue.epoch.must_stay_suspended():
                expected = f"{queue}: not started while the device is suspended"
                raise Breach("POWER-004", expected, "a COMMAND_STARTED record", field="trace")
            own_detail, own_value = queue.sequence(queue.completed), descriptor.command[0]
        elif kind == _ENDED:
            own_detail, own_value = queue.sequence(queue.completed), value
            story.traced_status = value
        elif kind == _JOB_STARTED and detail in story.job_starts:
            own_value = story.job_starts.pop(detail)
        elif kind == _JOB_ENDED and detail in story.job_ends:
            story.job_ends.remove(detail)
        else:
            expected = f"{queue}: {TraceKind(kind).name} once for each job, when it has done so"
            raise Breach(
                "TRACE-004", expected, f"one for engine {detail}", field=TraceKind(kind).name
            )
        story.is_begun = True
        story.untraced -= 1
        own = (own_detail, descriptor.correlation_id, own_value)
        observed = (detail, correlation_id, value)
        if observed != own:
            is_loose = fetch.is_torn or (execution is not None and execution.is_loose)
            if detail != own_detail or not is_loose:
                subject = f"the {TraceKind(kind).name} record of {queue}"
                raise differences("TRACE-004", subject, _FIELDS, own, observed)

    def job_started(self, job: JobModel, execution: Execution) -> None:
        story = execution.fetch.story
        story.job_starts[ENGINE_BITS[job.engine]] = execution.walk.records
        story.untraced += 1

    def job_ended(self, job: JobModel, execution: Execution) -> None:
        story = execution.fetch.story
        story.job_ends.append(ENGINE_BITS[job.engine])
        story.untraced += 1

    def command_ended(self, execution: Execution, done: Completion) -> None:
        self.report_held()
        queue, story = execution.queue, execution.fetch.story
        if story.traced_status not in (None, done.status):
            expected = f"{queue}: COMMAND_ENDED with {named(Status, done.status)}"
            raise Breach(
                "TRACE-004", expected, named(Status, story.traced_status or 0), field="status"
            )
        if self._ring is None or self.is_stopping:
            return
        missing = story.untraced if story.cycle > self._from_cycle else story.traced_status is None
        if not missing:
            return
        losses = min(self._spare_losses, queue.epoch.trace_losses - story.losses_before)
        if missing > losses:
            expected = f"{queue}: each start and end traced or counted as lost by its completion"
            raise Breach(
                "TRACE-004",
                expected,
                f"{missing:,} not traced, and {losses:,} lost",
                field="missing record",
            )
        self._spare_losses -= missing

    def fault_recorded(self, fault: FaultFields) -> None:
        told = Told(fault.cause, fault.action, fault.queue)
        if fault.cause == FaultCause.COMMAND_REFUSED or _take(self._unrecorded, told):
            return
        if self._ring is None or self._ring.may_be_full or self.is_stopping:
            self._perhaps_lost.append(told)
        else:
            self._untraced.append((told, self._device.machine.now))

    def check_at_reset(self, is_own: bool) -> None:
        self.report_held()
        for told, _ in self._untraced if is_own else ():
            raise Breach(
                "TRACE-004", f"a FAULT record of {told} before the reset", "none", field="FAULT"
            )

    def report_held(self) -> None:
        if self._held is not None:
            cycle, expected, observed, pc, fields = self._held
            raise Breach("TRACE-004", expected, f"{observed}, at cycle {cycle:,}", pc, field=fields)

    def _on_traced_fault(self, told: Told, correlation_id: int) -> None:
        queue = self._device.epoch.queues.get(told.queue)
        own = 0 if told.queue == NO_QUEUE else correlation_id
        if queue is not None and (execution := queue.execution) is not None:
            story = execution.fetch.story
            if story.is_begun and story.traced_status is None and not execution.is_loose:
                own = execution.descriptor.correlation_id
        elif queue is not None and told.cause == FaultCause.BAD_DOORBELL:
            own = own if queue.fetches or queue.context.is_void else 0
        if correlation_id != own:
            subject = f"the FAULT record of {told}"
            raise differences("TRACE-004", subject, ["correlation_id"], [own], [correlation_id])
        if _take(self._untraced, told):
            return
        if told in self._perhaps_lost:
            self._perhaps_lost.remove(told)
        else:
            self._unrecorded.append((told, self._device.machine.now))

    def _excuse_faults(self) -> None:
        self._perhaps_lost.extend(told for told, _ in self._untraced)
        self._untraced.clear()

    def _deadlines(self) -> Iterator[Deadline]:
        if self._held is not None and self._device.machine.now > self._held.cycle + RESPONSE_CYCLES:
            self.report_held()
        for told, cycle in self._untraced:
            yield Deadline(cycle, RESPONSE_CYCLES, "TRACE-004", f"a FAULT record of {told}")
        for told, cycle in self._unrecorded:
            yield Deadline(cycle, RESPONSE_CYCLES, "TRACE-004", f"the traced fault of {told}")


def _take(faults: list[tuple[Told, int]], told: Told) -> bool:
    for position, (other, _) in enumerate(faults):
        if other == told:
            del faults[position]
            return True
    return False


def _out_of_turn(queue: QueueModel, kind: int, earlier: str) -> Breach:
    return Breach(
        "TRACE-004",
        f"{queue}: no {TraceKind(kind).name} after {earlier} record",
        "one",
        field="order",
    )
