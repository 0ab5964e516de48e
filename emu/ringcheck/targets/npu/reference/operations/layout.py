"""The operations that move elements and do not change them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from ringcheck.targets.npu.reference.fixed_point import (
    Bytes,
)
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck.targets.npu.reference.operation import (
    OperandSpan,
    Operation,
    RowOperation,
    Shape,
    Tile,
    tensor,
)
from ringcheck.targets.npu.reference.windows import filled
from ringcheck_protocol import commands
from ringcheck_protocol.jobs import ComputeOperation


class PadOperation(Operation):
    command = commands.Pad
    job_operation = ComputeOperation.PAD
    requirement = "COMP-013"
    renamed: ClassVar[Mapping[str, str]] = {"value": "output_zero_point"}

    def broken_rule(self, layer: LayerSpec) -> str | None:
        before = (layer.rows_before, layer.columns_before, layer.channels_before)
        axes = zip(before, self.input_shape(layer), self.output_shape(layer), strict=True)
        if any(padding + size > room for padding, size, room in axes):
            return "the input passes the end of the output"
        return None

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        output = filled(tile, layer.output_channels, layer.output_zero_point)
        # How far the tile starts into the input, on each axis. It is negative in the padding.
        y, x = tile[0].start - layer.rows_before, tile[1].start - layer.columns_before
        room = output[max(-y, 0) :, max(-x, 0) :, layer.channels_before :]
        part = image[max(y, 0) :, max(x, 0) :][: room.shape[0], : room.shape[1]]
        room[: part.shape[0], : part.shape[1], : part.shape[2]] = part
        return output


class ConcatenationOperation(RowOperation):
    command = commands.Concatenation
    job_operation = ComputeOperation.CONCATENATE
    requirement = "COMP-014"

    def input_shape(self, layer: LayerSpec) -> Shape:
        return layer.input_height, 1, layer.input_channels

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        shape = (layer.input_height, 1, layer.output_channels - layer.input_channels)
        return (tensor("second_offset", shape, layer),)

    def broken_rule(self, layer: LayerSpec) -> str | None:
        if layer.output_channels <= layer.input_channels:
            return "no channel is left for the second input"
        return None

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        second = layer.activations(others[0]).reshape(layer.input_height, 1, -1)
        return np.concatenate((image[tile], second[tile]), axis=2)


class ReshapeOperation(RowOperation):
    command = commands.Reshape
    job_operation = ComputeOperation.MOVE
    requirement = "COMP-015"

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        return image[tile]
