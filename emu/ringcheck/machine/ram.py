"""A RAM, as the host and the blocks see it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ringcheck.cpu.core import Core
from ringcheck.machine.platform import PAGE_BYTES, MemorySpec
from ringcheck.machine.state import Shared


class Ram(Shared):
    """Implements `Memory`. The bytes belong to the core, which saves them page by page."""

    def __init__(self, core: Core, spec: MemorySpec) -> None:
        self.name = spec.name
        self.base = spec.base
        self.size_bytes = spec.size_bytes
        self.end = spec.end
        self.arena_offset = core.arena_offset(spec.base)
        self._core = core
        self._arena = core.arena
        self._bytes = memoryview(core.arena)[self.arena_offset :][: spec.size_bytes]
        self._writable = np.frombuffer(self._bytes, np.uint8)
        self._read_only = np.frombuffer(self._bytes.toreadonly(), np.uint8)

    def holds(self, address: int, length_bytes: int) -> bool:
        return self.base <= address <= address + length_bytes <= self.end

    def read(self, address: int, length_bytes: int) -> bytes:
        if not self.base <= address <= address + length_bytes <= self.end:
            raise self._outside(address, length_bytes)
        start = address - self.base + self.arena_offset
        return self._arena[start : start + length_bytes]

    def write(self, address: int, data: bytes) -> None:
        span = self._span(address, len(data))
        if len(data):
            self._core.announce_write(int(address), len(data))
            self._bytes[span] = data

    def view(self, address: int, length_bytes: int) -> NDArray[np.uint8]:
        return self._read_only[self._span(address, length_bytes)]

    def edit(self, address: int, length_bytes: int) -> NDArray[np.uint8]:
        span = self._span(address, length_bytes)
        if length_bytes:
            self._core.announce_write(int(address), int(length_bytes))
        return self._writable[span]

    def clear(self) -> None:
        for page in self._core.written_pages():
            first = self.base + page * PAGE_BYTES - self.arena_offset
            start, end = max(first, self.base), min(first + PAGE_BYTES, self.end)
            if start < end:
                self.write(start, bytes(end - start))

    def _span(self, address: int, length_bytes: int) -> slice:
        start = address - self.base
        if not 0 <= start <= start + length_bytes <= self.size_bytes:
            raise self._outside(address, length_bytes)
        return slice(start, start + length_bytes)

    def _outside(self, address: int, length_bytes: int) -> IndexError:
        return IndexError(f"{length_bytes:,} bytes at {address:#010x} are outside {self.name}")
