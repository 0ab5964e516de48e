"""Time bounds, for any protocol: what must happen, and by when."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from ringcheck.machine.machine import Activity
from ringcheck.verify.monitors.reporter import Breach, Hang, Reporter

_REMEMBERED_EXTENSIONS = 256
_STILL_OPEN = 1 << 64
_ACTIVITIES = {
    Activity.RUNNING: "spinning",
    Activity.ASLEEP: "asleep in wfi",
    Activity.HELD: "held in reset",
    Activity.STALLED: "stalled",
}


class Bound(NamedTuple):
    start_cycle: int
    cycles: int
    requirement: str
    expected: str
    event: str = ""
    """For the signature, where one requirement has bounds on several kinds of event."""


class Progress:
    """Keeps one timer on the machine, for the nearest bound, and none if there is no bound."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._machine = reporter.machine
        self._bounds: dict[Hashable, Bound] = {}
        self._sources: tuple[Callable[[], Iterable[Bound]], ...] = ()
        self._extensions: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED_EXTENSIONS)
        self._ticket: int | None = None
        self._timer_cycle = _STILL_OPEN
        self._is_suspended = False
        self.alive_cycle = -_STILL_OPEN
        """The latest sign of life. It tells a busy controller from one that spins."""

    def expect(
        self, key: Hashable, cycles: int, requirement: str, expected: str, event: str = ""
    ) -> None:
        """Start a bound now, in place of any with the same key."""
        if not self._is_suspended:
            self._start(key, Bound(self._machine.now, cycles, requirement, expected, event))

    def is_expecting(self, key: Hashable) -> bool:
        return key in self._bounds

    def met(self, key: Hashable) -> None:
        self._bounds.pop(key, None)

    def add_source(self, source: Callable[[], Iterable[Bound]]) -> None:
        """Bounds that are worked out from other state whenever the timer fires."""
        self._sources += (source,)

    def suspend(self, only: Bound | None) -> None:
        """Until `clear`, no bound holds but this one."""
        self.clear()
        self._is_suspended = True
        if only is not None:
            self._start(None, only)

    def clear(self) -> None:
        self._bounds.clear()
        self._extensions.clear()
        self._is_suspended = False
        self._set_timer(_STILL_OPEN)

    def begin_extension(self, cycles: int) -> None:
        """Lengthen every bound that runs between now and `end_extension`."""
        self._extensions.append((_STILL_OPEN, cycles))

    def end_extension(self) -> None:
        if self._extensions and self._extensions[-1][0] == _STILL_OPEN:
            self._extensions[-1] = (self._machine.now, self._extensions[-1][1])

    def check(self) -> None:
        bounds = list(self._bounds.values())
        for source in () if self._is_suspended else self._sources:
            bounds += source()
        if not bounds:
            return
        nearest = min(bounds, key=self.due_cycle)
        now, due_cycle = self._machine.now, self.due_cycle(nearest)
        if now <= due_cycle:
            if due_cycle + 1 < self._timer_cycle:
                self._set_timer(due_cycle + 1)
            return
        raise self.overdue(
            nearest.requirement,
            f"{nearest.expected} within {nearest.cycles:,} cycles of cycle {nearest.start_cycle:,}",
            f"none by cycle {now:,}",
            nearest.cycles,
            nearest.event,
        )

    def due_cycle(self, bound: Bound) -> int:
        extra = sum(cycles for end, cycles in self._extensions if end >= bound.start_cycle)
        return bound.start_cycle + bound.cycles + extra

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

    def _start(self, key: Hashable, bound: Bound) -> None:
        self._bounds[key] = bound
        if bound.start_cycle + bound.cycles + 1 < self._timer_cycle:
            self._set_timer(bound.start_cycle + bound.cycles + 1)

    def _set_timer(self, cycle: int) -> None:
        machine = self._machine
        machine.cancel(self._ticket)
        self._ticket, self._timer_cycle = None, cycle
        if cycle != _STILL_OPEN:
            self._ticket = machine.after(max(cycle - machine.now, 0), self._on_timer)

    def _on_timer(self) -> None:
        self._ticket, self._timer_cycle = None, _STILL_OPEN
        self._reporter.run(self.check)
