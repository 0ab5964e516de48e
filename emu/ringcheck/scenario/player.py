"""Checking a scenario before it runs, and playing it one step at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial

from ringcheck.machine.platform import Platform
from ringcheck.scenario.model import Scenario, Scope, Step, StepError, Target
from ringcheck.scenario.outcome import Failure, Outcome, Verdict
from ringcheck.scenario.rounds import play_rounds
from ringcheck.scenario.session import Inconclusive, Session
from ringcheck.tomlfile import quote
from ringcheck_protocol.errors import InputError


def check_scenario(scenario: Scenario, target: Target, platform: Platform | None = None) -> None:
    """Refuse all that can be known to be wrong. Blocks, faults and events need the platform."""
    if scenario.target != target.name:
        raise InputError(
            f"{scenario.source}: target: is {quote(scenario.target)}, not {quote(target.name)}"
        )
    scope = Scope(platform)
    for number, step in enumerate(scenario.steps, 1):
        try:
            if type(step) not in target.steps:
                raise StepError("action", f"the target has no action {quote(step.action)}")
            scope.admit(step)
        except StepError as error:
            place = f"{scenario.source}: steps[{number}].{error.key}"
            raise InputError(f"{place}: {error.cause}", *error.notes) from None


class Player:
    """Plays checked steps until one fails. A snapshot can hold it between any two."""

    def __init__(self, target: Target, session: Session, source: str = "scenario") -> None:
        self.session = session
        self.step_count = 0
        self._opening = target.opening
        self._source = source
        self._failure: Failure | None = None
        self._obstacle: str | None = None

    @property
    def has_stopped(self) -> bool:
        return self._failure is not None or self._obstacle is not None

    def open(self) -> None:
        """Play the target's opening step, if that is still to do."""
        opening, self._opening = self._opening, None
        if opening is not None:
            self._attempt(partial(self._play, opening), 0)

    def play(self, steps: Iterable[Step]) -> None:
        listed = tuple(steps)
        play_rounds(self, lambda index: index < len(listed) and self._play_next(listed[index]))

    def finish(self) -> Outcome:
        self.open()
        # A monitor's verdict says more than the symptom at which a step gave up.
        if self._failure is None or self._failure.requirement is None:
            self._attempt(self.session.finish, self.step_count if self.has_stopped else None)
        doubts = (*filter(None, [self._obstacle]), *self.session.doubts())
        verdict = Verdict.INCONCLUSIVE if doubts else Verdict.PASSED
        if self._failure is not None:
            verdict = Verdict.FAILED
        account, unchecked = tuple(self.session.account), self.session.unchecked()
        return Outcome(verdict, self._failure, doubts, account, unchecked=unchecked)

    def _play_next(self, step: Step) -> bool:
        if type(step) is type(self._opening):
            self._opening = None
        self.open()
        if self.has_stopped:
            return False
        self.step_count += 1
        self._attempt(partial(self._play, step), self.step_count)
        return True

    def _play(self, step: Step) -> None:
        self.session.begin(step)
        step.play(self.session)

    def _attempt(self, action: Callable[[], None], number: int | None) -> None:
        try:
            failure = explained(self.session, action)
        except Inconclusive as obstacle:
            self._obstacle = f"step {number} could not be played: {obstacle}"
        except InputError as error:
            if not number:
                raise
            place = f"{self._source}: steps[{number}]"
            raise InputError(f"{place}: {error.message}", *error.notes) from None
        else:
            if failure is not None:
                self._failure = dataclasses.replace(failure, step=number)


def explained(session: Session, action: Callable[[], object]) -> Failure | None:
    """Act, and return the firmware's failure if there is one. Any other error is raised."""
    try:
        action()
    except Exception as error:
        failure, machine = session.explain(error), session.machine
        if failure is None:
            raise
        if failure.location is None and machine is not None:
            where = {"instructions": machine.instructions, "location": machine.location()}
            return dataclasses.replace(failure, **where)  # type: ignore[arg-type]
        return failure
    return None
