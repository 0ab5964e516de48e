"""The bytes that a job writes, in exact integer arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ringcheck.targets.npu.reference.fixed_point import Bytes
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck.targets.npu.reference.operation import Tile
from ringcheck.targets.npu.reference.operations import BY_OPCODE
from ringcheck.targets.npu.reference.streams import STREAM_OPCODES, decoded
from ringcheck.targets.npu.reference.units import unit_result
from ringcheck.targets.npu.reference.work import Work
from ringcheck_protocol.commands import Opcode

TILE_ELEMENTS = 1 << 18
"""Bounds the size of every temporary array, whatever the size of the layer."""


def result_of(work: Work, spans: Sequence[Bytes], key: bytes | None = None) -> Bytes:
    """The destination's bytes by plane, row and byte, given the span of each source.

    DECRYPT needs the key. It and DECODE may raise CorruptStream.
    """
    rows = work.destination.rows
    if work.layer is not None:
        return compute(work.opcode, work.layer, spans).view(np.uint8).reshape(1, 1, -1)
    if work.unit is not None:
        return unit_result(work.unit, spans).reshape(1, 1, -1)
    if work.opcode in STREAM_OPCODES:
        data = decoded(spans[0].tobytes(), rows.row_bytes, key)
        return np.frombuffer(data, np.uint8).reshape(1, 1, -1)
    if work.opcode == Opcode.COPY:
        return work.sources[0].rows.select(spans[0])
    row = work.pattern.to_bytes(4, "little") * (rows.row_bytes // 4 + 1)
    return np.ndarray((rows.planes, rows.rows, rows.row_bytes), np.uint8, row, 0, (0, 0, 1))


def compute(opcode: Opcode, layer: LayerSpec, operands: Sequence[Bytes]) -> Activations:
    """The output of a valid layer. The operands are in the order of `Work.sources`."""
    operation = BY_OPCODE[opcode]
    image = layer.activations(operands[0]).reshape(operation.input_shape(layer))
    height, width, channels = shape = operation.output_shape(layer)
    output = np.empty(shape, image.dtype)
    for tile in _tiles(height, width, max(channels, image.shape[2])):
        output[tile] = operation.results(layer, image, operands[1:], tile)
    return output


def _tiles(height: int, width: int, channels: int) -> Iterator[Tile]:
    pixels = max(1, TILE_ELEMENTS // channels)
    columns = min(width, pixels)
    rows = pixels // columns
    for y in range(0, height, rows):
        for x in range(0, width, columns):
            yield slice(y, min(y + rows, height)), slice(x, min(x + columns, width))
