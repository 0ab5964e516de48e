"""Pooling, by the mean and by the largest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ringcheck.targets.npu.reference.fixed_point import (
    Bytes,
)
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck.targets.npu.reference.operation import (
    Tile,
)
from ringcheck.targets.npu.reference.windows import WindowOperation, filled, taps
from ringcheck_protocol import commands
from ringcheck_protocol.jobs import ComputeOperation


class _Pool(WindowOperation):
    zero_fields = ("weights_offset", "scales_offset", "input_zero_point", "output_zero_point")

    def broken_rule(self, layer: LayerSpec) -> str | None:
        if layer.output_channels != layer.input_channels:
            return "a pool changes the number of channels"
        if (layer.dilation_height, layer.dilation_width) != (1, 1):
            return "a pool is dilated"
        return super().broken_rule(layer)


class AveragePool(_Pool):
    command = commands.AveragePool2d
    job_operation = ComputeOperation.AVERAGE
    requirement = "COMP-004"

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        sums, counts = filled(tile, layer.output_channels), filled(tile, 1)
        for _, written, read in taps(layer, tile):
            sums[written] += image[read]
            counts[written] += 1
        return layer.limited(np.sign(sums) * ((2 * np.abs(sums) + counts) // (2 * counts)))


class MaxPool(_Pool):
    command = commands.MaxPool2d
    job_operation = ComputeOperation.MAXIMUM
    requirement = "COMP-010"

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        largest = filled(tile, layer.output_channels, layer.output_min)
        for _, written, read in taps(layer, tile):
            largest[written] = np.maximum(largest[written], image[read])
        return layer.limited(largest)
