"""Breakpoints and watchpoints, and putting them on a machine."""

from __future__ import annotations

from enum import Enum

from ringcheck.machine.events import Access, WatchedAccesses
from ringcheck.machine.machine import Machine
from ringcheck.machine.state import Shared
from ringcheck_protocol.frozen import frozen

_EBREAKS = (bytes.fromhex("73001000"), bytes.fromhex("0290"))


class WatchKind(Enum):
    """Each value is the word for it in a stop reply."""

    WRITE = "watch"
    READ = "rwatch"
    ACCESS = "awatch"


@frozen
class Watchpoint:
    kind: WatchKind
    address: int
    length_bytes: int

    def sees(self, access: Access) -> bool:
        ignored = WatchKind.READ if access.is_write else WatchKind.WRITE
        offset = access.address - self.address
        return self.kind is not ignored and -access.size < offset < self.length_bytes


@frozen
class WatchHit:
    kind: WatchKind
    address: int
    pc: int


@frozen
class Probes:
    breakpoints: frozenset[int] = frozenset()
    watchpoints: frozenset[Watchpoint] = frozenset()
    stops_at_ebreak: bool = False


NO_PROBES = Probes()


def ebreak_bytes(machine: Machine) -> int:
    """The length of the next instruction if it is an `ebreak`, or else 0."""
    code = machine.debug.peek(machine.pc, 4)
    return next((len(each) for each in _EBREAKS if code.startswith(each)), 0)


class Watched(BaseException):
    """Comes out of `Machine.run` after the instruction that made a watched access.

    `request_stop` would hide a monitor's request at the same instruction.
    """

    def __init__(self, hit: WatchHit) -> None:
        self.hit = hit


class ProbeFitter(Shared):
    """A snapshot holds the machine's watches, so fit none before taking or restoring one."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._fitted = NO_PROBES
        machine.subscribe(WatchedAccesses, self._on_accesses)

    def fit(self, probes: Probes) -> None:
        machine, old, self._fitted = self._machine, self._fitted, probes
        if probes.breakpoints != old.breakpoints:
            machine.debug.set_breakpoints(probes.breakpoints)
        machine.debug.stop_at_ebreak(probes.stops_at_ebreak)
        for change, points in (
            (machine.unwatch, old.watchpoints - probes.watchpoints),
            (machine.watch, probes.watchpoints - old.watchpoints),
        ):
            for point in points:
                reads = point.kind is not WatchKind.WRITE
                change(point.address, point.length_bytes, reads, at_once=True)

    def remove_watchpoints(self) -> None:
        self.fit(Probes(self._fitted.breakpoints))

    def _on_accesses(self, event: WatchedAccesses) -> None:
        access = event.accesses[-1]  # One of ours ends its batch.
        for point in self._fitted.watchpoints:
            if point.sees(access):
                hit = WatchHit(point.kind, max(point.address, access.address), access.pc)

                def leave_run(hit: WatchHit = hit) -> None:
                    raise Watched(hit)

                self._machine.after(0, leave_run)
                return
