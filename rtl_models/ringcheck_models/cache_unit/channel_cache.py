"""The channels' cache while it is not coherent: it keeps what they read, and writes through."""

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.block import Memory

LINE_BYTES = 64


class ChannelCache:
    """Implements `Memory`, in front of another. When it is full, the oldest line goes."""

    def __init__(self, memory: Memory, capacity_bytes: int) -> None:
        self.name, self.base, self.size_bytes = memory.name, memory.base, memory.size_bytes
        self.stale_reads = 0
        self._memory = memory
        self._capacity_lines = capacity_bytes // LINE_BYTES
        self._lines: dict[int, bytes] = {}  # By address.

    def empty(self) -> None:
        self._lines.clear()

    def holds(self, address: int, length_bytes: int) -> bool:
        return self._memory.holds(address, length_bytes)

    def read(self, address: int, length_bytes: int) -> bytes:
        return self.view(address, length_bytes).tobytes()

    def view(self, address: int, length_bytes: int) -> NDArray[np.uint8]:
        found = true = self._memory.view(address, length_bytes)
        for line, low, high in self._held(address, length_bytes):
            kept = self._lines[line][low - line : high - line]
            if kept != self._memory.read(low, high - low):
                found = true.copy() if found is true else found
                found[low - address : high - address] = np.frombuffer(kept, np.uint8)
        self.stale_reads += found is not true
        self._fill(address, length_bytes)
        return found

    def write(self, address: int, data: bytes) -> None:
        self._forget(address, len(data))
        self._memory.write(address, data)

    def edit(self, address: int, length_bytes: int) -> NDArray[np.uint8]:
        self._forget(address, length_bytes)
        return self._memory.edit(address, length_bytes)

    def clear(self) -> None:
        self.empty()
        self._memory.clear()

    def _covering(self, address: int, length_bytes: int) -> range:
        first = address - (address - self.base) % LINE_BYTES
        return range(first, address + length_bytes, LINE_BYTES)

    def _held(self, address: int, length_bytes: int) -> list[tuple[int, int, int]]:
        """Each line in the cache that meets the range, and the bounds of what they share."""
        covering, end = self._covering(address, length_bytes), address + length_bytes
        candidates = covering if len(covering) < len(self._lines) else self._lines
        return [
            (line, max(line, address), min(line + LINE_BYTES, end))
            for line in candidates
            if line in self._lines and line in covering
        ]

    def _fill(self, address: int, length_bytes: int) -> None:
        lines, end = self._lines, self.base + self.size_bytes
        for line in self._covering(address, length_bytes)[-self._capacity_lines :]:
            if line not in lines:
                lines[line] = self._memory.read(line, min(LINE_BYTES, end - line))
        for line in list(lines)[: -self._capacity_lines]:
            del lines[line]

    def _forget(self, address: int, length_bytes: int) -> None:
        for line, _, _ in self._held(address, length_bytes):
            del self._lines[line]
