"""Copies, of dense bytes and of boxes."""

import math
from collections.abc import Iterator

from ringcheck.convert.jobs import EngineJob, HandleSpan
from ringcheck.convert.step import Box, Move, Shape
from ringcheck.convert.timing import transfer_cycles
from ringcheck_protocol.commands import Copy
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES, TENSOR_HANDLE
from ringcheck_protocol.frozen import frozen


@frozen
class Address:
    handle: int
    offset: int

    def span(self, size_bytes: int) -> HandleSpan:
        return HandleSpan(self.handle, self.offset, self.offset + size_bytes)

    def plus(self, size_bytes: int) -> "Address":
        return Address(self.handle, self.offset + size_bytes)


def in_share(offset: int) -> Address:
    return Address(TENSOR_HANDLE, offset)


@frozen
class TransferRows:
    """Bytes as the data mover walks them."""

    start: Address
    row_bytes: int
    rows: int = 1
    row_stride: int = 0
    planes: int = 1
    plane_stride: int = 0

    @property
    def span(self) -> HandleSpan:
        reaches = ((self.planes - 1) * self.plane_stride, (self.rows - 1) * self.row_stride)
        lowest = self.start.plus(sum(min(reach, 0) for reach in reaches))
        return lowest.span(sum(map(abs, reaches)) + self.row_bytes)

    @property
    def size_bytes(self) -> int:
        return self.row_bytes * self.rows * self.planes

    def packed_at(self, start: Address) -> "TransferRows":
        """The same rows, with no space between them."""
        row_stride = self.row_bytes if self.rows > 1 else 0
        plane_stride = self.row_bytes * self.rows if self.planes > 1 else 0
        return TransferRows(start, self.row_bytes, self.rows, row_stride, self.planes, plane_stride)


def rows_of(tensor: Address, shape: Shape, element_bytes: int, box: Box) -> TransferRows:
    """A box within one image of a dense tensor, in as few rows as can be."""
    strides = [math.prod(shape[axis + 1 :]) * element_bytes for axis in range(4)]
    start = tensor.plus(sum(each.start * step for each, step in zip(box, strides, strict=True)))
    axis = 3
    while axis > 1 and len(box[axis]) == shape[axis]:
        axis -= 1
    outer = [(len(box[each]), strides[each]) for each in range(axis - 1, 0, -1)]
    repeats = [number for count, step in outer if count > 1 for number in (count, step)]
    return TransferRows(start, len(box[axis]) * strides[axis], *repeats)


def copy_rows(
    source: TransferRows, destination: TransferRows, scatters: int | None = None
) -> EngineJob:
    command = Copy(
        source=source.start.handle,
        source_offset=source.start.offset,
        source_row_stride=source.row_stride,
        source_plane_stride=source.plane_stride,
        destination=destination.start.handle,
        destination_offset=destination.start.offset,
        destination_row_stride=destination.row_stride,
        destination_plane_stride=destination.plane_stride,
        row_bytes=source.row_bytes,
        rows=source.rows,
        planes=source.planes,
    )
    cycles = transfer_cycles(source.row_bytes, source.rows * source.planes)
    return EngineJob(command, (source.span,), destination.span, cycles, scatters)


def copy_move(move: Move, source: Address, output: Address, scatters: int) -> EngineJob:
    rows, planes = move.rows, move.planes

    def side(start: Address, row_stride: int, plane_stride: int) -> TransferRows:
        return TransferRows(
            start, move.row_bytes, rows.length, row_stride, planes.length, plane_stride
        )

    return copy_rows(
        side(source.plus(move.source_offset), rows.source_stride, planes.source_stride),
        side(output.plus(move.output_offset), rows.output_stride, planes.output_stride),
        scatters,
    )


def copy_bytes(source: Address, destination: Address, size_bytes: int) -> Iterator[EngineJob]:
    for start in range(0, size_bytes, MAX_TRANSFER_BYTES):
        row_bytes = min(size_bytes - start, MAX_TRANSFER_BYTES)
        yield copy_rows(
            TransferRows(source.plus(start), row_bytes),
            TransferRows(destination.plus(start), row_bytes),
        )
