"""A timeline of bounded size, for a page. When it is full, its shortest items merge."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ringcheck.debug.timeline.items import Item, Kind, Track

MAX_ENTRIES = 30_000
"""About. Each track may have a few more."""
LATEST_ENTRIES = 100
"""Of each track. They never merge, since how a run ended matters most."""

_ALARMS = (Kind.FAULT, Kind.WATCHDOG)


class Entry(NamedTuple):
    start_ns: int
    end_ns: int
    items: int
    busy_ns: int
    item: Item
    """Of several, a fault or else the longest."""


Sample = tuple[int, int]


class Overview:
    """Implements `Sink`."""

    def __init__(self) -> None:
        self.entries: dict[Track, list[Entry]] = defaultdict(list)
        self.samples: dict[Track, list[Sample]] = defaultdict(list)
        self.item_count = 0
        self.grain_ns = 0
        """Items shorter than this may have merged with their neighbours."""
        self._room = MAX_ENTRIES

    def begin_run(self) -> None:
        pass

    def add(self, item: Item) -> None:
        start_ns = item.start_ns
        end_ns = start_ns if item.end_ns is None else item.end_ns
        self.entries[item.track].append(Entry(start_ns, end_ns, 1, end_ns - start_ns, item))
        self.item_count += 1
        self._take_room(end_ns)

    def count(self, track: Track, at_ns: int, value: int) -> None:
        self.samples[track].append((at_ns, value))
        self._take_room(at_ns)

    def _take_room(self, now_ns: int) -> None:
        self._room -= 1
        if self._room < 0:
            self.grain_ns = self.grain_ns or 1 << (now_ns // MAX_ENTRIES).bit_length()
            while self._merge() > MAX_ENTRIES // 2 and self.grain_ns <= now_ns:
                self.grain_ns *= 2
            self._room = MAX_ENTRIES // 2

    def _merge(self) -> int:
        """Returns how many entries and samples are left."""
        for entries in self.entries.values():
            entries[:-LATEST_ENTRIES] = _merged(entries[:-LATEST_ENTRIES], self.grain_ns)
        for samples in self.samples.values():
            samples[:-LATEST_ENTRIES] = _thinned(samples[:-LATEST_ENTRIES], self.grain_ns)
        return sum(map(len, self.entries.values())) + sum(map(len, self.samples.values()))


def _merged(entries: list[Entry], grain_ns: int) -> Iterator[Entry]:
    def cell(entry: Entry) -> tuple[int, bool]:
        is_long = entry.items == 1 and entry.busy_ns >= grain_ns
        return entry.start_ns // grain_ns, is_long

    for _, neighbours in groupby(entries, cell):
        group = list(neighbours)
        if len(group) == 1:
            yield group[0]
            continue
        yield Entry(
            group[0].start_ns,
            group[-1].end_ns,
            sum(entry.items for entry in group),
            sum(entry.busy_ns for entry in group),
            max((entry.item for entry in group), key=_weight),
        )


def _weight(item: Item) -> tuple[bool, int]:
    return item.kind in _ALARMS, (item.end_ns or item.start_ns) - item.start_ns


def _thinned(samples: list[Sample], grain_ns: int) -> Iterator[Sample]:
    """The peak of each stretch, and the value at which it ends."""
    for _, neighbours in groupby(samples, lambda sample: sample[0] // grain_ns):
        group = list(neighbours)
        if (peak := max(group, key=lambda sample: sample[1])) is not group[-1]:
            yield peak
        yield group[-1]
