"""Any function of one int8 element, from a table."""

from __future__ import annotations

from collections.abc import Sequence

from ringcheck.targets.npu.reference.fixed_point import Bytes, centred
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck.targets.npu.reference.operation import OperandSpan, RowOperation, Tile
from ringcheck_protocol import commands
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.constants import LOOKUP_TABLE_BYTES
from ringcheck_protocol.jobs import ComputeOperation


class LookupOperation(RowOperation):
    command = commands.Lookup
    job_operation = ComputeOperation.LOOKUP
    requirement = "COMP-022"

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        return (OperandSpan("table_offset", LOOKUP_TABLE_BYTES, 4),)

    def broken_rule(self, layer: LayerSpec) -> str | None:
        return None if layer.precision == Precision.INT8 else "a look-up is not INT8"

    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        return layer.activations(others[0])[centred(image[tile], -128)]
