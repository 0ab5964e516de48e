"""What the model must be told about a compute operation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from ringcheck.targets.npu.reference.fixed_point import Bytes
from ringcheck.targets.npu.reference.layer import Activations, LayerSpec
from ringcheck_protocol.commands import NpuCommand
from ringcheck_protocol.jobs import ChannelScale, ComputeOperation

Shape = tuple[int, int, int]
Tile = tuple[slice, slice]
"""Rows and columns of the output."""


class OperandSpan(NamedTuple):
    """One operand."""

    offset_field: str
    """The command's field that places it."""
    size_bytes: int
    alignment: int = 1


def tensor(offset_field: str, shape: Shape, layer: LayerSpec) -> OperandSpan:
    height, width, channels = shape
    return OperandSpan(
        offset_field, height * width * channels * layer.element_bytes, layer.element_bytes
    )


def scales(count: int) -> OperandSpan:
    return OperandSpan("scales_offset", count * ChannelScale.size_bytes, 4)


class Operation(ABC):
    command: ClassVar[type[NpuCommand]]
    job_operation: ClassVar[ComputeOperation]
    requirement: ClassVar[str]
    """The one that defines its int8 result."""
    renamed: ClassVar[Mapping[str, str]] = {}
    """The job's field for each field of the command that has another name there."""
    zero_fields: ClassVar[tuple[str, ...]] = ()
    """Those of the command that must be zero, and that a core ignores."""

    def __init__(self) -> None:
        names = {name: self.renamed.get(name, name) for name in self.command.fields}
        self.job_fields = {
            name: held
            for name, held in names.items()
            if held in LayerSpec._fields and name not in self.zero_fields
        }
        """By the command's name for each."""

    def layer_of_command(self, fields: Mapping[str, int]) -> LayerSpec:
        return LayerSpec(**{held: fields[name] for name, held in self.job_fields.items()})

    def layer_of_job(self, fields: Mapping[str, int]) -> LayerSpec:
        return LayerSpec(**{held: fields[held] for held in self.job_fields.values()})

    def spans(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        """The output, the input, and then the others."""
        return (
            tensor("output_offset", self.output_shape(layer), layer),
            tensor("input_offset", self.input_shape(layer), layer),
            *self.other_operands(layer),
        )

    def input_shape(self, layer: LayerSpec) -> Shape:
        return layer[0:3]

    def output_shape(self, layer: LayerSpec) -> Shape:
        return layer[3:6]

    def other_operands(self, layer: LayerSpec) -> tuple[OperandSpan, ...]:
        return ()

    def multiplies_per_output(self, layer: LayerSpec) -> int:
        return 1

    def broken_rule(self, layer: LayerSpec) -> str | None:
        """Why it is BAD_ARGUMENT by a rule of its own. No size is 0."""
        return None

    @abstractmethod
    def results(
        self, layer: LayerSpec, image: Activations, others: Sequence[Bytes], tile: Tile
    ) -> Activations:
        """One tile of the output of a valid layer, from its input and its other operands."""


class RowOperation(Operation):
    """One whose output, and by default its input, is rows of channels."""

    renamed: ClassVar[Mapping[str, str]] = {"rows": "input_height", "channels": "output_channels"}

    def input_shape(self, layer: LayerSpec) -> Shape:
        return self.output_shape(layer)

    def output_shape(self, layer: LayerSpec) -> Shape:
        return layer.input_height, 1, layer.output_channels
