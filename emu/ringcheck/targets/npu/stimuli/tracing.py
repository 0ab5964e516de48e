"""A trace ring that the driver leaves alone, read in place."""

from __future__ import annotations

from ringcheck.targets.npu.steps.services import Trace
from ringcheck.targets.npu.steps.trace import ConsumeTrace
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck.targets.npu.stimuli.soc import LAP
from ringcheck_protocol.trace import ClockSync, TraceHeader, TraceKind, TraceRecord

NEAR_WRAP = LAP - 3
"""Counts that start here wrap within any case."""


class WatchedRing:
    def __init__(self, probe: NpuProbe, entries: int = 256, first_count: int = NEAR_WRAP) -> None:
        self.entries = entries
        self._probe = probe
        self._read_count = first_count
        probe.play(Trace(entries, drain=False, first_count=first_count))
        self.address = probe.session.device.trace.plan.address

    @property
    def header(self) -> TraceHeader:
        read = self._probe.raw.transport.read
        return TraceHeader.unpack(read(self.address, TraceHeader.size_bytes))

    @property
    def unconsumed(self) -> int:
        header = self.header
        return (header.written - header.consumed) % LAP

    @property
    def size_bytes(self) -> int:
        return TraceHeader.size_bytes + self.entries * TraceRecord.size_bytes

    def offset_of(self, count: int) -> int:
        return TraceHeader.size_bytes + count % self.entries * TraceRecord.size_bytes

    def new_records(self) -> list[TraceRecord]:
        """Those written since the last call. It frees none."""
        first, written = self._read_count, self.header.written
        count = (written - first) % LAP
        expected = f"`written` from {first:,} to {self.entries:,} past that"
        self._probe.check(count <= self.entries, expected, f"{written:,}")
        self._read_count, read = written, self._probe.raw.transport.read
        return [
            TraceRecord.unpack(read(self.address + self.offset_of(number), TraceRecord.size_bytes))
            for number in range(first, first + count)
        ]

    def new_syncs(self) -> list[ClockSync]:
        records = self.new_records()
        return [
            ClockSync.unpack(each.pack()) for each in records if each.kind == TraceKind.CLOCK_SYNC
        ]

    def consume(self, unread: int = 0) -> None:
        """Free all but this many, and pass over what has been written."""
        self._read_count = self.header.written
        self._probe.play(ConsumeTrace(unread))
