"""Choosing among ways of making steps, by what each has lately found for its cost."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate
from math import fsum
from random import Random
from typing import Generic, TypeVar

LEAST_BOOST, MOST_BOOST = 0.5, 3.0
"""How far a weight may fall or rise, as a factor. So no choice is ever starved."""

_PERIOD_CASES = 32
_DECAY = 0.95
"""For each period, so that a result counts for half after about 430 cases."""
_PRIOR_DRAWS = 4
"""A choice is judged as if it had also been drawn this often with average results."""

_T = TypeVar("_T")


class AdaptiveChoice(Generic[_T]):
    def __init__(self, weights: Mapping[_T, float]) -> None:
        self._choices, self._weights = list(weights), list(weights.values())
        self._cumulative = list(accumulate(self._weights))
        self._drawn: list[int] = []
        self._gains, self._costs, self._draws = ([0.0] * len(weights) for _ in range(3))
        self._mean_gains, self._mean_costs = ([1.0] * len(weights) for _ in range(2))
        self._case_count = 0

    def draw(self, random: Random) -> _T:
        (index,) = random.choices(range(len(self._choices)), cum_weights=self._cumulative)
        self._drawn.append(index)
        return self._choices[index]

    def credit(self, gain: float, cost: float) -> None:
        """A case has run. The draws since the last share its results, by what each usually has.

        In equal shares, a cheap choice would pay for the dear ones beside it.
        """
        drawn, self._drawn = self._drawn, []
        if not drawn:
            return
        gain /= fsum(self._mean_gains[index] for index in drawn)
        cost /= fsum(self._mean_costs[index] for index in drawn)
        for index in drawn:
            self._gains[index] += gain * self._mean_gains[index]
            self._costs[index] += cost * self._mean_costs[index]
            self._draws[index] += 1
        self._case_count += 1
        if self._case_count % _PERIOD_CASES == 0 and any(self._gains):
            self._reweigh()

    def _reweigh(self) -> None:
        self._mean_gains, self._mean_costs = self._means(self._gains), self._means(self._costs)
        results = zip(self._weights, self._mean_gains, self._mean_costs, strict=True)
        self._cumulative = list(
            accumulate(
                weight * min(max(gain / cost, LEAST_BOOST), MOST_BOOST)
                for weight, gain, cost in results
            )
        )
        for totals in (self._gains, self._costs, self._draws):
            totals[:] = [total * _DECAY for total in totals]

    def _means(self, totals: list[float]) -> list[float]:
        """For a draw of each choice, where that of all draws is 1."""
        usual = fsum(totals) / fsum(self._draws)
        return [
            (total / usual + _PRIOR_DRAWS) / (draws + _PRIOR_DRAWS)
            for total, draws in zip(totals, self._draws, strict=True)
        ]
