"""The driver's side of one split virtqueue."""

import struct
from collections import deque
from dataclasses import dataclass

from ringcheck.checks.reporter import Breach
from ringcheck.target.chip import Chip
from ringcheck.targets.rpmsg.layout import HostLayout

NEXT, WRITE, WRAP = 1, 2, 1 << 16
DESCRIPTOR, USED_ENTRY = struct.Struct("<QIHH"), struct.Struct("<II")
HEADER = struct.Struct("<IIIHH")
"""Of a message: its source and destination, a reserved word, the payload's length, and flags."""


@dataclass(eq=False, slots=True)
class Offer:
    """One offer of a buffer."""

    head: int
    span: range
    """What the remote may reach."""
    is_writable: bool
    heads: tuple[int, ...]
    """The descriptors that it takes up."""
    is_corrupt: bool = False
    is_out: bool = True
    turn: int = 0
    used_bytes: int = 0
    written: int = 0
    """A bit for each byte."""
    fence: int | None = None
    """The count at its latest store."""


class Vring:
    """Its counts run on past 16 bits."""

    def __init__(self, chip: Chip, number: int, layout: HostLayout, has_events: bool) -> None:
        area, self.slots = layout.vdev.vrings[number], layout.slots[number]
        self.number, self.name, self.has_events = number, ("rx", "tx")[number], has_events
        self.size, self.table, self.end = area.entries, area.address, area.span.stop
        self.available, self.used = self.table + 16 * self.size, self.end - 8 * self.size - 6
        self.used_event = self.available + 4 + 2 * self.size
        self.notify_rule = "NOTIFY-004" if has_events else f"NOTIFY-00{number + 1}"
        self.free = deque(range(len(self.slots)))
        self.out: dict[int, Offer] = {}
        self.returned: list[Offer] = []
        """Published by the remote, and not yet collected."""
        self.offered = self.exposed = self.published = self.newest_turn = self.jump = 0
        self.wants_interrupts, self.is_looped, self.may_be_torn = True, False, False
        self.heads = [0] * self.size
        self._chip = chip
        chip.write(self.table, bytes(self.end - self.table))

    def __str__(self) -> str:
        return (
            f"{self.name} at {self.table:#010x}: available index {self.offered % WRAP:,}, used"
            f" index {self.published % WRAP:,}, {len(self.out)} of {self.size} with the remote"
        )

    def half_word(self, address: int) -> int:
        return int.from_bytes(self._chip.read(address, 2), "little")

    def describe(self, head: int, address: int, length: int, flags: int, link: int = 0) -> None:
        self._chip.write(self.table + 16 * head, DESCRIPTOR.pack(address, length, flags, link))

    def add(self, buffer: Offer) -> None:
        """The remote sees it after `expose`."""
        buffer.is_out, buffer.turn, buffer.written = True, self.offered, 0
        self.out[buffer.head] = buffer
        self.heads[self.offered % self.size] = buffer.head
        self.offered += 1

    def expose(self) -> bool:
        """Returns whether the remote wants a kick."""
        old, new = self.exposed, self.offered + self.jump
        entries = struct.pack(f"<{self.size + 1}H", new % WRAP, *self.heads)
        self._chip.write(self.available + 2, entries)
        self.exposed = new
        if self.has_events:
            return (new - self.half_word(self.end - 2) - 1) % WRAP < new - old
        return not self.half_word(self.used) & 1

    def ask_interrupts(self, is_wanted: bool) -> None:
        self.wants_interrupts = is_wanted
        if self.has_events:  # Not one just past, which the remote may have yet to look for.
            event = (self.published + (0 if is_wanted else WRAP // 4)) % WRAP
            self._chip.write(self.used_event, event.to_bytes(2, "little"))
        else:
            self._chip.write(self.available, bytes([not is_wanted, 0]))

    def distance_to(self, index: int, pc: int | None = None) -> int:
        count = (index - self.published) % WRAP
        if self.may_be_torn and (count == 256 or count > WRAP - 256):
            return 0  # Half of a carry, whose other byte is still to come.
        if count > self.size:
            expected = f"the used index of {self.name} to go on from {self.published % WRAP:,}"
            raise Breach("USED-007", expected, f"{index:,}", pc)
        return count

    def claim(self, head: int, used_bytes: int, pc: int | None = None) -> Offer:
        """The remote has published its next used entry."""
        if (buffer := self.out.pop(head, None)) is None:
            rule = "USED-003" if head >= self.size else "USED-004"
            raise Breach(rule, f"a buffer that is out on {self.name}", f"ID {head:,}", pc)
        buffer.is_out, buffer.used_bytes = False, used_bytes
        self.newest_turn = max(self.newest_turn, buffer.turn)
        self.returned.append(buffer)
        self.published += 1
        return buffer

    def collect(self) -> list[Offer]:
        """With any that no monitor saw published."""
        if count := self.distance_to(self.half_word(self.used + 2)):
            entries = list(USED_ENTRY.iter_unpack(self._chip.read(self.used + 4, 8 * self.size)))
            for _ in range(count):
                self.claim(*entries[self.published % self.size])
        buffers, self.returned = self.returned, []
        if buffers and self.has_events:
            self.ask_interrupts(self.wants_interrupts)
        return buffers
