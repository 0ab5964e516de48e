"""Rings in shared memory, and how each side tells the other that an entry is there."""

from __future__ import annotations

from collections.abc import Mapping

from ringcheck.describe.records import CRecord
from ringcheck.machine.state import Shared

MAX_RING_BYTES = 1 << 20


class Ring(Shared):
    """A position in it counts bytes from its start, and never wraps.

    `tail`, `head` and `doorbell` are addresses: of a word in host memory, or else of a register.
    """

    def __init__(
        self,
        entry: CRecord,
        address: int,
        entries: int = 0,
        *,
        tail: int | None = None,
        head: int | None = None,
        index_bits: int | None = None,
        first_index: int = 0,
        phase: str | None = None,
        owner: str | None = None,
        device_owns: int = 1,
        doorbell: int | None = None,
        size_bytes: int = 0,
        length: str | None = None,
        align: int = 4,
        padding: Mapping[str, int] | None = None,
    ) -> None:
        if not isinstance(entry, CRecord):
            raise ValueError(f"a ring's entry must come from c_types, not be {entry!r}")
        self.index_bits, self.device_owns = index_bits, device_owns
        self.phase, self.owner, self.length = (
            None if name is None else entry.integer_name(name) for name in (phase, owner, length)
        )
        own = filter(None, (self.phase, self.owner, self.length))
        unsigned = {name: entry.fields[name]._replace(kind="unsigned") for name in own}
        self.entry = CRecord(entry.type_name, entry.size_bytes, {**entry.fields, **unsigned})
        self.padding = padding and {entry.integer_name(name): v for name, v in padding.items()}
        self.marker = self.phase or self.owner
        """The field whose store publishes an entry."""
        self.unit_bytes = 1 if length else entry.size_bytes
        """What an index counts."""
        self.align = align if length else entry.size_bytes
        self.size_bytes = size_bytes or entries * entry.size_bytes
        self.first_position = first_index * self.unit_bytes
        places = {"address": address, "tail": tail, "head": head, "doorbell": doorbell}
        for name, each in places.items():
            if not isinstance(each, int) and (each is not None or name == "address"):
                raise ValueError(f"a ring's {name} must be an address, not {each!r}")
        # Plain, since a range is searched item by item for an IntEnum.
        self.tail, self.head, self.doorbell = (
            each and int(each) for each in (tail, head, doorbell)
        )
        self.memory = range(address, address + self.size_bytes)
        if (phase and owner) or not (self.marker or tail is not None):
            raise ValueError("a ring needs a tail, or else one of phase and owner")
        if (length and phase) or (padding and not length) or device_owns not in (0, 1):
            raise ValueError(
                "length does not go with phase, padding needs it, and an owner is a bit"
            )
        if not 2 * entry.size_bytes <= self.size_bytes <= MAX_RING_BYTES:
            raise ValueError(f"a ring needs two entries or more, in up to {MAX_RING_BYTES:,} bytes")
        if self.align < 1 or self.size_bytes % self.align or self.first_position % self.align:
            raise ValueError(
                f"a ring's size and first_index must each be a multiple of {self.align} bytes"
            )
        if index_bits and 1 << index_bits < self.size_bytes // self.unit_bytes:
            raise ValueError(f"index_bits: {index_bits} are too few for a ring of this size")

    @property
    def longest_bytes(self) -> int:
        """Of a packet that leaves room for a spare header, and whose length fits its field."""
        if self.length is None:
            return self.align
        room_bytes = self.size_bytes - self.aligned(self.entry.size_bytes)
        return min(self.entry.fields[self.length].limits[-1], room_bytes)

    def index(self, position: int) -> int:
        limit = 1 << self.index_bits if self.index_bits else self.size_bytes // self.unit_bytes
        return position // self.unit_bytes % limit

    def distance(self, position: int, index: int) -> int:
        """The bytes from a position forward to where an index points."""
        return self.index((index - self.index(position)) * self.unit_bytes) * self.unit_bytes

    def mark(self, position: int, is_for_device: bool) -> int:
        """The value of `marker` that gives the entry here to its reader. The first phase is 1."""
        if self.phase:
            return ~((position - self.first_position) // self.size_bytes) & 1
        return self.device_owns ^ (not is_for_device)

    def stored_mark(self, position: int, address: int, size_bytes: int, value: int) -> int | None:
        """What a store puts in the marker of the entry here, or None if it misses that."""
        if self.marker is None:
            return None
        marker = self.entry.fields[self.marker]
        offset = (position + marker.low // 8 - address + self.memory.start) % self.size_bytes
        return (
            value >> 8 * offset + marker.low % 8 & marker.limits[-1]
            if offset < size_bytes
            else None
        )

    def aligned(self, length_bytes: int) -> int:
        return length_bytes + -length_bytes % self.align

    def bytes_to_end(self, position: int) -> int:
        return self.size_bytes - position % self.size_bytes


class RingPair(Shared):
    """One queue. `tag` is a field of both rings' entries; `status` and `handle` are of results."""

    def __init__(
        self,
        submit: Ring,
        complete: Ring,
        *,
        tag: str | tuple[str, str],
        status: str,
        ok: int = 0,
        handle: str | None = None,
        fences: bool = True,
        read_once: bool = True,
    ) -> None:
        if not isinstance(submit, Ring) or not isinstance(complete, Ring):
            raise ValueError("submit and complete must each be a Ring")
        if complete.length and complete.owner and complete.device_owns:
            raise ValueError("a byte ring is handed back as zeros, so results need device_owns=0")
        result = complete.entry
        self.submit, self.complete, self.ok = submit, complete, ok
        sent, returned = tag if isinstance(tag, tuple) else (tag, tag)
        self.tag, self.result_tag = submit.entry.integer_name(sent), result.integer_name(returned)
        self.status = result.integer_name(status)
        self.handle = None if handle is None else result.integer_name(handle)
        self.fences, self.read_once = fences, read_once
        widths = submit.entry.fields[self.tag].width, result.fields[self.result_tag].width
        self.tag_count = 1 << min(widths)
