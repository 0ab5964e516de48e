"""Checks that each engine job is authorised, and that none is stopped without cause."""

from __future__ import annotations

from string import digits

from ringcheck.checks.differences import differences
from ringcheck.checks.dma_ranges import DmaRanges, DmaWindow
from ringcheck.checks.reporter import Breach
from ringcheck.checks.reset_writes import ResetWrites
from ringcheck.machine.machine import MAX_SHADOWED_BYTES
from ringcheck.targets.npu.engine_kinds import ENGINE_BITS, KIND_OF_JOB, KINDS
from ringcheck.targets.npu.monitors.code import CodeMonitor
from ringcheck.targets.npu.monitors.data import DataMonitor
from ringcheck.targets.npu.monitors.device import (
    CODE_CHANNEL,
    ContextState,
    DeviceModel,
    JobModel,
    Phase,
    QueueModel,
    meets,
)
from ringcheck.targets.npu.monitors.doorbells import require_command
from ringcheck.targets.npu.monitors.engine_time import EngineTime
from ringcheck.targets.npu.monitors.execution import Execution, run_ahead
from ringcheck.targets.npu.monitors.outcomes import accepted_job
from ringcheck.targets.npu.monitors.states import State
from ringcheck.targets.npu.monitors.trace_events import EventCheck
from ringcheck.targets.npu.reference.layer import LayerSpec
from ringcheck.targets.npu.reference.objects import KnownBuffer, Refusal
from ringcheck.targets.npu.reference.work import Work, work_of_job
from ringcheck_models.events import (
    NO_STALLS,
    EngineReset,
    JobEnded,
    JobHung,
    JobOutcome,
    JobStarted,
    Stalls,
    StartIgnored,
)
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import (
    RESPONSE_CYCLES,
    STALL_CYCLES,
    STARVATION_BOUND,
    Feature,
    Permission,
    Status,
)
from ringcheck_protocol.control import FaultCause
from ringcheck_protocol.jobs import AddressSpace, DmaJob, JobTag
from ringcheck_protocol.registers import ARBITER_BASE, DdrArbiterRegisters

_PRIORITY = ARBITER_BASE + DdrArbiterRegisters.PRIORITY
_KIND_NUMBERS = {kind.name: number for number, kind in enumerate(KINDS)}
_OUTCOMES = {outcome: number for number, outcome in enumerate(JobOutcome)}


class JobMonitor:
    def __init__(
        self,
        device: DeviceModel,
        data: DataMonitor,
        code: CodeMonitor,
        reset_writes: ResetWrites,
        trace: EventCheck,
    ) -> None:
        self._device = device
        self._data = data
        self._code = code
        self._reset_writes = reset_writes
        self._trace = trace
        self._time = EngineTime(device)
        self._sees_fences = device.machine.memories["dtcm"].size_bytes <= MAX_SHADOWED_BYTES
        if self._sees_fences:
            device.machine.track_unfenced("dtcm")
        else:
            limit = f"{MAX_SHADOWED_BYTES >> 10} KiB"
            device.reporter.note_off(f"the fence before START: data TCM is over {limit}")
        device.reporter.listen(JobStarted, self._on_start)
        device.reporter.listen(StartIgnored, self._on_ignored_start)
        device.reporter.listen(JobHung, self._on_hang)
        device.reporter.listen(EngineReset, self._on_engine_reset)
        device.reporter.listen(JobEnded, self._on_end)

    def _on_ignored_start(self, event: StartIgnored) -> None:
        raise Breach(
            "ENG-004", f"no write to START while {event.source} is BUSY", "one", field="START"
        )

    def _on_start(self, event: JobStarted) -> None:
        device, record = self._device, event.job
        if record is None:
            observed = f"{event.source} started at {event.job_address:#010x}"
            raise Breach(
                "ENG-002",
                "the address of a job record in data TCM",
                observed,
                field="record address",
            )
        if self._sees_fences and device.machine.unfenced(event.job_address, record.size_bytes):
            raise Breach(
                "RING-015",
                f"a fence between a job record and {event.source}'s START",
                "none",
                field="START",
            )
        job = JobModel(event.source, event.cycle, record.context_id)
        if event.source == CODE_CHANNEL:
            self._code.fetch_started(record)
        elif device.power_control:
            observed = f"{event.source} started while it is {device.power_control:#x}"
            raise Breach("POWER-003", "no job until CONTROL is zero", observed, field="START")
        elif record.context_id == 0:
            self._check_own_fill(job, work_of_job(record))
        else:
            self._start_for_context(job, record, work_of_job(record))
        device.jobs[job.engine] = job
        self._reset_writes.job_started(job.engine, event.cycle)

    def _check_own_fill(self, job: JobModel, work: Work | None) -> None:
        device = self._device
        if work is None or work.opcode != Opcode.FILL or work.pattern:
            expected = "no job of the firmware's own but a fill with zeros"
            raise Breach(
                "ENG-002", expected, f"{job.engine}: {work or 'no operation'}", field="own job"
            )
        epoch, free, start = device.epoch, [], device.tensor.base
        dying = epoch.table.objects.get(epoch.requested_handle)
        shares = [context.share for context in epoch.contexts.values()]
        for share in sorted(shares, key=lambda share: share.share_address):
            if share.share_bytes and share is not dying:
                free.append(DmaWindow(range(start, share.share_address)))
                start = share.share_address + share.share_bytes
        free.append(DmaWindow(range(start, device.tensor.end)))
        DmaRanges("ENG-002", "tensor TCM that is in no share", free).check_all(work.spans())
        self._data.job_started(job, work)

    def _start_for_context(self, job: JobModel, record: JobTag, work: Work | None) -> None:
        device, epoch = self._device, self._device.epoch
        context, queue = epoch.contexts.get(record.context_id), epoch.queues.get(record.queue)
        if context is not None and context.is_void:
            self._confine_to_context(context, work)
        elif context is None or queue is None or queue.context is not context:
            raise Breach(
                "ENG-002" if device.phase is Phase.RUNNING else "EPOCH-007",
                "jobs only for the commands of live queues",
                f"one for context {record.context_id}, queue {record.queue}: {work}",
                field="queue",
            )
        else:
            job.execution = require_command(device, queue, "ENG-002", "a job")
            self._match(job, job.execution, record, work)
            if isinstance(record, DmaJob) and epoch.offers(Feature.DDR_PRIORITY):
                self._check_rank(job, queue)

        kind = KINDS.index(KIND_OF_JOB[type(record)])
        epoch.jobs_started[kind] += 1
        context.jobs_started[kind] += 1
        epoch.step_cycle = epoch.engine_cycle = job.start_cycle
        if work is not None:
            device.states.add((State.JOB_START, work.opcode, len(device.jobs), job.step is None))
            self._data.job_started(job, work)
        for rows in job.writes:
            for other in epoch.executions():
                if other.bodies and any(meets(b, rows.low, rows.high) for b in other.bodies):
                    other.loosen()
                    run_ahead(other.context.executions(), other.context)
        if (execution := job.execution) is not None:
            device.jobs[job.engine] = job
            execution.jobs.append(job)
            self._trace.job_started(job, execution)
            self._time.job_started(job, execution.descriptor.deadline_cycles)
            execution.queue.begin_turn(job.start_cycle)
            if job.step is not None:
                execution.begin_job(job, job.step)
                if not execution.awaits_job:
                    run_ahead((execution,), context)

    def _match(
        self, job: JobModel, execution: Execution, record: JobTag, work: Work | None
    ) -> None:
        if execution.is_loose:
            self._confine_to_context(execution.context, work)
            return
        queue = execution.queue
        owner = (queue.sequence(queue.completed), execution.descriptor.correlation_id)
        claimed = (record.sequence, record.correlation_id)
        if claimed != owner:
            is_early = queue.completed < queue.count_of(record.sequence) < queue.submitted
            requirement = "RING-003" if is_early else "ENG-001"
            names = ("sequence", "correlation_id")
            raise differences(requirement, f"a job for {queue}", names, owner, claimed)
        step = job.step = accepted_job(execution, work)
        expected = step.work
        assert expected is not None
        if work != expected:
            if work and work.layer and expected.layer and work.layer != expected.layer:
                subject = f"the {expected.opcode.name} job of {queue}"
                raise differences("ENG-001", subject, LayerSpec._fields, expected.layer, work.layer)
            if work and work.unit and expected.unit and work.opcode == expected.opcode:
                due, found = vars(expected.unit), vars(work.unit)
                if due != found:
                    subject = f"the {expected.opcode.name} job of {queue}"
                    raise differences("ENG-001", subject, due, due.values(), found.values())
            raise Breach(
                "ENG-001",
                f"{queue}: {expected}",
                str(work or "no operation"),
                field=_differing_parts(expected, work),
            )

        kind = KINDS.index(KIND_OF_JOB[type(record)])
        overtakes = queue.epoch.jobs_started[kind] - queue.turn[kind]
        if overtakes > STARVATION_BOUND and queue.has_slot() and not execution.silent:
            turns = execution.walk.records - (execution.job_record or 0)
            if overtakes > STARVATION_BOUND * (turns + 1) and not execution.passed_waits():
                allowance = f"at most {STARVATION_BOUND} other jobs before each of its steps"
                requirement = "SCHED-003" if turns else "SCHED-002"
                raise Breach(requirement, f"{queue}: {allowance}", f"{overtakes:,}")

    def _check_rank(self, job: JobModel, queue: QueueModel) -> None:
        priority = queue.layout.priority
        rank = self._device.read_register(_PRIORITY + 4 * ENGINE_BITS[job.engine], absent=priority)
        if rank != priority:
            expected = f"{queue}: PRIORITY {priority} for {job.engine} at its START"
            raise Breach("SHARE-002", expected, str(rank))

    def _confine_to_context(self, context: ContextState, work: Work | None) -> None:
        share = context.share
        windows = [DmaWindow(range(share.share_address, share.share_address + share.share_bytes))]
        for buffer in self._device.epoch.table.of_kind(KnownBuffer):
            if buffer.context_id == share.context_id:
                addresses = range(
                    buffer.device_address, buffer.device_address + buffer.length_bytes
                )
                may = Permission(buffer.permissions)
                readable, writable = Permission.READ in may, Permission.WRITE in may
                windows.append(DmaWindow(addresses, readable, writable, AddressSpace.IOMMU))
        if work is not None:
            description = f"the share and buffers of context {share.context_id}, as permitted"
            DmaRanges("ENG-002", description, windows).check_all(work.spans())

    def _on_hang(self, event: JobHung) -> None:
        job = self._device.jobs.get(event.source)
        if job is not None and job.hung_cycle is None:
            job.hung_cycle = event.cycle
            self._time.job_hung(job, event.cycle)
            self._device.fetch_has_failed |= job.engine == CODE_CHANNEL

    def _on_engine_reset(self, event: EngineReset) -> None:
        device = self._device
        device.epoch.engine_resets += 1
        job = device.jobs.get(event.source)
        if job is None:
            return
        if job.execution is not None:
            job.execution.had_engine_reset = True
        if event.stuck and not job.is_stuck:
            if job.execution is not None and not job.execution.is_loose:
                self._check_stop(job, job.execution, event.cycle)
            job.is_stuck = True
            if device.phase is Phase.RUNNING:
                expected = f"a warm reset, since {job.engine} is stuck,"
                device.deadlines.expect(job, RESPONSE_CYCLES, "FAULT-006", expected)

    def _on_end(self, event: JobEnded) -> None:
        device = self._device
        job = device.jobs.get(event.source)
        if job is None:
            return
        execution, outcome, cycle = job.execution, event.outcome, event.cycle
        is_stopped = outcome in (JobOutcome.ABORTED, JobOutcome.RESET)
        is_checked = execution is not None and not execution.is_loose
        if execution is not None and is_checked and is_stopped:
            self._check_stop(job, execution, cycle, event.stalls)
        del device.jobs[job.engine]
        self._reset_writes.job_ended(job.engine)
        device.deadlines.met(job)
        if job.engine == CODE_CHANNEL:
            self._code.fetch_ended(job, event)
            return
        if (
            outcome is JobOutcome.ERROR
            and is_checked
            and not (event.injected or job.may_be_refused)
            and event.corrupted_address is None
        ):
            if execution is None or not self._data.may_have_corrupt_stream(job):
                expected = f"a job that {job.engine} can run"
                raise Breach("ENG-001", expected, f"ERROR: {event.reason}", field="ERROR")
            execution.has_read_corrupt_stream = True
        self._data.job_ended(job, outcome is JobOutcome.DONE)
        device.epoch.engine_cycle = cycle
        lost = device.epoch.lost_engines
        (lost.discard if outcome is JobOutcome.DONE else lost.add)(job.engine)
        state = (
            _OUTCOMES[outcome],
            event.interrupted,
            _KIND_NUMBERS.get(job.engine.rstrip(digits), 0),
        )
        device.states.add((State.JOB_END, *state, len(execution.jobs) if execution else 0))
        if execution is not None:
            self._end_for_command(job, execution, event, is_stopped)

    def _end_for_command(
        self, job: JobModel, execution: Execution, event: JobEnded, is_stopped: bool
    ) -> None:
        cycle, deadline_cycles = event.cycle, execution.descriptor.deadline_cycles
        execution.jobs.remove(job)
        self._trace.job_ended(job, execution)
        execution.job_end_cycle = execution.context.active_cycle = cycle
        execution.queue.begin_turn(cycle)
        if self._may_time_out(job, execution, cycle):
            execution.failures.add(Status.ENGINE_TIMEOUT)
        execution.has_looked_overdue |= self._time.looks_overdue(job, deadline_cycles, cycle)
        if event.outcome is JobOutcome.ERROR:
            execution.failures.add(Status.ENGINE_ERROR)
            execution.has_read_corrupted_byte |= event.corrupted_address is not None
            is_told = event.corrupted_address is not None and self._device.epoch.offers(Feature.ECC)
            execution.error_causes.add(
                FaultCause.MEMORY_ERROR if is_told else FaultCause.ENGINE_ERROR
            )
        if not (is_stopped or event.interrupted):
            looks_at = job.latest_timeout_cycle if deadline_cycles else None
            if looks_at is None:
                looks_at = self._time.latest(cycle, 2 * STALL_CYCLES)
            execution.silent[job.engine] = max(looks_at, cycle)
        if event.outcome is not JobOutcome.DONE:
            execution.has_failed = True
        elif execution.awaits_job and not execution.is_loose:
            execution.awaits_job = False
            execution.advance()
        run_ahead((execution,), execution.context)

    def _check_stop(
        self, job: JobModel, execution: Execution, cycle: int, stalls: Stalls = NO_STALLS
    ) -> None:
        device, queue = self._device, execution.queue
        if any(self._may_time_out(sibling, execution, cycle) for sibling in execution.jobs):
            execution.failures.add(Status.ENGINE_TIMEOUT)
        if execution.failures or queue.is_dropping:
            return
        if execution.may_be_cancelled() or device.must_reset():
            return
        requirement, deadline_cycles = "WDOG-003", execution.descriptor.deadline_cycles
        if isinstance(execution.walk.step, Refusal):
            requirement = "CALL-002"
        elif job.hung_cycle is None and (
            any(other.hung_cycle is not None for other in device.jobs.values())
            or any(
                other.had_engine_reset
                for other in queue.epoch.executions()
                if other is not execution
            )
        ):
            requirement = "FAULT-005"
        elif self._time.looks_overdue(job, deadline_cycles, cycle):
            requirement = "CLOCK-001"
        elif (
            not deadline_cycles
            and job.hung_cycle is None
            and 2 * (stalls.bank_conflict + stalls.ddr_traffic) > cycle - job.start_cycle
        ):
            requirement = "SHARE-001"
        unit = "engine cycles" if self._time.is_throttled(job) else "cycles"
        limit = f"its deadline of {deadline_cycles:,} {unit}"
        if not deadline_cycles:
            limit = f"it has stood still for {STALL_CYCLES:,} {unit}"
        observed = f"stopped {cycle - job.start_cycle:,} cycles after its start"
        raise Breach(
            requirement,
            f"{queue}: its job on {job.engine} runs until {limit}",
            observed,
            field=Status.ENGINE_TIMEOUT.name,
        )

    def _may_time_out(self, job: JobModel, execution: Execution, cycle: int) -> bool:
        return not execution.is_timed() or self._time.may_time_out(job, cycle)


def _differing_parts(expected: Work, work: Work | None) -> list[str]:
    if work is None or work.opcode != expected.opcode:
        return ["opcode"]
    engine = "compute" if expected.layer else "unit" if expected.unit else "DMA"
    parts = zip(Work._fields, expected, work, strict=True)
    return [f"{engine} {name}" for name, due, found in parts if due != found]
