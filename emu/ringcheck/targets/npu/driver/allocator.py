"""The host's allocator of DDR."""

from bisect import bisect

from ringcheck_protocol.errors import InputError


class Allocator:
    """First fit, so that a run's addresses depend only on what it allocates and frees."""

    def __init__(self, base: int, size_bytes: int) -> None:
        self._free = [(base, base + size_bytes)]
        self._ends: dict[int, int] = {}

    @property
    def longest_free_bytes(self) -> int:
        return max((high - low for low, high in self._free), default=0)

    def allocate(self, length_bytes: int, alignment: int = 64) -> int:
        for index, (low, high) in enumerate(self._free):
            start = low + -low % alignment
            end = start + max(length_bytes, 1)
            if end <= high:
                rest = ((low, start), (end, high))
                self._free[index : index + 1] = [run for run in rest if run[0] < run[1]]
                self._ends[start] = end
                return start
        largest = self.longest_free_bytes
        raise InputError(
            f"DDR: cannot allocate {length_bytes:,} bytes; the longest free run is {largest:,}"
        )

    def release(self, address: int) -> None:
        start, end = address, self._ends.pop(address)
        index = bisect(self._free, (start, end))
        if index < len(self._free) and self._free[index][0] == end:
            end = self._free.pop(index)[1]
        if index > 0 and self._free[index - 1][1] == start:
            index -= 1
            start = self._free.pop(index)[0]
        self._free.insert(index, (start, end))
