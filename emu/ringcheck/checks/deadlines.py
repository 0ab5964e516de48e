"""Deadlines: what must happen, and by when."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from ringcheck.checks.reporter import Breach, Hang, Reporter
from ringcheck.machine.machine import Activity

_REMEMBERED_EXTENSIONS = 256
_STILL_OPEN = 1 << 64
_ACTIVITIES = {
    Activity.RUNNING: "spinning",
    Activity.ASLEEP: "asleep in wfi",
    Activity.HELD: "held in reset",
    Activity.STALLED: "stalled",
}


class Deadline(NamedTuple):
    start_cycle: int
    cycles: int
    requirement: str
    expected: str
    event: str = ""
    """For the signature, where one requirement has deadlines on several kinds of event."""

    def __str__(self) -> str:
        return f"{self.expected} within {self.cycles:,} cycles of cycle {self.start_cycle:,}"


class Deadlines:
    """Keeps one timer on the machine, for the nearest deadline."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._machine = reporter.machine
        self._deadlines: dict[Hashable, Deadline] = {}
        self._sources: tuple[Callable[[], Iterable[Deadline]], ...] = ()
        self._extensions: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED_EXTENSIONS)
        self._ticket: int | None = None
        self._timer_cycle = _STILL_OPEN
        self._is_suspended = False
        self.alive_cycle = -_STILL_OPEN
        """The latest sign of life. It tells a busy controller from one that spins."""

    def expect(
        self, key: Hashable, cycles: int, requirement: str, expected: str, event: str = ""
    ) -> None:
        """Start a deadline now, in place of any with the same key."""
        if not self._is_suspended:
            self._start(key, Deadline(self._machine.now, cycles, requirement, expected, event))

    def is_expecting(self, key: Hashable) -> bool:
        return key in self._deadlines

    def met(self, key: Hashable) -> None:
        self._deadlines.pop(key, None)

    def add_source(self, source: Callable[[], Iterable[Deadline]]) -> None:
        """Deadlines that are worked out from other state whenever the timer fires."""
        self._sources += (source,)

    def suspend(self, only: Deadline | None) -> None:
        """Until `clear`, no deadline holds but this one."""
        self.clear()
        self._is_suspended = True
        if only is not None:
            self._start(None, only)

    def clear(self) -> None:
        self._deadlines.clear()
        self._extensions.clear()
        self._is_suspended = False
        self._set_timer(_STILL_OPEN)

    def begin_extension(self, cycles: int) -> None:
        """Lengthen every deadline that runs between now and `end_extension`."""
        self._extensions.append((_STILL_OPEN, cycles))

    def end_extension(self) -> None:
        if self._extensions and self._extensions[-1][0] == _STILL_OPEN:
            self._extensions[-1] = (self._machine.now, self._extensions[-1][1])

    def check(self) -> None:
        deadlines = list(self._deadlines.values())
        for source in () if self._is_suspended else self._sources:
            deadlines += source()
        if not deadlines:
            return
        nearest = min(deadlines, key=self.due_cycle)
        now, due_cycle = self._machine.now, self.due_cycle(nearest)
        if now <= due_cycle:
            if due_cycle + 1 < self._timer_cycle:
                self._set_timer(due_cycle + 1)
            return
        raise self.overdue(
            nearest.requirement,
            str(nearest),
            f"none by cycle {now:,}",
            nearest.cycles,
            nearest.event,
        )

    def due_cycle(self, deadline: Deadline) -> int:
        extra = sum(cycles for end, cycles in self._extensions if end >= deadline.start_cycle)
        return deadline.start_cycle + deadline.cycles + extra

    def overdue(
        self, requirement: str, expected: str, observed: str, period_cycles: int, event: str = ""
    ) -> Breach:
        """It tells what the controller is doing, and has been for the latter half of the period."""
        activity = self._machine.activity
        is_alive = self._machine.now - self.alive_cycle < period_cycles // 2
        is_running = activity is Activity.RUNNING
        doing = "running" if is_alive and is_running else _ACTIVITIES[activity]
        kind = Hang if is_running and not is_alive else Breach
        return kind(
            requirement,
            expected,
            f"{observed}; the controller is {doing}",
            field=f"overdue {event}".strip(),
        )

    def _start(self, key: Hashable, deadline: Deadline) -> None:
        self._deadlines[key] = deadline
        if deadline.start_cycle + deadline.cycles + 1 < self._timer_cycle:
            self._set_timer(deadline.start_cycle + deadline.cycles + 1)

    def _set_timer(self, cycle: int) -> None:
        machine = self._machine
        machine.cancel(self._ticket)
        self._ticket, self._timer_cycle = None, cycle
        if cycle != _STILL_OPEN:
            self._ticket = machine.after(max(cycle - machine.now, 0), self._on_timer)

    def _on_timer(self) -> None:
        self._ticket, self._timer_cycle = None, _STILL_OPEN
        self._reporter.run(self.check)
