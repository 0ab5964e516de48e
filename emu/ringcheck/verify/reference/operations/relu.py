"""The ReLUs, which differ only in their limits."""

from __future__ import annotations

from collections.abc import Sequence

from ringcheck.verify.reference.fixed_point import (
    Bytes,
    centred,
    narrow,
    scales_in,
)
from ringcheck.verify.reference.layer import Activations, Layer
from ringcheck.verify.reference.operation import (
    RowOperation,
    Span,
    Tile,
    scales,
)
from ringcheck_protocol import commands
from ringcheck_protocol.jobs import ComputeOperation


class Relu(RowOperation):
    command = commands.Relu
    job_operation = ComputeOperation.RESCALE
    requirement = "COMP-016"

    def other_operands(self, layer: Layer) -> tuple[Span, ...]:
        return (scales(1),)

    def results(
        self, layer: Layer, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        inputs = centred(image[tile], layer.input_zero_point)
        return layer.finish(narrow(inputs, scales_in(others[0])))
