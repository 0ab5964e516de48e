"""The bytes that one operand covers: planes of rows, with strides of either sign."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Rows(NamedTuple):
    """Make one with `strided` or `dense`, so that equal shapes compare equal."""

    address: int
    row_bytes: int
    rows: int
    planes: int
    row_stride: int
    plane_stride: int
    low: int
    high: int
    """The span is from `low` up to, but not including, this."""

    @property
    def span_bytes(self) -> int:
        return self.high - self.low

    def moved(self, distance_bytes: int) -> Rows:
        if not distance_bytes:
            return self
        span = (self.low + distance_bytes, self.high + distance_bytes)
        return _make_rows((self.address + distance_bytes, *self[1:6], *span))

    def select(self, span: NDArray[Any]) -> NDArray[Any]:
        """A view, by plane, row and byte, of an array that holds the span."""
        shape = (self.planes, self.rows, self.row_bytes)
        strides = (self.plane_stride, self.row_stride, 1)
        return np.ndarray(shape, span.dtype, span, self.address - self.low, strides)

    def mask(self, low: int, high: int) -> NDArray[np.bool_]:
        """For each address in part of the span, whether a row covers it."""
        covered = np.zeros(self.span_bytes, np.bool_)
        self.select(covered)[...] = True
        return covered[low - self.low : high - self.low]

    def shares_bytes(self, other: Rows) -> bool:
        if other.high <= self.low or self.high <= other.low:
            return False
        if self.rows == self.planes == other.rows == other.planes == 1:
            return self.row_bytes > 0 and other.row_bytes > 0
        low, high = max(self.low, other.low), min(self.high, other.high)
        return bool((self.mask(low, high) & other.mask(low, high)).any())

    def __str__(self) -> str:
        text = f"{self.row_bytes:,} bytes at {self.address:#010x}"
        if self.rows > 1:
            text += f" x {self.rows:,} rows {self.row_stride:,} apart"
        if self.planes > 1:
            text += f" x {self.planes:,} planes {self.plane_stride:,} apart"
        return text


_make_rows: Callable[[tuple[int, ...]], Rows] = partial(tuple.__new__, Rows)  # Runs no Python.


def dense(address: int, length_bytes: int) -> Rows:
    return _make_rows((address, length_bytes, 1, 1, 0, 0, address, address + length_bytes))


def strided(
    address: int, row_stride: int, plane_stride: int, row_bytes: int, rows: int, planes: int
) -> Rows:
    if rows == planes == 1:
        return dense(address, row_bytes)
    if rows <= 1:
        row_stride = 0
    if planes <= 1:
        plane_stride = 0
    low, high = address, address + row_bytes
    for reach in ((rows - 1) * row_stride, (planes - 1) * plane_stride):
        if reach < 0:
            low += reach
        else:
            high += reach
    return _make_rows((address, row_bytes, rows, planes, row_stride, plane_stride, low, high))
