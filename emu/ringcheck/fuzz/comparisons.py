"""Learning values from the firmware's own branches.

If one side of a branch equals a number in the case, the other side is worth trying in its place.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.machine.debug_port import DebugPort
from ringcheck.scenario import Step
from ringcheck.target.generator import CaseGenerator

MAX_CASES = 6
"""That are made from one log."""

_WORD_MASK = 0xFFFF_FFFF
_OPCODE_MASK, _BRANCH_OPCODE = 0x7F, 0x63
_MOST_SITES = 12
"""A number that more branches than this compare is too common to have come from the case."""
_TRIES_AT_A_SITE = 2


class Comparisons:
    def __init__(self, debug: DebugPort, generator: CaseGenerator) -> None:
        self._debug = debug
        self._generator = generator
        self._batches: list[NDArray[Any]] = []
        self._tries: Counter[tuple[int, Hashable]] = Counter()

    def start_log(self) -> None:
        self._debug.trace(self._batches.append)

    def end_log(self, steps: Sequence[Step], random: Random) -> list[list[Step]]:
        """Returns variants of the case that ran. Each changes one number in every step it can."""
        self._debug.end_trace(self._batches.append)
        rivals = self._rivals_by_value()
        options = [self._options(step, rivals, random) for step in steps]
        return [
            [
                each[index % len(each)] if each else step
                for step, each in zip(steps, options, strict=True)
            ]
            for index in range(max(map(len, options), default=0))
        ]

    def _rivals_by_value(self) -> dict[int, dict[int, int]]:
        """For each value, what it was compared with, by the branch's address."""
        rivals: dict[int, dict[int, int]] = defaultdict(dict)
        if self._batches:
            # As bytes, since numpy is slow to join many small arrays of records.
            joined = b"".join([batch.view(np.uint8).data for batch in self._batches])
            log = np.frombuffer(joined, self._batches[0].dtype)
            is_branch = (log["bits"] & _OPCODE_MASK == _BRANCH_OPCODE) & (log["length"] != 0)
            columns = (log[name][is_branch].tolist() for name in ("pc", "left", "right"))
            for pc, left, right in dict.fromkeys(zip(*columns, strict=True)):
                rivals[left][pc], rivals[right][pc] = right, left
        self._batches.clear()
        return rivals

    def _options(self, step: Step, rivals: dict[int, dict[int, int]], random: Random) -> list[Step]:
        matches = [
            (len(sites), number, pc, rival)
            for number in self._generator.numbers(step)
            if len(sites := rivals.get(number.value & _WORD_MASK, {})) <= _MOST_SITES
            for pc, rival in sites.items()
        ]
        options: list[Step] = []
        for _, number, pc, rival in sorted(matches, key=lambda match: match[0]):
            tries = self._tries[pc, number.field]
            if tries < _TRIES_AT_A_SITE and len(options) < MAX_CASES:
                self._tries[pc, number.field] += 1
                # The value itself passes a test for equality, and a neighbour one for order.
                options.append(number.replaced(rival + (random.choice((-1, 1)) if tries else 0)))
        return options
