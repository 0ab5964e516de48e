"""The mean along one axis. Its scale does the dividing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from ringcheck.targets.npu.reference.fixed_point import (
    Bytes,
    narrow,
    scales_in,
)
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck.targets.npu.reference.operation import (
    OperandSpan,
    RowOperation,
    Shape,
    Tile,
    scales,
)
from ringcheck_protocol import commands
from ringcheck_protocol.jobs import ComputeOperation


class MeanOperation(RowOperation):
    command = commands.Mean
    job_operation = ComputeOperation.MEAN
    requirement = "COMP-012"
    renamed: ClassVar[Mapping[str, str]] = {**RowOperation.renamed, "terms": "input_width"}

    def input_shape(self, layer: LayerSpec) -> Shape:
        return layer.input_height, layer.input_width, layer.output_channels

    def multiplies_per_output(self, layer: LayerSpec) -> int:
        return layer.input_width

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        return (scales(1),)

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        sums = image[tile[0]].sum(axis=1, dtype=np.int64, keepdims=True)
        sums -= layer.input_width * layer.input_zero_point
        return layer.finish(narrow(sums, scales_in(others[0])))
