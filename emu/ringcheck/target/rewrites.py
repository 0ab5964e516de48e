"""Host actions that land just after the controller has loaded certain bytes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ringcheck.machine.events import WatchedAccesses
from ringcheck.machine.machine import Machine
from ringcheck.scenario import HostSession

NO_LOADS = "the transport cannot see the controller's loads"


@dataclass(eq=False)
class PendingRewrite:
    """Bytes to write once the controller has loaded those that they replace."""

    label: str
    address: int
    data: bytes
    is_wanted: Callable[[], object] | None = None
    """Asked at the load, since memory that has been freed may be another's by then."""
    replaced: bytes = b""
    """Each that differs must have been loaded, so that no value is torn. If empty, the last."""
    is_made: bool = False

    def __post_init__(self) -> None:
        offsets = [at for at, old in enumerate(self.replaced) if old != self.data[at]]
        self.unloaded = {self.address + at for at in offsets or [len(self.data) - 1]}
        self.watched = min(self.unloaded), max(self.unloaded) + 1 - min(self.unloaded)
        """An address and a length."""


class Rewrites:
    """Those that a session has planned. `tell` gets a line for each that is made."""

    def __init__(self, machine: Machine, tell: Callable[[str], None]) -> None:
        self._machine = machine
        self._tell = tell
        self._waiting: tuple[PendingRewrite, ...] = ()
        self._unmade: tuple[PendingRewrite, ...] = ()
        self._is_listening = False

    def add(self, pending: PendingRewrite) -> None:
        """Wait for its load."""
        if not self._is_listening:
            self._is_listening = True
            self._machine.subscribe(WatchedAccesses, self._on_accesses)
        self._waiting += (pending,)
        self._unmade += (pending,)
        self._machine.watch(*pending.watched, reads=True, at_once=True)

    def withdraw(self, pending: PendingRewrite | None) -> None:
        if pending is not None and pending in self._waiting:
            self._waiting = tuple(each for each in self._waiting if each is not pending)
            self._machine.unwatch(*pending.watched, reads=True, at_once=True)

    def stop(self) -> None:
        """Withdraw all that still wait."""
        for pending in self._waiting:
            self.withdraw(pending)

    def unmade(self) -> list[str]:
        return [f"{pending.label} was never read, so never rewritten" for pending in self._unmade]

    def _on_accesses(self, event: WatchedAccesses) -> None:
        access = event.accesses[-1]
        span = range(access.address, access.address + access.size)
        for pending in self._waiting:
            touched = pending.unloaded.intersection(span)
            pending.unloaded -= touched
            if touched and (access.is_write or not pending.unloaded):
                self.withdraw(pending)
                # After a store, the bytes are the controller's own.
                if not access.is_write and (pending.is_wanted is None or pending.is_wanted()):
                    self._unmade = tuple(each for each in self._unmade if each is not pending)
                    pending.is_made = True
                    self._machine.write(pending.address, pending.data)
                    self._tell(f"Rewrote {pending.label}, which the controller had just read.")


class LoadAlarm:
    """Stops the machine just after a load, so that the host's next action races with it."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._span, self._loads_left = machine, range(0), 0
        machine.subscribe(WatchedAccesses, self._on_accesses)

    def wait(self, session: HostSession, span: range, count: int, max_cycles: int) -> None:
        """For this many loads from these addresses. They need not come."""
        self._span, self._loads_left = span, count
        self._machine.watch(span.start, len(span), reads=True, at_once=True)
        session.wait_until(lambda: not self._loads_left, max_cycles)
        self._machine.unwatch(span.start, len(span), reads=True, at_once=True)
        self._loads_left = 0

    def _on_accesses(self, event: WatchedAccesses) -> None:
        if self._loads_left and event.accesses[-1].address in self._span:
            self._loads_left -= 1
            if not self._loads_left:
                self._machine.request_stop()


def changed_span(old: bytes, new: bytes) -> range:
    """From the first byte that differs to the last. It is empty if the lengths differ."""
    offsets = [at for at in range(len(old)) if old[at] != new[at]] if len(old) == len(new) else []
    return range(offsets[0], offsets[-1] + 1) if offsets else range(0)
