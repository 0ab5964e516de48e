"""Turns the first failed check into a `Violation`, and then silences every monitor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ringcheck.machine.machine import Machine
from ringcheck.verify.violation import Violation
from ringcheck_models.block import Event

_E = TypeVar("_E", bound=Event)


class Breach(Exception):
    """Raised by a check, under `Reporter.listen` or `Reporter.run`."""

    def __init__(self, requirement: str, expected: str, observed: str, pc: int | None = None):
        super().__init__(requirement, expected, observed)
        self.requirement = requirement
        self.expected = expected
        self.observed = observed
        self.pc = pc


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
        self.is_checking = True

    def listen(self, event_type: type[_E], check: Callable[[_E], object]) -> None:
        self.machine.subscribe(event_type, partial(self._run_on, check))

    def run(self, check: Callable[..., object], *arguments: Any) -> None:
        self._run_on(lambda given: check(*given), arguments)

    def _run_on(self, check: Callable[[Any], object], event: object) -> None:
        if not self.is_checking:
            return
        try:
            check(event)
        except BrokenDuty as broken:
            self.is_checking = False
            self.broken_duties.add(broken.duty)
        except Breach as breach:
            self.is_checking = False
            machine = self.machine
            self.violation = Violation(
                breach.requirement,
                breach.expected,
                breach.observed,
                machine.now,
                machine.instructions,
                machine.location(breach.pc),
            )
            machine.request_stop()

    def resume(self) -> None:
        """Check again after a broken duty, once the device has started afresh."""
        self.is_checking = self.violation is None
