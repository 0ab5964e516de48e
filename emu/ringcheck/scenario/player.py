"""Checking a scenario before it runs, and playing it one step at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from ringcheck.machine.platform import Platform
from ringcheck.machine.user_members import refuse_verdict
from ringcheck.scenario.model import Scenario, Step, StepError, StepSet
from ringcheck.scenario.outcome import Failure, Outcome, Verdict
from ringcheck.scenario.rounds import play_rounds
from ringcheck.scenario.session import HostSession, Inconclusive
from ringcheck.tomlfile import quote
from ringcheck_protocol.errors import InputError


def check_scenario(scenario: Scenario, steps: StepSet, platform: Platform | None = None) -> None:
    """Refuse all that can be known to be wrong. Blocks, faults and events need the platform."""
    if scenario.target != steps.name:
        raise InputError(
            f"{scenario.source}: target: is {quote(scenario.target)}, not {quote(steps.name)}"
        )
    scope = steps.scope(platform)
    for number, step in enumerate(scenario.steps, 1):
        try:
            if step.action and type(step) not in steps.steps:
                raise StepError("action", f"the target has no action {quote(step.action)}")
            scope.admit(step)
        except StepError as error:
            place = f"{scenario.source}: steps[{number}].{error.key}"
            raise InputError(f"{place}: {error.cause}", *error.notes) from None


class Player:
    """Plays checked steps until one fails. A snapshot can hold it between any two."""

    def __init__(self, steps: StepSet, session: HostSession, source: str = "scenario") -> None:
        self.session = session
        self.step_count = 0
        self.obstacle: str | None = None
        """Why the latest step could not be played."""
        self._opening: Step | None = steps.opening
        self._source = source
        self._failure: Failure | None = None

    @property
    def has_stopped(self) -> bool:
        """Whether a step has failed, or could not be played."""
        return self._failure is not None or self.obstacle is not None

    def open(self) -> None:
        """Play the target's opening step, if that is still to do."""
        if self._opening is not None:
            self.attempt(partial(self.perform, self._opening), 0)

    def play(self, steps: Iterable[Step]) -> None:
        """Play these after those so far."""
        listed = tuple(steps)
        play_rounds(self, lambda index: index < len(listed) and self._play_next(listed[index]))

    def perform(self, step: Step) -> None:
        """Play one step for the action of an `attempt`, which a failure ends."""
        self._opening = None
        if self.session.marked is not None:
            self.session.marked.append(step)
        self.session.begin(step)
        refuse_verdict(step.play, step.play(self.session))

    def attempt(self, action: Callable[[], object], step_number: int | None = None) -> None:
        """Act, and keep the firmware's failure if there is one. Any other error is raised."""
        try:
            action()
        except Inconclusive as obstacle:
            self.obstacle = str(obstacle)
        except Exception as error:
            failure, machine = self.session.explain(error), self.session.machine
            if failure is None:
                raise
            if failure.location is None and machine is not None:
                place = machine.location()
                failure = replace(failure, instructions=machine.instructions, location=place)
            self._failure = replace(failure, step=step_number) if failure.has_step else failure

    def finish(self) -> Outcome:
        """Make the checks that are left until the end."""
        self.open()
        # A monitor's verdict says more than the symptom at which a step gave up.
        if self._failure is None or self._failure.requirement is None:
            self.attempt(self.session.conclude, self.step_count if self.has_stopped else None)
        doubts = tuple(self.session.doubts())
        if self.obstacle is not None:
            doubts = (f"step {self.step_count} could not be played: {self.obstacle}", *doubts)
        verdict = Verdict.INCONCLUSIVE if doubts else Verdict.PASSED
        if self._failure is not None:
            verdict = Verdict.FAILED
        account, unchecked = tuple(self.session.account), self.session.unchecked()
        return Outcome(verdict, self._failure, doubts, account, unchecked=unchecked)

    def _play_next(self, step: Step) -> bool:
        if type(step) is not type(self._opening):
            self.open()
        if self.has_stopped:
            return False
        self.step_count += 1
        try:
            self.attempt(partial(self.perform, step), self.step_count)
        except InputError as error:
            place = f"{self._source}: steps[{self.step_count}]: " * bool(step.action)
            raise InputError(place + error.message, *error.notes) from None
        return True
