"""Turns the first failed check into a `Violation`, and then silences every monitor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ringcheck.machine.machine import Machine
from ringcheck.machine.scene import keep_scene
from ringcheck.scenario.signature import HANG, Signature
from ringcheck.verify.violation import Violation
from ringcheck_models.block import Event

_E = TypeVar("_E", bound=Event)


class Breach(Exception):
    """Raised by a check, under `Reporter.listen` or `Reporter.run`.

    `field` names the fields, status or event at fault, where one rule can be broken in several
    ways. Findings store it, so it must not be reworded, or hold a value that is chance.
    """

    def __init__(
        self,
        requirement: str,
        expected: str,
        observed: str,
        pc: int | None = None,
        *,
        field: str | Sequence[str] = (),
    ) -> None:
        super().__init__(requirement, expected, observed)
        self.requirement = requirement
        self.expected = expected
        self.observed = observed
        self.pc = pc
        self.fields = tuple(filter(None, [field] if isinstance(field, str) else field))

    def signature(self, machine: Machine) -> Signature:
        return Signature(self.requirement, self.fields)


class Crash(Breach):
    """One instruction is at fault, so its function tells one such bug from another."""

    def signature(self, machine: Machine) -> Signature:
        return super().signature(machine).at(machine, machine.pc if self.pc is None else self.pc)


class Hang(Breach):
    """A bound was missed because the controller spins."""

    def signature(self, machine: Machine) -> Signature:
        return Signature(HANG).in_loop(machine)


class BrokenDuty(Exception):
    """Raised when the host has done something after which the device guarantees nothing."""

    def __init__(self, duty: str) -> None:
        super().__init__(duty)
        self.duty = duty


class Reporter:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.violation: Violation | None = None
        self.broken_duties: set[str] = set()
        self.off: tuple[str, ...] = ()
        self.is_checking = True

    def listen(self, event_type: type[_E], check: Callable[[_E], object]) -> None:
        self.machine.subscribe(event_type, _Listener(self, check).hear)

    def run(self, check: Callable[..., object], *arguments: Any) -> None:
        if self.is_checking:
            try:
                check(*arguments)
            except (Breach, BrokenDuty) as ending:
                self.stop_checking(ending)

    def note_off(self, checks: str) -> None:
        """For the verdict: which checks are not made, and why."""
        if checks not in self.off:
            self.off += (checks,)

    def pause(self, cause: str) -> None:
        """Something has happened that the device never promised to survive."""
        self.note_off(f"everything until a cold reset: {cause}")
        self.is_checking = False

    def resume(self) -> None:
        """Check again after a pause or a broken duty, once the device has started afresh."""
        self.is_checking = self.violation is None

    def stop_checking(self, ending: Breach | BrokenDuty) -> None:
        self.is_checking = False
        if isinstance(ending, BrokenDuty):
            self.broken_duties.add(ending.duty)
            return
        machine = self.machine
        self.violation = Violation(
            ending.requirement,
            ending.expected,
            ending.observed,
            machine.now,
            machine.instructions,
            machine.location(ending.pc),
            ending.signature(machine),
        )
        keep_scene(machine, ending.pc)
        machine.request_stop()


class _Listener:
    """A bound method is much quicker to call than a `partial`, and snapshots see through it."""

    def __init__(self, reporter: Reporter, check: Callable[[Any], object]) -> None:
        self._reporter = reporter
        self._check = check

    def hear(self, event: Event) -> None:
        if self._reporter.is_checking:
            try:
                self._check(event)
            except (Breach, BrokenDuty) as ending:
                self._reporter.stop_checking(ending)
