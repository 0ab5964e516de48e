"""Cases that play a short sequence many times, to reach leaks and counters that wrap.

A long one costs as much as dozens of others. So the strategies take turns, and a few sequences of
each get a short trial first. The long run goes to the one that drives most new code for its cost.
With feedback, a run that would drive little new code is mostly left out.
"""

from __future__ import annotations

from collections.abc import Mapping
from random import Random

from ringcheck.fuzz.coverage import Coverage
from ringcheck.scenario import MarkStart, Repeat, Step
from ringcheck.target.generator import CaseGenerator, StepMaker, draw_steps
from ringcheck_protocol.frozen import frozen

LONG_ROUNDS = 260
"""Enough to pass a counter of 8 bits."""
MAX_COST_IN_CASES = 120
"""A run that would cost more than this many usual cases gets fewer rounds."""

_TRIAL_ROUNDS = 2
_TRIALS_A_RUN = 4
_WORTHY_SHARE = 0.1
"""A run is sure to be played if no other has driven this share of its edges."""
_LEAST_CHANCE = 0.2


@frozen
class _Trial:
    body: list[Step]
    cost: int
    edges: set[int]
    """Those that it took in every round, or as often."""


class Repetition:
    def __init__(
        self,
        generator: CaseGenerator,
        weights: Mapping[StepMaker, float],
        coverage: Coverage,
        random: Random,
        has_feedback: bool,
    ) -> None:
        self.spared_cost = 0
        """Of the run that the latest call left out."""
        self._has_feedback = has_feedback
        self._generator = generator
        self._weights = weights
        self._coverage = coverage
        self._random = random
        self._turns = {make: 0.5 for make, weight in weights.items() if weight}
        self._trials: list[_Trial] = []
        self._trial_count = 0
        self._on_trial: list[Step] | None = None
        self._driven: set[int] = set()

    def next_steps(self, usual_cost: float) -> list[Step]:
        """They are empty if there is nothing to run this time."""
        random, self._on_trial, self.spared_cost = self._random, None, 0
        if not self._turns:
            return []
        make = min(self._turns, key=lambda each: self._turns[each] / self._weights[each])
        if self._trial_count < _TRIALS_A_RUN:
            self._trial_count += 1
            self._on_trial = make(random)
            return self._repeated(self._on_trial, _TRIAL_ROUNDS)
        trials, self._trials, self._trial_count = self._trials, [], 0
        self._turns[make] += 1
        if not trials:
            return []
        trial = max(trials, key=lambda each: (len(each.edges - self._driven) + 0.1) / each.cost)
        affordable = int(MAX_COST_IN_CASES * usual_cost * _TRIAL_ROUNDS / trial.cost)
        rounds = max(min(LONG_ROUNDS, affordable), _TRIAL_ROUNDS)
        worth = len(trial.edges - self._driven) / (_WORTHY_SHARE * len(trial.edges) or 1)
        if self._has_feedback and random.random() >= max(worth, _LEAST_CHANCE):
            self.spared_cost = trial.cost * rounds // _TRIAL_ROUNDS
            return []
        self._driven |= trial.edges
        steps = self._repeated(trial.body, rounds)
        # The rounds may meet what other steps left, and more steps meet what the rounds leave.
        before = draw_steps(self._weights, random) if random.random() < 0.3 else []
        after = [step for _ in range(4) for step in draw_steps(self._weights, random)]
        return [*before, *steps, *self._generator.audit, *after]

    def note(self, cost: int) -> None:
        """The latest steps have run."""
        if self._on_trial:
            edges = set(self._coverage.taken(_TRIAL_ROUNDS).tolist())
            self._trials.append(_Trial(self._on_trial, cost, edges))

    def _repeated(self, body: list[Step], rounds: int) -> list[Step]:
        return [MarkStart(), *body, *self._generator.settling, Repeat(rounds - 1)]
