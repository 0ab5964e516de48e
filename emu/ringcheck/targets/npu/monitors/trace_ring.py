"""One live trace ring: which stores it may take next."""

from __future__ import annotations

from ringcheck.checks.fences import require_fence
from ringcheck.checks.reporter import Breach
from ringcheck_protocol.trace import TraceHeader, TraceRecord

WRITTEN_OFFSET = TraceHeader.offset_of("written")
LOST_OFFSET = TraceHeader.offset_of("lost")
CONSUMED_OFFSET = TraceHeader.offset_of("consumed")
RECORD_BYTES = TraceRecord.size_bytes

_NOWHERE = -(1 << 32)
_MASK = 0xFFFF_FFFF


class RecordRing:
    def __init__(self, addresses: range, header: TraceHeader) -> None:
        self.addresses = addresses
        self.written_address = addresses.start + WRITTEN_OFFSET if addresses else _NOWHERE
        self._records_address = addresses.start + TraceHeader.size_bytes
        self._entries = max(len(addresses) - TraceHeader.size_bytes, 0) // RECORD_BYTES
        self._written, self._lost, self._consumed = header.written, header.lost, header.consumed
        # The device may act on a value of `consumed` that it read before a sync and an event.
        self._recent = self._older = frozenset[int]()
        self.slot_address = _NOWHERE
        """Of the next record, unless the ring is certainly full."""
        self.slot_fence: int | None = None
        """The fence count at the latest store to that slot."""
        self.may_be_full = False
        self.was_full = False
        """Perhaps, at some time since this was last cleared."""
        self._find_room()

    def set_consumed(self, value: int) -> None:
        self._recent |= {self._consumed}
        self._consumed = value
        self._find_room()

    def publish(self, written: int, fence: int) -> int | None:
        """A store to `written`. Returns the address of the new record, if there is one."""
        if written == self._written:
            return None
        if written != (expected := (self._written + 1) & _MASK):
            raise Breach(
                "TRACE-002", f"the trace's written at {expected:,}", f"{written:,}", field="written"
            )
        if self.slot_fence is None:
            raise Breach(
                "TRACE-002",
                f"trace record {self._written:,} before written",
                "none",
                field="record",
            )
        require_fence("RING-015", "a trace record and written", self.slot_fence, fence, "trace")
        address, self._written, self.slot_fence = self.slot_address, written, None
        self._older, self._recent = self._recent, frozenset()
        self._find_room()
        return address

    def drop(self, lost: int) -> bool:
        """A store to `lost`. Returns whether it counts an event."""
        if lost == self._lost:
            return False
        if lost != (expected := (self._lost + 1) & _MASK):
            raise Breach(
                "TRACE-003", f"the trace's lost at {expected:,}", f"{lost:,}", field="lost"
            )
        if not self.may_be_full:
            raise Breach(
                "TRACE-003", f"no event dropped, since {self._fill()}", "one", field="drop"
            )
        self._lost = lost
        self._older, self._recent = self._recent, frozenset()
        self._find_room()
        return True

    def misplaced(self, address: int, size_bytes: int) -> Breach:
        expected = f"no record, since {self._fill()}"
        if self.slot_address != _NOWHERE:
            expected = f"a record at {self.slot_address:#010x}"
        return Breach(
            "TRACE-002",
            f"in the trace ring only magic, version, written, lost and {expected}",
            f"a store of {size_bytes} bytes at {address:#010x}",
            field="address",
        )

    def _fill(self) -> str:
        return f"{(self._written - self._consumed) & _MASK:,} of {self._entries:,} are unread"

    def _find_room(self) -> None:
        written, entries = self._written, self._entries
        fewest = most = (written - self._consumed) & _MASK
        if self._recent or self._older:
            unread = [(written - value) & _MASK for value in self._recent | self._older]
            fewest, most = min(fewest, *unread), max(most, *unread)
        self.may_be_full = most >= entries
        self.was_full |= self.may_be_full
        self.slot_address = _NOWHERE
        if fewest < entries:
            self.slot_address = self._records_address + written % entries * RECORD_BYTES
