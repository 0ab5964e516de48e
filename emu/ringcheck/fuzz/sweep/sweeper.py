"""The points of a sweep, trying them, and turning a failure into a scenario."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from ringcheck.fuzz.sweep.course import Course, Faults
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Failure, Outcome, Scenario, Verdict, check_scenario
from ringcheck.scenario.outcome import in_both
from ringcheck.scenario.triggers import faults_by_block
from ringcheck.target.bench import Bench, Setup
from ringcheck.target.hooks import call_hook
from ringcheck.tomlfile import suggestion
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

KINDS = {
    "reset": "warm_reset",
    "doorbell": "spurious_doorbell",
    "engine": "spurious_interrupt",
    "timer": "spurious_alarm",
    "hang": "livelock",
}
"""The fault that a block must have, for each kind of injection."""
DEFAULT_KINDS = ("reset", "doorbell", "engine", "timer")
"""Only firmware with a watchdog survives a hang."""
_HARMLESS_KINDS = frozenset({"doorbell", "engine", "timer"})
"""Any other may undo a scenario's work."""


@frozen
class Mishap:
    """A point that did not pass. It has a failure or a doubt."""

    kind: str
    instruction: int
    failure: Failure | None
    doubt: str | None


def fault_of(kind: str) -> str:
    """A kind is one of `KINDS`, or else BLOCK:FAULT."""
    return KINDS.get(kind) or kind.partition(":")[2]


def faults_by_kind(platform: Platform, kinds: Sequence[str]) -> dict[str, Faults]:
    """With no kinds, the default ones that the platform has. Every engine pulses at once."""
    found: dict[str, Faults] = {}
    for kind in kinds or DEFAULT_KINDS:
        fault, specs = fault_of(kind), platform.blocks
        blocks = [name for name, spec in specs.items() if fault in spec.block_type.faults]
        if kind == "engine":
            places = {name: specs[name].placement for name in blocks}
            blocks = [
                n for n, p in places.items() if (p.interrupt, p.cpu_interrupt) != (None, None)
            ]
        elif kind not in KINDS:
            block, known = kind.partition(":")[0], faults_by_block(platform)
            if fault not in known.get(block, ()):
                pairs = (f"{name}:{each}" for name in known for each in known[name])
                raise InputError(f"--fault {kind}: is not a fault", suggestion(kind, pairs))
            blocks = [block]
        elif kind == "hang":
            blocks = ["cpu"]
        if blocks:
            found[kind] = [(block, fault) for block in blocks]
        elif kinds:
            raise InputError(f"--kind {kind}: no block of {platform.source} has the fault {fault}")
    if not found:
        faults = ", ".join(KINDS[kind] for kind in DEFAULT_KINDS)
        raise InputError(f"{platform.source}: no block has any of the faults {faults}")
    return found


@frozen
class Results:
    mishaps: list[Mishap]
    unchecked: tuple[str, ...] | None
    """At every one of the points."""


class Sweeper:
    def __init__(self, setup: Setup, scenario: Scenario, faults: dict[str, Faults]) -> None:
        self.setup, self.scenario, self.faults = setup, scenario, faults
        check_scenario(scenario, setup.step_set, setup.platform)
        steps = (*scenario.steps, *call_hook(setup.target, "closing_steps", scenario.steps))
        relaxed = tuple(call_hook(setup.target, "without_expectations", step) for step in steps)
        self._plain = self._after_reset = Course(setup, dataclasses.replace(scenario, steps=steps))
        if not _HARMLESS_KINDS.issuperset(faults) and relaxed != steps:
            self._after_reset = Course(setup, dataclasses.replace(scenario, steps=relaxed))

    @property
    def undisturbed(self) -> Outcome:
        """Unless this is a pass, there is nothing to sweep."""
        plain = self._plain.outcome
        return self._after_reset.outcome if plain.verdict is Verdict.PASSED else plain

    def spans(self, kind: str, from_step: int | None) -> list[range]:
        """The instructions of each step that is swept. Steps count from 1."""
        steps, target = self.scenario.steps, self.setup.target
        if from_step is None:
            from_step = call_hook(target, "setup_step_count", steps) + 1
        left_out = (target.progress_step_type, type(target.opening_step))
        firsts = self._course(kind).first_instructions
        return [
            range(firsts[index], firsts[index + 1])
            for index in range(from_step - 1, len(steps))
            if not isinstance(steps[index], left_out)
        ]

    def try_points(self, kind: str, instructions: Iterable[int]) -> Results:
        course, mishaps, unchecked = self._course(kind), [], None
        for instruction in instructions:
            trial = course.try_at(instruction, self.faults[kind])
            unchecked = in_both(unchecked, trial.outcome.unchecked)
            if trial.outcome.failure or trial.doubt:
                mishaps.append(Mishap(kind, instruction, trial.outcome.failure, trial.doubt))
        return Results(mishaps, unchecked)

    def reproducer(self, mishap: Mishap) -> tuple[Scenario, Failure]:
        """The scenario with the injection in it, and how that fails on a new machine."""
        course, setup = self._course(mishap.kind), self.setup
        index, inserted = course.disturbed(mishap.instruction, self.faults[mishap.kind])
        scenario = dataclasses.replace(
            self.scenario,
            steps=(*course.steps[:index], *inserted, *course.steps[index:]),
            description=f"Found by a sweep: {fault_of(mishap.kind)} at instruction"
            f" {mishap.instruction:,}.",
            origin=setup.origin,
            signature=mishap.failure.signature.portable if mishap.failure else None,
        )
        failure = Bench(setup).play(scenario).failure
        if failure is None or failure != mishap.failure:
            raise RuntimeError(f"a failure did not repeat on a new machine:\n{mishap.failure}")
        return scenario, failure

    def _course(self, kind: str) -> Course:
        return self._plain if kind in _HARMLESS_KINDS else self._after_reset
