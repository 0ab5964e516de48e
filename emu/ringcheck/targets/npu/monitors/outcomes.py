"""Decides whether a command may start a job now, or end with the result that it reports."""

from __future__ import annotations

from ringcheck.checks.reporter import Breach
from ringcheck.targets.npu.engine_kinds import CORES, KIND_OF_OPCODE
from ringcheck.targets.npu.monitors.device import Epoch
from ringcheck.targets.npu.monitors.execution import Execution, note_quiet
from ringcheck.targets.npu.reference.commands import ASYNC, HEADER_BYTES, Accepted
from ringcheck.targets.npu.reference.objects import Refusal
from ringcheck.targets.npu.reference.streams import STREAM_OPCODES
from ringcheck.targets.npu.reference.tokens import crosses_wrap, has_reached
from ringcheck.targets.npu.reference.work import Work
from ringcheck.text import named
from ringcheck_protocol.commands import Counter, Opcode, ReadCounter, TokenWait
from ringcheck_protocol.constants import RESPONSE_CYCLES, STALL_CYCLES, Status
from ringcheck_protocol.rings import Completion

REFUSALS = range(Status.STALE_EPOCH, Status.LIMIT_EXCEEDED + 1)
ENGINE_FAILURES = (Status.ENGINE_ERROR, Status.ENGINE_TIMEOUT)

_FALSE_REFUSALS: dict[tuple[int, int], str] = {
    (opcode, status): requirement
    for opcodes, requirements in (
        ((Opcode.COPY, Opcode.FILL), {Status.OUT_OF_RANGE: "DMA-005", Status.OVERLAP: "DMA-006"}),
        (
            [opcode for opcode, kind in KIND_OF_OPCODE.items() if kind is CORES],
            {Status.OUT_OF_RANGE: "COMP-008", Status.OVERLAP: "COMP-009"},
        ),
        ((Opcode.PICTURE,), dict.fromkeys((Status.OUT_OF_RANGE, Status.OVERLAP), "VISION-003")),
        ((Opcode.RESAMPLE,), dict.fromkeys((Status.OUT_OF_RANGE, Status.OVERLAP), "AUDIO-003")),
        (STREAM_OPCODES, {Status.BAD_ARGUMENT: "DECODE-002", Status.OUT_OF_RANGE: "DECODE-003"}),
        (STREAM_OPCODES, {Status.MISALIGNED: "DECODE-001"}),
        ((Opcode.CALL,), {Status.LIMIT_EXCEEDED: "CALL-006"}),
    )
    for opcode in opcodes
    for status, requirement in requirements.items()
}
_STATUS_DUE = {
    "CANCEL-001": Status.CANCELLED,
    "CANCEL-002": Status.CANCELLED,
    "ECC-001": Status.ENGINE_ERROR,
    "FAULT-004": Status.QUARANTINED,
    "WDOG-001": Status.ENGINE_TIMEOUT,
    "WDOG-002": Status.ENGINE_TIMEOUT,
}


def check_outcome(execution: Execution, done: Completion, started_cycle: int, now: int) -> None:
    """Also settles the signals on the command's trail."""
    status, trail = done.status, execution.trail
    if execution.is_loose:
        execution.settle(0, len(trail), now)
        for cancel in execution.cancels():
            cancel.cancel_values |= {0, 1}
        return
    if status == Status.CANCELLED:
        _check_cancelled(execution, done)
    elif execution.is_cancelled():
        raise _wrong("CANCEL-001", execution, "CANCELLED", done)
    elif status == Status.QUARANTINED:
        if not execution.may_be_quarantined():
            requirement = "FAULT-004" if execution.queue.is_quarantined else "FAULT-003"
            raise _wrong(requirement, execution, _expected(execution)[1], done)
        _check_records(execution, done, 0, 0)
    elif execution.is_barred:
        raise _wrong("FAULT-004", execution, "QUARANTINED", done)
    elif status in execution.failures:
        _check_records(execution, done, execution.job_record or 0, execution.walk.records + 1)
    elif execution.has_failed:
        raise _wrong_failure(execution, done)
    elif status == Status.DEPENDENCY_TIMEOUT:
        _check_wait_timeout(execution, done, started_cycle, now)
    elif status == Status.OK and execution.walk.step is None and not execution.is_halted:
        _check_records(execution, done, execution.walk.records, execution.walk.records)
    elif not any(refusal.allows(status) for refusal in execution.exits.get(done.records, ())):
        raise _wrong_status(execution, done)
    _check_value(execution, done, now)

    if trail:
        reached = sum(record < done.records for record, _ in trail)
        at_record = sum(record == done.records for record, _ in trail)
        if status in (Status.OK, Status.LIMIT_EXCEEDED):
            execution.settle(reached + at_record, 0, now)
        elif status == Status.CANCELLED or status in ENGINE_FAILURES:
            execution.settle(0, reached + at_record, now)
        else:
            execution.settle(reached, 0, now)


def settle_if_idle(epoch: Epoch, now: int) -> None:
    """After so long without a visible step, the device has taken the invisible ones."""
    if now - epoch.step_cycle >= RESPONSE_CYCLES:
        while sum(e.settle_unblocked(epoch.step_cycle) for e in epoch.executions()):
            pass


def _due(execution: Execution, requirement: str) -> str | None:
    """The status that this requirement asks for, if any. What comes in its place is chance."""
    step = execution.walk.step
    if isinstance(step, Refusal) and requirement in (step.requirement, execution.lost_under):
        return step.at_fault()
    if requirement == "FAULT-002" and execution.has_failed:
        return "failed job"
    return _STATUS_DUE[requirement].name if requirement in _STATUS_DUE else None


def _wrong(requirement: str, execution: Execution, expected: str, done: Completion) -> Breach:
    due, observed = _due(execution, requirement), named(Status, done.status)
    if done.records:
        observed += f" after {done.records:,} records"
    return Breach(
        requirement,
        f"{execution.queue}: {expected}",
        observed,
        field=due or named(Status, done.status),
    )


def _expected(execution: Execution) -> tuple[str, str]:
    """The requirement that decides what comes next, and what that is."""
    walk = execution.walk
    step, place = walk.step, f" at record {walk.records:,}" if walk.records else ""
    if execution.is_halted:
        return "OBJ-008", "BAD_HANDLE (a buffer of the call was unmapped)"
    if isinstance(step, Refusal):
        return execution.lost_under or step.requirement, f"{step}{place}"
    if step is None:
        return "CMD-001", "OK"
    if step.work is not None:
        return "ENG-001", f"a job for its {step.command.opcode.name}{place}"
    if isinstance(step.command, TokenWait):
        wait = step.command
        requirement = _token_requirement(execution, wait, "TOKEN-002")
        return requirement, f"still waiting for token {wait.token:#x} to reach {wait.value}{place}"
    return "CALL-007", f"still at its {step.command.opcode.name}{place}"


def _token_requirement(execution: Execution, wait: TokenWait, otherwise: str) -> str:
    """TOKEN-004 if comparing without the wrap, in the wait or a signal, gives the wrong answer."""
    timeline, point = execution.queue.epoch.tokens[wait.token], wait.value
    is_due = timeline.has_reached(point)
    wraps = any(crosses_wrap(value, point) for value in timeline.possible()) or any(
        is_due != has_reached(value, point) or is_due != (value >= point)
        for value in timeline.values_if_unwrapped
    )
    return "TOKEN-004" if wraps else otherwise


def _wrong_status(execution: Execution, done: Completion) -> Breach:
    requirement, expected = _expected(execution)
    step = execution.walk.step
    if done.status in ENGINE_FAILURES:
        requirement = "FAULT-002"
        if done.status == Status.ENGINE_TIMEOUT:
            too_early = "CLOCK-001" if execution.has_looked_overdue else "WDOG-003"
            requirement = "WDOG-004" if execution.silent else too_early
    elif isinstance(step, Refusal):
        if step.allows(done.status):
            requirement = "CALL-001"
    elif done.status != Status.OK:
        requirement = _FALSE_REFUSALS.get((done.opcode, done.status), "CMD-001")
    return _wrong(requirement, execution, expected, done)


def _wrong_failure(execution: Execution, done: Completion) -> Breach:
    failures = execution.failures
    expected = " or ".join(named(Status, status) for status in sorted(failures))
    if not failures:
        return _wrong("CANCEL-001", execution, "CANCELLED, since its job was stopped", done)
    if execution.has_read_corrupted_byte and done.status == Status.OK:
        return _wrong("ECC-001", execution, f"{expected}, since it read a corrupted byte", done)
    if execution.has_read_corrupt_stream and done.status == Status.OK:
        return _wrong("DECODE-004", execution, f"{expected}, since its stream is corrupt", done)
    if Status.ENGINE_ERROR in failures:
        return _wrong("WDOG-004" if execution.silent else "FAULT-002", execution, expected, done)
    requirement = "WDOG-001" if execution.descriptor.deadline_cycles else "WDOG-002"
    return _wrong(requirement, execution, expected, done)


def _check_records(execution: Execution, done: Completion, fewest: int, most: int) -> None:
    if not execution.bodies:
        most = 0
    if not fewest <= done.records <= most:
        count = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        raise Breach(
            "CALL-001", f"{execution.queue}: {count} records", f"{done.records:,}", field="records"
        )


def _check_cancelled(execution: Execution, done: Completion) -> None:
    if not execution.may_be_cancelled():
        expected = f"{_expected(execution)[1]}, since no CANCEL names it"
        raise _wrong("CANCEL-003", execution, expected, done)
    _check_records(execution, done, execution.job_record or 0, execution.walk.records + 1)
    cancels, queue = execution.cancels(), execution.queue
    is_explained = queue.completed in queue.cancelled or execution.context.is_unspecified
    for cancel in cancels:
        cancel.cancel_values.add(1)
        cancel.must_hit = len(cancels) == 1 and not is_explained


def _check_wait_timeout(
    execution: Execution, done: Completion, started_cycle: int, now: int
) -> None:
    passed = [step.command for record, step in execution.trail if record == done.records]
    wait = passed[0] if passed else None
    if wait is None and done.records == execution.walk.records:
        wait = execution.wait_in_hand()
    deadline_cycles = execution.descriptor.deadline_cycles
    requirement = "WDOG-005" if deadline_cycles else "WDOG-006"
    if not isinstance(wait, TokenWait):
        blamed, expected = _expected(execution)
        is_refused = isinstance(execution.walk.step, Refusal)
        raise _wrong(blamed if is_refused else requirement, execution, expected, done)

    epoch, context = execution.queue.epoch, execution.context
    note_quiet(context, now)
    settle_if_idle(epoch, now)
    if not execution.is_timed():
        return
    due_cycle = max(started_cycle, execution.job_end_cycle) + (deadline_cycles or STALL_CYCLES)
    timeline = epoch.tokens.get(wait.token)
    if (
        timeline is not None
        and not context.is_unspecified
        and timeline.has_reached(wait.value)
        and timeline.settled_cycle < due_cycle
    ):
        expected = f"OK, since token {wait.token:#x} had reached {wait.value} in time"
        raise _wrong(_token_requirement(execution, wait, "TOKEN-003"), execution, expected, done)
    if (now if deadline_cycles else execution.quiet_cycle) < due_cycle:
        expected = f"no timeout before cycle {due_cycle:,}"
        if not deadline_cycles:
            expected = f"no timeout until its context has been quiet for {STALL_CYCLES:,} cycles"
        raise _wrong(requirement, execution, expected, done)


def _check_value(execution: Execution, done: Completion, now: int) -> None:
    queue, value = execution.queue, done.value
    if done.status == Status.OK and done.opcode == Opcode.CANCEL:
        _check_cancel_value(execution, value, now)
    elif done.status == Status.OK and done.opcode == Opcode.READ_COUNTER:
        counter = ReadCounter.unpack(execution.descriptor.command, HEADER_BYTES).counter
        if counter == Counter.TIME:
            least, most = done.started, done.finished
        elif counter == Counter.QUEUE_COMMANDS:
            least = most = queue.completed
        else:
            kind = counter - Counter.CONTEXT_DMA_JOBS
            least, most = execution.counters_at_start[kind], execution.context.jobs_started[kind]
        is_comparable = counter != Counter.TIME or execution.is_timed()
        if is_comparable and (value - least) % 2**32 > (most - least) % 2**32:
            count = f"{least:,}" if least == most else f"{least:,} to {most:,}"
            requirement = "COUNT-001" if counter == Counter.TIME else "COUNT-002"
            raise Breach(
                requirement,
                f"{queue}: {Counter(counter).name} {count}",
                f"{value:,}",
                field=Counter(counter).name,
            )
    elif value:
        raise Breach("RING-004", f"{queue}: value 0", f"value {value:,}", field="value")


def _check_cancel_value(execution: Execution, value: int, now: int) -> None:
    cancel, allowed = execution.cancel, execution.cancel_values
    if cancel is not None:
        target = next(queue for queue in execution.context.queues if queue.handle == cancel.queue)
        count = target.count_of(cancel.sequence)
        is_itself = target is execution.queue and count == target.completed
        is_open = count < target.submitted_at_most and not is_itself
        allowed.add(int(is_open))
        if target.is_dropping:
            allowed.add(0)
        if execution.must_hit:
            allowed = {1}
        if is_open and value == 1:
            target.cancelled[count] = True
            if count == target.completed:
                target.turn_cycle = now
    if value not in allowed:
        expected = " or ".join(map(str, sorted(allowed)))
        requirement = "CANCEL-001" if 1 in allowed else "CANCEL-003"
        raise Breach(
            requirement,
            f"{execution.queue}: CANCEL returns {expected}",
            f"{value:,}",
            field="value",
        )


def accepted_job(execution: Execution, work: Work | None) -> Accepted:
    """The step that a job must be serving, if the command may start one now."""
    step = execution.walk.step
    is_ordered = isinstance(step, Accepted) and not step.flags & ASYNC
    if execution.is_cancelled():
        requirement = "CANCEL-001" if execution.is_barred else "CANCEL-002"
        expected = "no job, since it was cancelled"
    elif execution.is_barred:
        requirement, expected = "FAULT-004", "no job, since it is quarantined"
    elif execution.jobs and (execution.awaits_job or is_ordered):
        requirement = "CALL-007" if execution.bodies else "ENG-001"
        expected = "no job until the earlier ones have ended"
    elif execution.has_failed and (execution.awaits_job or is_ordered):
        requirement, expected = "FAULT-002", "no further job, since one has failed"
    elif step is None:
        requirement, expected = "ENG-002", "no further job"
    elif execution.is_halted or isinstance(step, Refusal) or step.work is None:
        requirement, expected = _expected(execution)
    else:
        return step
    raise Breach(
        requirement,
        f"{execution.queue}: {expected}",
        f"a job: {work or 'no operation'}",
        field=_due(execution, requirement) or "job",
    )
