"""What the rest of the chip does to an engine, whether it is a model or a twin."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum
from typing import Any, Generic, Protocol, TypeVar

from ringcheck_models.block import Block, Placement, ResetKind, Soc
from ringcheck_models.events import NO_STALLS, EngineReset, JobEnded, JobHung, JobOutcome
from ringcheck_models.footprint import Footprint
from ringcheck_models.pace import Cause, Pace
from ringcheck_models.register_names import names_by_offset
from ringcheck_protocol.registers import EngineRegisters

INJECTED_REASON = "an injected fault"

_COUNTERS = ("jobs", "active_cycles", "stalled_cycles")
_STALL_COUNTERS = tuple(f"{cause}_cycles" for cause in NO_STALLS._fields)


class HangKind(IntEnum):
    """In the order of how hard each is to cure."""

    NONE = 0
    UNTIL_ENGINE_RESET = 1
    UNTIL_WARM_RESET = 2
    UNTIL_COLD_RESET = 3


_HANGS = {
    "hang": HangKind.UNTIL_ENGINE_RESET,
    "stuck": HangKind.UNTIL_WARM_RESET,
    "stuck_until_cold": HangKind.UNTIL_COLD_RESET,
}


class EngineRun(Protocol):
    """The running job, as faults see it."""

    hang: HangKind
    drops_interrupt: bool
    interrupt_delay_cycles: int

    @property
    def is_stopped(self) -> bool:
        """Hung or aborting."""


RunType = TypeVar("RunType", bound=EngineRun)


class BaseEngine(Block, ABC, Generic[RunType]):
    """A subclass runs the jobs, and gives each its armed faults as it starts."""

    register_names = names_by_offset(EngineRegisters)
    faults = (
        *_HANGS,
        "error",
        "late",
        "drop_interrupt",
        "late_interrupt",
        "spurious_interrupt",
        "disarm",
    )

    def __init__(self, soc: Soc, placement: Placement, settings: object) -> None:
        super().__init__(soc, placement, settings)
        self._run: RunType | None = None
        self._armed: tuple[tuple[str, int], ...] = ()
        self.on_start: tuple[Callable[[BaseEngine[Any]], None], ...] = ()
        self.on_stop: tuple[Callable[[BaseEngine[Any]], None], ...] = ()
        """Called once a job does no more work: it has hung, is aborting, or has ended."""
        self.on_landing: tuple[Callable[[BaseEngine[Any], int, int], None], ...] = ()
        """Called with the numbers of the first byte that has landed, and of the next to land."""
        self.is_working = False
        """From `on_start` to `on_stop`."""
        self.failed_address: int | None = None
        """The corrupted byte on which the latest job ended in ERROR."""
        self._corrupted_address: int | None = None
        self._footprint: Footprint | None = None
        self._pace = Pace()
        self._worked_cycles = self._started_at = 0
        self._tally = defaultdict(int, dict.fromkeys(_COUNTERS + _STALL_COUNTERS, 0))

    def counters(self) -> dict[str, int]:
        return dict(self._tally)

    # For the services of the chip

    def footprint(self) -> Footprint:
        """Of the running job."""
        if self._footprint is None:
            assert self._run is not None
            self._footprint = self._measure(self._run)
        return self._footprint

    def slow(self, cause: Cause, factor: float) -> None:
        """From now on, this cause makes work take that many times as long."""
        pace = self._pace
        if pace.factors[cause] != factor:
            old_factor = pace.factor
            pace.change(self.soc.now, cause, factor)
            if self.is_working and self._run is not None:
                self._stretch(self._run, pace.factor, old_factor)

    def fail_on(self, address: int) -> None:
        """The working job reads this corrupted byte: it writes no more, and soon ends in ERROR."""
        if self._corrupted_address is None and self._run is not None:
            self._corrupted_address = address
            self._doom(self._run, f"it reads the corrupted byte at {address:#010x}")

    @abstractmethod
    def catch_up(self) -> None:
        """Land the bytes that the job has earned by now."""

    # For a subclass, in the order of a job's life

    def _begin_work(self) -> None:
        self._started_at = self.soc.now
        self._pace.begin(self._started_at)
        self._footprint = self._corrupted_address = self.failed_address = None
        self.is_working = True
        for action in self.on_start:
            action(self)

    def _end_work(self, is_error: bool = False) -> None:
        if self.is_working:
            self.is_working = False
            self.failed_address = self._corrupted_address if is_error else None
            self._worked_cycles = self.soc.now - self._started_at
            self._pace.end(self.soc.now)
            for action in self.on_stop:
                action(self)

    def _report_end(
        self, outcome: JobOutcome, written_bytes: int, interrupted: bool = False, reason: str = ""
    ) -> None:
        tally, stalls = self._tally, self._pace.stalls
        tally["jobs"] += 1
        tally["active_cycles"] += self._worked_cycles
        if stalls is not NO_STALLS:
            tally["active_cycles"] -= sum(stalls)
            tally["stalled_cycles"] += sum(stalls)
            for name, cycles in zip(_STALL_COUNTERS, stalls, strict=True):
                tally[name] += cycles
        facts = (interrupted, reason, reason == INJECTED_REASON, self.failed_address, stalls)
        self.soc.emit(JobEnded(self.soc.now, self.name, outcome, written_bytes, *facts))

    # Resets and faults

    def reset_engine(self) -> None:
        """Act on this engine's bit of ENGINE_RESET."""
        stuck = self._run is not None and self._run.hang > HangKind.UNTIL_ENGINE_RESET
        self.soc.emit(EngineReset(self.soc.now, self.name, stuck))
        if not stuck:
            self._drop_job()

    def reset(self, kind: ResetKind) -> None:
        if kind is ResetKind.COLD:
            self._armed = ()
            self._drop_job()
        elif self._run is not None and self._run.hang is HangKind.UNTIL_WARM_RESET:
            self._run.hang = HangKind.UNTIL_ENGINE_RESET

    def inject(self, fault: str, amount: int) -> None:
        run = self._run
        if fault == "disarm":
            self._armed = ()
        elif fault == "spurious_interrupt":
            self.raise_interrupt()
        elif run is None:
            self._armed += ((fault, amount),)
        elif fault in _HANGS:
            self._hang(run, _HANGS[fault])
        elif fault == "drop_interrupt":
            run.drops_interrupt = True
        elif fault == "late_interrupt":
            run.interrupt_delay_cycles = amount
        elif run.is_stopped:
            return  # It can neither fail nor slow down.
        elif fault == "late":
            self._slow_down(run, amount)
        elif fault == "error":
            self._fail(run)

    def _hang(self, run: RunType, hang: HangKind) -> None:
        was_hung = run.hang is not HangKind.NONE
        run.hang = max(run.hang, hang)
        if not was_hung:
            self._stop(run)
            self.soc.emit(JobHung(self.soc.now, self.name))

    @abstractmethod
    def _measure(self, run: RunType) -> Footprint: ...

    @abstractmethod
    def _stretch(self, run: RunType, factor: float, old_factor: float) -> None:
        """Change the pace of what is left of the job."""

    @abstractmethod
    def _doom(self, run: RunType, reason: str) -> None: ...

    @abstractmethod
    def _stop(self, run: RunType) -> None:
        """Let the job do no more. The engine stays BUSY."""

    @abstractmethod
    def _slow_down(self, run: RunType, extra_cycles: int) -> None: ...

    @abstractmethod
    def _fail(self, run: RunType) -> None: ...

    @abstractmethod
    def _drop_job(self) -> None:
        """Go to IDLE, with no interrupt."""
