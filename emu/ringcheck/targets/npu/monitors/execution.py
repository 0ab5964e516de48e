"""The command that a queue has in hand, and every place in it where the device may be.

Most records leave no trace on the bus. So the walk runs ahead to the next step that must show
(a job, or the completion) or must wait, and keeps what it passed in `trail`. The device is
somewhere on that trail, and the next job or completion says where.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ringcheck.targets.npu.monitors.device import (
    ContextState,
    DeviceModel,
    Fetch,
    JobModel,
    QueueModel,
    meets,
)
from ringcheck.targets.npu.reference.commands import ASYNC, HEADER_BYTES, Accepted
from ringcheck.targets.npu.reference.objects import Refusal
from ringcheck.targets.npu.reference.walk import Walk
from ringcheck_protocol.commands import Call, Cancel, Loop, Nop, TokenSignal, TokenWait
from ringcheck_protocol.constants import MAX_DEADLINE_CYCLES, STALL_CYCLES
from ringcheck_protocol.control import FaultCause
from ringcheck_protocol.rings import COMMAND_BYTES, Descriptor


class Passed(NamedTuple):
    record: int
    """Its number in the call, from 1; 0 for the descriptor's own command."""
    step: Accepted


class Execution:
    def __init__(self, device: DeviceModel, queue: QueueModel, fetch: Fetch) -> None:
        self._device = device
        self.queue = queue
        self.context = context = queue.context
        self.fetch = fetch
        self.descriptor = Descriptor.unpack(fetch.data)
        table = queue.epoch.table
        self.walk = Walk(table, context.share, queue.generation, self.descriptor, device.ddr)
        self.counters_at_start = tuple(context.jobs_started)
        self.engine_resets_at_start = queue.epoch.engine_resets

        self.is_barred = queue.is_quarantined or queue.cancelled.get(queue.completed, False)
        """It was cancelled or quarantined before it could start."""
        self.is_loose = False
        """The host broke HOST-006: any status will do, and any jobs within the context."""
        self.trail: list[Passed] = []
        self.exits: dict[int, set[Refusal]] = {}
        """The refusals that the device may have reached, by record."""
        self.used: set[int] = set()
        self.bodies: set[range] = set()
        self.lost_under: str | None = None
        """An object on its trail was destroyed, which this requirement forbids once accepted."""
        self.is_halted = False
        self._is_held = False
        self.signal_cycle = -1
        """No later than the doorbell of the latest signal that it has had to wait for."""

        self.jobs: list[JobModel] = []
        self.job_record: int | None = None
        """The record that started its latest job."""
        self.job_end_cycle = 0
        self.awaits_job = False
        self.failures: set[int] = set()
        """The engine failures that it may report."""
        self.error_causes: set[FaultCause] = set()
        """What it may record for ENGINE_ERROR."""
        self.has_read_corrupted_byte = False
        self.has_read_corrupt_stream = False
        self.has_failed = False
        """A job ended in ERROR or was stopped."""
        self.had_engine_reset = False
        self.has_looked_overdue = False
        """Throttling made a job outlast its limit in the chip's cycles."""
        self.silent: dict[str, int] = {}
        """Engines that ended without an interrupt, and the cycle by which the device must look."""
        self.quiet_cycle = 0
        """The latest cycle at which its context had been quiet for STALL_CYCLES."""

        self.cancel: Cancel | None = None
        self.cancel_values: set[int] = set()
        """What a CANCEL may return, as far as is known so far."""
        self.must_hit = False
        """Its target has completed with CANCELLED, which nothing else explains."""

    def run_ahead(self) -> bool:
        """Returns whether it passed a signal, which may let other queues run ahead."""
        walk, has_signalled = self.walk, False
        if self.is_barred or self.is_loose or self.is_halted:
            return False
        while not self.awaits_job and (step := walk.step) is not None:
            if isinstance(step, Refusal):
                self.exits.setdefault(walk.records, set()).add(step)
                break
            self.used.update(step.handles)
            command = step.command
            if step.work is not None:
                break
            if isinstance(command, Call):
                if not self._enter(walk.body_of(step)):
                    return True
            elif isinstance(command, Nop):
                if repeats := walk.skip_repeats():
                    reads = self.queue.epoch.record_reads
                    reads.allow(walk.frames[-1].position, HEADER_BYTES, repeats)
            elif not isinstance(command, Loop):
                if self.jobs or self.has_failed:
                    break
                if isinstance(command, TokenWait):
                    was_held, self._is_held = self._is_held, not self.may_be_satisfied(command)
                    if self._is_held:
                        break
                    if was_held and not self.context.is_unspecified:
                        self.signal_cycle = self._earliest_other_doorbell_cycle()
                    self.queue.begin_turn(self._device.machine.now)
                elif isinstance(command, TokenSignal):
                    self.queue.epoch.tokens[command.token].offer(self, command.value)
                    has_signalled = True
                elif isinstance(command, Cancel):
                    self._aim(command)
            if step.handles:
                self.trail.append(Passed(walk.records, step))
            self.advance()
        return has_signalled

    def advance(self) -> None:
        walk = self.walk
        walk.advance()
        if walk.frames:
            length_bytes = COMMAND_BYTES
            if isinstance(walk.step, Accepted):
                length_bytes = HEADER_BYTES + walk.step.command.size_bytes
            self.queue.epoch.record_reads.allow(walk.frames[-1].position, length_bytes)

    def begin_job(self, job: JobModel, step: Accepted) -> None:
        """The job shows that the device has passed the whole trail."""
        if self.trail:
            self.settle(len(self.trail), 0, job.start_cycle)
        self.exits.clear()
        self.lost_under = None
        self.job_record = self.walk.records
        if step.flags & ASYNC:
            self.advance()
        else:
            self.awaits_job = True
            self.silent.clear()

    def settle(self, done: int, doubtful: int, cycle: int) -> None:
        """The device passed this many steps of the trail, and perhaps as many more. No others."""
        signals: dict[int, tuple[list[int], list[int]]] = {}
        for position, (_, step) in enumerate(self.trail):
            if isinstance(step.command, TokenSignal):
                values = signals.setdefault(step.command.token, ([], []))
                if position < done + doubtful:
                    values[position >= done].append(step.command.value)
        tokens = self.queue.epoch.tokens
        for handle, values in signals.items():
            if handle in tokens:
                tokens[handle].settle(self, *values, cycle)
        self.trail.clear()

    def settle_unblocked(self, cycle: int) -> bool:
        """The device has had time for every step that nothing blocks. True if there were any."""
        if not self.is_certain():
            return False
        waits = (n for n, passed in enumerate(self.trail) if self._may_block(passed.step))
        done = next(waits, len(self.trail))
        rest = self.trail[done:]
        if done:
            self.settle(done, 0, cycle)
            self.trail = rest
            for _, step in rest:
                if isinstance(step.command, TokenSignal):
                    self.queue.epoch.tokens[step.command.token].offer(self, step.command.value)
        return done > 0

    def loosen(self) -> None:
        self.is_loose = self.context.is_unspecified = True
        self.queue.epoch.forget_records()
        self._device.reporter.broken_duties.add("HOST-006")

    def pins(self, handle: int) -> bool:
        """Whether it is certain that the device has accepted this object and still needs it."""
        if self.is_loose:
            return False
        if any(job.step is not None and handle in job.step.handles for job in self.jobs):
            return True
        if self.job_record is None or self.exits or self.failures or self.has_failed:
            return False
        return not self.may_be_cancelled() and any(
            frame.opened_by < self.job_record and handle in frame.handles
            for frame in self.walk.frames
        )

    def lose(self, handle: int, refusal: Refusal, requirement: str) -> None:
        """An object has gone, so any step that names it was either over or not yet accepted."""
        if handle not in self.used:
            return
        self.lost_under = requirement
        for record, step in self.trail:
            if handle in step.handles:
                self.exits.setdefault(record, set()).add(refusal)
        if any(handle in frame.handles for frame in self.walk.frames):
            self.is_halted = True
        if self.cancel is not None:
            self.cancel, self.must_hit, self.cancel_values = None, False, {0, 1}

    def cancels(self) -> list[Execution]:
        """The CANCELs in hand that name this command."""
        queue = self.queue
        target = (queue.handle, queue.sequence(queue.completed))
        return [
            other
            for other in self.context.executions()
            if other.cancel is not None
            and other is not self
            and (other.cancel.queue, other.cancel.sequence) == target
        ]

    def is_cancelled(self) -> bool:
        return self.queue.cancelled.get(self.queue.completed, False)

    def may_be_cancelled(self) -> bool:
        queue = self.queue
        if queue.completed in queue.cancelled or self.cancels():
            return True
        return self.context.is_unspecified and any(e.is_loose for e in self.context.executions())

    def may_be_quarantined(self) -> bool:
        return self.queue.is_quarantined and self.job_record is None

    def is_certain(self) -> bool:
        """Whether nothing but its own steps decides how it goes on."""
        is_diverted = self.is_barred or self.is_halted or self.exits or self.failures
        return not (is_diverted or self.may_be_quarantined() or self.may_be_cancelled())

    def may_be_satisfied(self, wait: TokenWait) -> bool:
        timeline = self.queue.epoch.tokens[wait.token]
        return self.context.is_unspecified or timeline.may_have_reached(wait.value)

    def wait_in_hand(self) -> TokenWait | None:
        """The wait that stops the walk, once the jobs before it have ended."""
        step = self.walk.step
        if self.jobs or self.has_failed or self.is_barred or not isinstance(step, Accepted):
            return None
        return step.command if isinstance(step.command, TokenWait) else None

    def passed_waits(self) -> list[TokenWait]:
        return [step.command for _, step in self.trail if isinstance(step.command, TokenWait)]

    def may_lag(self) -> bool:
        """Whether the device may rightly be waiting at a step that the walk has passed."""
        return any(self._may_block(step) for _, step in self.trail)

    def longest_deadline_cycles(self) -> int:
        """Whichever mix of old and new bytes the device has read."""
        return min(self.descriptor.deadline_cycles | self.fetch.deadline_bits, MAX_DEADLINE_CYCLES)

    def is_timed(self) -> bool:
        return self.queue.completed >= self.queue.timed_from

    def _may_block(self, step: Accepted) -> bool:
        wait = step.command
        if not isinstance(wait, TokenWait):
            return False
        timeline = self.queue.epoch.tokens.get(wait.token)
        return timeline is not None and (
            self.context.is_unspecified or not timeline.has_reached(wait.value)
        )

    def _earliest_other_doorbell_cycle(self) -> int:
        """Any unfinished command of the context may hold the signal that the device meets first."""
        others = [queue for queue in self.context.queues if queue is not self.queue]
        cycles = [each.rung_cycle() for each in others if each.completed < each.submitted_at_most]
        cycles += [each.doorbell_cycle for each in others if not each.is_doorbell_read]
        return min(cycles, default=-1)

    def _enter(self, body: range) -> bool:
        self.bodies.add(body)
        for job in self._device.jobs.values():
            if any(meets(body, rows.low, rows.high) for rows in job.writes):
                self.loosen()
        return not self.is_loose

    def _aim(self, cancel: Cancel) -> None:
        self.cancel = cancel
        target = next(queue for queue in self.context.queues if queue.handle == cancel.queue)
        count = target.count_of(cancel.sequence)
        is_itself = target is self.queue and count == target.completed
        if is_itself or count >= target.submitted:
            self.cancel_values.add(0)


def run_ahead(executions: Iterable[Execution], context: ContextState) -> None:
    """Run these ahead, and then every command of the context that their signals release."""
    while sum(map(Execution.run_ahead, executions)):
        executions = context.executions()


def take_next(device: DeviceModel, queue: QueueModel) -> Execution | None:
    """The command in hand. One is taken once it may start and the device has begun to read it."""
    fetch = queue.fetches.get(queue.completed)
    if queue.execution is None and fetch is not None and queue.may_have_slot():
        if queue.epoch.must_stay_suspended():
            return None
        note_quiet(queue.context, device.machine.now)
        queue.execution = execution = Execution(device, queue, fetch)
        if fetch.is_torn:
            execution.loosen()
        run_ahead(queue.context.executions() if fetch.is_torn else (execution,), queue.context)
    return queue.execution


def note_quiet(context: ContextState, cycle: int) -> None:
    """Call before anything that may end a quiet spell."""
    if cycle - context.active_cycle < STALL_CYCLES:
        return
    executions = context.executions()
    if all(e.is_loose or e.wait_in_hand() or e.passed_waits() for e in executions):
        for execution in executions:
            execution.quiet_cycle = cycle
