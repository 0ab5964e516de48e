"""Validation of compute commands, from BAD_ARGUMENT onwards."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod

from ringcheck.targets.npu.reference.layer import LayerSpec
from ringcheck.targets.npu.reference.objects import KnownContext, ObjectTable, Refusal
from ringcheck.targets.npu.reference.operation import Operation
from ringcheck.targets.npu.reference.operations import BY_OPCODE
from ringcheck.targets.npu.reference.work import Work, compute_work
from ringcheck_protocol.commands import NpuCommand, Precision
from ringcheck_protocol.constants import MAX_MULTIPLIES, Feature, Status

_PRECISIONS = frozenset(Precision)


def validate_compute(
    table: ObjectTable, context: KnownContext, command: NpuCommand
) -> Work | Refusal:
    operation, fields = BY_OPCODE[command.opcode], vars(command)
    layer = operation.layer_of_command(fields)
    for field, reason in _broken_rules(operation, layer, fields):
        return Refusal(Status.BAD_ARGUMENT, "COMP-006", reason, field=field)
    if layer.precision != Precision.INT8 and table.refuse_feature(Feature.INT16):
        if table.capabilities.features & Feature.INT16:
            return Refusal(Status.FEATURE_DISABLED, "COMP-018", "INT16 is not granted")
        reason = "INT16 is not offered"
        return Refusal(Status.FEATURE_DISABLED, "CMD-001", reason, Status.BAD_ARGUMENT)
    spans = operation.spans(layer)
    for name, _, alignment in spans:
        if fields[name] % alignment:
            reason = f"{name} {fields[name]} is not a multiple of {alignment}"
            return Refusal(Status.MISALIGNED, "COMP-019" if alignment == 2 else "COMP-007", reason)
    base = context.share_address
    work = compute_work(operation, layer, spans, lambda name: base + fields[name])
    output = work.destination.rows
    sources = [source.rows for source in work.sources]
    if max(rows.high for rows in (output, *sources)) > base + context.share_bytes:
        return Refusal(Status.OUT_OF_RANGE, "COMP-008", "an operand passes the end of the share")
    if any(rows.low < output.high and output.low < rows.high for rows in sources):
        return Refusal(Status.OVERLAP, "COMP-009", "the output meets another operand")
    return work


def _broken_rules(
    operation: Operation, layer: LayerSpec, fields: Mapping[str, int]
) -> Iterator[tuple[str, str]]:
    """Each field at fault, and why. Only the first may be asked for."""
    if layer.precision not in _PRECISIONS:
        yield "precision", "the precision is unknown"
    if 0 in layer.sizes:
        yield "sizes", "a size, stride or dilation is 0"
    outputs = prod(operation.output_shape(layer))
    if outputs * operation.multiplies_per_output(layer) > MAX_MULTIPLIES:
        yield "multiplies", "it needs more than MAX_MULTIPLIES"
    bound = 1 << 8 * layer.element_bytes - 1
    values = (layer.input_zero_point, layer.addend_zero_point, layer.output_zero_point)
    if min(values) < -bound or max(values) >= bound:
        yield "zero points", "a zero point or padding value is outside the range of the activations"
    if not -bound <= layer.output_min <= layer.output_max < bound:
        yield "limits", "the limits are out of order, or outside the range of the activations"
    for name in operation.zero_fields:
        if fields[name]:
            yield name, f"{name} is not zero"
    if reason := operation.broken_rule(layer):
        yield operation.command.opcode.name, reason
