"""Cases that play a short sequence many times, to reach leaks and counters that wrap.

A long one costs as much as a hundred others. So each sequence first gets a short trial, and the
long runs go to those that drive the most code which no long run has driven yet.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle
from random import Random

from ringcheck.fuzz.coverage import Coverage
from ringcheck.scenario import MarkStart, Repeat, Step
from ringcheck.target.generator import CaseGenerator, StepMaker, draw_steps

TRIAL_ROUNDS = 10
ROUNDS = (*[TRIAL_ROUNDS] * 4, 70, *[TRIAL_ROUNDS] * 3, 70, 260)
"""In turn. The long ones pass a table of 64 entries, and a counter of 8 bits."""
MAX_COST_IN_CASES = 200
"""A run that would cost more than this many usual cases gets fewer rounds."""

_MAX_TRIALS = 128


@dataclass
class _Trial:
    body: list[Step]
    cost: int = 0
    edges: set[int] = field(default_factory=set)
    """Those that it took in every round, or as often."""
    rounds: int = TRIAL_ROUNDS
    """The most that it has been chosen for."""


class Repetition:
    def __init__(
        self,
        generator: CaseGenerator,
        weights: Mapping[StepMaker, float],
        coverage: Coverage,
        random: Random,
    ) -> None:
        self._generator = generator
        self._weights = weights
        self._coverage = coverage
        self._random = random
        self._rounds = cycle(ROUNDS)
        self._trials: list[_Trial] = []
        self._running: _Trial | None = None
        self._driven: dict[int, set[int]] = {rounds: set() for rounds in ROUNDS}

    def next_steps(self, usual_cost: float) -> list[Step]:
        """Something may come first, whose remains the rounds then meet."""
        random, rounds = self._random, next(self._rounds)
        waiting = [trial for trial in self._trials if trial.rounds < rounds]
        if waiting:
            driven = self._driven[rounds]
            trial = max(waiting, key=lambda each: (len(each.edges - driven) + 1) / each.cost)
            driven |= trial.edges
            trial.rounds, self._running = rounds, None
            affordable = int(MAX_COST_IN_CASES * usual_cost * TRIAL_ROUNDS / trial.cost)
            rounds = max(min(rounds, affordable), TRIAL_ROUNDS)
        else:
            trial = self._running = _Trial(draw_steps(self._weights, random))
            rounds = TRIAL_ROUNDS
        first = draw_steps(self._weights, random) if waiting else []
        body = (MarkStart(), *trial.body, *self._generator.settling, Repeat(rounds - 1))
        return [*first, *body, *self._generator.audit]

    def note(self, cost: int) -> None:
        """The latest steps have run to their end."""
        if (trial := self._running) is not None:
            trial.cost, trial.edges = cost, set(self._coverage.taken(TRIAL_ROUNDS).tolist())
            self._trials = [*self._trials[1 - _MAX_TRIALS :], trial]
