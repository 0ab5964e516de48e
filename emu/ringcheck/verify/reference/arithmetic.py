"""The bytes that a job writes, in exact integer arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ringcheck.verify.reference.work import Layer, Work
from ringcheck_protocol.commands import Opcode

Bytes = NDArray[np.uint8]
Wide = NDArray[np.int64]

TILE_ELEMENTS = 1 << 18
"""Bounds the size of every temporary array, whatever the size of the layer."""

_SCALE = np.dtype(
    [("bias", "<i4"), ("", "<i4"), ("multiplier", "<i4"), ("shift", "i1"), ("", "V3")]
)


def result_of(work: Work, spans: Sequence[Bytes]) -> Bytes:
    """The destination's bytes by plane, row and byte, given the span of each source."""
    rows = work.destination.rows
    if work.layer is not None:
        return compute(work.opcode, work.layer, spans).view(np.uint8).reshape(1, 1, -1)
    if work.opcode == Opcode.COPY:
        return work.sources[0].rows.select(spans[0])
    row = work.pattern.to_bytes(4, "little") * (rows.row_bytes // 4 + 1)
    return np.ndarray((rows.planes, rows.rows, rows.row_bytes), np.uint8, row, 0, (0, 0, 1))


def compute(opcode: Opcode, layer: Layer, operands: Sequence[Bytes]) -> NDArray[np.int8]:
    """The output of a valid layer. The operands are in the order of `Work.sources`."""
    image = operands[0].view(np.int8).reshape(layer[:3])
    output = np.empty(layer[3:6], np.int8)
    for ys, xs in _tiles(layer):
        tile = output[ys.start : ys.stop, xs.start : xs.stop]
        if opcode == Opcode.SOFTMAX:
            tile[:, 0] = _softmax(image[ys.start : ys.stop, 0], operands[1])
            continue
        if opcode == Opcode.AVERAGE_POOL_2D:
            values = _average(layer, image, ys, xs)
        else:
            sums = _weighted_sums(opcode, layer, image, operands[1].view(np.int8), ys, xs)
            values = _rescale(sums, operands[2]) + layer.output_zero_point
        tile[...] = _clamp(values, layer.output_min, layer.output_max)
    return output


def _tiles(layer: Layer) -> Iterator[tuple[range, range]]:
    pixels = max(1, TILE_ELEMENTS // max(layer.input_channels, layer.output_channels))
    width = min(layer.output_width, pixels)
    height = pixels // width
    for y in range(0, layer.output_height, height):
        for x in range(0, layer.output_width, width):
            yield (
                range(layer.output_height)[y : y + height],
                range(layer.output_width)[x : x + width],
            )


def _axis_taps(
    outputs: range, size: int, kernel: int, stride: int, dilation: int, pad: int
) -> list[tuple[int, slice, slice]]:
    """Each tap that ever falls inside the input, with those outputs of the tile and inputs."""
    taps = []
    for tap in range(kernel):
        shift = tap * dilation - pad
        first = max(outputs.start, -(shift // stride))
        last = min(outputs.stop - 1, (size - 1 - shift) // stride)
        if first <= last:
            written = slice(first - outputs.start, last - outputs.start + 1)
            read = slice(first * stride + shift, last * stride + shift + 1, stride)
            taps.append((tap, written, read))
    return taps


def _taps(
    layer: Layer, ys: range, xs: range
) -> Iterator[tuple[int, tuple[slice, slice], tuple[slice, slice]]]:
    """The same for both axes. Taps are numbered in row-major order."""
    down = (layer.kernel_height, layer.stride_height, layer.dilation_height, layer.pad_top)
    across = (layer.kernel_width, layer.stride_width, layer.dilation_width, layer.pad_left)
    columns = _axis_taps(xs, layer.input_width, *across)
    for i, written_rows, read_rows in _axis_taps(ys, layer.input_height, *down):
        for j, written, read in columns:
            yield i * layer.kernel_width + j, (written_rows, written), (read_rows, read)


def _weighted_sums(
    opcode: Opcode,
    layer: Layer,
    image: NDArray[np.int8],
    weights: NDArray[np.int8],
    ys: range,
    xs: range,
) -> Wide:
    channels, depth = layer.output_channels, layer.input_channels
    sums = np.zeros((len(ys), len(xs), channels), np.int64)
    for tap, written, read in _taps(layer, ys, xs):
        inputs = np.subtract(image[read], layer.input_zero_point, dtype=np.int64)
        if opcode == Opcode.DEPTHWISE_CONV_2D:
            sums[written] += (
                inputs.repeat(channels // depth, 2) * weights.reshape(-1, channels)[tap]
            )
        else:
            # Unlike matmul, einsum widens the weights piece by piece.
            filters = weights.reshape(channels, -1, depth)[:, tap]
            sums[written] += np.einsum("yxc,oc->yxo", inputs, filters)
    return sums


def _average(layer: Layer, image: NDArray[np.int8], ys: range, xs: range) -> Wide:
    sums = np.zeros((len(ys), len(xs), layer.input_channels), np.int64)
    counts = np.zeros((len(ys), len(xs), 1), np.int64)
    for _, written, read in _taps(layer, ys, xs):
        sums[written] += image[read]
        counts[written] += 1
    mean: Wide = np.sign(sums) * ((2 * np.abs(sums) + counts) // (2 * counts))
    return mean


def _rescale(sums: Wide, scale_bytes: Bytes) -> Wide:
    scales = scale_bytes.view(_SCALE)
    shift = _clamp(scales["shift"].astype(np.int64), -31, 30)
    left = np.maximum(shift, 0)
    # Only the low 32 bits survive, so it does no harm if the shift overflows 64.
    wrapped = ((sums + scales["bias"]) << left).astype(np.int32).astype(np.int64)
    return _round_shift(_high(wrapped, scales["multiplier"]), left - shift)


def _softmax(rows: NDArray[np.int8], table_bytes: Bytes) -> Wide:
    table = table_bytes.view("<u4").astype(np.int64) & 0x7FFF_FFFF
    exponentials = table[np.subtract(rows.max(axis=1, keepdims=True), rows, dtype=np.int64)]
    total = _round_shift(exponentials, 12).sum(axis=1, keepdims=True)
    zeros = 32 - np.frexp(total)[1].astype(np.int64)
    half = (total << zeros) >> 1
    x = 1515870810 + _high(half, -1010580540)
    for _ in range(3):
        x = x + _saturate(_high(x, 2**29 - _high(half, x)) * 4)
    results = _round_shift(_high(_saturate(x * 2), exponentials), 35 - zeros) - 128
    return np.where(total == 0, -128, _clamp(results, -128, 127))


def _high(a: Wide, b: Wide | int) -> Wide:
    return (a * b + 2**30) >> 31


def _round_shift(x: Wide, bits: Wide | int) -> Wide:
    rounded: Wide = np.sign(x) * ((np.abs(x) + (1 << bits >> 1)) >> bits)
    return rounded


def _clamp(x: Wide, low: int, high: int) -> Wide:
    return np.minimum(np.maximum(x, low), high)


def _saturate(x: Wide) -> Wide:
    return _clamp(x, -(2**31), 2**31 - 1)
