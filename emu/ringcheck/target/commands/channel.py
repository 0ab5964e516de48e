"""The host's end of one pair of rings."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from ringcheck.checks.read_once import ReadOnce
from ringcheck.checks.reporter import Breach
from ringcheck.describe.rings import Ring, RingPair
from ringcheck.machine.events import Access
from ringcheck.target.chip import Chip

if TYPE_CHECKING:
    from ringcheck.target.commands.ledger import Flight

_DEFAULT_INDEX_BYTES = 4


class Channel:
    """It reuses a command's place only once that has its result, so the device may read it late."""

    def __init__(self, chip: Chip, pair: RingPair, host_memory: range, name: str) -> None:
        self.pair, self.name = pair, name
        self.submitted = pair.submit.first_position
        self.collected = self.published = pair.complete.first_position
        """Positions. The last is that of the results, as far as monitors have seen."""
        self.body_fence: int | None = None
        self.unread = 0
        """A mask of the submit ring's bytes that hold a command, but for its marker."""
        self.returned = 0
        """Those of them that the device handed back without having read them."""
        self.reads = ReadOnce()
        self._chip, self._host_memory = chip, host_memory
        self._slots: deque[tuple[int, int, Flight]] = deque()
        index_words = []
        for ring, is_submit in ((pair.submit, True), (pair.complete, False)):
            blank = self._blank(ring, is_submit)
            count = ring.size_bytes // len(blank)
            chip.write(ring.memory.start, (blank * count).ljust(ring.size_bytes, b"\0"))
            for address in (ring.head, ring.tail):
                if address is not None and address in host_memory:
                    self._set(ring, address, ring.index(ring.first_position))
                    index_words.append(range(address, address + _index_bytes(ring)))
        self.memory = (pair.submit.memory, pair.complete.memory, *index_words)

    def fits(self, length_bytes: int) -> bool:
        """Whether it would, if the ring were empty."""
        return self._needed(length_bytes) <= self.pair.submit.size_bytes

    def has_room(self, length_bytes: int) -> bool:
        ring, slots = self.pair.submit, self._slots
        while slots and slots[0][2].is_done and self._is_handed_back(slots[0][1]):
            slots.popleft()
        used = self.submitted - slots[0][0] if slots else 0
        return (
            used + self._needed(length_bytes) <= ring.size_bytes
            and len(slots) < self.pair.tag_count
        )

    def put(self, flight: Flight, data: bytes) -> int:
        """Returns its position."""
        ring, start = self.pair.submit, self.submitted
        if skipped := self._skipped(len(data)):
            assert ring.length is not None
            if skipped >= ring.entry.size_bytes:
                self._publish(ring.entry.encode(ring.padding or {}), {ring.length: skipped})
            self.submitted = start + skipped
        position = self.submitted
        self._slots.append((start, position, flight))
        own = {self.pair.tag: flight.tag} | ({ring.length: len(data)} if ring.length else {})
        flight.data = self._publish(data.ljust(ring.aligned(len(data)), b"\0"), own)[: len(data)]
        # Or an old payload could pass for the next header. None is at the start of a padded ring.
        if ring.length and ring.owner and not self._skipped(ring.entry.size_bytes):
            self._write(ring, self.submitted, self._blank(ring, True))
        if ring.tail is not None:
            self._set(ring, ring.tail, ring.index(self.submitted))
        if ring.doorbell is not None:
            self._set(ring, ring.doorbell, 1)
        return position

    def take(self) -> dict[str, Any] | None:
        """The next result, if the device has published it."""
        ring = self.pair.complete
        for _ in range(3):  # Padding comes at most once before a result.
            position = self.collected
            if not ring.marker and self._get(ring, ring.tail) == ring.index(position):
                return None
            if ring.padding and ring.bytes_to_end(position) < ring.entry.size_bytes:
                self.collected += ring.bytes_to_end(position)
                continue
            result = self._entry(ring, position)
            if ring.marker and result[ring.marker] != ring.mark(position, False):
                return None
            length_bytes = result[ring.length] if ring.length else ring.entry.size_bytes
            if not ring.entry.size_bytes <= length_bytes <= ring.size_bytes:
                observed = f"one of {length_bytes:,} bytes"
                raise Breach("ONE-RESULT", "a result that fits its ring", observed, field="length")
            if ring.length:
                result = ring.entry.decode(self._read(ring, position, length_bytes))
            if ring.owner:
                blank = self._blank(ring, False).ljust(ring.aligned(length_bytes), b"\0")
                self._write(ring, position, blank)
            self.collected += ring.aligned(length_bytes)
            if not ring.padding or any(result[name] != v for name, v in ring.padding.items()):
                return result
        raise Breach("ONE-RESULT", "a result", "padding after padding", field="padding")

    def give_back(self) -> None:
        """Tell the device how far the results have been collected."""
        ring = self.pair.complete
        if ring.head is not None:
            self._set(ring, ring.head, ring.index(self.collected))
        if ring.doorbell is not None:
            self._set(ring, ring.doorbell, 1)

    def note_hand_back(self, store: Access) -> None:
        """The device has stored to the submit ring, or to its head."""
        ring = self.pair.submit
        for _, position, flight in self._slots:
            if store.address == ring.head:
                is_back = self._has_passed(store.value, position)
            else:
                mark = ring.stored_mark(position, store.address, store.size, store.value)
                is_back = bool(ring.owner) and mark not in (None, ring.device_owns)
            if is_back:
                whole = _placed(ring, position, (1 << len(flight.data)) - 1)
                self.returned |= whole & self.unread & ~self.reads.read_mask

    def result_bytes(self, position: int) -> int:
        ring = self.pair.complete
        return ring.aligned(self._entry(ring, position)[ring.length] if ring.length else 1)

    def _is_handed_back(self, position: int) -> bool:
        ring = self.pair.submit
        if ring.owner and self._entry(ring, position)[ring.owner] == ring.device_owns:
            return False
        return ring.head is None or self._has_passed(self._get(ring, ring.head), position)

    def _has_passed(self, head: int, position: int) -> bool:
        ring = self.pair.submit
        ahead = ring.distance(position, head)
        return 0 < ahead <= min(self.submitted - position, ring.size_bytes - 1)

    def _needed(self, length_bytes: int) -> int:
        """With a spare entry, so that a full ring does not look empty."""
        ring = self.pair.submit
        return self._skipped(length_bytes) + ring.aligned(length_bytes) + ring.entry.size_bytes

    def _skipped(self, length_bytes: int) -> int:
        ring = self.pair.submit
        left = ring.bytes_to_end(self.submitted)
        return left if ring.padding and left < ring.aligned(length_bytes) else 0

    def _publish(self, data: bytes, own: dict[str, int]) -> bytes:
        """Write an entry, with these fields of the ring's own laid over it."""
        ring, position = self.pair.submit, self.submitted
        whole, watched = int.from_bytes(data, "little"), (1 << len(data)) - 1
        cleared = watched
        if ring.marker:
            own[ring.marker] = ring.mark(position, True)
            watched &= ~(0xF << ring.entry.fields[ring.marker].low // 32 * 4)  # It is polled.
        for name, value in own.items():
            field = ring.entry.fields[name]
            whole = whole & ~field.mask | value << field.low & field.mask
        data = whole.to_bytes(len(data), "little")
        self._write(ring, position, data)
        cleared, watched = (_placed(ring, position, mask) for mask in (cleared, watched))
        self.unread |= watched
        self.reads.read_mask &= ~cleared
        self.submitted += len(data)
        return data

    def _blank(self, ring: Ring, is_submit: bool) -> bytes:
        """An entry that its reader will not take."""
        return ring.entry.encode({ring.owner: ring.mark(0, is_submit) ^ 1} if ring.owner else {})

    def _entry(self, ring: Ring, position: int) -> dict[str, Any]:
        return ring.entry.decode(self._read(ring, position, ring.entry.size_bytes))

    def _read(self, ring: Ring, position: int, length_bytes: int) -> bytes:
        first = min(length_bytes, ring.bytes_to_end(position))
        data = self._chip.read(ring.memory.start + position % ring.size_bytes, first)
        rest = length_bytes - first
        return data + self._chip.read(ring.memory.start, rest) if rest else data

    def _write(self, ring: Ring, position: int, data: bytes) -> None:
        first = ring.bytes_to_end(position)
        self._chip.write(ring.memory.start + position % ring.size_bytes, data[:first])
        if data[first:]:
            self._chip.write(ring.memory.start, data[first:])
        if ring is self.pair.submit:
            self.unread &= ~_placed(ring, position, (1 << len(data)) - 1)
            self.returned &= self.unread

    def _get(self, ring: Ring, address: int | None) -> int:
        assert address is not None
        if address in self._host_memory:
            return int.from_bytes(self._chip.read(address, _index_bytes(ring)), "little")
        return self._chip.read_register(address)

    def _set(self, ring: Ring, address: int, value: int) -> None:
        if address in self._host_memory:
            self._chip.write(address, value.to_bytes(_index_bytes(ring), "little"))
        else:
            self._chip.write_register(address, value)


def _index_bytes(ring: Ring) -> int:
    return ring.index_bits // 8 if ring.index_bits in (8, 16) else _DEFAULT_INDEX_BYTES


def _placed(ring: Ring, position: int, mask: int) -> int:
    """A mask of an entry's bytes, as one of the ring's."""
    mask <<= position % ring.size_bytes
    return mask & (1 << ring.size_bytes) - 1 | mask >> ring.size_bytes
