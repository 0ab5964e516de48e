"""The cases that reached something new, and the making of the next case."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random

from ringcheck.fuzz.comparisons import Comparisons
from ringcheck.fuzz.coverage import Coverage, Novelty
from ringcheck.scenario import Step
from ringcheck.target.bench import Bench
from ringcheck.target.generator import CaseGenerator
from ringcheck.target.hooks import call_hook

MAX_KEPT_STEPS = 48
MAX_CASES = 4096
FRESH_SHARE = 0.7
LOG_PERIOD = 50
"""One case in this many may be a kept one, played again to log its comparisons."""
MAX_PARENT_INSTRUCTIONS = 1_000_000
"""A dearer case is kept for what it reached, but no others are made from it."""

_REACH_SHARE = 0.75


@dataclass(frozen=True)
class _Parent:
    steps: tuple[Step, ...]
    instructions: int


class Corpus:
    def __init__(self, generator: CaseGenerator, bench: Bench, random: Random) -> None:
        self._generator = generator
        self._machine, self._states = bench.machine, bench.chip.emulated.reporter.states
        self._random = random
        self._coverage = Coverage(bench.machine.edges)
        self._parents: dict[Novelty, list[_Parent]] = {Novelty.COUNT: [], Novelty.REACH: []}
        self._kept_count = self._case_count = 0
        self._start_instructions = bench.machine.instructions
        self._comparisons = Comparisons(bench.machine.debug, generator)
        self._unlogged: deque[tuple[Step, ...]] = deque(maxlen=MAX_CASES)
        self._logging: list[Step] | None = None
        self._variants: list[list[Step]] = []

    def __len__(self) -> int:
        return self._kept_count

    @property
    def edge_count(self) -> int:
        return self._coverage.edge_count

    @property
    def state_count(self) -> int:
        return len(self._coverage.states)

    def next_case(self, playable: Callable[[Iterable[Step]], list[Step]]) -> list[Step]:
        """The caller runs it next, and then calls `consider` unless it failed."""
        self._end_log()
        self._case_count += 1
        random = self._random
        if self._variants:
            return self._completed(self._variants.pop(), playable)
        if self._unlogged and self._case_count % LOG_PERIOD == 0:
            self._logging = self._completed(list(self._unlogged.popleft()), playable)
            self._comparisons.start_log()
            return self._logging
        steps: list[Step] = []
        if self._parents[Novelty.REACH] and random.random() >= FRESH_SHARE:
            steps += self._pick()
            for _ in range(random.randint(2, 8)):
                self._change(steps)
        return self._completed(steps, playable)

    def consider(self, steps: list[Step]) -> bool:
        """Keep the case that has just run if it reached something new, and say whether it did."""
        self._end_log()
        novelty = self._coverage.absorb(self._states)
        if novelty is Novelty.NONE:
            return False
        self._kept_count += 1
        instructions = self._machine.instructions - self._start_instructions
        if steps and instructions <= MAX_PARENT_INSTRUCTIONS:
            entry, parents = (
                _Parent(tuple(steps[:MAX_KEPT_STEPS]), instructions),
                self._parents[novelty],
            )
            if len(parents) < MAX_CASES:
                parents.append(entry)
            else:
                parents[self._random.randrange(MAX_CASES)] = entry
            numbers = (number for step in steps for number in self._generator.numbers(step))
            if novelty is Novelty.REACH and next(numbers, None):
                self._unlogged.append(entry.steps)
        return True

    def _end_log(self) -> None:
        if self._logging is not None:
            self._variants = self._comparisons.end_log(self._logging, self._random)
            self._logging = None

    def _completed(
        self, steps: list[Step], playable: Callable[[Iterable[Step]], list[Step]]
    ) -> list[Step]:
        commands, wanted = self._count_commands(steps), self._generator.case_commands(self._random)
        while True:
            while commands < wanted:
                added = call_hook(self._generator, "generate", self._random)
                steps += added
                commands += self._count_commands(added)
            steps = playable(steps)
            if (commands := self._count_commands(steps)) >= wanted:
                return steps

    def _count_commands(self, steps: list[Step]) -> int:
        return sum(map(self._generator.is_command, steps))

    def _pick(self) -> tuple[Step, ...]:
        """The cheapest of three, by a measure that repeats exactly, as time does not."""
        parents = self._parents[Novelty.COUNT]
        if not parents or self._random.random() < _REACH_SHARE:
            parents = self._parents[Novelty.REACH]
        return min(self._random.choices(parents, k=3), key=lambda entry: entry.instructions).steps

    def _change(self, steps: list[Step]) -> None:
        random = self._random
        roll, index = random.random(), random.randrange(len(steps) + 1)
        if roll < 0.15 or index == len(steps):
            steps[index:index] = call_hook(self._generator, "generate", random)
        elif roll < 0.35:
            del steps[index : index + random.randint(1, 3)]
        elif roll < 0.45:
            other = self._pick()
            steps[index:] = other[random.randrange(len(other)) :]
        else:
            steps[index] = call_hook(self._generator, "mutate", steps[index], random)
