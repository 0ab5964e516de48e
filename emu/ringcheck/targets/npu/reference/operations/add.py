"""The sum of two tensors, of which the second may be broadcast."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from ringcheck.targets.npu.reference.fixed_point import (
    Bytes,
    centred,
    narrow,
    scales_in,
)
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck.targets.npu.reference.operation import (
    OperandSpan,
    Operation,
    Shape,
    Tile,
    scales,
    tensor,
)
from ringcheck_protocol import commands
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.jobs import ComputeOperation


class AddOperation(Operation):
    command = commands.Add
    job_operation = ComputeOperation.ADD
    requirement = "COMP-011"
    renamed: ClassVar[Mapping[str, str]] = {
        "height": "output_height",
        "width": "output_width",
        "channels": "output_channels",
        "addend_height": "input_height",
        "addend_width": "input_width",
        "addend_channels": "input_channels",
    }

    def input_shape(self, layer: LayerSpec) -> Shape:
        return self.output_shape(layer)

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        return tensor("addend_offset", _addend_shape(layer), layer), scales(3)

    def broken_rule(self, layer: LayerSpec) -> str | None:
        axes = zip(_addend_shape(layer), self.input_shape(layer), strict=True)
        if any(size not in (1, whole) for size, whole in axes):
            return "a size of the addend is neither 1 nor the input's"
        return None

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        addend = layer.activations(others[0]).reshape(_addend_shape(layer))
        addend = np.broadcast_to(addend, image.shape)
        first, second, last = scales_in(others[1]).reshape(3, 1)
        headroom_bits = 20 if layer.precision == Precision.INT8 else 15
        a = narrow(centred(image[tile], layer.input_zero_point) << headroom_bits, first)
        b = narrow(centred(addend[tile], layer.addend_zero_point) << headroom_bits, second)
        return layer.finish(narrow(a + b, last))


def _addend_shape(layer: LayerSpec) -> Shape:
    return layer.input_height, layer.input_width, layer.input_channels
