"""Host writes that land just after the controller has loaded the bytes that they replace."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ringcheck.machine.events import WatchedAccesses
from ringcheck.machine.machine import Machine
from ringcheck.targets.npu.driver.buffer import Buffer
from ringcheck.targets.npu.driver.queue import Queue


@dataclass(eq=False)
class _PendingRewrite:
    label: str
    owner: Buffer | Queue
    address: int
    data: bytes


class Rewrites:
    def __init__(self, machine: Machine, tell: Callable[[str], None]) -> None:
        self._machine = machine
        self._tell = tell
        self._waiting: tuple[_PendingRewrite, ...] = ()
        self._unmade: tuple[_PendingRewrite, ...] = ()
        self._is_listening = False

    def add(self, label: str, owner: Buffer | Queue, address: int, data: bytes) -> None:
        if not self._is_listening:
            self._is_listening = True
            self._machine.subscribe(WatchedAccesses, self._on_accesses)
        pending = _PendingRewrite(label, owner, address, data)
        self._waiting += (pending,)
        self._unmade += (pending,)
        self._machine.watch(address + len(data) - 1, 1, reads=True, at_once=True)

    def stop(self) -> None:
        for pending in self._waiting:
            self._withdraw(pending)

    def unmade(self) -> list[str]:
        return [f"{pending.label} was never read, so never rewritten" for pending in self._unmade]

    def _on_accesses(self, event: WatchedAccesses) -> None:
        access = event.accesses[-1]
        for pending in () if access.is_write else self._waiting:
            if 0 <= pending.address + len(pending.data) - 1 - access.address < access.size:
                self._withdraw(pending)
                # The memory of an object that was freed may be another's by now.
                if pending.owner.handle:
                    self._unmade = tuple(each for each in self._unmade if each is not pending)
                    self._machine.write(pending.address, pending.data)
                    self._tell(f"Rewrote {pending.label}, which the controller had just read.")

    def _withdraw(self, pending: _PendingRewrite) -> None:
        self._waiting = tuple(each for each in self._waiting if each is not pending)
        self._machine.unwatch(pending.address + len(pending.data) - 1, 1, reads=True, at_once=True)
