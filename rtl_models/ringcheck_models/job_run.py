"""One job on an engine's model: what it does, and how far it has got."""

from typing import Protocol

from ringcheck_models.base_engine import HangKind
from ringcheck_models.footprint import Footprint


class JobWork(Protocol):
    """A job that has passed its checks. Its bytes land in one fixed order."""

    @property
    def cycles(self) -> int:
        """How long it takes after the set-up: at least 1."""

    def bytes_after(self, cycles: int) -> int:
        """How many bytes that much of `cycles` earns."""

    def land(self, start: int, end: int) -> None:
        """Write those of its bytes, or none of them and raise JobError."""

    def footprint(self, cycles: int) -> Footprint:
        """Given its time with the set-up."""

    def add_to(self, tally: dict[str, int], written_bytes: int) -> None:
        """Add what it did to the engine's counters, once it has ended."""


class JobRun:
    """One job, from START to its end.

    Its work is counted in the cycles of an undisturbed run. That rises evenly from
    `paced_work` at cycle `paced_at` to `total_work` at cycle `ends_at`.
    """

    __slots__ = (
        "drops_interrupt",
        "ends_at",
        "hang",
        "has_failed",
        "interrupt_delay_cycles",
        "paced_at",
        "paced_work",
        "reason",
        "started_at",
        "stopped_at",
        "ticket",
        "total_work",
        "work",
        "written_bytes",
    )

    def __init__(self, now: int, total_work: int, work: JobWork | None, reason: str) -> None:
        self.work = work
        self.reason = reason  # Why it will end in ERROR, if it will.
        self.started_at = self.paced_at = now
        self.paced_work = 0
        self.total_work = total_work
        self.ends_at = now + total_work
        self.stopped_at: int | None = None  # When it hung or was told to abort.
        self.hang = HangKind.NONE
        self.has_failed = False  # And so lands nothing more.
        self.drops_interrupt = False
        self.interrupt_delay_cycles = 0
        self.written_bytes = 0
        self.ticket: int | None = None

    @property
    def is_stopped(self) -> bool:
        return self.stopped_at is not None

    def work_at(self, now: int) -> int:
        if now >= self.ends_at:
            return self.total_work
        remaining = self.total_work - self.paced_work
        return self.paced_work + remaining * (now - self.paced_at) // (self.ends_at - self.paced_at)

    def progress_at(self, now: int) -> int:
        until = now if self.stopped_at is None else self.stopped_at
        return (until - self.started_at) & 0xFFFF_FFFF
