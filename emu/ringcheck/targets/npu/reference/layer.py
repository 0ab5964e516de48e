"""The numbers that describe one compute job."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck.targets.npu.reference.fixed_point import Bytes, Wide, clamp
from ringcheck_protocol.commands import Precision

Activations = NDArray[np.signedinteger[Any]]


class LayerSpec(NamedTuple):
    """Named as in a job record. The fields that an operation does not use keep their defaults."""

    input_height: int = 1
    input_width: int = 1
    input_channels: int = 1
    output_height: int = 1
    output_width: int = 1
    output_channels: int = 1
    kernel_height: int = 1
    kernel_width: int = 1
    stride_height: int = 1
    stride_width: int = 1
    dilation_height: int = 1
    dilation_width: int = 1
    pad_top: int = 0
    pad_left: int = 0
    input_zero_point: int = 0
    output_zero_point: int = 0
    output_min: int = -128
    output_max: int = 127
    precision: int = Precision.INT8.value
    addend_zero_point: int = 0
    rows_before: int = 0
    columns_before: int = 0
    channels_before: int = 0

    @property
    def sizes(self) -> tuple[int, ...]:
        """With the strides and dilations."""
        return self[:_SIZE_FIELDS]

    @property
    def element_bytes(self) -> int:
        """Of an activation."""
        return 1 if self.precision == Precision.INT8 else 2

    def activations(self, data: Bytes) -> Activations:
        return data.view(f"<i{self.element_bytes}")

    def limited(self, values: Wide) -> Wide:
        return clamp(values, self.output_min, self.output_max)

    def finish(self, values: Wide) -> Wide:
        return self.limited(values + self.output_zero_point)


_SIZE_FIELDS = LayerSpec._fields.index("pad_top")
