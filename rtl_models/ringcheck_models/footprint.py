"""The bytes that a job reads and writes, for the blocks that share or guard memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_ROWS_AT_ONCE = 1 << 16


class FootprintRows(NamedTuple):
    """One operand on the bus. Its bytes are numbered in the order plane, row, column."""

    address: int
    row_bytes: int
    rows: int = 1
    row_stride: int = 0
    planes: int = 1
    plane_stride: int = 0

    @property
    def total_bytes(self) -> int:
        return self.planes * self.rows * self.row_bytes

    @property
    def span(self) -> range:
        low, high = self.address, self.address + self.row_bytes
        for reach in ((self.rows - 1) * self.row_stride, (self.planes - 1) * self.plane_stride):
            if reach < 0:
                low += reach
            else:
                high += reach
        return range(low, high)

    def address_of(self, number: int) -> int:
        row, column = divmod(number, self.row_bytes)
        plane, row = divmod(row, self.rows)
        return self.address + plane * self.plane_stride + row * self.row_stride + column

    def has(self, address: int, numbers: range | None = None) -> bool:
        """Whether one of its bytes, or one of those with these numbers, lies at the address."""
        if address not in self.span:
            return False
        numbers = range(self.total_bytes) if numbers is None else numbers
        end_row = -(-numbers.stop // self.row_bytes)
        for first_row in range(numbers.start // self.row_bytes, end_row, _ROWS_AT_ONCE):
            rows = np.arange(first_row, min(first_row + _ROWS_AT_ONCE, end_row))
            starts = rows // self.rows * self.plane_stride + rows % self.rows * self.row_stride
            columns = address - self.address - starts
            found = (rows * self.row_bytes + columns)[(columns >= 0) & (columns < self.row_bytes)]
            if ((found >= numbers.start) & (found < numbers.stop)).any():
                return True
        return False


class Footprint(NamedTuple):
    cycles: int
    """How long the job takes when nothing slows it."""
    reads: tuple[FootprintRows, ...] = ()
    writes: tuple[FootprintRows, ...] = ()
    mapped_bytes: int = 0
    """Read or written through the IOMMU, and so in neither of the above."""
