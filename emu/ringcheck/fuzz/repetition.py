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

TRIAL_ROUNDS = 2
LONG_ROUNDS = (70, 260)
"""In turn. They pass a table of 64 entries, and a counter of 8 bits."""
MAX_COST_IN_CASES = 200
"""A run that would cost more than this many usual cases gets fewer rounds."""

_TRIALS_A_RUN = 8
_MAX_TRIALS = 256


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
        self._rounds = cycle(
            [n for each in LONG_ROUNDS for n in (*[TRIAL_ROUNDS] * _TRIALS_A_RUN, each)]
        )
        self._trials: list[_Trial] = []
        self._running: _Trial | None = None
        self._driven: dict[int, set[int]] = {rounds: set() for rounds in LONG_ROUNDS}

    def next_steps(self, usual_cost: float) -> list[Step]:
        random, rounds = self._random, next(self._rounds)
        waiting = [trial for trial in self._trials if trial.rounds < rounds]
        if not waiting:
            self._running = _Trial(draw_steps(self._weights, random))
            return self._repeated(self._running.body, TRIAL_ROUNDS)
        driven = self._driven[rounds]
        trial = max(waiting, key=lambda each: (len(each.edges - driven) + 0.1) / each.cost)
        for fewer in (each for each in LONG_ROUNDS if each <= rounds):
            self._driven[fewer] |= trial.edges
        trial.rounds, self._running = rounds, None
        affordable = int(MAX_COST_IN_CASES * usual_cost * TRIAL_ROUNDS / trial.cost)
        steps = self._repeated(trial.body, max(min(rounds, affordable), TRIAL_ROUNDS))
        # The rounds may meet what other steps left, and more steps meet what the rounds leave.
        before = draw_steps(self._weights, random) if random.random() < 0.3 else []
        after = [step for _ in range(4) for step in draw_steps(self._weights, random)]
        return [*before, *steps, *self._generator.audit, *after]

    def _repeated(self, body: list[Step], rounds: int) -> list[Step]:
        return [MarkStart(), *body, *self._generator.settling, Repeat(rounds - 1)]

    def note(self, cost: int) -> None:
        """The latest steps have run to their end."""
        if (trial := self._running) is not None:
            trial.cost, trial.edges = cost, set(self._coverage.taken(TRIAL_ROUNDS).tolist())
            self._trials = [*self._trials[1 - _MAX_TRIALS :], trial]
