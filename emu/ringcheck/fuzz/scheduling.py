"""Choosing among ways of making steps, by what each has lately found for its cost."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate
from random import Random
from typing import Generic, TypeVar

LEAST_BOOST, MOST_BOOST = 0.5, 3.0
"""How far a weight may fall or rise, as a factor. So no choice is ever starved."""

_PERIOD_CASES = 32
_DECAY = 0.95
"""For each period, so that a result counts for half after about 430 cases."""
_PRIOR_CASES = 4
"""A choice is judged as if it had also been in this many cases of average yield."""

_T = TypeVar("_T")


class AdaptiveChoice(Generic[_T]):
    def __init__(self, weights: Mapping[_T, float]) -> None:
        self._choices, self._weights = list(weights), list(weights.values())
        self._cumulative = list(accumulate(self._weights))
        self._drawn: set[int] = set()
        # The last of each is over all cases.
        self._gains, self._costs = ([0.0] * (len(weights) + 1) for _ in range(2))
        self._case_count, self._recent_cases = 0, 0.0

    def draw(self, random: Random) -> _T:
        (index,) = random.choices(range(len(self._choices)), cum_weights=self._cumulative)
        self._drawn.add(index)
        return self._choices[index]

    def credit(self, gain: float, cost: float) -> None:
        """A case has run. It counts for each choice that was drawn since the last."""
        if not self._drawn:
            return
        for index in (*self._drawn, -1):
            self._gains[index] += gain
            self._costs[index] += cost
        self._drawn.clear()
        self._case_count += 1
        self._recent_cases += 1
        if self._case_count % _PERIOD_CASES == 0 and self._gains[-1]:
            self._reweigh()

    def _reweigh(self) -> None:
        usual = self._gains[-1] / self._costs[-1]
        prior = _PRIOR_CASES * self._costs[-1] / self._recent_cases
        boosts = (
            (gain / usual + prior) / (cost + prior)
            for gain, cost in zip(self._gains, self._costs, strict=True)
        )
        self._cumulative = list(
            accumulate(
                weight * min(max(boost, LEAST_BOOST), MOST_BOOST)
                for weight, boost in zip(self._weights, boosts, strict=False)
            )
        )
        self._gains = [gain * _DECAY for gain in self._gains]
        self._costs = [cost * _DECAY for cost in self._costs]
        self._recent_cases *= _DECAY
