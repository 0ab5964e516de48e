"""The cases that reached something new, and the making of the next case."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from random import Random

import numpy as np

from ringcheck.fuzz.target import Generator, Rig
from ringcheck.scenario import Step

MIN_COMMANDS = 6
MAX_KEPT_STEPS = 48
MAX_CASES = 4096
FRESH_SHARE = 0.7


@dataclass(frozen=True)
class _Entry:
    steps: tuple[Step, ...]
    instructions: int


class Corpus:
    def __init__(self, generator: Generator, rig: Rig, random: Random) -> None:
        self._generator = generator
        self._rig = rig
        self._random = random
        self._entries: list[_Entry] = []
        self._seen_edges = np.zeros_like(rig.machine.edges)
        self._seen_states: set[Hashable] = set()
        self._start_instructions = rig.machine.instructions

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def edge_count(self) -> int:
        return int(np.count_nonzero(self._seen_edges))

    @property
    def state_count(self) -> int:
        return len(self._seen_states)

    def next_case(self, playable: Callable[[Iterable[Step]], list[Step]]) -> list[Step]:
        generator, random = self._generator, self._random
        steps: list[Step] = []
        if self._entries and random.random() >= FRESH_SHARE:
            steps += self._pick()
            for _ in range(random.randint(2, 8)):
                self._change(steps)
        commands = self._count_commands(steps)
        while True:
            while commands < MIN_COMMANDS:
                added = generator.generate(random)
                steps += added
                commands += self._count_commands(added)
            steps = playable(steps)
            if (commands := self._count_commands(steps)) >= MIN_COMMANDS:
                return steps

    def consider(self, steps: list[Step]) -> bool:
        """Keep the case that has just run, if it reached a new edge or state, and say if so."""
        edges, states = self._rig.machine.edges, self._rig.states()
        if states <= self._seen_states and not (edges > self._seen_edges).any():
            return False
        self._seen_edges[edges > 0] = 0xFF
        self._seen_states |= states
        instructions = self._rig.machine.instructions - self._start_instructions
        entry = _Entry(tuple(steps[:MAX_KEPT_STEPS]), instructions)
        if len(self._entries) < MAX_CASES:
            self._entries.append(entry)
        else:
            self._entries[self._random.randrange(MAX_CASES)] = entry
        return True

    def _count_commands(self, steps: list[Step]) -> int:
        return sum(map(self._generator.is_command, steps))

    def _pick(self) -> tuple[Step, ...]:
        """The cheapest of three, by a measure that repeats exactly, as time does not."""
        rivals = self._random.choices(self._entries, k=3)
        return min(rivals, key=lambda entry: entry.instructions).steps

    def _change(self, steps: list[Step]) -> None:
        random = self._random
        roll, index = random.random(), random.randrange(len(steps) + 1)
        if roll < 0.2 or index == len(steps):
            steps[index:index] = self._generator.generate(random)
        elif roll < 0.35:
            del steps[index : index + random.randint(1, 3)]
        elif roll < 0.45:
            other = self._pick()
            steps[index:] = other[random.randrange(len(other)) :]
        else:
            steps[index] = self._generator.mutate(steps[index], random)
