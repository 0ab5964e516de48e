"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ringcheck.targets.npu.reference.fixed_point import Wide
from ringcheck.targets.npu.reference.layer import LayerSpec
from ringcheck.targets.npu.reference.operation import Operation, Tile


class WindowOperation(Operation):
    def multiplies_per_output(self, layer: LayerSpec) -> int:
        return layer.kernel_height * layer.kernel_width

    def broken_rule(self, layer: LayerSpec) -> str | None:
        if (
            layer.pad_top > (layer.kernel_height - 1) * layer.dilation_height
            or layer.pad_left > (layer.kernel_width - 1) * layer.dilation_width
            or (layer.output_height - 1) * layer.stride_height - layer.pad_top >= layer.input_height
            or (layer.output_width - 1) * layer.stride_width - layer.pad_left >= layer.input_width
        ):
            return "a window lies wholly in the padding"
        return None


def filled(tile: Tile, channels: int, value: int = 0) -> Wide:
    ys, xs = tile
    return np.full((ys.stop - ys.start, xs.stop - xs.start, channels), value, np.int64)


def taps(layer: LayerSpec, tile: Tile) -> Iterator[tuple[int, Tile, Tile]]:
    """Each tap that ever falls inside the input, with those outputs of the tile and inputs.

    Taps are numbered in row-major order.
    """
    down = (layer.kernel_height, layer.stride_height, layer.dilation_height, layer.pad_top)
    across = (layer.kernel_width, layer.stride_width, layer.dilation_width, layer.pad_left)
    columns = _axis_taps(tile[1], layer.input_width, *across)
    for i, written_rows, read_rows in _axis_taps(tile[0], layer.input_height, *down):
        for j, written, read in columns:
            yield i * layer.kernel_width + j, (written_rows, written), (read_rows, read)


def _axis_taps(
    outputs: slice, size: int, kernel: int, stride: int, dilation: int, pad: int
) -> list[tuple[int, slice, slice]]:
    found = []
    for tap in range(kernel):
        shift = tap * dilation - pad
        first = max(outputs.start, -(shift // stride))
        last = min(outputs.stop - 1, (size - 1 - shift) // stride)
        if first <= last:
            written = slice(first - outputs.start, last - outputs.start + 1)
            read = slice(first * stride + shift, last * stride + shift + 1, stride)
            found.append((tap, written, read))
    return found
