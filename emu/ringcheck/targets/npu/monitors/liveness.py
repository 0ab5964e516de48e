"""Works out, from the state of the queues, what the device owes and by when.

A deadline is given only where every conforming device must act. Each is at least `RESPONSE_CYCLES`
from the event that starts it, so the heartbeat's timer always looks in time.
"""

from __future__ import annotations

from collections.abc import Iterator

from ringcheck.checks.deadlines import Deadline
from ringcheck.targets.npu.engine_kinds import CHANNELS, KIND_OF_OPCODE, KINDS, EngineKind
from ringcheck.targets.npu.monitors.device import DeviceModel, Phase, QueueModel
from ringcheck.targets.npu.monitors.execution import Execution
from ringcheck.targets.npu.monitors.outcomes import settle_if_idle
from ringcheck.targets.npu.reference.commands import Accepted
from ringcheck.targets.npu.reference.objects import Refusal
from ringcheck.text import named
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_RECORDS, RESPONSE_CYCLES, STALL_CYCLES
from ringcheck_protocol.control import QueueState, SchedulerState, WaitReason

CACHED_RECORD_CYCLES = 200
"""Allowed for each record, since a device that keeps a loop's body runs it with no reads."""

_ON_THE_STATUS_PAGE = ("STAT-004", "STAT-005", "STAT-006", "POWER-004")


class LivenessMonitor:
    def __init__(self, device: DeviceModel) -> None:
        self._device = device
        self._first_seen: dict[Deadline, int] = {}
        device.deadlines.add_source(self._lasting_deadlines)

    def _lasting_deadlines(self) -> Iterator[Deadline]:
        """The status page may run ahead of a completion, so one glimpse of it proves nothing."""
        earlier, self._first_seen = self._first_seen, {}
        for deadline in self._deadlines():
            if deadline.requirement in _ON_THE_STATUS_PAGE:
                cycle = self._first_seen[deadline] = earlier.get(deadline, self._device.machine.now)
                deadline = deadline._replace(start_cycle=cycle)
            yield deadline

    def _deadlines(self) -> Iterator[Deadline]:
        device, epoch = self._device, self._device.epoch
        if device.phase is not Phase.RUNNING or any(j.is_stuck for j in device.jobs.values()):
            return
        settle_if_idle(epoch, device.machine.now)
        for queue in epoch.queues.values():
            execution = queue.execution
            if queue.is_dropping or queue.context.is_void:
                continue
            if execution is None:
                yield from self._between_commands(queue)
            elif not execution.is_loose:
                yield from self._for_jobs(execution)
                yield from self._for_step(execution)
            if execution is not None and (execution.is_loose or execution.may_lag()):
                yield from self._for_unknown_step(execution)
        if not any(context.is_void for context in epoch.contexts.values()):
            yield from self._for_status_page()

    def _between_commands(self, queue: QueueModel) -> Iterator[Deadline]:
        epoch = queue.epoch
        if _is_ready(queue):
            if epoch.table.is_suspended:
                if not epoch.is_resuming:
                    opcode = None if queue.fetches else 0
                    yield from self._for_entry(queue, {WaitReason.RESUME}, opcode)
                return
            start = max(queue.turn_cycle, epoch.step_cycle)
            yield Deadline(start, RESPONSE_CYCLES, _stall_rule(queue), f"{queue}: a start", "start")
        elif queue.completed == max(queue.rung, queue.submitted_at_most):
            yield from self._for_entry(queue, {WaitReason.NOTHING}, 0)
        elif queue.completed < queue.submitted and not queue.may_have_slot():
            opcode = None if queue.fetches else 0
            yield from self._for_entry(queue, {WaitReason.COMPLETION_SLOT}, opcode)

    def _for_jobs(self, execution: Execution) -> Iterator[Deadline]:
        deadline_cycles, queue = execution.descriptor.deadline_cycles, execution.queue
        for job in execution.jobs:
            expected = f"{queue}: a stop of its job on {job.engine}"
            if execution.has_failed:
                start = max([execution.job_end_cycle, *execution.silent.values()])
                yield Deadline(start, RESPONSE_CYCLES, "FAULT-002", expected)
            if job.latest_timeout_cycle is None or not execution.is_timed():
                continue
            start, requirement = job.start_cycle, "WDOG-001"
            if not deadline_cycles and job.hung_cycle is not None:
                start, requirement = job.hung_cycle, "WDOG-002"
            cycles = job.latest_timeout_cycle - start + RESPONSE_CYCLES
            yield Deadline(start, cycles, requirement, expected)

    def _for_unknown_step(self, execution: Execution) -> Iterator[Deadline]:
        """It was rewritten, or may be at a wait. Wherever it is, it is owed one completion."""
        queue, epoch = execution.queue, execution.queue.epoch
        if not (execution.is_timed() and queue.has_slot()):
            return
        timeout_cycles = max(execution.longest_deadline_cycles(), 2 * STALL_CYCLES)
        job_cycles = timeout_cycles * epoch.slowest_throttle + RESPONSE_CYCLES
        for job in execution.jobs:
            if job.hung_cycle is not None:
                expected = f"{queue}: a stop of its job on {job.engine}"
                yield Deadline(job.hung_cycle, job_cycles, "WDOG-002", expected)
        others = [other for other in epoch.executions() if other is not execution]
        is_void = any(context.is_void for context in epoch.contexts.values())
        if self._device.jobs or is_void or any(other.silent for other in others):
            return  # It may be waiting for an engine.
        cycles = timeout_cycles + RESPONSE_CYCLES
        if execution.silent:
            cycles += job_cycles  # To notice that its job has ended, and then for a wait.
        # It may run cached records before and after a wait, and so may those that it waits for.
        cycles += (1 + len(others)) * MAX_RECORDS * CACHED_RECORD_CYCLES
        start = max(epoch.step_cycle, epoch.engine_cycle, epoch.object_cycle)
        start = max(start, *(member.turn_cycle for member in execution.context.queues))
        yield Deadline(start, cycles, "RING-002", f"{queue}: a completion")

    def _for_step(self, execution: Execution) -> Iterator[Deadline]:
        queue, step = execution.queue, execution.walk.step
        epoch = queue.epoch
        if not queue.has_slot() and execution.job_record is None:
            return
        if execution.is_cancelled():
            requirement = "CANCEL-001" if execution.is_barred else "CANCEL-002"
            start = max(queue.turn_cycle, epoch.step_cycle * execution.is_barred)
            yield Deadline(start, RESPONSE_CYCLES, requirement, f"{queue}: CANCELLED")
            return
        if execution.may_lag() or (execution.silent and not execution.is_timed()):
            return
        work = step.work if isinstance(step, Accepted) and not execution.awaits_job else None
        if execution.is_barred or execution.is_halted or execution.has_failed:
            work = None
        kind = KIND_OF_OPCODE[work.opcode] if work else CHANNELS
        reasons = {kind.wait_reason} if work else set()
        opcode = None if execution.bodies else execution.descriptor.command[0]
        if execution.jobs:
            if execution.is_certain() and not execution.silent:
                yield from self._for_entry(queue, reasons | {WaitReason.ENGINE_JOB}, opcode)
            return
        if execution.wait_in_hand() is not None and not execution.is_halted:
            yield from self._for_wait(execution)
            return

        requirement, expected = execution.lost_under or "SCHED-001", "a completion"
        waits = execution.passed_waits()
        timelines = [epoch.tokens[wait.token] for wait in waits if wait.token in epoch.tokens]
        released = [timeline.settled_cycle for timeline in timelines]
        start = max(queue.turn_cycle, epoch.step_cycle, *released)
        if execution.exits:
            start = max(start, epoch.object_cycle)
        is_shown_waiting = self._device.status.entry(queue.index).wait_reason == WaitReason.TOKEN
        if is_shown_waiting and not execution.lost_under:
            requirement = "TOKEN-003"  # A wrap nearby says nothing of why it still waits.
        if work is not None:
            free_cycle = self._free_engine_cycle(kind)
            if free_cycle is None:
                if execution.is_certain() and not execution.silent:
                    yield from self._for_entry(queue, reasons, work.opcode)
                return
            start, expected = max(start, free_cycle), "the start of its job"
            if not is_shown_waiting and self._has_only_lost_engines(kind):
                requirement = "ENG-005"
        if (blind_cycle := max(execution.silent.values(), default=0)) > start:
            start, requirement = blind_cycle, "WDOG-004"
        records = execution.walk.records - (execution.job_record or 0)
        event = step.at_fault() if isinstance(step, Refusal) else "job" if work else "completion"
        cycles = RESPONSE_CYCLES + records * CACHED_RECORD_CYCLES
        yield Deadline(start, cycles, requirement, f"{queue}: {expected}", event)

    def _for_wait(self, execution: Execution) -> Iterator[Deadline]:
        queue, context = execution.queue, execution.context
        if execution.is_certain() and not execution.silent:
            yield from self._for_entry(queue, {WaitReason.TOKEN}, Opcode.TOKEN_WAIT)
        if not execution.is_timed():
            return
        expected = f"{queue}: DEPENDENCY_TIMEOUT"
        if deadline_cycles := execution.descriptor.deadline_cycles:
            start = _latest_step(queue)
            yield Deadline(start, deadline_cycles + RESPONSE_CYCLES, "WDOG-005", expected)
        elif all(map(_is_quiet, context.queues)):
            start = max(queue.epoch.object_cycle, *map(_latest_step, context.queues))
            yield Deadline(start, STALL_CYCLES + RESPONSE_CYCLES, "WDOG-006", expected)

    def _has_only_lost_engines(self, kind: EngineKind) -> bool:
        """Whether the last job of each free engine of this kind failed or was stopped."""
        device, epoch = self._device, self._device.epoch
        taken = sum(name.startswith(kind.name) for name in {*device.jobs, *epoch.lost_engines})
        return taken >= kind.offered(epoch.table.capabilities)

    def _free_engine_cycle(self, kind: EngineKind) -> int | None:
        """Since when the device must know that an engine of this kind is free, if one is."""
        device, epoch = self._device, self._device.epoch
        is_void = any(context.is_void for context in epoch.contexts.values())
        if is_void or any(e.is_loose and e.silent for e in epoch.executions()):
            return None  # No known deadline says when the device must look at a silent engine.
        free = kind.offered(epoch.table.capabilities)
        free -= sum(engine.startswith(kind.name) for engine in device.jobs)
        if free <= 0:
            return None
        blind = [
            cycle
            for execution in epoch.executions()
            for engine, cycle in execution.silent.items()
            if engine.startswith(kind.name) and engine not in device.jobs
        ]
        return max(epoch.engine_cycle, min(blind) if len(blind) >= free else 0)

    def _for_entry(
        self, queue: QueueModel, reasons: set[WaitReason], opcode: int | None
    ) -> Iterator[Deadline]:
        entry = self._device.status.entry(queue.index)
        start = _latest_step(queue)
        if entry.wait_reason not in reasons or opcode not in (None, entry.opcode):
            expected = " or ".join(sorted(reason.name for reason in reasons))
            if opcode is not None:
                expected += f" and opcode {named(Opcode, opcode)}"
            shown = f"{named(WaitReason, entry.wait_reason)} and {named(Opcode, entry.opcode)}"
            expected = f"the status of queue {queue.index} going from {shown} to {expected}"
            requirement = "POWER-004" if WaitReason.RESUME in reasons else "STAT-004"
            yield Deadline(start, RESPONSE_CYCLES, requirement, expected)
        if queue.is_quarantined and entry.state != QueueState.QUARANTINED:
            yield Deadline(
                start, RESPONSE_CYCLES, "RING-010", f"queue {queue.index} shown QUARANTINED"
            )

    def _for_status_page(self) -> Iterator[Deadline]:
        device, epoch = self._device, self._device.epoch
        queues = epoch.queues.values()
        if any(queue.is_dropping for queue in queues):
            return
        start = max(epoch.engine_cycle, epoch.object_cycle, epoch.step_cycle)
        unsure = {engine for execution in epoch.executions() for engine in execution.silent}
        unsure.update(engine for engine, job in device.jobs.items() if job.context_id == 0)
        for kind in KINDS:
            prefix, name = kind.name, f"busy_{kind.field}"
            busy, ignored = _bits(prefix, set(device.jobs)), _bits(prefix, unsure)
            if ((shown := device.status.field(name)) ^ busy) & ~ignored:
                expected = f"{name} going from {shown:#x} to {busy:#x}"
                yield Deadline(start, RESPONSE_CYCLES, "STAT-005", expected, name)

        if epoch.table.is_suspended:
            return
        state = SchedulerState.IDLE
        if any(queue.completed < queue.submitted for queue in queues):
            state = SchedulerState.BUSY
        elif any(queue.completed < max(queue.rung, queue.submitted_at_most) for queue in queues):
            return
        if (shown := device.status.field("scheduler_state")) != state:
            start = max([start, *(queue.turn_cycle for queue in queues)])
            expected = f"scheduler_state going from {named(SchedulerState, shown)} to {state.name}"
            yield Deadline(start, RESPONSE_CYCLES, "STAT-006", expected)


def _is_ready(queue: QueueModel) -> bool:
    return queue.execution is None and queue.completed < queue.rung and queue.has_slot()


def _special_rules(queue: QueueModel) -> set[str]:
    """Those whose own condition the device has met on this ready queue."""
    if queue.turn_cycle == queue.epoch.resume_cycle and not queue.is_quarantined:
        return {"POWER-005"}
    if queue.completed == queue.submitted:
        return set()  # It has not read the doorbell, so what that holds cannot be the cause.
    if queue.is_quarantined:
        return {"FAULT-004"}
    conditions = {
        "RING-007": queue.submitted - queue.completed == queue.layout.descriptor_entries,
        "RING-008": queue.sequence(queue.submitted) < queue.sequence(queue.completed),
    }
    return {rule for rule, holds in conditions.items() if holds}


def _stall_rule(queue: QueueModel) -> str:
    """A special rule, if it is the only one that could explain every queue that is stalled."""
    rules = _special_rules(queue)
    for other in queue.epoch.queues.values() if rules else ():
        if _is_ready(other):
            rules &= _special_rules(other)
    return rules.pop() if len(rules) == 1 else "SCHED-001"


def _bits(prefix: str, engines: set[str]) -> int:
    return sum(
        1 << int(name.removeprefix(prefix) or 0) for name in engines if name.startswith(prefix)
    )


def _latest_step(queue: QueueModel) -> int:
    """No earlier than the cycle at which the queue came to wait as it does now."""
    cycles, execution = [queue.turn_cycle], queue.execution
    if execution is not None and execution.bodies:
        cycles += [queue.epoch.record_cycle, *execution.silent.values()]
    return max(cycles)


def _is_quiet(queue: QueueModel) -> bool:
    execution = queue.execution
    if execution is None:
        is_empty = queue.completed == max(queue.rung, queue.submitted_at_most)
        return is_empty or not queue.may_have_slot()
    return execution.wait_in_hand() is not None and execution.is_certain()
