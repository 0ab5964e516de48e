"""Scenarios that differ a little from a failing one, and cases that have nothing to do with it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest

from ringcheck.debug.explain.trials import Trials
from ringcheck.fuzz.dice import Dice
from ringcheck.fuzz.timing import retimed, shaken
from ringcheck.scenario import Step
from ringcheck.target.generator import CaseGenerator
from ringcheck.target.hooks import call_hook

Steps = Sequence[Step]

_RETIMINGS = 12
_MOST_FORMS = 32
_MAX_FRUITLESS_DRAWS = 200
_DRAWS_IN_A_CASE = 4


class Variants:
    def __init__(self, trials: Trials) -> None:
        runner, steps = trials.runner, trials.steps
        self._by_verdict: dict[bool, list[Steps]] = {True: [steps], False: []}
        self._runner, self._steps = runner, steps
        self._setup = runner.bench.setup
        self._random = Dice(0)
        self._generator: CaseGenerator | None = None
        with suppress(Exception):  # A target need not have a generator.
            if steps and trials.boots():
                self._generator = call_hook(runner.bench.target, "case_generator")

    def near(self) -> Iterator[Steps]:
        """Each kind of change takes its turn, and each starts from the last step."""
        seen, fruitless = [list(self._steps)], 0
        kinds = (self._shortened(), self._simplified(), self._retimed(), self._renumbered())
        for turn in zip_longest(*kinds, self._mutated()):
            for changed in turn:
                if changed is not None and (steps := self._runner.playable(changed)) not in seen:
                    seen.append(steps)
                    fruitless = 0
                    yield steps
            if (fruitless := fruitless + 1) > _MAX_FRUITLESS_DRAWS:
                return

    def note(self, steps: Steps, has_failed: bool) -> None:
        """Later mutations start from variants of whichever kind is the rarer."""
        self._by_verdict[has_failed].append(steps)

    def unrelated(self) -> Iterator[Steps]:
        """They show what the firmware does when all is well."""
        while (generator := self._generator) is not None:
            try:
                drawn = [generator.generate(self._random) for _ in range(_DRAWS_IN_A_CASE)]
            except Exception:  # The fuzzer reports a generator's mistakes.
                return
            middle = (step for each in drawn for step in each)
            yield self._runner.playable([*generator.setup, *middle, *generator.ending])

    def _from_the_end(self) -> Iterator[tuple[int, Step]]:
        return reversed(list(enumerate(self._steps)))

    def _shortened(self) -> Iterator[Steps]:
        return (_replaced(self._steps, index) for index, _ in self._from_the_end())

    def _simplified(self) -> Iterator[Steps]:
        for index, step in self._from_the_end():
            others: list[Step] = []
            with suppress(Exception):  # The fuzzer reports a hook's mistakes.
                others += islice(call_hook(self._setup.target, "simpler_steps", step), _MOST_FORMS)
            yield from (_replaced(self._steps, index, other) for other in others)

    def _retimed(self) -> Iterator[Steps]:
        scaled = self._setup.target.scaled_step
        with suppress(Exception):  # As above.
            if self._steps:
                yield from shaken(self._steps, scaled, self._setup.platform)
                yield from islice(retimed(self._steps, scaled), _RETIMINGS)

    def _renumbered(self) -> Iterator[Steps]:
        for index, step in self._from_the_end() if self._generator else ():
            others: list[Step] = []
            with suppress(Exception):  # A generator need know only the steps that it made.
                for number in self._generator.numbers(step) if self._generator else ():
                    others += map(number.replaced, (number.value - 1, number.value + 1, 1))
            yield from (_replaced(self._steps, index, other) for other in others)

    def _mutated(self) -> Iterator[Steps]:
        while self._generator is not None:
            steps = self._random.choice(min(filter(None, self._by_verdict.values()), key=len))
            if steps:
                index = self._random.randrange(len(steps))
                with suppress(Exception):  # As above.
                    other = self._generator.mutate(steps[index], self._random)
                    steps = _replaced(steps, index, other)
            yield steps


def _replaced(steps: Steps, index: int, *others: Step) -> Steps:
    return [*steps[:index], *others, *steps[index + 1 :]]
