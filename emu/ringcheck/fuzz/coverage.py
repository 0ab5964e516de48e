"""What the cases so far have reached: control-flow edges, how often each, and protocol states."""

from __future__ import annotations

from collections.abc import Hashable, Set
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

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


class Coverage:
    def __init__(self, edges: NDArray[np.uint8]) -> None:
        """`edges` are the machine's live counts."""
        # Nearly all are zero, so they are skipped eight at a time.
        self._live_words = edges.view(np.uint64)
        self._seen_words = np.zeros_like(self._live_words)
        self.states: set[Hashable] = set()

    @property
    def edge_count(self) -> int:
        return int(np.count_nonzero(self._seen_words.view(np.uint8)))

    def absorb(self, states: Set[Hashable]) -> Novelty:
        """Add the case that has just run."""
        used = (self._live_words != 0).nonzero()[0]
        buckets = _BUCKET_BITS.take(self._live_words[used].view(np.uint8))
        seen = self._seen_words[used].view(np.uint8)
        has_new_state = not states <= self.states
        if not has_new_state and not (buckets & ~seen).any():
            return Novelty.NONE
        self.states |= states
        self._seen_words[used] |= buckets.view(np.uint64)
        return Novelty.REACH if has_new_state or buckets[seen == 0].any() else Novelty.COUNT
