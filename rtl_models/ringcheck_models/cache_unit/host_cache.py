"""The host's cache: write-back, exact to the byte, and large enough never to evict."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.block import Memory, Soc

_PAGE_BYTES = 4096
_UNCACHED, _ABSENT, _CLEAN, _DIRTY = range(4)

_Piece = tuple[slice, NDArray[np.uint8], NDArray[np.uint8]]
"""Where a part of one page lies in a range, and that part's bytes and their states."""


class HostCache:
    """A transport reads and writes through this. What checks the firmware sees memory itself."""

    def __init__(self, soc: Soc, memory: Memory) -> None:
        self.stale_reads = self.cleaned_bytes = 0
        self._soc = soc
        self._memory = memory
        self._is_coherent = True
        self._pages: dict[int, NDArray[np.uint8]] = {}  # A row of bytes, and one of states.

    def read(self, address: int, length_bytes: int) -> bytes:
        true = self._soc.read(address, length_bytes)
        if self._is_coherent or not (pieces := list(self._pieces(address, length_bytes))):
            return true
        found = np.frombuffer(true, np.uint8).copy()
        for where, data, states in pieces:
            absent = states == _ABSENT
            data[absent], states[absent] = found[where][absent], _CLEAN
            np.copyto(found[where], data, where=states != _UNCACHED)
        seen = found.tobytes()
        self.stale_reads += seen != true
        return seen

    def write(self, address: int, data: bytes) -> None:
        if self._is_coherent or not (pieces := list(self._pieces(address, len(data)))):
            self._soc.write(address, data)
            return
        content = np.frombuffer(data, np.uint8)
        goes_through = np.ones(len(content), bool)
        for where, kept, states in pieces:
            is_cached = states != _UNCACHED
            kept[is_cached], states[is_cached] = content[where][is_cached], _DIRTY
            goes_through[where] = ~is_cached
        for run in _runs(goes_through):
            self._soc.write(address + run.start, content[run].tobytes())

    def clean(self, address: int, length_bytes: int) -> None:
        for where, data, states in self._pieces(address, length_bytes):
            for run in _runs(states == _DIRTY):
                states[run] = _CLEAN
                self.cleaned_bytes += run.stop - run.start
                self._soc.write(address + where.start + run.start, data[run].tobytes())

    def invalidate(self, address: int, length_bytes: int) -> None:
        for _, _, states in self._pieces(address, length_bytes):
            np.minimum(states, _ABSENT, out=states)

    def set_cacheable(self, address: int, length_bytes: int, is_cacheable: bool) -> None:
        start = max(address, self._memory.base)
        end = min(address + length_bytes, self._memory.base + self._memory.size_bytes)
        pages = _covering(start, end - start)
        for page in pages:
            if is_cacheable and page not in self._pages:
                self._pages[page] = np.zeros((2, _PAGE_BYTES), np.uint8)
        for _, _, states in self._pieces(start, end - start):
            states[:] = np.maximum(states, _ABSENT) if is_cacheable else _UNCACHED
        for page in () if is_cacheable else pages:
            if page in self._pages and not self._pages[page][1].any():
                del self._pages[page]

    def set_coherent(self, is_coherent: bool) -> None:
        if is_coherent:
            self.clean(self._memory.base, self._memory.size_bytes)
            self.invalidate(self._memory.base, self._memory.size_bytes)
        self._is_coherent = is_coherent

    def _pieces(self, address: int, length_bytes: int) -> Iterator[_Piece]:
        covering = _covering(address, length_bytes)
        for page in covering if len(covering) < len(self._pages) else sorted(self._pages):
            if page in self._pages and page in covering:
                low, high = max(page, address), min(page + _PAGE_BYTES, address + length_bytes)
                data, states = self._pages[page][:, low - page : high - page]
                yield slice(low - address, high - address), data, states


def _covering(address: int, length_bytes: int) -> range:
    first = address - address % _PAGE_BYTES
    return range(first, address + length_bytes if length_bytes > 0 else first, _PAGE_BYTES)


def _runs(flags: NDArray[np.bool_]) -> list[slice]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(map(slice, edges[::2], edges[1::2]))
