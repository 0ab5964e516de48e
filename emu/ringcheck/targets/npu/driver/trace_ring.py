"""The host's end of the trace ring."""

from __future__ import annotations

from ringcheck.targets.npu.driver.notes import TraceRead
from ringcheck.targets.npu.driver.raw import RawDevice
from ringcheck.targets.npu.driver.trace_events import TraceDecoder, TraceEvent
from ringcheck_protocol.mailbox import SetTrace
from ringcheck_protocol.trace import TraceHeader, TraceKind, TraceRecord

DEFAULT_ENTRIES = 1024
TAIL_RECORDS = 256

_WRITTEN = TraceHeader.offset_of("written")
_CONSUMED = TraceHeader.offset_of("consumed")
_KIND = TraceRecord.offset_of("kind")
_RECORD_BYTES = TraceRecord.size_bytes
_MASK = 0xFFFF_FFFF


class TraceRing:
    """It outlives resets: each epoch's SET_TRACE goes on where the last one stopped."""

    def __init__(self, raw: RawDevice) -> None:
        self.recorded = 0
        self.lost = 0
        self.is_polled = True
        """If not, only `drain` empties it, so that it can fill."""
        self.plan = SetTrace()
        """The request that makes it live. It has no entries while there is no ring."""
        self._raw = raw
        self._consumed = self._lost_seen = 0
        self._tail = self._sync_before_tail = b""

    def place(self, entries: int, first_count: int = 0) -> int:
        """Move to a new ring, or none. Returns the old address, to free once that ring is dead."""
        raw, address = self._raw, 0
        if entries:
            size_bytes = TraceHeader.size_bytes + entries * _RECORD_BYTES
            address = raw.memory.allocate(size_bytes, TraceHeader.size_bytes)
            header = TraceHeader(written=first_count, lost=first_count, consumed=first_count)
            raw.transport.write(address, header.pack())
        self.drain()
        old_address, self.plan = self.plan.address, SetTrace(address=address, entries=entries)
        self._consumed = self._lost_seen = first_count
        return old_address

    def poll(self) -> None:
        """Drain it if it is half full."""
        plan = self.plan
        if plan.entries and self.is_polled:
            written = int.from_bytes(self._raw.transport.read(plan.address + _WRITTEN, 4), "little")
            if 2 * ((written - self._consumed) & _MASK) >= plan.entries:
                self.drain()

    def drain(self) -> None:
        transport, address, entries = self._raw.transport, self.plan.address, self.plan.entries
        if not entries:
            return
        header = TraceHeader.unpack(transport.read(address, TraceHeader.size_bytes))
        count = (header.written - self._consumed) & _MASK
        lost = (header.lost - self._lost_seen) & _MASK
        if not count and not lost:
            return
        data = self._read(header.written, min(count, entries))
        self._consumed, self._lost_seen = header.written, header.lost
        transport.write(address + _CONSUMED, header.written.to_bytes(4, "little"))
        self.recorded += len(data) // _RECORD_BYTES
        self.lost += lost
        self._keep(data)
        self._raw.note(TraceRead(transport.now, "host", data, lost))

    def tail(self) -> list[TraceEvent]:
        """The latest events, oldest first."""
        self.drain()
        events = list(TraceDecoder().decode(self._sync_before_tail + self._tail))
        return events[bool(self._sync_before_tail) :]

    def _read(self, end: int, count: int) -> bytes:
        read, entries = self._raw.transport.read, self.plan.entries
        records = self.plan.address + TraceHeader.size_bytes
        first = (end - count) % entries
        before_wrap = min(count, entries - first)
        data = read(records + first * _RECORD_BYTES, before_wrap * _RECORD_BYTES)
        if count > before_wrap:
            data += read(records, (count - before_wrap) * _RECORD_BYTES)
        return data

    def _keep(self, data: bytes) -> None:
        data = self._tail + data
        cut = max(len(data) - TAIL_RECORDS * _RECORD_BYTES, 0)
        if (index := data[_KIND:cut:_RECORD_BYTES].rfind(TraceKind.CLOCK_SYNC)) >= 0:
            self._sync_before_tail = data[index * _RECORD_BYTES :][:_RECORD_BYTES]
        self._tail = data[cut:]
