"""Where a run's time went. The sums are exact however long the run, and their number is bounded."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import TypeVar

from ringcheck.debug.timeline.items import LOST, UNFINISHED, Area, Item, Kind, Track
from ringcheck.debug.timeline.stalls import stalls_in
from ringcheck.debug.timeline.words import LAYER_PHASES

MAX_ROWS = 2_000
KEPT_FAULTS = 50
KEPT_UNFINISHED = 200

_Key = TypeVar("_Key")


@dataclass
class Total:
    """Of slices that are alike."""

    longest: Item
    slices: int = 0
    total_ns: int = 0
    job_cycles: int = 0
    stalls: Counter[str] = field(default_factory=Counter)
    """Cycles, by field of `Stalls`."""
    phases_ns: Counter[str] = field(default_factory=Counter)

    def stalled_share(self, cause: str) -> float:
        return self.stalls[cause] / max(self.job_cycles, 1)

    def add(self, item: Item) -> None:
        self.slices += 1
        self.total_ns += length_ns(item)
        if length_ns(item) > length_ns(self.longest):
            self.longest = item
        if "job_cycles" in item.details:
            self.job_cycles += int(item.details["job_cycles"])
            self.stalls.update(stalls_in(item.details))
        if item.kind is Kind.LAYER:
            for phase in LAYER_PHASES:
                self.phases_ns[phase] += int(item.details.get(f"{phase}_ns", 0))


class Totals:
    """Implements `Sink`."""

    def __init__(self) -> None:
        self.layers: dict[tuple[str, str], Total] = {}
        """By model and name."""
        self.waits: dict[tuple[int, str], Total] = {}
        """By queue and reason."""
        self.engines: dict[Track, Total] = {}
        self.page_ins: dict[str, Total] = {}
        self.residents: dict[tuple[Track, str], Total] = {}
        self.failed_calls: dict[str, Total] = {}
        """By status."""
        self.calls = self.fault_count = self.lost_events = self.rows_left_out = 0
        self.faults: deque[Item] = deque(maxlen=KEPT_FAULTS)
        self.unfinished: deque[Item] = deque(maxlen=KEPT_UNFINISHED)
        self.is_traced = False
        """Whether the firmware's trace ring told of any command."""
        self._lost_before_run = 0

    def begin_run(self) -> None:
        self._lost_before_run = self.lost_events

    def count(self, track: Track, at_ns: int, value: int) -> None:
        if track == LOST:
            self.lost_events = self._lost_before_run + value

    def add(self, item: Item) -> None:
        kind, outcome = item.kind, item.details.get("outcome")
        if item.end_ns is None:
            self.calls += kind is Kind.CALL
            if kind in (Kind.FAULT, Kind.WATCHDOG):
                self.fault_count += 1
                self.faults.append(item)
            return
        if outcome == UNFINISHED:
            self.unfinished.append(item)
        if kind is Kind.LAYER:
            self._tally(self.layers, (str(item.details["model"]), item.name), item)
        elif kind is Kind.WAIT:
            self._tally(self.waits, (item.track.queue, item.name), item)
        elif item.track.area is Area.ENGINES:
            self._tally(self.engines, item.track, item)
        elif kind is Kind.PAGING:
            self._tally(self.page_ins, str(item.details["page"]), item)
        elif kind is Kind.RESIDENCY:
            self._tally(self.residents, (item.track, item.name), item)
        elif kind is Kind.DESCRIPTOR:
            self.is_traced = True
        elif kind is Kind.CALL and outcome not in ("OK", UNFINISHED):
            self._tally(self.failed_calls, str(outcome), item)

    def _tally(self, totals: dict[_Key, Total], key: _Key, item: Item) -> None:
        if key not in totals:
            if len(totals) == MAX_ROWS:
                self.rows_left_out += 1
                return
            totals[key] = Total(item)
        totals[key].add(item)


def length_ns(item: Item) -> int:
    return 0 if item.end_ns is None else item.end_ns - item.start_ns
