"""What every engine's model shares: its registers, and the life of a job."""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar

from ringcheck_models.base_engine import INJECTED_REASON, BaseEngine
from ringcheck_models.block import BusError, Placement, Soc
from ringcheck_models.events import (
    JobOutcome,
    JobStarted,
    StartIgnored,
)
from ringcheck_models.footprint import Footprint
from ringcheck_models.job_run import JobRun, JobWork
from ringcheck_models.settings import check_range, find_instances, find_memory, unknown_name
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.jobs import EngineState, JobTag
from ringcheck_protocol.registers import EngineRegisters as Registers

MAX_ENGINES_OF_A_KIND = 8
MAX_ABORT_CYCLES = 64

JobType = TypeVar("JobType", bound=JobTag)


class JobError(Exception):
    """Ends a job in ERROR. The message is the reason."""


@frozen
class EngineSettings:
    job_memory: str = "dtcm"
    setup_cycles: int = 32
    abort_cycles: int = 16
    slice_cycles: int = 2048
    max_slices: int = 8

    def __post_init__(self) -> None:
        check_range("setup_cycles", self.setup_cycles, 1)
        check_range("abort_cycles", self.abort_cycles, 1, MAX_ABORT_CYCLES)
        check_range("slice_cycles", self.slice_cycles, 1)
        check_range("max_slices", self.max_slices, 1, 65536)


# Plain integers, since looking up an enum's member is slow.
_IDLE, _BUSY, _DONE, _ERROR, _ABORTED = map(int, EngineState)


class Engine(BaseEngine[JobRun], Generic[JobType]):
    """A subclass names its job record, and turns one into `JobWork`."""

    job_type: type[JobType]
    shared_attributes = ("_decode",)

    def __init__(self, soc: Soc, placement: Placement, settings: EngineSettings) -> None:
        super().__init__(soc, placement, settings)
        self._engine_settings = settings
        # Most jobs are page-ins, whose few records come again and again.
        self._decode: Callable[[bytes], JobType] = lru_cache(maxsize=128)(self.job_type.unpack)
        self._state = _IDLE
        self._final_progress = 0

    @abstractmethod
    def prepare(self, job: JobType) -> JobWork:
        """Check an untrusted job, writing nothing. Raises JobError."""

    def connect(self) -> None:
        self._job_memory = find_memory(self.soc, "job_memory", self._engine_settings.job_memory)

    def read(self, offset: int) -> int:
        if offset == Registers.STATE:
            return self._state
        if offset == Registers.PROGRESS:
            run = self._run
            return self._final_progress if run is None else run.progress_at(self.soc.now)
        if offset in (Registers.START, Registers.ABORT):
            return 0
        raise BusError

    def write(self, offset: int, value: int) -> None:
        run = self._run
        if offset == Registers.START:
            if run is None:
                self._start(value)
            else:
                self.soc.emit(StartIgnored(self.soc.now, self.name, value))
        elif offset == Registers.ABORT:
            if run is not None and run.stopped_at is None:
                self._stop(run)
                run.ticket = self.soc.after(self._engine_settings.abort_cycles, self._end_abort)
        elif offset not in (Registers.STATE, Registers.PROGRESS):
            raise BusError

    def _start(self, address: int) -> None:
        now, memory, size_bytes = self.soc.now, self._job_memory, self.job_type.size_bytes
        job = None
        if address % 4 == 0 and memory.holds(address, size_bytes):
            job = self._decode(memory.read(address, size_bytes))
        self.soc.emit(JobStarted(now, self.name, address, job))
        armed, self._armed = self._armed, ()
        setup_cycles = self._engine_settings.setup_cycles
        try:
            if job is None:
                raise JobError(f"{address:#010x} is not the address of a record in {memory.name}")
            work = self.prepare(job)
        except JobError as error:
            run = JobRun(now, setup_cycles, None, str(error))
        else:
            if armed and any(fault == "error" for fault, _ in armed):
                run = JobRun(now, setup_cycles + work.cycles // 2, work, INJECTED_REASON)
            else:
                run = JobRun(now, setup_cycles + work.cycles, work, "")
        self._run = run
        self._state = _BUSY
        if self._pace.factor != 1:
            run.ends_at = now + int(run.total_work * self._pace.factor)
        self._schedule(run, now)
        self._begin_work()
        for fault, amount in armed:
            if fault != "error":
                self.inject(fault, amount)

    def catch_up(self) -> None:
        run, now = self._run, self.soc.now
        if run is not None and self.is_working:
            self._land(run, now)
            if run.ends_at == now:
                self._end_at(run, now)

    def _measure(self, run: JobRun) -> Footprint:
        if run.work is None:
            return Footprint(run.total_work)
        return run.work.footprint(self._engine_settings.setup_cycles + run.work.cycles)

    def _schedule(self, run: JobRun, now: int) -> None:
        settings = self._engine_settings
        delay_cycles = run.ends_at - now
        if delay_cycles > settings.slice_cycles:
            even_share = -((run.paced_at - run.ends_at) // settings.max_slices)
            delay_cycles = min(delay_cycles, max(settings.slice_cycles, even_share))
        run.ticket = self.soc.after(delay_cycles, self._end_slice)

    def _end_slice(self) -> None:
        run, now = self._run, self.soc.now
        assert run is not None
        self._land(run, now)
        if now >= run.ends_at:
            self._finish(run)
        else:
            self._schedule(run, now)

    def _land(self, run: JobRun, now: int) -> None:
        """Write the bytes that the job has earned by now."""
        cycles = run.work_at(now) - self._engine_settings.setup_cycles
        if run.work is None or run.has_failed or cycles <= 0:
            return
        earned_bytes = run.work.bytes_after(cycles)
        if earned_bytes > run.written_bytes:
            try:
                run.work.land(run.written_bytes, earned_bytes)
            except JobError as error:
                run.has_failed, run.reason, run.ends_at = True, str(error), now
            else:
                for action in self.on_landing:
                    action(self, run.written_bytes, earned_bytes)
                run.written_bytes = earned_bytes

    def _stop(self, run: JobRun) -> None:
        """Cut the job short. The engine stays BUSY."""
        self.soc.cancel(run.ticket)
        if run.stopped_at is None:
            run.stopped_at = self.soc.now
            self._land(run, run.stopped_at)
            self._end_work()

    def _fail(self, run: JobRun) -> None:
        self.soc.cancel(run.ticket)
        self._land(run, self.soc.now)
        run.reason = run.reason or INJECTED_REASON
        self._finish(run)

    def _slow_down(self, run: JobRun, extra_cycles: int) -> None:
        self._end_at(run, max(run.ends_at, self.soc.now) + max(extra_cycles, 0))

    def _stretch(self, run: JobRun, factor: float, old_factor: float) -> None:
        now = self.soc.now
        if run.ends_at > now:
            self._end_at(run, now + max(int((run.ends_at - now) * factor / old_factor), 1))

    def _doom(self, run: JobRun, reason: str) -> None:
        run.has_failed, run.reason = True, reason
        self._end_at(run, max(self.soc.now, run.started_at + self._engine_settings.setup_cycles))

    def _end_at(self, run: JobRun, cycle: int) -> None:
        now = self.soc.now
        run.paced_work, run.paced_at, run.ends_at = run.work_at(now), now, cycle
        self.soc.cancel(run.ticket)
        self._schedule(run, now)

    def _finish(self, run: JobRun) -> None:
        now, reason = self.soc.now, run.reason
        self._end_work(bool(reason))
        self._release(run, now, _ERROR if reason else _DONE)
        interrupted = not run.drops_interrupt and self.placement.interrupt is not None
        if interrupted and run.interrupt_delay_cycles:
            interrupted = False
            self.soc.after(run.interrupt_delay_cycles, self.raise_interrupt)
        elif interrupted:
            self.raise_interrupt()
        outcome = JobOutcome.ERROR if reason else JobOutcome.DONE
        self._report_end(outcome, run.written_bytes, interrupted, reason)

    def _end_abort(self) -> None:
        run, now = self._run, self.soc.now
        assert run is not None
        self._release(run, now, _ABORTED)
        self._report_end(JobOutcome.ABORTED, run.written_bytes)

    def _drop_job(self) -> None:
        run = self._run
        if run is not None:
            self._stop(run)
            self._release(run, self.soc.now, _IDLE)
        self._state, self._final_progress = _IDLE, 0
        if run is not None:
            self._report_end(JobOutcome.RESET, run.written_bytes)

    def _release(self, run: JobRun, now: int, state: int) -> None:
        self._run, self._state, self._final_progress = None, state, run.progress_at(now)
        if run.work is not None:
            run.work.add_to(self._tally, run.written_bytes)


def find_engines(
    soc: Soc, key: str, entry: str, limit: int = MAX_ENGINES_OF_A_KIND
) -> list[BaseEngine[Any]]:
    """The engines of the platform file's entry that a key names."""
    engines = [block for block in find_instances(soc, entry) if isinstance(block, BaseEngine)]
    if not engines:
        known = (name for name, block in soc.blocks.items() if isinstance(block, BaseEngine))
        raise unknown_name(key, entry, "engine", known)
    check_range(f"the count of {entry}", len(engines), 1, limit)
    return engines
