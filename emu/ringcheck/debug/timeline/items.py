"""What a timeline is made of, and what takes it in."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum, StrEnum
from typing import NamedTuple, Protocol

Details = Mapping[str, int | str]


class Area(IntEnum):
    """In the order in which they are shown."""

    HOST = 0
    QUEUE = 1
    ENGINES = 2
    CONTROLLER = 3
    PAGER = 4
    TCM = 5
    SOC = 6


_GROUPS = {Area.TCM: "TCM", Area.SOC: "SoC"}


class Track(NamedTuple):
    """Tracks sort in the order in which they are shown. The slices of one never overlap."""

    area: Area
    queue: int
    """Zero outside `Area.QUEUE`."""
    rank: int
    name: str
    unit: str = ""
    """Only a counter has one."""

    @property
    def group(self) -> str:
        if self.area is Area.QUEUE:
            return f"Queue {self.queue}"
        return _GROUPS.get(self.area, self.area.name.title())


class Kind(StrEnum):
    CALL = "call"
    REQUEST = "request"
    DESCRIPTOR = "descriptor"
    COMPLETION = "completion"
    LAYER = "layer"
    WAIT = "wait"
    TRANSFER = "transfer"
    COMPUTE = "compute"
    PAGING = "paging"
    RESIDENCY = "residency"
    NOTE = "note"
    EPOCH = "epoch"
    WATCHDOG = "watchdog"
    FAULT = "fault"


class Item(NamedTuple):
    track: Track
    kind: Kind
    name: str
    start_ns: int
    end_ns: int | None
    """None for a mark."""
    correlation_id: int | None
    details: Details


class Sink(Protocol):
    """It gets a slice once that has ended. Only within a track do items come in order of time."""

    def begin_run(self) -> None:
        """Correlation IDs start again."""

    def add(self, item: Item) -> None: ...

    def count(self, track: Track, at_ns: int, value: int) -> None: ...


UNFINISHED = "unfinished"
"""The `outcome` of a slice that the end of the run cut short."""

LOST = Track(Area.CONTROLLER, 0, 5, "lost trace events", "events")
