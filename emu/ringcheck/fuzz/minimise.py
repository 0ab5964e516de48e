"""Shortening a failed case, and setting its delays where the failure is surest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ringcheck.fuzz.runner import Runner
from ringcheck.fuzz.timing import AFTERMATH, delay_of, shaken, with_delay_at
from ringcheck.scenario import Failure, Repeat, Signature, Step
from ringcheck.target.hooks import call_hook

MAX_RUNS = 800
MAX_INSTRUCTIONS = 600_000_000
"""Over all runs. Unlike a limit on time, it lets a campaign repeat exactly."""

_MARGIN = 4
"""How many times the least that it needs a delay gets, if no delay is too long."""


class _Spent(Exception):
    """No more runs are allowed."""


class Minimiser:
    """`runner` starts at the boot. `steps` always holds a case that fails in the same way."""

    def __init__(
        self,
        runner: Runner,
        steps: Sequence[Step],
        is_same: Callable[[Failure], bool],
        must_hurry: Callable[[], bool],
    ) -> None:
        self.steps = list(steps)
        self._runner = runner
        self._is_same = is_same
        self._setup = runner.bench.setup
        self._must_hurry = must_hurry
        self._runs = self._instructions = 0

    def minimise(self) -> None:
        try:
            if any(step.is_slow for step in self.steps):
                self._adopt([step for step in self.steps if not step.is_slow])
            self._shorten_repeats(is_exact=False)
            self._delete(max(len(self.steps) // 4, 1))
            while self._simplify() and self._delete(1):
                pass
            self._shorten_repeats(is_exact=True)
            index = 0
            while index < len(self.steps):
                self._centre_delay(index)
                index += 1
        except _Spent:
            pass

    def is_a_race(self) -> bool:
        """Whether the failure may go with a modest change of timing."""
        self._runs = self._instructions = 0
        variants = shaken(self.steps, self._setup.target.scaled_step, self._setup.platform)
        try:
            return any(self._failure_of([*steps, AFTERMATH]) is None for steps in variants)
        except _Spent:
            return True

    def lesser_failures(self) -> Iterator[tuple[Failure, list[Step]]]:
        """What still fails, and how, with any one of the steps left out."""
        for index in range(len(self.steps)):
            steps = self._runner.playable(self.steps[:index] + self.steps[index + 1 :])
            if (failure := self._runner.run([*steps, AFTERMATH]).failure) is not None:
                yield failure, [*steps, AFTERMATH]

    def plainer_stall(self, signature: Signature) -> tuple[Failure, list[Step]] | None:
        """The same event overdue under another rule, once one step is plainer.

        What this rule is about, such as a wrap, is then gone, and so was not the cause.
        """
        if not any(field.startswith("overdue ") for field in signature.fields):
            return None
        for index, step in enumerate(self.steps):
            for other in call_hook(self._setup.target, "simpler_steps", step):
                if other == step or self._must_hurry():
                    continue
                steps = [*self.steps[:index], other, *self.steps[index + 1 :], AFTERMATH]
                failure = self._runner.run(steps := self._runner.playable(steps)).failure
                if failure is None or failure.signature.rule == signature.rule:
                    continue
                if failure.signature.fields == signature.fields:
                    return failure, steps
        return None

    def _delete(self, width: int) -> bool:
        """From long runs of steps to single ones. Returns whether any went."""
        first_count = len(self.steps)
        while True:
            count_before = end = len(self.steps)
            while end > 0:
                start = max(end - width, 0)
                self._adopt(self.steps[:start] + self.steps[end:])
                end = min(start, len(self.steps))
            if width == 1 and len(self.steps) == count_before:
                return count_before < first_count
            width = max(width // 2, 1)

    def _shorten_repeats(self, is_exact: bool) -> None:
        """Every later run pays for their rounds, so a rough cut comes first."""
        for index in reversed(range(len(self.steps))):
            if index < len(self.steps) and isinstance(step := self.steps[index], Repeat):
                fails, times = partial(self._fails_with_repeats, index), 1
                if is_exact:
                    times = _last_that(fails, step.times, 0)
                while times < step.times and not fails(times):
                    times = 4 * times + 1
                if times < step.times:
                    self._adopt(self._with_repeats(index, times))

    def _with_repeats(self, index: int, times: int) -> list[Step]:
        return [*self.steps[:index], Repeat(times), *self.steps[index + 1 :]]

    def _fails_with_repeats(self, index: int, times: int) -> bool:
        return self._failure_of(self._with_repeats(index, times)) is not None

    def _simplify(self) -> bool:
        before, index = self.steps, 0
        while index < len(self.steps):
            step, (earlier, later) = (
                self.steps[index],
                (self.steps[:index], self.steps[index + 1 :]),
            )
            others = (
                each
                for each in call_hook(self._setup.target, "simpler_steps", step)
                if each != step
            )
            if not any(self._adopt([*earlier, other, *later]) for other in others):
                index += 1
        return self.steps != before

    def _centre_delay(self, index: int) -> None:
        """At either end of the delays that fail, a few instructions more or less would cure it."""
        if (cycles := delay_of(self.steps[index])) is None:
            return

        def fails(other: int) -> bool:
            return self._failure_of(with_delay_at(self.steps, index, other)) is not None

        least = 0 if fails(0) else _last_that(fails, cycles, 0)
        ample = _MARGIN * least
        if ample > cycles and not fails(ample):
            ample = (least + _last_that(fails, cycles, ample)) // 2
        self._adopt(with_delay_at(self.steps, index, ample))

    def _adopt(self, steps: list[Step]) -> bool:
        steps = self._runner.playable(steps)
        failure = self._failure_of(steps)
        if failure is not None:
            self.steps = steps[: failure.step]
        return failure is not None

    def _failure_of(self, steps: list[Step]) -> Failure | None:
        if self._runs == MAX_RUNS or self._instructions > MAX_INSTRUCTIONS or self._must_hurry():
            raise _Spent
        failure = self._runner.run(steps).failure
        self._runs += 1
        self._instructions += self._runner.bench.machine.instructions
        return failure if failure is not None and self._is_same(failure) else None


def _last_that(holds: Callable[[int], bool], inside: int, outside: int) -> int:
    """Going from one number towards the other."""
    while abs(inside - outside) > 1:
        middle = (inside + outside) // 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
