"""The ReLUs, which differ only in their limits."""

from __future__ import annotations

from collections.abc import Sequence

from ringcheck.targets.npu.reference.fixed_point import (
    Bytes,
    centred,
    narrow,
    scales_in,
)
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck.targets.npu.reference.operation import (
    OperandSpan,
    RowOperation,
    Tile,
    scales,
)
from ringcheck_protocol import commands
from ringcheck_protocol.jobs import ComputeOperation


class ReluOperation(RowOperation):
    command = commands.Relu
    job_operation = ComputeOperation.RESCALE
    requirement = "COMP-016"

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        return (scales(1),)

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        inputs = centred(image[tile], layer.input_zero_point)
        return layer.finish(narrow(inputs, scales_in(others[0])))
