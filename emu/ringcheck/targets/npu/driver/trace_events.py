"""The records of the trace ring, put on the host's clock."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from ringcheck_protocol.trace import ClockSync, TraceKind, TraceRecord

_CODES = {1: "B", 2: "H", 4: "I"}
_RECORD = Struct("<" + "".join(_CODES[field.size_bytes] for field in TraceRecord.fields.values()))
_SYNC = int(TraceKind.CLOCK_SYNC)


class TraceEvent(NamedTuple):
    """A `TraceRecord`, with its time on the reference count."""

    nanoseconds: int
    timestamp: int
    kind: int
    queue: int
    detail: int
    correlation_id: int
    value: int


class TraceDecoder:
    """Give it a ring's records in order. It takes any bytes, since firmware wrote them."""

    def __init__(self) -> None:
        self._sync_timestamp = self._sync_nanoseconds = 0
        self._mhz = 1

    def decode(self, data: bytes) -> Iterator[TraceEvent]:
        for index, fields in enumerate(_RECORD.iter_unpack(data)):
            timestamp, kind = fields[:2]
            if kind == _SYNC:
                start = index * _RECORD.size
                sync = ClockSync.unpack(data[start : start + _RECORD.size])
                self._sync_timestamp, self._mhz = timestamp, max(sync.mhz, 1)
                self._sync_nanoseconds = sync.reference_high << 32 | sync.reference_low
            cycles = (timestamp - self._sync_timestamp) & 0xFFFF_FFFF
            yield TraceEvent(self._sync_nanoseconds + cycles * 1000 // self._mhz, *fields)
