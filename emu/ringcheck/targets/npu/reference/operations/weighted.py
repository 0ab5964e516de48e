"""The operations with weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ringcheck.targets.npu.reference.fixed_point import (
    Bytes,
    Wide,
    centred,
    narrow,
    scales_in,
    wide,
)
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck.targets.npu.reference.operation import (
    OperandSpan,
    Operation,
    RowOperation,
    Shape,
    Tile,
    scales,
)
from ringcheck.targets.npu.reference.windows import WindowOperation, filled, taps
from ringcheck_protocol import commands
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.jobs import ComputeOperation


class Convolution(WindowOperation):
    command = commands.Conv2d
    job_operation = ComputeOperation.CONVOLVE
    requirement = "COMP-001"

    def multiplies_per_output(self, layer: LayerSpec) -> int:
        return layer.kernel_height * layer.kernel_width * layer.input_channels

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        return _weights_and_scales(self, layer)

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        filters = others[0].view(np.int8).reshape(layer.output_channels, -1, layer.input_channels)
        sums = filled(tile, layer.output_channels)
        for tap, written, read in taps(layer, tile):
            sums[written] += _products(layer, image[read], filters[:, tap])
        return _scaled(layer, sums, others[1])


class DepthwiseConvolution(WindowOperation):
    command = commands.DepthwiseConv2d
    job_operation = ComputeOperation.DEPTHWISE
    requirement = "COMP-002"

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        return _weights_and_scales(self, layer)

    def broken_rule(self, layer: LayerSpec) -> str | None:
        if layer.output_channels % layer.input_channels:
            return "the output channels are not a multiple of the input channels"
        return super().broken_rule(layer)

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        channels = layer.output_channels
        weights, sums = others[0].view(np.int8).reshape(-1, channels), filled(tile, channels)
        for tap, written, read in taps(layer, tile):
            inputs = centred(image[read], layer.input_zero_point)
            sums[written] += inputs.repeat(channels // layer.input_channels, 2) * weights[tap]
        return _scaled(layer, sums, others[1])


class FullyConnectedOperation(RowOperation):
    command = commands.FullyConnected
    job_operation = ComputeOperation.MATRIX
    requirement = "COMP-003"

    def input_shape(self, layer: LayerSpec) -> Shape:
        return layer.input_height, 1, layer.input_channels

    def multiplies_per_output(self, layer: LayerSpec) -> int:
        return layer.input_channels

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        return _weights_and_scales(self, layer)

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        weights = others[0].view(np.int8).reshape(layer.output_channels, -1)
        return _scaled(layer, _products(layer, image[tile], weights), others[1])


def _weights_and_scales(operation: Operation, layer: LayerSpec) -> tuple[OperandSpan, ...]:
    weights = layer.output_channels * operation.multiplies_per_output(layer)
    return OperandSpan("weights_offset", weights), scales(layer.output_channels)


def _products(layer: LayerSpec, pixels: Activations, weights: Activations) -> Wide:
    # Unlike matmul, einsum widens the weights piece by piece.
    sums: Wide = np.einsum("yxc,oc->yxo", centred(pixels, layer.input_zero_point), weights)
    return sums


def _scaled(layer: LayerSpec, sums: Wide, scale_bytes: Bytes) -> Wide:
    scale = wide if layer.precision == Precision.INT16 else narrow
    return layer.finish(scale(sums, scales_in(scale_bytes)))
