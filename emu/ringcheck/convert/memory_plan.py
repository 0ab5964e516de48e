"""Hands out the bytes of a memory, and takes them back when a tensor's life ends."""

import bisect
import copy
from typing import Self

_WORD_BYTES = 4


def align(size_bytes: int, alignment: int = _WORD_BYTES) -> int:
    return size_bytes + -size_bytes % alignment


class MemoryPlan:
    """First fit, in whole words, which keeps the peak low."""

    def __init__(self, size_bytes: int) -> None:
        self.peak_bytes = 0
        self._gaps = [(0, size_bytes)]

    @property
    def largest_gap_bytes(self) -> int:
        return max((end - start for start, end in self._gaps), default=0)

    def trial(self) -> Self:
        """A copy, on which to try a plan."""
        return copy.deepcopy(self)

    def take(self, size_bytes: int) -> int | None:
        """The offset, or None if no gap is large enough."""
        if not (size_bytes := align(size_bytes)):
            return 0
        for position, (start, end) in enumerate(self._gaps):
            if (stop := start + size_bytes) <= end:
                self._gaps[position : position + 1] = [(stop, end)] if stop < end else []
                self.peak_bytes = max(self.peak_bytes, stop)
                return start
        return None

    def release(self, offset: int, size_bytes: int) -> None:
        if not size_bytes:
            return
        start, end, gaps = offset, offset + align(size_bytes), self._gaps
        position = bisect.bisect(gaps, (start, end))
        if position < len(gaps) and gaps[position][0] == end:
            end = gaps.pop(position)[1]
        if position and gaps[position - 1][1] == start:
            position -= 1
            start = gaps.pop(position)[0]
        gaps.insert(position, (start, end))
