"""Learning values from the firmware's own comparisons.

If one side of a comparison equals a number in the case, the other side is worth trying in its
place. If it is computed from the number, a second run with the number changed shows how the sides
move, and so which value would make them meet.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Generator, Hashable, Iterator, Sequence
from random import Random

from ringcheck.fuzz.comparison_log import Compared, ComparisonLog, Pair
from ringcheck.machine.debug_port import DebugPort
from ringcheck.scenario import Step
from ringcheck.target.generator import CaseGenerator, StepNumber

MAX_CASES = 6
"""That are made by substitution from one log."""

_WORD = 1 << 32
_MAX_WAITING = 4096
_MOST_SITES = 12
"""A number that more sites than this compare is too common to have come from the case."""
_TRIES_AT_A_SITE = 2
"""Of substitution, for each field."""
_SOLVES_AT_A_SITE = 6
_MOST_NUMBERS = 24
"""That are varied in one command."""
_MOST_SOLUTIONS = 12
"""For one number."""

_Plan = Generator[list[Step], Compared, None]
"""Yields cases, and is sent what each compared."""


class Comparisons:
    def __init__(self, debug: DebugPort, generator: CaseGenerator, random: Random) -> None:
        self._log = ComparisonLog(debug)
        self._generator = generator
        self._random = random
        self._waiting: deque[Sequence[Step]] = deque(maxlen=_MAX_WAITING)
        self._plan: _Plan | None = None
        self._next: list[Step] | None = None
        self._is_logging = False
        self._tries: Counter[tuple[int, Hashable]] = Counter()
        self._solves: Counter[int] = Counter()
        self._probes: Counter[Hashable] = Counter()
        self._met: set[int] = set()
        """The sites whose sides have been seen equal."""
        self._probed_sites: set[int] = set()

    @property
    def has_work(self) -> bool:
        return self._next is not None or bool(self._waiting)

    def add(self, steps: Sequence[Step], is_urgent: bool) -> None:
        """A case to learn from."""
        if any(map(self._has_numbers, steps)):
            (self._waiting.appendleft if is_urgent else self._waiting.append)(steps)

    def start_case(self) -> list[Step]:
        """The caller runs it, and then calls `end_case`."""
        if self._next is None:
            self._plan = self._study(self._waiting.popleft())
            self._next = next(self._plan)
        self._log.start()
        self._is_logging = True
        return self._next

    def end_case(self) -> None:
        if not self._is_logging or self._plan is None:
            return
        self._is_logging, compared = False, self._log.end()
        self._met.update(pc for pc, pairs in compared.items() if any(a == b for a, b in pairs))
        try:
            self._next = self._plan.send(compared)
        except StopIteration:
            self._next = None

    def _study(self, steps: Sequence[Step]) -> _Plan:
        compared = yield list(steps)
        # Through a generator, since a list cannot be sent their logs.
        yield from (variant for variant in self._substitutions(steps, compared))
        for command in self._commands(steps):
            fields = (n.field for step in command for n in self._generator.numbers(step))
            if self._new_sites(compared) or not all(map(self._probes.__getitem__, fields)):
                yield from self._solve(command)
        self._probed_sites |= compared.keys()

    def _has_numbers(self, step: Step) -> bool:
        return any(self._generator.numbers(step))

    def _new_sites(self, compared: Compared) -> set[int]:
        return compared.keys() - self._probed_sites - self._met

    def _substitutions(self, steps: Sequence[Step], compared: Compared) -> list[list[Step]]:
        """Each changes one number in every step that it can."""
        rivals: dict[int, dict[int, int]] = defaultdict(dict)
        for pc, pairs in compared.items():
            for left, right in pairs:
                rivals[left][pc], rivals[right][pc] = right, left
        options = [self._options(step, rivals) for step in steps]
        return [
            [
                each[index % len(each)] if each else step
                for step, each in zip(steps, options, strict=True)
            ]
            for index in range(max(map(len, options), default=0))
        ]

    def _options(self, step: Step, rivals: dict[int, dict[int, int]]) -> list[Step]:
        matches = [
            (len(sites), number, pc, rival)
            for number in self._generator.numbers(step)
            if len(sites := rivals.get(number.value % _WORD, {})) <= _MOST_SITES
            for pc, rival in sites.items()
        ]
        options: list[Step] = []
        for _, number, pc, rival in sorted(matches, key=lambda match: match[0]):
            tries = self._tries[pc, number.field]
            if tries < _TRIES_AT_A_SITE and len(options) < MAX_CASES:
                self._tries[pc, number.field] += 1
                # The value itself passes a test for equality, and a neighbour one for order.
                nudge = self._random.choice((-1, 1)) if tries else 0
                options.append(number.replaced(rival + nudge))
        return options

    def _commands(self, steps: Sequence[Step]) -> Iterator[list[Step]]:
        """The steps that have numbers, in groups that end at a command."""
        group: list[Step] = []
        for step in filter(self._has_numbers, steps):
            group.append(step)
            if self._generator.is_command(step):
                yield group
                group = []
        if group:
            yield group

    def _solve(self, steps: list[Step]) -> _Plan:
        """Vary each number that is new, or every number if the steps reach a new comparison."""
        settling = self._generator.settling
        before = yield [*steps, *settling]
        has_new_sites = bool(self._new_sites(before))
        self._probed_sites |= before.keys()
        numbers = [(i, n) for i, step in enumerate(steps) for n in self._generator.numbers(step)]
        numbers.sort(key=lambda each: self._probes[each[1].field])
        for index, number in numbers[:_MOST_NUMBERS]:
            if self._probes[number.field] and not has_new_sites:
                continue
            self._probes[number.field] += 1
            earlier, later = steps[:index], [*steps[index + 1 :], *settling]
            values: list[int] = []
            for change in _changes(number.value):
                if (changed := number.replaced(number.value + change)) != steps[index]:
                    after = yield [*earlier, changed, *later]
                    values += self._solutions(number, change, before, after)
            if values := list(dict.fromkeys(values))[:_MOST_SOLUTIONS]:
                values.reverse()  # The likeliest goes last, so that the audit sees its effect.
                tries = [s for value in values for s in (*earlier, number.replaced(value), *later)]
                yield [*tries, *self._generator.audit]

    def _solutions(
        self, number: StepNumber, change: int, before: Compared, after: Compared
    ) -> Iterator[int]:
        """For the sites that moved with the number, and whose sides have never met."""
        for pc in sorted((before.keys() & after.keys()) - self._met, key=self._solves.__getitem__):
            if before[pc] == after[pc] or self._solves[pc] == _SOLVES_AT_A_SITE:
                continue
            old, new = (
                [pair for pair in these[pc] if pair not in those[pc]]
                for these, those in ((before, after), (after, before))
            )
            if len(old) == len(new) and old:
                self._solves[pc] += 1
                yield from meeting_values(number.value, change, old[0], new[0])


def meeting_values(value: int, change: int, before: Pair, after: Pair) -> Iterator[int]:
    """Guesses at what makes two sides equal, and its neighbours, from how one change moved them."""
    gap = _signed(before[0] - before[1])
    if not (slope := _signed(after[0] - after[1] - gap)):
        return
    # A side that was shifted right moves only with whole units of the number.
    unit = max(abs(change // slope), 1)
    nearest = value - gap * change // slope
    yield from (nearest, nearest + unit, nearest - unit)
    if gap * change % slope and slope % change == 0 and (factor := slope // change) % 2:
        yield (value - gap * pow(factor, -1, _WORD)) % _WORD
    if before[0] ^ before[1] ^ after[0] ^ after[1] == value ^ (value + change):
        yield value ^ before[0] ^ before[1]


def _changes(value: int) -> list[int]:
    """One that keeps its alignment, and one for each higher byte that it has."""
    low = 4 if value and value % 4 == 0 else 1
    return [low, *(1 << bit for bit in (8, 16, 24) if value >> bit > 0)]


def _signed(word: int) -> int:
    return (word + _WORD // 2) % _WORD - _WORD // 2
