"""Checked access to a model's tensors, so that every refusal names its place."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.model import Model, Operator, Options, Tensor
from ringcheck.convert.violation import RuleViolation, Unsupported
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

MAX_BUFFER_BYTES = 64 << 20
MAX_OUTPUT_CHANNELS = 1 << 18

_ELEMENT_BYTES = {"int8": 1, "int16": 2, "int32": 4, "int64": 8}
_QUANTIZE = "quantize the whole model to int8, or to int16 activations with int8 weights"
# A pool cannot rescale. This is the difference that TFLite Micro overlooks.
_SCALE_TOLERANCE = 1e-6


@frozen
class Activation:
    """An int8 or int16 tensor with a fixed shape, one scale and one zero point."""

    index: int
    """In the model. Below zero for a tensor between two steps of one operator."""
    shape: tuple[int, ...]
    dtype: str
    scale: float
    zero_point: int
    data: bytes | None = field(default=None, repr=False)
    """The values of a constant that stands where an activation could."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return _ELEMENT_BYTES[self.dtype]

    @property
    def size_bytes(self) -> int:
        return self.elements * self.element_bytes

    @property
    def precision(self) -> Precision:
        return Precision.INT8 if self.dtype == "int8" else Precision.INT16

    @property
    def limits(self) -> tuple[int, int]:
        half = 1 << 8 * self.element_bytes - 1
        return -half, half - 1


@frozen
class Weights:
    shape: tuple[int, ...]
    data: bytes
    channel_axis: int
    scales: tuple[float, ...]
    """One for all output channels, or one for each."""

    @property
    def channels(self) -> int:
        return self.shape[self.channel_axis]


@frozen
class TensorUse:
    """A tensor in one role, such as an operator's weights."""

    model: Model
    index: int
    place: str
    role: str

    @property
    def tensor(self) -> Tensor:
        return self.model.tensors[self.index]

    def malformed(self, cause: str, *notes: str) -> InputError:
        return InputError(f"{self.place}: {self.role} (tensor {self.index}) {cause}", *notes)

    def unsupported(self, rule: str, cause: str, remedy: str) -> Unsupported:
        cause = f"{self.role} (tensor {self.index}) {cause}"
        return Unsupported(self.place, RuleViolation(rule, cause, remedy))

    def activation(self, rank: int | None = None) -> Activation:
        tensor = self.tensor
        self._check_form(("int8", "int16"), rank)
        scales, zero_points = self.quantization()
        if len(scales) != 1:
            raise self.unsupported(
                "quantization", f"has {len(scales)} scales; expected 1", "quantize it as a whole"
            )
        data = None if tensor.data is None else self.constant((tensor.dtype,))
        found = Activation(self.index, tensor.shape, tensor.dtype, scales[0], zero_points[0], data)
        if not found.limits[0] <= found.zero_point <= found.limits[1]:
            raise self.malformed(
                f"has the zero point {found.zero_point}, which is outside {found.dtype}"
            )
        if found.dtype == "int16" and found.zero_point:
            raise self.unsupported(
                "quantization",
                f"is int16 with the zero point {found.zero_point}; expected 0",
                "quantize it symmetrically",
            )
        if found.size_bytes > MAX_BUFFER_BYTES:
            raise self.unsupported(
                "size",
                f"is {found.size_bytes:,} bytes; the limit is {MAX_BUFFER_BYTES:,}",
                "use a smaller batch or image",
            )
        return found

    def constant(self, dtypes: tuple[str, ...], rank: int | None = None) -> bytes:
        tensor = self.tensor
        self._check_form(dtypes, rank)
        if tensor.data is None:
            raise self.unsupported("constants", "is not a constant", "freeze it on export")
        size_bytes = (tensor.elements + 1) // 2
        if tensor.dtype != "int4":
            size_bytes = tensor.elements * _ELEMENT_BYTES[tensor.dtype]
        if len(tensor.data) != size_bytes:
            raise self.malformed(
                f"holds {len(tensor.data):,} bytes, "
                f"but its shape {list(tensor.shape)} needs {size_bytes:,}"
            )
        return tensor.data

    def weight_bytes(self, rank: int) -> bytes:
        """As int8. TFLite stores int4 two to a byte, the first in the low half."""
        if self.tensor.dtype != "int4":
            return self.constant(("int8",), rank)
        pairs = np.frombuffer(self.constant(("int4",), rank), np.int8)
        return np.stack([pairs << 4 >> 4, pairs >> 4], axis=1).tobytes()[: self.tensor.elements]

    def integers(self, dtypes: tuple[str, ...] = ("int32", "int64")) -> NDArray[Any]:
        return np.frombuffer(self.constant(dtypes), f"<i{_ELEMENT_BYTES[self.tensor.dtype]}")

    def quantization(self) -> tuple[tuple[float, ...], tuple[int, ...]]:
        if (found := self.tensor.quantization) is None:
            raise self.unsupported("quantization", "has no quantization", _QUANTIZE)
        scales, zero_points = found.scales, found.zero_points
        if len(zero_points) not in (1, len(scales)):
            raise self.malformed(f"has {len(scales)} scales but {len(zero_points)} zero points")
        for scale in scales:
            if not 0 < scale < math.inf:
                raise self.malformed(f"has the scale {scale:g}; expected a finite one above 0")
        return scales, zero_points

    def _check_form(self, dtypes: tuple[str, ...], rank: int | None) -> None:
        tensor, shape = self.tensor, list(self.tensor.shape)
        if tensor.dynamic:
            raise self.unsupported(
                "shape", "has a dynamic shape", "make its size independent of the input's values"
            )
        if tensor.dtype not in dtypes:
            raise self.unsupported(
                "precisions", f"is {tensor.dtype}; expected {' or '.join(dtypes)}", _QUANTIZE
            )
        if tensor.storage:
            raise self.unsupported(
                "constants",
                f"is {tensor.storage}, which is not supported",
                "export it as a dense tensor inside the file",
            )
        if 0 in shape:
            raise self.unsupported("size", f"is empty: its shape is {shape}", "remove it")
        if rank is not None and len(shape) != rank:
            raise self.malformed(f"has shape {shape}; expected {rank} dimensions")


@frozen
class OperatorView:
    """One operator's tensors and options."""

    model: Model
    operator_index: int

    @property
    def operator(self) -> Operator:
        return self.model.operators[self.operator_index]

    @property
    def place(self) -> str:
        return self.model.place(self.operator_index)

    @property
    def options(self) -> Options:
        if self.operator.options is None:
            raise self.malformed("has no options")
        return self.operator.options

    def malformed(self, cause: str, *notes: str) -> InputError:
        if self.operator_index in self.model.prepared:
            return self.unsupported("form", cause, "export it with TFLite's own converter")
        return InputError(f"{self.place}: {cause}", *notes)

    def unsupported(self, rule: str, cause: str, remedy: str) -> Unsupported:
        return Unsupported(self.place, RuleViolation(rule, cause, remedy))

    def spare_indices(self) -> Iterator[int]:
        """For tensors of this operator's own, which the model does not have."""
        return itertools.count(-1 - (self.operator_index << 32), -1)

    def check_size(self, what: str, size: int, limit: int) -> None:
        if size > limit:
            raise self.unsupported(
                "size", f"has {size:,} {what}; the limit is {limit:,}", f"use at most {limit:,}"
            )

    def input(self, position: int, role: str) -> TensorUse:
        if (index := self.optional(position)) is None:
            raise self.malformed(f"has no {role}")
        return TensorUse(self.model, index, self.place, role)

    def source(self, number: int = 0) -> TensorUse:
        """An input that holds data. Those come first, except that SPLIT starts with its axis."""
        return self.input(number + (self.operator.name == "SPLIT"), "input")

    def optional(self, position: int) -> int | None:
        inputs = self.operator.inputs
        return inputs[position] if position < len(inputs) else None

    def activations(
        self,
        max_inputs: int,
        rank: int | None = None,
        sources: int = 1,
        results: int = 1,
    ) -> tuple[Activation, ...]:
        """The `sources` inputs that hold data, then the outputs. All have one type."""
        inputs, outputs = self.operator.inputs, self.operator.outputs
        if len(inputs) > max_inputs:
            raise self.malformed(f"has {len(inputs)} inputs; expected at most {max_inputs}")
        if len(outputs) != results:
            raise self.malformed(f"has {len(outputs)} outputs; expected {results}")
        uses = [self.source(number) for number in range(sources)]
        uses += (TensorUse(self.model, index, self.place, "output") for index in outputs)
        found = tuple(use.activation(rank) for use in uses)
        for use, each in zip(uses, found, strict=True):
            if each.dtype != found[0].dtype:
                raise use.unsupported(
                    "precisions",
                    f"is {each.dtype}, but the first input is {found[0].dtype}",
                    "give all the operator's activations one type",
                )
        return found

    def expect_shape(self, output: Activation, shape: tuple[int, ...]) -> None:
        if output.shape != shape:
            raise self.malformed(f"output has shape {list(output.shape)}; expected {list(shape)}")

    def expect_same_quantization(self, source: Activation, output: Activation) -> None:
        if (
            abs(source.scale - output.scale) > _SCALE_TOLERANCE
            or source.zero_point != output.zero_point
        ):
            raise self.unsupported(
                "quantization",
                f"output has scale {output.scale:.9g} and zero point {output.zero_point}; "
                f"expected the input's, {source.scale:.9g} and {source.zero_point}",
                "give the inputs and the output one scale and zero point",
            )

    def expect_quantization(self, output: Activation, steps: int, zero_point: int) -> None:
        """For a result of fixed range, in which 1 is this many steps."""
        if (output.scale, output.zero_point) != (1 / steps, zero_point):
            raise self.unsupported(
                "quantization",
                f"output has scale {output.scale:.9g} and zero point {output.zero_point}; "
                f"expected 1/{steps} and {zero_point}",
                "give the output that scale and zero point",
            )

    def weights(self, rank: int, channel_axis: int) -> Weights:
        use = self.input(1, "weights")
        tensor, data = use.tensor, use.weight_bytes(rank)
        scales, zero_points = use.quantization()
        assert tensor.quantization is not None
        channels, axis = tensor.shape[channel_axis], tensor.quantization.axis
        if len(scales) > 1 and (len(scales), axis) != (channels, channel_axis):
            raise use.malformed(
                f"has {len(scales)} scales on axis {axis}; "
                f"expected 1, or {channels} on axis {channel_axis}"
            )
        if any(zero_points):
            raise use.unsupported(
                "quantization", "has a zero point that is not 0", "quantize it symmetrically"
            )
        self.check_size("output channels", channels, MAX_OUTPUT_CHANNELS)
        return Weights(tensor.shape, data, channel_axis, scales)

    def bias(self, source: Activation, channels: int) -> NDArray[Any]:
        """Zeros if there is none. Its quantization plays no part, and so is not checked."""
        if self.optional(2) is None:
            return np.zeros(channels, np.int32)
        use = self.input(2, "bias")
        values = use.integers(("int32",) if source.dtype == "int8" else ("int32", "int64"))
        if len(values) != channels:
            raise use.malformed(f"has {len(values)} elements; expected {channels}")
        return values
