"""Writes to memory, which are made whole or not at all, and gdb's `load`.

No packet says that a `load` begins or ends. It is a row of writes at rising addresses with no other
packet among them, so such a row is held back until it ends.
"""

from __future__ import annotations

from collections.abc import Callable

from ringcheck.debug.gdb.motion import Motion
from ringcheck.machine.image import Segment
from ringcheck.target.bench import Setup
from ringcheck.text import as_argument

MAX_VARIABLE_BYTES = 8
"""A longer write to an image's first address is taken for a `load`."""


class MemoryWrites:
    def __init__(self, motion: Motion, setup: Setup, warn: Callable[[str], object]) -> None:
        self._motion, self._warn = motion, warn
        self._port = motion.timeline.machine.debug
        boot_address = setup.platform.boot_address
        self._names = {
            part.segments_at(boot_address)[0].address: as_argument(part.name)
            for part in setup.image.parts
        }
        """Of each image, by its first address."""
        self._segments = sorted(setup.image.segments_at(boot_address), key=lambda s: s.address)
        self._held: list[Segment] = []

    def add(self, address: int, data: bytes) -> bool:
        """False if it is refused, and with it the earlier writes of its row."""
        if not data:
            return True
        if self._held and address < self._held[-1].end:
            self.finish()
        self._held.append(piece := Segment(address, data, "write"))
        if not self._is_load:
            is_accepted = len(self._port.peek(address, len(data))) == len(data)
        elif not (is_accepted := all(map(self._is_in_image, (*self._first_pieces, piece)))):
            name = self._names[self._held[0].address]
            self._warn(
                f"gdb's load is refused, and nothing was written: the file is not {name} as"
                " it was when this run began. To run another image, start Ringcheck again with it"
            )
        if not is_accepted:
            self._held = []
        return is_accepted

    def finish(self) -> None:
        """Make the writes that are held. One that changes nothing leaves history alone."""
        port, is_load = self._port, self._is_load
        pieces, self._held = self._held, []
        if is_load:  # The host or the loader knows where each part belongs, and gdb does not.
            self._motion.restart()
        elif any(port.peek(each.address, len(each.data)) != each.data for each in pieces):
            self._motion.timeline.edit(lambda: [port.poke(p.address, p.data) for p in pieces])

    @property
    def _first_pieces(self) -> list[Segment]:
        """Enough to tell a `load`."""
        return self._held[: MAX_VARIABLE_BYTES + 1]

    @property
    def _is_load(self) -> bool:
        first = self._first_pieces
        is_long = sum(len(each.data) for each in first) > MAX_VARIABLE_BYTES
        return is_long and first[0].address in self._names

    def _is_in_image(self, piece: Segment) -> bool:
        return piece.data == b"".join(
            each.data[max(piece.address - each.address, 0) : max(piece.end - each.address, 0)]
            for each in self._segments
        )
