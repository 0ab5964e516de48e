"""Moves a range of a strided transfer's bytes, counted in the order plane, row, column."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.block import Memory

# Plain tuples, since a small job makes several of each.
Layout = tuple[Memory, int, int, int]
"""One side: its memory, its first row's bus address, its row stride and its plane stride."""
Shape = tuple[int, int, int]
"""Planes, rows, and bytes in a row."""
_Corner = tuple[int, int, int]
"""A plane, a row and a column."""

# Up to this many rows, a loop beats NumPy, and marks no page between the rows as changed.
_FEW_ROWS = 6
_MAX_BOX_BYTES = 1 << 18
# From this length, two views cost less than a second copy of the bytes.
_LONG_ROW_BYTES = 8192


def copy_rows(source: Layout, destination: Layout, shape: Shape, start: int, end: int) -> None:
    if shape[0] == shape[1] == 1:
        write_at, read_at, length_bytes = destination[1] + start, source[1] + start, end - start
        if length_bytes < _LONG_ROW_BYTES:
            destination[0].write(write_at, source[0].read(read_at, length_bytes))
        else:
            destination[0].edit(write_at, length_bytes)[:] = source[0].view(read_at, length_bytes)
        return
    for corner, box in _boxes(shape, start, end):
        if box[0] * box[1] <= _FEW_ROWS:
            reads, writes = _row_starts(source, corner, box), _row_starts(destination, corner, box)
            for read_at, write_at in zip(reads, writes, strict=True):
                destination[0].write(write_at, source[0].read(read_at, box[2]))
        else:
            low, span_bytes, first = _span(source, corner, box)
            _store(
                destination,
                corner,
                box,
                _strided(source[0].view(low, span_bytes), first, source, box),
            )


def fill_rows(pattern: int, destination: Layout, shape: Shape, start: int, end: int) -> None:
    if shape[0] == shape[1] == 1:
        destination[0].write(destination[1] + start, _repeat(pattern, start, end - start))
        return
    for corner, box in _boxes(shape, start, end):
        row = _repeat(pattern, corner[2], box[2])
        if box[0] * box[1] <= _FEW_ROWS:
            for address in _row_starts(destination, corner, box):
                destination[0].write(address, row)
        else:
            _store(destination, corner, box, np.frombuffer(row, np.uint8))


def _repeat(pattern: int, column: int, length_bytes: int) -> bytes:
    phase = column % 4
    return (pattern.to_bytes(4, "little") * (length_bytes // 4 + 2))[phase : phase + length_bytes]


def _boxes(shape: Shape, start: int, end: int) -> Iterator[tuple[_Corner, Shape]]:
    """Cut the range into pieces that are whole planes, whole rows, or part of one row."""
    _, rows, row_bytes = shape
    plane_bytes = rows * row_bytes
    while start < end:
        plane, into_plane = divmod(start, plane_bytes)
        row, column = divmod(into_plane, row_bytes)
        left_bytes = min(end - start, _MAX_BOX_BYTES)
        if column or left_bytes < row_bytes:
            box = (1, 1, min(left_bytes, row_bytes - column))
        elif row or left_bytes < plane_bytes:
            box = (1, min(left_bytes // row_bytes, rows - row), row_bytes)
        else:
            box = (left_bytes // plane_bytes, rows, row_bytes)
        yield (plane, row, column), box
        start += box[0] * box[1] * box[2]


def _address(side: Layout, corner: _Corner) -> int:
    _, address, row_stride, plane_stride = side
    return address + corner[0] * plane_stride + corner[1] * row_stride + corner[2]


def _row_starts(side: Layout, corner: _Corner, box: Shape) -> list[int]:
    first = _address(side, corner)
    _, _, row_stride, plane_stride = side
    return [
        first + plane * plane_stride + row * row_stride
        for plane in range(box[0])
        for row in range(box[1])
    ]


def _span(side: Layout, corner: _Corner, box: Shape) -> tuple[int, int, int]:
    """A box's lowest address, its span's length, and its first byte's offset in that span."""
    _, _, row_stride, plane_stride = side
    plane_reach, row_reach = (box[0] - 1) * plane_stride, (box[1] - 1) * row_stride
    first = max(-plane_reach, 0) + max(-row_reach, 0)
    return _address(side, corner) - first, abs(plane_reach) + abs(row_reach) + box[2], first


def _strided(span: NDArray[np.uint8], first: int, side: Layout, box: Shape) -> NDArray[np.uint8]:
    _, _, row_stride, plane_stride = side
    return np.ndarray(box, np.uint8, span, first, (plane_stride, row_stride, 1))


def _store(side: Layout, corner: _Corner, box: Shape, data: NDArray[np.uint8]) -> None:
    memory, _, row_stride, plane_stride = side
    planes, rows, row_bytes = box
    low, span_bytes, first = _span(side, corner, box)
    span = memory.edit(low, span_bytes)
    if (rows == 1 or abs(row_stride) >= row_bytes) and (
        planes == 1 or abs(plane_stride) >= (rows - 1) * abs(row_stride) + row_bytes
    ):
        _strided(span, first, side, box)[...] = data
        return
    # The rows could meet, and the later one must win. NumPy writes a strided view in any order
    # that it likes, but `put` in the order of its indices.
    starts = first + np.add.outer(np.arange(planes) * plane_stride, np.arange(rows) * row_stride)
    span.put(np.add.outer(starts, np.arange(row_bytes)), np.broadcast_to(data, box).copy())
