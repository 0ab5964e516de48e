"""Checks each completion as its phase is written, and the host interrupt that follows."""

from __future__ import annotations

from ringcheck.checks.differences import differences
from ringcheck.checks.fences import require_fence
from ringcheck.checks.reporter import Breach
from ringcheck.targets.npu.monitors.device import DeviceModel, Phase, QueueModel
from ringcheck.targets.npu.monitors.doorbells import require_command
from ringcheck.targets.npu.monitors.execution import Execution, take_next
from ringcheck.targets.npu.monitors.outcomes import ENGINE_FAILURES, REFUSALS, check_outcome
from ringcheck.targets.npu.monitors.states import State, note_meetings
from ringcheck.targets.npu.monitors.status_page import FaultFields
from ringcheck.targets.npu.monitors.trace_events import EventCheck
from ringcheck.targets.npu.reference.objects import Refusal
from ringcheck.text import named
from ringcheck_models.events import HostInterrupted
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import STARVATION_BOUND, Status
from ringcheck_protocol.control import FaultCause, QueueState, RecoveryAction
from ringcheck_protocol.registers import TIMER_BASE, TimerRegisters
from ringcheck_protocol.rings import Completion, completion_phase, doorbell_value

PHASE_OFFSET = Completion.offset_of("phase")

_IDENTITY = (
    "sequence",
    "epoch",
    "queue_generation",
    "queue",
    "correlation_id",
    "opcode",
    "reserved0",
)
_QUARANTINING: dict[int, FaultCause] = {
    Status.ENGINE_ERROR: FaultCause.ENGINE_ERROR,
    Status.ENGINE_TIMEOUT: FaultCause.ENGINE_TIMEOUT,
    Status.DEPENDENCY_TIMEOUT: FaultCause.DEPENDENCY_TIMEOUT,
}
_OPCODES = frozenset(Opcode)


class CompletionMonitor:
    def __init__(self, device: DeviceModel, trace: EventCheck) -> None:
        self._device = device
        self._trace = trace
        device.reporter.listen(HostInterrupted, self._on_interrupt)

    def on_phase_store(self, queue: QueueModel, phase: int, fence: int) -> None:
        """A store to the next completion has covered its phase."""
        expected = completion_phase(queue.completed, queue.layout.completion_entries)
        if phase == expected:
            self._on_publication(queue, fence)
        elif queue.slot_fence in (None, fence):
            queue.slot_fence = fence  # Only the body: the host still sees an empty slot.
        else:
            raise Breach("RING-005", f"{queue}: phase {expected}", f"phase {phase}")

    def _on_publication(self, queue: QueueModel, fence: int) -> None:
        device, epoch = self._device, queue.epoch
        done = Completion.unpack(device.ddr.read(queue.slot_address, Completion.size_bytes))
        if queue.slot_fence is None:
            raise Breach(
                "RING-006",
                f"{queue}: the phase written last",
                "the phase written first",
                field="phase first",
            )
        if queue not in epoch.unannounced:
            epoch.unannounced.append(queue)
        device.publish("completion", "phase", queue.slot_fence, fence)
        requirement = "RING-002" if done.epoch == epoch.table.epoch else "EPOCH-007"
        execution = require_command(device, queue, requirement, "a completion")
        now = device.machine.now
        self._check_identity(execution, done)
        for job in execution.jobs:
            observed = f"{named(Status, done.status)} while {job.engine} still runs its job"
            requirement = "FAULT-006" if job.is_stuck else "ENG-004"
            raise Breach(requirement, f"{queue}: no completion yet", observed, field="completion")
        started_cycle, finished_cycle = self._check_times(execution, done, now)
        self._allow_pending_request(execution)
        check_outcome(execution, done, started_cycle, now)
        self._check_fault(execution, done)
        self._check_entry(execution, done)
        self._check_turn(execution, done)
        self._trace.command_ended(execution, done)
        self._note_states(execution, done)
        queue.context.active_cycle = max(queue.context.active_cycle, finished_cycle)
        self._retire(execution, done, now)

    def _check_identity(self, execution: Execution, done: Completion) -> None:
        queue, descriptor = execution.queue, execution.descriptor
        sequence, epoch = queue.sequence(queue.completed), queue.epoch.table.epoch
        echoed = (done.correlation_id, done.opcode)
        own = echoed if execution.is_loose else (descriptor.correlation_id, descriptor.command[0])
        expected = (sequence, epoch, queue.generation, queue.index, *own, 0)
        observed = (
            done.sequence,
            done.epoch,
            done.queue_generation,
            done.queue,
            *echoed,
            done.reserved0,
        )
        if observed != expected:
            raise differences("RING-004", str(queue), _IDENTITY, expected, observed)

    def _check_times(self, execution: Execution, done: Completion, now: int) -> tuple[int, int]:
        """Returns the cycles of `started` and `finished`."""
        queue = execution.queue
        rung_cycle = queue.rung_cycle()
        if not execution.is_timed():
            return rung_cycle, rung_cycle
        timer = self._device.machine.read_register(TIMER_BASE + TimerRegisters.NOW)
        started_cycle = now - (timer - done.started) % 2**32
        finished_cycle = now - (timer - done.finished) % 2**32
        if now - rung_cycle >= 2**32:
            return rung_cycle, finished_cycle
        if not rung_cycle <= started_cycle <= finished_cycle:
            earliest = (timer - now + rung_cycle) % 2**32
            raise Breach(
                "RING-004",
                f"{queue}: started and finished in order, from {earliest:,} to {timer:,}",
                f"started {done.started:,}, finished {done.finished:,}",
                field="times",
            )
        return started_cycle, finished_cycle

    def _allow_pending_request(self, execution: Execution) -> None:
        """A request takes effect some time before its reply."""
        epoch = execution.queue.epoch
        handle = epoch.requested_handle
        if handle not in execution.used:
            return
        epoch.was_requested_in_use = True
        steps = [(record, step.handles) for record, step in execution.trail]
        if (step := execution.walk.step) is not None and not isinstance(step, Refusal):
            steps.append((execution.walk.records, step.handles))
        refusal = gone(execution.cancel is not None)
        for record, handles in steps:
            if handle in handles:
                execution.exits.setdefault(record, set()).add(refusal)

    def _check_fault(self, execution: Execution, done: Completion) -> None:
        queue, status, fault = execution.queue, done.status, execution.queue.fault
        if status in REFUSALS:
            cause, action = FaultCause.COMMAND_REFUSED, RecoveryAction.FAIL_COMMAND
        elif status in _QUARANTINING:
            cause, action = _QUARANTINING[status], RecoveryAction.QUARANTINE_QUEUE
        elif fault is None or status == Status.CANCELLED or execution.is_loose:
            return
        else:
            observed = f"a record with the cause {named(FaultCause, fault.cause)}"
            expected = f"{queue}: no fault, since its status is {named(Status, status)}"
            raise Breach("FAULT-001", expected, observed, field="needless record")
        if execution.is_loose:
            return
        if fault is None:
            expected = f"{queue}: a {cause.name} record before its completion"
            raise Breach(
                "FAULT-001", expected, "no new record names this queue", field="missing record"
            )
        if status == Status.ENGINE_ERROR:
            causes = execution.error_causes
            cause = FaultCause(fault.cause) if fault.cause in causes else min(causes)
            if fault.cause != cause and FaultCause.MEMORY_ERROR in (cause, fault.cause):
                observed = named(FaultCause, fault.cause)
                raise Breach("ECC-002", f"{queue}: a fault with the cause {cause.name}", observed)
        if status in ENGINE_FAILURES:
            may_have_reset = queue.epoch.engine_resets > execution.engine_resets_at_start
            is_claimed = fault.action == RecoveryAction.RESET_ENGINE
            if execution.had_engine_reset or (may_have_reset and is_claimed):
                action = RecoveryAction.RESET_ENGINE
        guilty = (execution.context.share.context_id, queue.index, done.epoch, done.sequence)
        record = (cause, action, *guilty, status, execution.fetch.data)
        if fault != record:
            raise differences(
                "FAULT-001", f"the fault of {queue}", FaultFields._fields, record, fault
            )

    def _check_entry(self, execution: Execution, done: Completion) -> None:
        queue = execution.queue
        entry = self._device.status.entry(queue.index)
        had_fault = bool(execution.failures) or queue.fault is not None
        if done.status in _QUARANTINING:
            queue.is_quarantined = True
        elif execution.is_loose or (done.status == Status.CANCELLED and had_fault):
            queue.is_quarantined |= entry.state == QueueState.QUARANTINED
        if queue.is_dropping:
            return
        state = QueueState.QUARANTINED if queue.is_quarantined else QueueState.ACTIVE
        expected = (state, execution.context.share.context_id, queue.generation)
        if entry[:3] != expected:
            requirement = "STAT-002" if entry.state == state else "FAULT-003"
            subject = f"the status of queue {queue.index} after {named(Status, done.status)}"
            raise differences(requirement, subject, entry._fields[:3], expected, entry[:3])

    def _check_turn(self, execution: Execution, done: Completion) -> None:
        queue = execution.queue
        overtakes = queue.epoch.completions - queue.turn[-1]
        if overtakes <= STARVATION_BOUND * (done.records + 1) or not queue.has_slot():
            return
        has_waited = execution.job_record is not None or done.opcode == Opcode.TOKEN_WAIT
        if done.status == Status.OK and not (has_waited or execution.is_loose or execution.bodies):
            expected = f"{queue}: at most {STARVATION_BOUND} other completions before its own"
            raise Breach("SCHED-002", expected, f"{overtakes:,}")

    def _note_states(self, execution: Execution, done: Completion) -> None:
        states, step = self._device.states, execution.walk.step
        opcode = done.opcode if done.opcode in _OPCODES else 0
        detail = done.value if opcode == Opcode.CANCEL else done.records.bit_length()
        states.add((State.COMPLETION, opcode, done.status, detail))
        if done.status == Status.CANCELLED:
            note_meetings(
                self._device, State.COMPLETION, done.sequence < execution.queue.sequence(0)
            )
        if isinstance(step, Refusal) and done.records:
            states.add((State.RING, 0, step.status, len(execution.walk.frames)))
        if done.sequence == 0xFFFF:
            states.add((State.RING, 1))

    def _retire(self, execution: Execution, done: Completion, now: int) -> None:
        device, queue = self._device, execution.queue
        epoch = queue.epoch
        if done.status != Status.OK or execution.is_loose:
            abandon(execution)
        del queue.fetches[queue.completed]
        queue.cancelled.pop(queue.completed, None)
        queue.execution = queue.fault = None
        queue.completed += 1
        queue.submitted = max(queue.submitted, queue.completed)
        queue.rung = max(queue.rung, queue.completed)
        queue.slot_address, queue.slot_fence = queue.slot_of(queue.completed), None
        # A CONSUMED value that was past the latest completion may be judged again.
        caught_up = doorbell_value(epoch.table.epoch, queue.sequence(queue.completed))
        if device.consumed_registers[queue.index] == caught_up:
            queue.consumed_at_most = queue.completed
        if not queue.may_have_slot() and queue.completed < queue.submitted:
            device.states.add((State.RING, 2))
        epoch.completions += 1
        epoch.step_cycle = now
        queue.begin_turn(now)
        if execution.bodies or execution.is_loose:
            epoch.count_record_reads()
        take_next(device, queue)

    def _on_interrupt(self, event: HostInterrupted) -> None:
        device = self._device
        is_host, device.host_register = device.host_register is not None, None
        epoch = device.epoch
        if is_host or device.phase is not Phase.RUNNING or epoch.publication_fence is None:
            return
        between, fence = "a publication and its interrupt", device.machine.fence_count
        require_fence("RING-015", between, epoch.publication_fence, fence, "interrupt")
        epoch.publication_fence = None
        device.deadlines.met("interrupt")
        for queue in epoch.unannounced:
            expected = (queue.sequence(queue.completed - 1), queue.completed % 2**32)
            entry = device.status.entry(queue.index)
            if entry[5:] != expected and not queue.is_dropping and not queue.context.is_void:
                subject = f"the status of queue {queue.index}"
                raise differences("STAT-003", subject, entry._fields[5:], expected, entry[5:])
        epoch.unannounced.clear()


def gone(is_queue: bool) -> Refusal:
    """What a step gets for an object that a request has just destroyed, or a queue just reset."""
    alternative = Status.STALE_GENERATION if is_queue else None
    return Refusal(Status.BAD_HANDLE, "OBJ-002", "its object has gone", alternative)


def abandon(execution: Execution) -> None:
    """The command has ended early or was rewritten, and may have had some of its effects."""
    cancel = execution.cancel
    for target in execution.context.queues:
        if execution.is_loose:  # It may have been a CANCEL of any command.
            for count in range(target.completed, target.submitted_at_most):
                target.cancelled.setdefault(count, False)
        elif cancel is not None and target.handle == cancel.queue:
            count = target.count_of(cancel.sequence)
            if count < target.submitted_at_most:
                target.cancelled.setdefault(count, False)
    if execution.bodies and not isinstance(execution.walk.step, Refusal):
        execution.queue.epoch.forget_records()  # The device may have read ahead.
