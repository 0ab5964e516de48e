"""Faults and host actions are timed from events, to keep their place when firmware is rebuilt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from ringcheck.machine.events import WatchedAccesses
from ringcheck.machine.machine import CPU_FAULTS, Machine
from ringcheck.machine.platform import Platform
from ringcheck.scenario.keys import MAX_CYCLES, Integer, Name, key
from ringcheck_models.block import Event
from ringcheck_protocol.frozen import frozen


@frozen
class Trigger:
    event: str = key(Name())
    source: str = key(Name(), "*")
    """A block, "cpu" or "host", with `*` for any characters."""
    count: int = key(Integer(1), 1)
    """Which of those events, counted from when the step is played."""
    delay_cycles: int = key(Integer(0, MAX_CYCLES), 0)

    def matches(self, event: Event) -> bool:
        return event.kind == self.event and fnmatchcase(event.source, self.source)

    def __str__(self) -> str:
        delay = f"{self.delay_cycles:,} cycles after" if self.delay_cycles else "at"
        event = f"the next {self.event}" if self.count == 1 else f"{self.event} {self.count}"
        return f"{delay} {event}" + ("" if self.source == "*" else f" of {self.source}")


def event_kinds() -> set[str]:
    """The names of the events that can time a fault, those of users' blocks included."""
    kinds, pending = set(), [Event]
    while pending:
        event_type = pending.pop()
        pending += event_type.__subclasses__()
        kinds.add(getattr(event_type, "kind", ""))
    # Where a batch of accesses ends depends on where runs stop.
    return kinds - {"", WatchedAccesses.kind}


def faults_by_block(platform: Platform) -> dict[str, tuple[str, ...]]:
    faults = {name: spec.block_type.faults for name, spec in platform.blocks.items()}
    return {"cpu": CPU_FAULTS, **faults}


@dataclass(eq=False)
class _Pending:
    fault: str
    block: str | None
    amount: int
    trigger: Trigger
    events_left: int
    ticket: int | None = None


class Alarm:
    """Stops the machine at the moment that a trigger names, so that the host can act in it."""

    def __init__(self, machine: Machine) -> None:
        self.has_rung = False
        self._machine = machine
        self._trigger: Trigger | None = None
        self._events_left = 0
        self._ticket: int | None = None
        self._is_listening = False

    def set(self, trigger: Trigger | None) -> None:
        if not self._is_listening:
            self._is_listening = True
            self._machine.subscribe(Event, self._count)
        self._machine.cancel(self._ticket)
        self._trigger, self._ticket, self.has_rung = trigger, None, False
        self._events_left = trigger.count if trigger else 0

    def _count(self, event: Event) -> None:
        if self._trigger is not None and self._trigger.matches(event):
            self._events_left -= 1
            if self._events_left == 0:
                self._ticket = self._machine.after(self._trigger.delay_cycles, self._ring)

    def _ring(self) -> None:
        self.has_rung = True
        self._machine.request_stop()


class FaultSchedule:
    def __init__(self, machine: Machine, tell: Callable[[str], None]) -> None:
        self._machine = machine
        self._tell = tell
        self._faults = faults_by_block(machine.platform)
        self._pending: list[_Pending] = []
        self._withdrawn: list[_Pending] = []
        self._injected_blocks: list[str] = []
        self._is_listening = False

    def inject(self, block: str, fault: str, amount: int, moment: str = "") -> None:
        self._tell(f"Injected the fault {fault} into {block}{moment}.")
        self._injected_blocks.append(block)
        self._machine.inject(block, fault, amount)

    def inject_later(self, block: str | None, fault: str, amount: int, trigger: Trigger) -> None:
        """With no block, only events count whose source has this fault, and it gets it."""
        if not self._is_listening:
            self._is_listening = True
            self._machine.subscribe(Event, self._count)
        self._pending.append(_Pending(fault, block, amount, trigger, trigger.count))

    def stop(self) -> None:
        """Withdraw the faults that wait for an event, or for an engine's next job."""
        for pending in self._pending:
            self._machine.cancel(pending.ticket)
        self._withdrawn += self._pending
        self._pending = []
        for block in dict.fromkeys(self._injected_blocks):
            if "disarm" in self._faults[block]:
                self._machine.inject(block, "disarm")
        self._injected_blocks = []

    def unfired(self) -> list[str]:
        return [
            f"the fault {pending.fault}, due {pending.trigger}, never fired"
            for pending in (*self._withdrawn, *self._pending)
        ]

    def _count(self, event: Event) -> None:
        kind = event.kind
        for pending in self._pending:
            trigger = pending.trigger
            if trigger.event != kind or not trigger.matches(event):
                continue
            block = pending.block or event.source
            if pending.fault in self._faults.get(block, ()):
                pending.events_left -= 1
                if pending.events_left == 0:
                    fire = partial(self._fire, pending, block)
                    pending.ticket = self._machine.after(trigger.delay_cycles, fire)

    def _fire(self, pending: _Pending, block: str) -> None:
        self._pending.remove(pending)
        delay_cycles, event = pending.trigger.delay_cycles, pending.trigger.event
        moment = f", {delay_cycles:,} cycles after {event}" if delay_cycles else f", at {event}"
        self.inject(block, pending.fault, pending.amount, moment)
