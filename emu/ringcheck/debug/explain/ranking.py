"""From evidence about instructions to suspects: the best line of each function, with a reason."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ringcheck.debug.explain.evidence import Evidence
from ringcheck.debug.explain.slicing import MAX_DISTANCE
from ringcheck.machine.debug_info import DebugInfo, SourceLocation

_CALLER_SHARE = 0.7
"""Of an inlined function's score, for the line that calls it."""


@dataclass(frozen=True)
class Suspect:
    function: str | None
    file: str | None
    line: int | None
    reason: str
    pc: int

    @property
    def place(self) -> str:
        if self.file is not None:
            return str(SourceLocation(self.function, self.file, self.line))
        return f"{self.function} (pc {self.pc:#010x})" if self.function else f"pc {self.pc:#010x}"


class _Clue(NamedTuple):
    weight: float
    pc: int
    method: str
    text: str


def rank(evidence: Evidence, info: DebugInfo, count: int) -> list[Suspect]:
    best: dict[object, dict[str, tuple[_Clue, SourceLocation]]] = defaultdict(dict)
    for clue in _clues(evidence, info):
        chain = info.inline_chain(clue.pc) or (SourceLocation(None, None, None),)
        for depth, place in enumerate(chain):
            shared = clue._replace(weight=clue.weight * _CALLER_SHARE**depth)
            by_method = best[place.function or clue.pc]
            if clue.method not in by_method or by_method[clue.method][0].weight < shared.weight:
                by_method[clue.method] = shared, place
    ranked = sorted(best.values(), key=lambda each: -sum(c.weight for c, _ in each.values()))
    suspects = []
    for by_method in ranked[:count]:
        clue, place = max(by_method.values(), key=lambda each: each[0].weight)
        suspects.append(Suspect(place.function, place.file, place.line, clue.text, clue.pc))
    return suspects


def _clues(evidence: Evidence, info: DebugInfo) -> Iterator[_Clue]:
    for fact, value in evidence.correlations().items():
        yield _Clue(value, fact.pc, "spectrum", "")
    for pc, lead in evidence.leads.items():
        yield _Clue(0.5 * (1 - lead.distance / MAX_DISTANCE), pc, "slice", "")
    for cure in evidence.cures:
        yield _Clue(0.7, cure.pc, "cure", "")
