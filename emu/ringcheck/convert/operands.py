"""Checked access to a model's tensors, so that every refusal names its place."""

import math
from dataclasses import dataclass

from ringcheck.convert.model import Model, Operator, Options, Tensor
from ringcheck_protocol.errors import InputError

INT8_MIN, INT8_MAX = -128, 127
_ELEMENT_BYTES = {"int8": 1, "int32": 4}


@dataclass(frozen=True)
class Activation:
    """A tensor that is computed at run time, with a fixed shape, one scale and one zero point."""

    index: int
    shape: tuple[int, ...]
    scale: float
    zero_point: int

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.elements


def check_activation(model: Model, index: int, place: str, rank: int | None = None) -> Activation:
    tensor = model.tensors[index]
    place = f"{place} (tensor {index})"
    _check_form(tensor, place, "int8", rank)
    if tensor.data is not None:
        raise InputError(f"{place} is a constant; expected a tensor computed at run time")
    scales, zero_points = _check_quantization(tensor, place)
    if len(scales) != 1:
        raise InputError(f"{place} has {len(scales)} scales; expected 1")
    if not INT8_MIN <= zero_points[0] <= INT8_MAX:
        raise InputError(f"{place} has the zero point {zero_points[0]}, which is outside int8")
    return Activation(index, tensor.shape, scales[0], zero_points[0])


@dataclass(frozen=True)
class Weights:
    shape: tuple[int, ...]
    data: bytes
    channels: int
    scales: tuple[float, ...]
    """One for all output channels, or one for each."""


@dataclass(frozen=True)
class Operands:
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
            raise self.refusal("has no options")
        return self.operator.options

    def refusal(self, cause: str, *notes: str) -> InputError:
        return InputError(f"{self.place}: {cause}", *notes)

    def activations(
        self, max_inputs: int, rank: int | None = None
    ) -> tuple[Activation, Activation]:
        """The first input and the only output."""
        inputs, outputs = self.operator.inputs, self.operator.outputs
        if len(inputs) > max_inputs:
            raise self.refusal(f"has {len(inputs)} inputs; expected at most {max_inputs}")
        if len(outputs) != 1:
            raise self.refusal(f"has {len(outputs)} outputs; expected 1")
        return (
            check_activation(self.model, self._required(0, "input"), f"{self.place}: input", rank),
            check_activation(self.model, outputs[0], f"{self.place}: output", rank),
        )

    def expect_shape(self, output: Activation, shape: tuple[int, ...]) -> None:
        if output.shape != shape:
            raise self.refusal(f"output has shape {list(output.shape)}; expected {list(shape)}")

    def weights(self, rank: int, channel_axis: int) -> Weights:
        index = self._required(1, "weights")
        tensor = self.model.tensors[index]
        place = f"{self.place}: weights (tensor {index})"
        data = _check_constant(tensor, place, "int8", rank)
        scales, zero_points = _check_quantization(tensor, place)
        assert tensor.quantization is not None
        channels, axis = tensor.shape[channel_axis], tensor.quantization.axis
        if len(scales) > 1 and (len(scales), axis) != (channels, channel_axis):
            raise InputError(
                f"{place} has {len(scales)} scales on axis {axis}; "
                f"expected 1, or {channels} on axis {channel_axis}"
            )
        if any(zero_points):
            raise InputError(f"{place} has a zero point that is not 0")
        return Weights(tensor.shape, data, channels, scales)

    def bias(self, channels: int) -> bytes:
        """Zeros if there is none. Its quantization plays no part, and so is not checked."""
        if (index := self.optional(2)) is None:
            return bytes(4 * channels)
        tensor = self.model.tensors[index]
        place = f"{self.place}: bias (tensor {index})"
        data = _check_constant(tensor, place, "int32", None)
        if tensor.elements != channels:
            raise InputError(f"{place} has {tensor.elements} elements; expected {channels}")
        return data

    def optional(self, position: int) -> int | None:
        inputs = self.operator.inputs
        return inputs[position] if position < len(inputs) else None

    def _required(self, position: int, role: str) -> int:
        if (index := self.optional(position)) is None:
            raise self.refusal(f"has no {role}")
        return index


def _check_form(tensor: Tensor, place: str, dtype: str, rank: int | None) -> None:
    shape = list(tensor.shape)
    if tensor.dtype != dtype:
        raise InputError(f"{place} is {tensor.dtype}; expected {dtype}")
    if tensor.storage:
        raise InputError(f"{place} is {tensor.storage}, which is not supported")
    if tensor.dynamic:
        raise InputError(f"{place} has a dynamic shape", "hint: export the model with fixed sizes")
    if 0 in shape:
        raise InputError(f"{place} is empty: its shape is {shape}")
    if rank is not None and len(shape) != rank:
        raise InputError(f"{place} has shape {shape}; expected {rank} dimensions")


def _check_constant(tensor: Tensor, place: str, dtype: str, rank: int | None) -> bytes:
    _check_form(tensor, place, dtype, rank)
    if tensor.data is None:
        raise InputError(f"{place} is not a constant")
    size_bytes = tensor.elements * _ELEMENT_BYTES[dtype]
    if len(tensor.data) != size_bytes:
        raise InputError(
            f"{place} holds {len(tensor.data):,} bytes, "
            f"but its shape {list(tensor.shape)} needs {size_bytes:,}"
        )
    return tensor.data


def _check_quantization(tensor: Tensor, place: str) -> tuple[tuple[float, ...], tuple[int, ...]]:
    if tensor.quantization is None:
        raise InputError(f"{place} has no quantization")
    scales, zero_points = tensor.quantization.scales, tensor.quantization.zero_points
    if len(zero_points) not in (1, len(scales)):
        raise InputError(f"{place} has {len(scales)} scales but {len(zero_points)} zero points")
    for scale in scales:
        if not 0 < scale < math.inf:
            raise InputError(f"{place} has the scale {scale:g}; expected a finite one above 0")
    return scales, zero_points
