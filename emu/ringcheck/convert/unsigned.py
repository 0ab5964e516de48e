"""uint8 operators as int8 ones, where that gives exactly the result of LiteRT's reference kernel.

Taking 128 from a tensor's values and from its zero point leaves what it stands for. So inside a
partition every tensor is int8, and a table look-up converts those that the host passes.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ringcheck.convert.model import Model, Operator, Options, Quantization, Tensor
from ringcheck.convert.operands import Activation, OperatorView, TensorUse
from ringcheck.convert.operators import LOWERINGS
from ringcheck.convert.operators.concatenation import join_pair
from ringcheck.convert.operators.lookup import lookup_step
from ringcheck.convert.step import Lowered, PlanStep
from ringcheck.convert.violation import Unsupported
from ringcheck_protocol.errors import InputError

_FLIP_SIGN = bytes(value ^ 0x80 for value in range(256))
# A look-up's first entry is for -128, which is the byte 0x80.
_FLIP_TABLE = bytes(range(256))
_HOST_INDICES = 1 << 32
_POOL_WEIGHT = 64


def is_unsigned(operands: OperatorView) -> bool:
    return any(each.dtype == "uint8" for each in _tensors(operands).values())


def lower_operator(operands: OperatorView) -> Lowered:
    """Of whichever type. The steps of a uint8 operator read and write int8."""
    name = operands.operator.name
    if not is_unsigned(operands):
        return LOWERINGS[name](operands)
    is_mixed = any(each.dtype == "int8" for each in _tensors(operands).values())
    if name not in _EXACT or (is_mixed and name != "QUANTIZE"):
        raise _inexact(operands, "is uint8, and its int8 form gives other results")
    try:
        return _EXACT[name](as_signed(operands))
    except Unsupported as refusal:
        found = refusal.violation
        raise operands.unsupported(found.rule, f"as int8, {found.cause}", found.remedy) from None
    except InputError:  # Old converters leave scales of 0, for one. LiteRT is the judge of those.
        raise _inexact(operands, "is uint8, and has no sound int8 form") from None


def as_signed(operands: OperatorView) -> OperatorView:
    changed = {index: _signed(tensor) for index, tensor in _tensors(operands).items()}
    return _edited(operands, changed) if is_unsigned(operands) else operands


def host_index(index: int) -> int:
    """A uint8 tensor's own index is for its int8 form, and this one for the host's bytes."""
    return index + _HOST_INDICES


def host_form(model: Model, index: int) -> Activation:
    return replace(_signed_form(model, index), index=host_index(index))


def from_host(model: Model, index: int) -> PlanStep:
    return lookup_step(host_form(model, index), _signed_form(model, index), _FLIP_TABLE)


def to_host(model: Model, index: int) -> PlanStep:
    return lookup_step(_signed_form(model, index), host_form(model, index), _FLIP_TABLE)


def _signed_form(model: Model, index: int) -> Activation:
    tensors = (*model.tensors[:index], _signed(model.tensors[index]))
    return TensorUse(replace(model, tensors=tensors), index, model.source, "input").activation()


def _signed(tensor: Tensor) -> Tensor:
    if tensor.dtype != "uint8":
        return tensor
    if found := tensor.quantization:
        found = replace(found, zero_points=tuple(each - 128 for each in found.zero_points))
    data = tensor.data and tensor.data.translate(_FLIP_SIGN)
    return replace(tensor, dtype="int8", quantization=found, data=data)


def _tensors(operands: OperatorView) -> dict[int, Tensor]:
    named = (*operands.operator.inputs, *operands.operator.outputs)
    return {index: operands.model.tensors[index] for index in named if index is not None}


def _edited(
    operands: OperatorView, tensors: dict[int, Tensor], operator: Operator | None = None
) -> OperatorView:
    """An index just past the model's tensors adds one."""
    model, position = operands.model, operands.operator_index
    every, operators = list(model.tensors), list(model.operators)
    for index, tensor in sorted(tensors.items()):
        every[index : index + 1] = [tensor]
    operators[position] = operator or operands.operator
    return OperatorView(replace(model, tensors=tuple(every), operators=tuple(operators)), position)


def _inexact(operands: OperatorView, cause: str) -> Unsupported:
    return operands.unsupported("precisions", cause, "quantize the model to int8")


def _unchanged(operands: OperatorView) -> Lowered:
    return LOWERINGS[operands.operator.name](operands)


def _unscaled(operands: OperatorView) -> Lowered:
    """LiteRT rescales uint8 in its own way."""
    lowered = _unchanged(operands)
    _expect_one_quantization(operands)
    return lowered


def _expect_one_quantization(operands: OperatorView) -> None:
    if len({each.quantization for each in _tensors(operands).values() if each.dtype == "int8"}) > 1:
        raise _inexact(operands, "would round the change of scale in another way")


def _weighted(operands: OperatorView) -> Lowered:
    """Weights less their zero point may need nine bits, and are then a sum of int8 parts.

    Each pixel's channels are repeated, once for each part. A depthwise convolution reads the
    repeats as further columns.
    """
    name, use = operands.operator.name, operands.input(1, "weights")
    source, _ = operands.activations(max_inputs=3, rank=4)
    weights = use.activation(rank=4)
    rest = np.frombuffer(use.constant(("int8",)), np.int8).reshape(weights.shape).astype(np.int16)
    rest, parts = rest - weights.zero_point, list[np.ndarray]()
    while not parts or rest.any():
        parts.append(rest.clip(-128, 127))
        rest = rest - parts[-1]
    count, options = len(parts), operands.options
    batch, height, width, channels = source.shape
    stacked, shape = np.stack(parts, axis=3), (batch, height, width, count * channels)
    if name == "CONV_2D":
        if weights.shape[3] != channels:
            raise operands.unsupported("groups", "has groups", "use a plain convolution")
        stacked = stacked.reshape(*weights.shape[:3], -1)
    elif count == 1:
        (stacked,) = parts
    else:
        shape = (batch, height, count * width, channels)
        stacked, options = _spread(operands, stacked, width)
    tensor = operands.model.tensors
    changed = {
        source.index: replace(tensor[source.index], shape=shape, data=None),
        weights.index: _weights(stacked, weights.scale),
    }
    lowered = _unchanged(_edited(operands, changed, replace(operands.operator, options=options)))
    assert isinstance(lowered, tuple)
    (step,) = lowered
    assert isinstance(step, PlanStep)

    repeated, joins, indices = source, [], operands.spare_indices()
    for copies in range(2, count + 1):
        joined = replace(source, index=next(indices), shape=(copies * source.elements,), data=None)
        joins.append(join_pair(repeated, source, joined, source.elements // channels))
        repeated = joined
    return (*joins, replace(step, inputs=(replace(step.inputs[0], activation=repeated),)))


def _spread(operands: OperatorView, stacked: np.ndarray, width: int) -> tuple[np.ndarray, Options]:
    """A depthwise kernel for the repeated columns. Its own zeros give the dilation along a row."""
    options = operands.options
    _, height, taps, count, channels = stacked.shape
    stride, dilation = options.stride[1], options.dilation[1]
    if min(stride, dilation) < 1:
        raise operands.malformed("has a stride or a dilation below 1")
    span = (taps - 1) * dilation + 1
    operands.check_size("columns under its kernel", span * count, 255)
    # SAME pads half of the excess before a row. That must stay a whole number of old columns.
    excess = max((-(-width // stride) - 1) * stride + span - width, 0)
    extra = excess % 2 if options.padding == "SAME" else 0
    kernel = np.zeros((1, height, span + extra, count, channels), np.int16)
    kernel[:, :, extra::dilation] = stacked
    return kernel.reshape(1, height, -1, channels), replace(
        options, stride=(options.stride[0], count * stride), dilation=(options.dilation[0], 1)
    )


def _average(operands: OperatorView) -> Lowered:
    """A uint8 average rounds a half upwards, and an int8 one away from zero.

    So it is a depthwise convolution, whose bias adds less than the gap between two averages.
    """
    pooled = _unscaled(operands)
    source, output = operands.activations(max_inputs=1)
    options, terms = operands.options, math.prod(operands.options.window)
    axes = zip(source.shape[1:3], output.shape[1:3], options.window, options.stride, strict=True)
    if any((results - 1) * stride + taps > size for size, results, taps, stride in axes):
        raise _inexact(operands, "would round its padded windows in another way")
    if terms % 2:  # No average is a half.
        return pooled
    channels, first = source.shape[3], len(operands.model.tensors)
    ones = np.full((1, *options.window, channels), _POOL_WEIGHT, np.int8)
    bias = np.full(channels, _POOL_WEIGHT // 4, "<i4").tobytes()
    added = {
        first: _weights(ones, 1 / (_POOL_WEIGHT * terms)),
        first + 1: Tensor("", (channels,), "int32", data=bias),
    }
    inputs = (source.index, first, first + 1)
    convolution = Operator("DEPTHWISE_CONV_2D", inputs, (output.index,), options)
    return _unchanged(_edited(operands, added, convolution))


def _weights(values: np.ndarray, scale: float) -> Tensor:
    data = values.astype(np.int8).tobytes()
    return Tensor("", values.shape, "int8", Quantization((scale,), (0,)), data)


# FULLY_CONNECTED is missing because LiteRT rounds it once, and the NPU twice.
_EXACT: dict[str, Callable[[OperatorView], Lowered]] = {
    "AVERAGE_POOL_2D": _average,
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _weighted),
    **dict.fromkeys(("ADD", "SUB", "MUL", "QUANTIZE", "SOFTMAX", "RESHAPE"), _unchanged),
    **dict.fromkeys(("CONCATENATION", "MAX_POOL_2D", "PAD", "RELU", "RELU6"), _unscaled),
    **dict.fromkeys(("RELU_N1_TO_1", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPLIT"), _unscaled),
    **dict.fromkeys(("SPLIT_V", "STRIDED_SLICE", "TRANSPOSE", "UNPACK"), _unscaled),
}
