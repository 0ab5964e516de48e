"""The fuzzer's random numbers."""

from __future__ import annotations

from random import Random
from typing import Any


class Dice(Random):
    """Draws what `Random` draws, in one call where that makes three."""

    def choice(self, seq: Any) -> Any:
        count = len(seq)
        if not count:
            raise IndexError("there is nothing to choose from")
        while (index := self.getrandbits(count.bit_length())) >= count:
            pass
        return seq[index]

    def randint(self, a: int, b: int) -> int:
        count = b - a + 1
        if count <= 0:
            raise ValueError(f"no number is from {a} to {b}")
        while (index := self.getrandbits(count.bit_length())) >= count:
            pass
        return a + index
