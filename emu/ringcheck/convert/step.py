"""What an operator is lowered to, before it is tiled and memory is planned.

A step sees each tensor as four axes: images, rows, columns and channels. A tile is a box of the
output, within one image, and is computed by one command.
"""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.operands import Activation
from ringcheck_protocol.commands import NpuCommand
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.frozen import frozen

MAX_AXIS = 0xFFFF
"""The largest size that a command's fields hold."""

Shape = tuple[int, ...]
Box = tuple[range, ...]


@frozen
class AxisReach:
    """Along one axis, output `i` reads `span` inputs from `i // divisor * stride - before`."""

    stride: int = 1
    span: int = 1
    before: int = 0
    divisor: int = 1

    @classmethod
    def whole(cls, size: int) -> "AxisReach":
        return cls(stride=0, span=size)

    def start(self, output: int) -> int:
        """Below zero in the padding."""
        return output // self.divisor * self.stride - self.before

    def inputs(self, outputs: range, size: int) -> range:
        stop = self.start(outputs[-1]) + self.span
        return range(max(self.start(outputs[0]), 0), min(stop, size))

    def most_inputs(self, outputs: int, size: int) -> int:
        return min((outputs - 1) // self.divisor * self.stride + self.span, size)


SAME = AxisReach()


@frozen
class StepInput:
    activation: Activation
    shape: Shape
    reaches: tuple[AxisReach, ...] = (SAME,) * 4


@frozen(eq=False)
class Constants:
    """What a tile needs beside its inputs: `shared`, then its channels of each table."""

    shared: bytes = b""
    tables: tuple[NDArray[np.uint8], ...] = ()
    """Each has three axes, of which the middle one is the output channel."""

    def size_bytes(self, channels: int) -> int:
        channel_bytes = sum(table.shape[0] * table.shape[2] for table in self.tables)
        return len(self.shared) + channels * channel_bytes

    def pack(self, channels: range) -> bytes:
        parts = (table[:, channels.start : channels.stop].tobytes() for table in self.tables)
        return self.shared + b"".join(parts)


@frozen
class Tile:
    """Each operand's box is dense at its offset in the share. An input's box may be empty."""

    box: Box
    input_boxes: tuple[Box, ...]
    input_offsets: tuple[int, ...]
    output_offset: int
    constants_offset: int

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.box))

    def input_shape(self, position: int = 0) -> Shape:
        return tuple(map(len, self.input_boxes[position]))


@frozen
class PlanStep:
    inputs: tuple[StepInput, ...]
    output: Activation
    shape: Shape
    command: Callable[[Tile], NpuCommand]
    depth: int = 1
    """The multiplies behind one output element."""
    constants: Constants = Constants()
    channel_unit: int = 1
    """A tile's channels are a multiple of this."""
    largest_tile: Shape = (1, MAX_AXIS, MAX_AXIS, MAX_AXIS)
    feature: Feature = Feature.COMPUTE
    """What its commands need, whatever their precision."""

    @property
    def constant_bytes(self) -> int:
        return self.constants.size_bytes(self.shape[3])

    def input_box(self, operand: StepInput, box: Box) -> Box:
        """An axis that is not cut is taken whole, even if its end is not read, to stay dense."""
        return tuple(
            range(size) if len(outputs) == whole else reach.inputs(outputs, size)
            for reach, size, outputs, whole in zip(
                operand.reaches, operand.shape, box, self.shape, strict=True
            )
        )


class MoveAxis(NamedTuple):
    """One of the nested loops of a copy. Its strides are in bytes."""

    length: int
    source_stride: int
    output_stride: int


@frozen
class Move:
    """One COPY. Its offsets are in bytes, from the start of each tensor."""

    source_offset: int
    output_offset: int
    row_bytes: int
    rows: MoveAxis
    planes: MoveAxis


@frozen
class MoveStep:
    """The data mover copies from wherever the source is, so it needs no tiles and no room."""

    source: Activation
    output: Activation
    moves: tuple[Move, ...]
    """Together they write each byte of the output once."""
    constant_bytes: ClassVar[int] = 0


LoweredStep = PlanStep | MoveStep


@frozen
class Alias:
    """The output is the source's bytes under another shape, so nothing runs."""

    source: Activation
    output: Activation


Lowered = tuple[LoweredStep, ...] | Alias
"""The steps run in order, and compute each of the operator's outputs."""


def elements(box: Box) -> int:
    return math.prod(map(len, box))
