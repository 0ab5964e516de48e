"""From evidence about instructions to suspects: the best line of each function, with a reason."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from ringcheck.debug.explain.evidence import Evidence
from ringcheck.debug.explain.facts import Fact, FactKind
from ringcheck.debug.explain.suspects import Suspect
from ringcheck.machine.debug_info import DebugInfo
from ringcheck.machine.debug_records import SourceLocation
from ringcheck.scenario import Failure
from ringcheck.text import counted


class _Method(Enum):
    """A function scores the sum of its best clue by each."""

    CORRELATION = auto()
    FIRST_DIFFERENCE = auto()
    NEAREST_PASS = auto()
    RARITY = auto()
    DEPENDENCE = auto()
    FAULTY_ACCESS = auto()
    CURE = auto()
    OVERSIGHT = auto()
    WRAP = auto()


_WEIGHTS = {
    _Method.CORRELATION: 0.8,
    _Method.FIRST_DIFFERENCE: 0.2,
    _Method.NEAREST_PASS: 0.3,
    _Method.RARITY: 0.3,
    _Method.DEPENDENCE: 0.4,
    _Method.FAULTY_ACCESS: 0.3,
    _Method.CURE: 0.6,
    _Method.OVERSIGHT: 1.2,
    _Method.WRAP: 1.2,
}
_POINTED = (_Method.WRAP, _Method.CURE)
_KIND_WEIGHTS = {FactKind.RAN: 0.85, FactKind.OVERTAKEN: 0.8, FactKind.READ_STORED: 0.85}
_CALLER_SHARE = 0.8
"""Of a clue in an inlined function or a common helper, for the line that calls it."""
_HELPER_SHARE = 0.7
_DECAY = 0.93
"""For each step back from the failure."""
_USED_CLUE_SHARE = 0.5
_TRUST_LOST = 0.3
_NEARLY_BEST = 0.8
_CRASH_STRENGTH = 5
_FEW_PASSES = 0.1
_NO_PLACE = SourceLocation(None, None, None)


class _Clue(NamedTuple):
    method: _Method
    strength: float
    pc: int
    instruction: int
    about: Fact | str
    """Its reason, or the fact from which to write one. Some clues only add weight."""
    place: SourceLocation = _NO_PLACE
    callee: str = ""
    """Where it was seen, if that is in a function which `place` calls."""

    @property
    def weight(self) -> float:
        return _WEIGHTS[self.method] * self.strength


def rank(evidence: Evidence, failure: Failure, info: DebugInfo, count: int) -> list[Suspect]:
    best: dict[object, dict[_Method, _Clue]] = defaultdict(dict)
    clues = (*_from_variants(evidence, info), *_from_the_run(evidence, failure, info))
    for clue in clues:
        for placed in _placed(clue, evidence.callers.get(clue.instruction), info):
            by_method = best[placed.place.function or evidence.entry_point(placed.pc)]
            if placed.strength > getattr(by_method.get(clue.method), "strength", 0):
                by_method[clue.method] = placed
    explained = [[*each.values()] for each in best.values() if any(c.about for c in each.values())]
    counts = evidence.counts()

    def reason(clue: _Clue) -> str:
        text = clue.about
        if isinstance(text, Fact):
            failed, passed = counts[text]
            text = (
                f"it {text.describe(info)} in {failed} of {1 + len(evidence.failing)} failing runs,"
                f" and {passed} of {evidence.passing_count} passing"
            )
        return f"in its call of {clue.callee}, {text}" if clue.callee else text

    suspects = []
    for each in islice(_in_order(explained), count):
        # A wrap or a cure says most about which line it is, whatever it adds to the score.
        told = (clue for clue in each if clue.about)
        first, *rest = sorted(told, key=lambda c: (c.method not in _POINTED, -c.weight))
        here = (clue for clue in rest if (clue.place, clue.callee) == (first.place, first.callee))
        others = [clue for clue in here if clue.about != first.about]
        reasons = [reason(first), *(reason(clue._replace(callee="")) for clue in others)]
        text = "; ".join(list(dict.fromkeys(reasons))[:2])
        suspects.append(Suspect(**vars(first.place), reason=text, pc=first.pc))
    return suspects


def _in_order(functions: list[list[_Clue]]) -> Iterator[list[_Clue]]:
    """Each choice weakens the clues and the methods that led to it, so the list is varied."""
    used: set[tuple[_Method, int]] = set()
    trust = dict.fromkeys(_Method, 1.0)

    def weight(clue: _Clue) -> float:
        is_used = (clue.method, clue.instruction) in used
        return clue.weight * trust[clue.method] * (_USED_CLUE_SHARE if is_used else 1)

    while functions:
        chosen = max(functions, key=lambda clues: sum(map(weight, clues)))
        functions = [each for each in functions if each is not chosen]
        for clue in chosen:
            used.add((clue.method, clue.instruction))
            trust[clue.method] *= 1 - _TRUST_LOST * min(clue.strength, 1)
        yield chosen


def _placed(clue: _Clue, caller_pc: int | None, info: DebugInfo) -> Iterator[_Clue]:
    """The clue at its own line, and weaker at each line that is to answer for that one."""
    own = info.inline_chain(clue.pc) or (_NO_PLACE,)
    if clue.method is _Method.WRAP:  # No caller answers for that.
        own, caller_pc = own[:1], None
    name = own[0].function or f"the code at {clue.pc:#010x}"
    share = 1.0 if caller_pc is None else _HELPER_SHARE
    for depth, place in enumerate(own):
        strength = clue.strength * share * _CALLER_SHARE**depth
        yield clue._replace(strength=strength, place=place, callee=name * bool(depth))
    if caller_pc is not None:
        place = info.locate(caller_pc) or _NO_PLACE
        strength = clue.strength * _CALLER_SHARE
        yield clue._replace(strength=strength, pc=caller_pc, place=place, callee=name)


def _from_variants(evidence: Evidence, info: DebugInfo) -> Iterator[_Clue]:
    if not evidence.passing_count or not evidence.facts:
        return
    facts, counts, correlations = evidence.facts, evidence.counts(), evidence.correlations()
    highest = max(correlations.values())
    strengths = {f: v / highest * _KIND_WEIGHTS.get(f.kind, 1) for f, v in correlations.items()}
    strongest = max(strengths.values())
    nearness: dict[Fact, float] = defaultdict(float)
    for lacking in evidence.passing:
        for fact in lacking:
            nearness[fact] += counts[fact][0] / len(lacking)
    nearest = max(nearness.values(), default=1)
    earlier: set[object] = set()
    for fact in sorted(facts, key=lambda fact: (facts[fact], fact.kind, str(fact.detail))):
        pc, index, strength = fact.pc, facts[fact], strengths[fact]
        share_of_passes = counts[fact][1] / evidence.passing_count
        if share_of_passes == 1:
            continue
        yield _Clue(_Method.CORRELATION, strength, pc, index, fact)
        is_telling = counts[fact][0] > len(evidence.failing) and share_of_passes <= _FEW_PASSES
        if fact.kind is FactKind.WRAPPED and is_telling:
            # One that the failure does not depend on is more likely a result of the bug.
            yield _Clue(_Method.WRAP, 1 if pc in evidence.leads else 0.5, pc, index, fact)
        if fact in nearness:
            yield _Clue(_Method.NEAREST_PASS, nearness[fact] / nearest, pc, index, fact)
        if fact.kind is FactKind.RAN and not fact.detail:
            yield _Clue(_Method.RARITY, 1 - share_of_passes, pc, index, "")
        if strength >= _NEARLY_BEST * strongest and _function(pc, evidence, info) not in earlier:
            earlier.add(_function(pc, evidence, info))
            yield _Clue(_Method.FIRST_DIFFERENCE, 1 / len(earlier), pc, index, "")
    for pc, index, read, address in evidence.oversights:
        text = (
            f"after the reset it sets the bytes nearest to {address:#010x} but not those,"
            f" which {info.locate(read.pc) or hex(read.pc)} then reads"
        )
        yield _Clue(_Method.OVERSIGHT, correlations[read] / highest, pc, index, text)


def _from_the_run(evidence: Evidence, failure: Failure, info: DebugInfo) -> Iterator[_Clue]:
    counts, passes = evidence.counts(), max(evidence.passing_count, 1)
    is_crash = bool(failure.signature.function) or failure.signature.pc is not None
    for pc, (distance, is_decision, index) in evidence.leads.items():
        _, passed = counts.get(Fact(FactKind.RAN, pc, 0), (0, 0))
        steps = counted(distance, "steps")
        text = f"the failure depends on its {'decision' if is_decision else 'value'}, {steps} back"
        if not distance:
            text = "the failure showed at this instruction"
            yield _Clue(_Method.FAULTY_ACCESS, _CRASH_STRENGTH if is_crash else 1, pc, index, text)
        strength = _DECAY**distance * (1 - passed / passes / 2)
        yield _Clue(_Method.DEPENDENCE, strength, pc, index, text)
    # Where many changes cure a run, most only keep the firmware from the work that fails.
    functions = {_function(cure.pc, evidence, info) for cure in evidence.cures}
    for pc, change, index in evidence.cures:
        strength = 1 / math.sqrt(len(functions))
        yield _Clue(_Method.CURE, strength, pc, index, f"the run passes if {change}")


def _function(pc: int, evidence: Evidence, info: DebugInfo) -> object:
    return (info.locate(pc) or _NO_PLACE).function or evidence.entry_point(pc)
