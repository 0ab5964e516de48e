"""The operations on two tensors, of which the second may be broadcast."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from ringcheck.targets.npu.reference.fixed_point import (
    Bytes,
    Scales,
    Wide,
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


class BinaryOperation(Operation):
    scale_count: ClassVar[int]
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
        return tensor("addend_offset", _addend_shape(layer), layer), scales(self.scale_count)

    def broken_rule(self, layer: LayerSpec) -> str | None:
        axes = zip(_addend_shape(layer), self.input_shape(layer), strict=True)
        if any(size not in (1, whole) for size, whole in axes):
            return "a size of the addend is neither 1 nor the input's"
        return None

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        addend = layer.activations(others[0]).reshape(_addend_shape(layer))
        x = centred(image[tile], layer.input_zero_point)
        y = centred(np.broadcast_to(addend, image.shape)[tile], layer.addend_zero_point)
        return layer.finish(self.combine(layer, x, y, scales_in(others[1]).reshape(-1, 1)))

    @abstractmethod
    def combine(self, layer: LayerSpec, x: Wide, y: Wide, scale: Scales) -> Wide:
        """What is left to `finish`, from both inputs less their zero points."""


class AddOperation(BinaryOperation):
    command = commands.Add
    job_operation = ComputeOperation.ADD
    requirement = "COMP-011"
    scale_count = 3

    def combine(self, layer: LayerSpec, x: Wide, y: Wide, scale: Scales) -> Wide:
        headroom_bits = 20 if layer.precision == Precision.INT8 else 15
        a, b = narrow(x << headroom_bits, scale[0]), narrow(y << headroom_bits, scale[1])
        return narrow(a + b, scale[2])


class MulOperation(BinaryOperation):
    command = commands.Mul
    job_operation = ComputeOperation.MULTIPLY
    requirement = "COMP-020"
    scale_count = 1

    def combine(self, layer: LayerSpec, x: Wide, y: Wide, scale: Scales) -> Wide:
        return narrow(x * y, scale[0])


class PreluOperation(BinaryOperation):
    command = commands.Prelu
    job_operation = ComputeOperation.RECTIFY
    requirement = "COMP-021"
    scale_count = 2

    def combine(self, layer: LayerSpec, x: Wide, y: Wide, scale: Scales) -> Wide:
        return np.where(x >= 0, narrow(x, scale[0]), narrow(x * y, scale[1]))


def _addend_shape(layer: LayerSpec) -> Shape:
    return layer.input_height, layer.input_width, layer.input_channels
