"""The cases that reached something new, and the making of the next case."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial
from random import Random

from ringcheck.fuzz.comparisons import Comparisons
from ringcheck.fuzz.coverage import Coverage, Novelty, Reached
from ringcheck.fuzz.repetition import Repetition
from ringcheck.fuzz.scheduling import AdaptiveChoice
from ringcheck.scenario import Step
from ringcheck.scenario.steps import AimInterrupt
from ringcheck.target.bench import Bench
from ringcheck.target.generator import CaseGenerator
from ringcheck.target.hooks import call_hook
from ringcheck_protocol.frozen import frozen

MAX_KEPT_STEPS = 48
MAX_CASES = 4096
MAX_PARENT_INSTRUCTIONS = 1_000_000
"""A dearer case is kept for what it reached, but no others are made from it."""
WARM_UP_CASES = 100
"""Until then, fresh cases find more than any others."""

_REACH_SHARE = 0.75
_AIMED_SHARE = 0.2
_AIM_CYCLES = (100, 500, 2000)
"""Short, so that no watchdog or deadline takes the waits for a hang."""
_AUDITED_SHARE = 0.1
_MOST_GAIN = 2.0
_RIVAL_PARENTS = 6
_TRACING_FACTOR = 3
"""A case costs this many times more while its comparisons are logged."""
_CASE_COST = 5000
"""What any case costs beyond its instructions, which repeat exactly, as time does not."""


class _Kind(Enum):
    FRESH = auto()
    MUTATED = auto()
    SOLVING = auto()
    REPEATING = auto()


_USUAL_WEIGHTS = {_Kind.FRESH: 0.85, _Kind.MUTATED: 0.15}
_ALLOWANCES = {_Kind.SOLVING: 0.2, _Kind.REPEATING: 1.0}
"""What each may cost, as a share of what the usual cases have cost."""


@frozen
class _Parent:
    steps: tuple[Step, ...]
    cost: int
    reached: Reached
    """Those that it was first to reach."""


class Corpus:
    def __init__(
        self,
        generator: CaseGenerator,
        bench: Bench,
        random: Random,
        is_thorough: bool = True,
        has_feedback: bool = True,
    ) -> None:
        """One that is not thorough neither solves comparisons nor repeats sequences.

        Without feedback it keeps no case and has fixed weights, for benchmarks.
        """
        self.usual_cases = 0
        """How many have run that were neither solving nor repeating."""
        self._has_feedback = has_feedback
        self._generator = generator
        self._machine, self._states = bench.machine, bench.chip.emulated.reporter.states
        self._random = random
        self._coverage = Coverage(bench.machine.edges)
        self._parents: dict[Novelty, list[_Parent]] = {Novelty.COUNT: [], Novelty.REACH: []}
        self._kept_count = self._usual_cost = 0
        self._start_instructions = bench.machine.instructions
        weights = generator.strategy_weights or {partial(call_hook, generator, "generate"): 1}
        self._strategies = AdaptiveChoice(weights)
        self._usual_kinds = AdaptiveChoice(_USUAL_WEIGHTS)
        self._comparisons = Comparisons(bench.machine.debug, generator, random)
        self._repetition = Repetition(
            generator, generator.repeat_weights or weights, self._coverage, random, has_feedback
        )
        self._credits = dict.fromkeys(_ALLOWANCES if is_thorough else (), 0.0)
        self._running: _Kind | None = None
        self._can_aim, self._has_races = AimInterrupt in bench.target.step_types, False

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
        self.end_case()
        kind = self._running = self._next_kind()
        steps: list[Step] = []
        if kind is _Kind.SOLVING:
            return playable(self._comparisons.start_case())
        if kind is _Kind.REPEATING:
            steps = self._repetition.next_steps(self._usual_cost / self.usual_cases)
            self._credits[kind] -= self._repetition.spared_cost
            return playable(steps)
        if kind is _Kind.MUTATED:
            steps += self._pick()
            for _ in range(self._random.randint(2, 8)):
                self._change(steps)
        steps = self._aimed(self._completed(steps, playable))
        if self._generator.audit and self._random.random() < _AUDITED_SHARE:
            return playable([*steps, *self._generator.settling, *self._generator.audit])
        return steps

    def consider(self, steps: list[Step]) -> bool:
        """Keep the case that has just run if it reached something new, and say whether it did."""
        kind, cost = self._running, self._cost()
        if not self._has_feedback:
            self.end_case()
            return False
        novelty = self._coverage.absorb(self._states)
        self.end_case(min(self._coverage.rarity, _MOST_GAIN))
        # Long cases would raise every count, and slow each later run that resumes the corpus.
        if novelty is Novelty.NONE or (novelty is Novelty.COUNT and kind is _Kind.REPEATING):
            return False
        self._kept_count += 1
        if steps and cost <= MAX_PARENT_INSTRUCTIONS and kind is not _Kind.REPEATING:
            entry = _Parent(tuple(steps[:MAX_KEPT_STEPS]), cost, self._coverage.new)
            if len(parents := self._parents[novelty]) < MAX_CASES:
                parents.append(entry)
            else:
                parents[self._random.randrange(MAX_CASES)] = entry
            if novelty is Novelty.REACH and len(entry.reached.edges):
                # What one solved comparison leads to is often another.
                self._comparisons.add(entry.steps, is_urgent=kind is _Kind.SOLVING)
        return True

    def end_case(self, gain: float = 0.0) -> None:
        """Account for the case that `next_case` made, before the machine runs any other."""
        kind, self._running = self._running, None
        if kind is None:
            return
        self._comparisons.end_case()
        cost = self._cost()
        if kind is _Kind.REPEATING:
            self._repetition.note(cost)
        # One freak case must not silence the strategies that were in it.
        for choice in (self._strategies, self._usual_kinds):
            choice.credit(gain, min(cost, MAX_PARENT_INSTRUCTIONS))
        if kind in self._credits:
            price = _TRACING_FACTOR / self._generator.solving_factor
            self._credits[kind] -= cost * (price if kind is _Kind.SOLVING else 1)
            return
        self.usual_cases += 1
        self._usual_cost += cost
        for other in self._credits if self.usual_cases > WARM_UP_CASES else ():
            self._credits[other] += _ALLOWANCES[other] * cost

    def _cost(self) -> int:
        return self._machine.instructions - self._start_instructions + _CASE_COST

    def _next_kind(self) -> _Kind:
        for kind, credit in self._credits.items():
            if credit > 0 and (kind is not _Kind.SOLVING or self._comparisons.has_work):
                return kind
        if self.usual_cases < WARM_UP_CASES or not self._parents[Novelty.REACH]:
            return _Kind.FRESH
        return self._usual_kinds.draw(self._random)

    def _generate(self) -> list[Step]:
        return self._strategies.draw(self._random)(self._random)

    def _completed(
        self, steps: list[Step], playable: Callable[[Iterable[Step]], list[Step]]
    ) -> list[Step]:
        commands, wanted = self._count_commands(steps), self._generator.case_commands(self._random)
        while True:
            while commands < wanted:
                added = self._generate()
                steps += added
                commands += self._count_commands(added)
            steps = playable(steps)
            if (commands := self._count_commands(steps)) >= wanted:
                return steps

    def _aimed(self, steps: list[Step]) -> list[Step]:
        """Once the firmware has shown a race window, some cases aim interrupts into those."""
        sanitizer, random = self._machine.sanitizer, self._random
        self._has_races |= self._can_aim and sanitizer is not None and sanitizer.race_windows > 0
        if self._has_races and random.random() < _AIMED_SHARE:
            steps = [step for step in steps if not isinstance(step, AimInterrupt)]
            steps.insert(
                random.randrange(len(steps) or 1), AimInterrupt(random.choice(_AIM_CYCLES))
            )
        return steps

    def _count_commands(self, steps: list[Step]) -> int:
        return sum(map(self._generator.is_command, steps))

    def _pick(self) -> tuple[Step, ...]:
        """Of a few, the one whose own edges and states are rarest, for its cost."""
        parents = self._parents[Novelty.COUNT]
        if not parents or self._random.random() < _REACH_SHARE:
            parents = self._parents[Novelty.REACH]
        rivals = self._random.choices(parents, k=_RIVAL_PARENTS)
        return min(rivals, key=lambda p: self._coverage.fewest_cases(p.reached) * p.cost).steps

    def _change(self, steps: list[Step]) -> None:
        random = self._random
        roll, index = random.random(), random.randrange(len(steps) + 1)
        if roll < 0.15 or index == len(steps):
            steps[index:index] = self._generate()
        elif roll < 0.35:
            del steps[index : index + random.randint(1, 3)]
        elif roll < 0.45:
            other = self._pick()
            steps[index:] = other[random.randrange(len(other)) :]
        else:
            steps[index] = call_hook(self._generator, "mutate", steps[index], random)
