"""Turns the first failed check into a `Failure`, and then silences every monitor."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any, NoReturn, TypeVar

from ringcheck.checks.requirements import Requirement, ViolationError
from ringcheck.machine.crash_state import keep_crash_state
from ringcheck.machine.machine import Machine
from ringcheck.machine.user_members import refuse_verdict
from ringcheck.scenario.outcome import Failure
from ringcheck.scenario.signature import HANG, Signature
from ringcheck_models.block import Event

OWN_CHECK_FAILED = "A check of the target's own failed."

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

    def failure(self, requirements: Iterable[Requirement]) -> Failure:
        """As much of it as is known with no machine."""
        texts = (each.text for each in requirements if each.id == self.requirement)
        what, signature = next(texts, OWN_CHECK_FAILED), Signature(self.requirement, self.fields)
        return Failure(what, self.requirement, self.expected, self.observed, signature=signature)


class Crash(Breach):
    """One instruction is at fault, so its function tells one such bug from another."""

    def signature(self, machine: Machine) -> Signature:
        return super().signature(machine).at(machine, machine.pc if self.pc is None else self.pc)


class Hang(Breach):
    """A deadline was missed because the controller spins."""

    def signature(self, machine: Machine) -> Signature:
        return Signature(HANG).in_loop(machine)


class CheckFailed(Breach):
    """Raised by a target when the firmware has broken one of its protocol's rules.

    Failures of one rule for one kind of message are one finding, unless `field` tells them apart.
    """

    def __init__(
        self, rule: str, expected: object, observed: object, field: str | None = None
    ) -> None:
        if not isinstance(rule, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", rule):
            raise ValueError(f"{rule!r} is not a rule's name: use up to 40 letters, digits, - or _")
        fields = _at_fault(expected, observed) if field is None else (str(field),)
        super().__init__(rule, str(expected), str(observed), field=fields)
        self.rule = rule


def _at_fault(expected: object, observed: object) -> tuple[str, ...]:
    """The keys in which two records differ, or the name of the status that was due."""
    if isinstance(expected, Mapping) and isinstance(observed, Mapping):
        names = (key for key in expected if isinstance(key, str) and not key.startswith("_"))
        return tuple(name for name in names if str(expected[name]) != str(observed.get(name)))
    name = expected.name if isinstance(expected, Enum) else expected
    return (str(name),) if isinstance(name, str) and name.isidentifier() and name.isupper() else ()


class BrokenDuty(Exception):
    """Raised when the host has done something after which the device guarantees nothing."""

    def __init__(self, duty: str) -> None:
        super().__init__(duty)
        self.duty = duty


class Reporter:
    """What all the monitors of one machine report to."""

    def __init__(self, machine: Machine, requirements: Callable[[], Iterable[Requirement]]) -> None:
        self.machine = machine
        self.violation: Failure | None = None
        """The first one. Nothing is checked after it."""
        self.states: set[Hashable] = set()
        """The protocol states seen so far. The fuzzer keeps a case that adds one."""
        self.broken_duties: set[str] = set()
        self.is_checking = True
        self._requirements = requirements
        self._off: tuple[str, ...] = ()
        self._last_checks: tuple[Callable[[], object], ...] = ()
        self._idle_checks: tuple[Callable[[], Iterable[str]], ...] = ()

    def listen(
        self, event_type: type[_E], check: Callable[[_E], object], *, routine_calls: bool = True
    ) -> None:
        """Call a check at each event of this type. It raises `CheckFailed` to object."""
        if not isinstance(event_type, type) or not issubclass(event_type, Event):
            raise TypeError(f"listen needs a subclass of Event, not {event_type!r}")
        self.machine.subscribe(event_type, _Listener(self, check).hear, routine_calls=routine_calls)

    def run(self, check: Callable[..., object], *arguments: Any) -> None:
        """Call a check now."""
        if self.is_checking:
            try:
                refuse_verdict(check, check(*arguments))
            except (Breach, BrokenDuty) as ending:
                self.stop_checking(ending)

    def check_at_end(self, *checks: Callable[[], object]) -> None:
        """Call these checks when the run ends."""
        self._last_checks += checks

    def list_idle(self, describe: Callable[[], Iterable[str]]) -> None:
        """For the verdict: the function names the checks that have had nothing to check."""
        self._idle_checks += (describe,)

    def finish(self) -> None:
        """Make the checks that no event prompts."""
        for check in self._last_checks:
            self.run(check)

    def raise_violation(self) -> None:
        """Raise ViolationError if a check has failed."""
        if self.violation is not None:
            raise ViolationError(self.violation)

    def fail(self, breach: Breach) -> NoReturn:
        """For a session that sees a rule broken. It raises ViolationError."""
        self.stop_checking(breach)
        assert self.violation is not None
        raise ViolationError(self.violation)

    def unchecked(self) -> tuple[str, ...]:
        """Each check that has been off, or has had nothing to check."""
        duties = sorted(self.broken_duties)
        return (
            *self._off,
            *(f"some of the device's work: the host broke its duty {duty}" for duty in duties),
            *(text for describe in self._idle_checks for text in describe()),
        )

    def note_off(self, checks: str) -> None:
        """For the verdict: which checks are not made, and why."""
        if checks not in self._off:
            self._off += (checks,)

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
        self.violation = replace(
            ending.failure(self._requirements()),
            instructions=machine.instructions,
            location=machine.location(ending.pc),
            signature=ending.signature(machine),
        )
        keep_crash_state(machine, ending.pc)
        machine.request_stop()


class _Listener:
    """A bound method is much quicker to call than a `partial`, and snapshots see through it."""

    def __init__(self, reporter: Reporter, check: Callable[[Any], object]) -> None:
        self._reporter = reporter
        self._check = check

    def hear(self, event: Event) -> None:
        if self._reporter.is_checking:
            try:
                if (value := self._check(event)) is not None:
                    refuse_verdict(self._check, value)
            except (Breach, BrokenDuty) as ending:
                self._reporter.stop_checking(ending)
