"""What the cases so far have reached: control-flow edges, how often each, and protocol states."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Set
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ringcheck_protocol.frozen import frozen

_RARITY_SCALE = 1 << 16
_BUCKET_STARTS = (1, 2, 3, 4, 8, 16, 32, 128)
_BUCKET_BITS = np.array(
    [(1 << sum(count >= start for start in _BUCKET_STARTS)) >> 1 for count in range(256)], np.uint8
)


class Novelty(IntEnum):
    NONE = 0
    COUNT = 1
    """A known edge was taken a new number of times."""
    REACH = 2
    """A new edge or state."""


@frozen
class Reached:
    """Some edges, by their indices, and some states."""

    edges: NDArray[np.intp]
    states: Set[Hashable]


class Coverage:
    def __init__(self, edges: NDArray[np.uint8]) -> None:
        """`edges` are the machine's live counts."""
        self._live = edges
        self._seen_buckets = np.zeros_like(edges)
        self._edge_cases = np.zeros(len(edges), np.uint32)
        self.states = Counter[Hashable]()
        """How many cases have reached each."""
        self.new = Reached(np.zeros(0, np.intp), frozenset())
        """What made the latest novel case so."""
        self.rarity = 0.0
        """Of the latest case: 1 for each edge or state that only it has reached, and less for
        those that others have."""

    @property
    def edge_count(self) -> int:
        return int(np.count_nonzero(self._seen_buckets))

    def taken(self, least_count: int = 1) -> NDArray[np.intp]:
        """The edges that the case which has just run took this often."""
        # Nearly all are zero, so they are skipped eight at a time.
        words = (self._live.view(np.uint64) != 0).nonzero()[0]
        near: NDArray[np.intp] = (words[:, None] * 8 + np.arange(8)).ravel()
        return np.compress(self._live[near] >= least_count, near)

    def absorb(self, states: Set[Hashable]) -> Novelty:
        """Add the case that has just run."""
        edges = self.taken()
        buckets, seen = _BUCKET_BITS.take(self._live[edges]), self._seen_buckets[edges]
        cases = self._edge_cases[edges] = self._edge_cases[edges] + 1
        self.states.update(states)
        state_cases = [self.states[state] for state in states]
        # In integers, so that the sum depends neither on its order nor on the processor.
        counts = np.concatenate((cases, state_cases)).astype(np.int64)
        self.rarity = int((_RARITY_SCALE // counts**2).sum()) / _RARITY_SCALE
        self._seen_buckets[edges] = seen | buckets
        if 1 in state_cases or not seen.all():
            self.new = Reached(edges[seen == 0], {s for s in states if self.states[s] == 1})
            return Novelty.REACH
        if (is_new := buckets & ~seen != 0).any():
            self.new = Reached(edges[is_new], frozenset())
            return Novelty.COUNT
        return Novelty.NONE

    def fewest_cases(self, reached: Reached) -> int:
        """How many cases have reached the rarest of these."""
        by_edge = self._edge_cases[reached.edges].tolist()
        return int(min([*by_edge, *map(self.states.__getitem__, reached.states)]))
