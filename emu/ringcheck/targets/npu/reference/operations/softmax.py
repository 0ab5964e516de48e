"""Softmax, from a table of exponentials."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ringcheck.targets.npu.reference.fixed_point import (
    Bytes,
    clamp,
    high,
    round_shift,
    saturate,
)
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck.targets.npu.reference.operation import (
    OperandSpan,
    RowOperation,
    Tile,
)
from ringcheck_protocol import commands
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.constants import MAX_SOFTMAX_DEPTH, SOFTMAX_TABLE_BYTES
from ringcheck_protocol.jobs import ComputeOperation


class SoftmaxOperation(RowOperation):
    command = commands.Softmax
    job_operation = ComputeOperation.SOFTMAX
    requirement = "COMP-005"

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        return (OperandSpan("table_offset", SOFTMAX_TABLE_BYTES, 4),)

    def broken_rule(self, layer: LayerSpec) -> str | None:
        if layer.output_channels > MAX_SOFTMAX_DEPTH:
            return "the channels are above MAX_SOFTMAX_DEPTH"
        return None if layer.precision == Precision.INT8 else "a softmax is not INT8"

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        rows, table = image[tile], others[0].view("<u4").astype(np.int64) & 0x7FFF_FFFF
        exponentials = table[np.subtract(rows.max(axis=2, keepdims=True), rows, dtype=np.int64)]
        total = round_shift(exponentials, 12).sum(axis=2, keepdims=True)
        zeros = 32 - np.frexp(total)[1].astype(np.int64)
        half = (total << zeros) >> 1
        x = 1515870810 + high(half, -1010580540)
        for _ in range(3):
            x = x + saturate(high(x, 2**29 - high(half, x)) * 4)
        results = round_shift(high(saturate(x * 2), exponentials), 35 - zeros) - 128
        return np.where(total == 0, -128, clamp(results, -128, 127))
