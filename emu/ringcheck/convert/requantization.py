"""Real scales as the integers that a compute core uses, rounded as TFLite Micro rounds them."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringcheck.convert.operands import Activation, OperatorView, Weights
from ringcheck.convert.step import Constants, Tile
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.jobs import ChannelScale

_MIN_SHIFT, _MAX_SHIFT = -31, 30
_MAX_WIDE_SHIFT = 14
_CHANNEL_SCALE = np.dtype(
    [(field.name, f"<i{field.size_bytes}") for field in ChannelScale.fields.values()]
)
_ACTIVATION_RANGES = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


def split_scale(scale: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The multiplier and shift for which a scale is `multiplier * 2 ** (shift - 31)`."""
    fraction, exponent = np.frexp(np.asarray(scale, np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier >> 31
    multiplier, shift = multiplier >> carry, exponent + carry
    vanishes = shift < _MIN_SHIFT
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 0, shift)


def checked_split(
    operands: OperatorView, what: str, scale: ArrayLike, max_shift: int = _MAX_SHIFT
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """As `split_scale`, for scales that a core can apply. Messages call them `what`."""
    scales = np.asarray(scale, np.float64)
    multipliers, shifts = split_scale(np.minimum(scales, 2.0**max_shift))
    if shifts.max() > max_shift:
        raise operands.unsupported(
            "quantization",
            f"{what} is {scales.max():g}; it must be below 2^{max_shift}",
            "calibrate the model again, so that the output has a larger scale",
        )
    return multipliers, shifts


def pack_scales(multipliers: ArrayLike, shifts: ArrayLike, biases: ArrayLike = 0) -> bytes:
    """`ChannelScale` records."""
    table = np.zeros(np.broadcast(multipliers, shifts, biases).shape, _CHANNEL_SCALE)
    table["bias"], table["multiplier"], table["shift"] = biases, multipliers, shifts
    return table.tobytes()


def weighted_precision(operands: OperatorView, source: Activation) -> Precision:
    """The bias's type decides how TFLite Micro scales the sums of an int16 layer."""
    if source.dtype == "int8":
        return Precision.INT8
    bias = operands.optional(2)
    is_narrow = bias is not None and operands.model.tensors[bias].dtype == "int32"
    return Precision.INT16_BIAS32 if is_narrow else Precision.INT16


def weighted_constants(
    operands: OperatorView, source: Activation, weights: Weights, output: Activation
) -> Constants:
    """A `ChannelScale` for each output channel, then the weights."""
    is_wide = weighted_precision(operands, source) == Precision.INT16
    multipliers, shifts = checked_split(
        operands,
        "input scale x weight scale / output scale",
        source.scale * np.array(weights.scales) / output.scale,
        _MAX_WIDE_SHIFT if is_wide else _MAX_SHIFT,
    )
    scales = pack_scales(multipliers, shifts, operands.bias(source, weights.channels))
    outer = math.prod(weights.shape[: weights.channel_axis])
    return Constants(
        tables=(
            np.frombuffer(scales, np.uint8).reshape(1, weights.channels, -1),
            np.frombuffer(weights.data, np.uint8).reshape(outer, weights.channels, -1),
        )
    )


def weights_offset(tile: Tile) -> int:
    """Of the weights in `weighted_constants`."""
    return tile.constants_offset + tile.shape[3] * ChannelScale.size_bytes


def output_limits(operands: OperatorView, activation: str, output: Activation) -> tuple[int, int]:
    """The lowest and highest result that a fused activation lets through."""
    if activation not in _ACTIVATION_RANGES:
        raise operands.unsupported(
            "activation",
            f"the fused activation {activation} is not supported",
            f"use one of {', '.join(_ACTIVATION_RANGES)}",
        )
    # The quotient is a float32 in TFLite Micro, which decides the cases near a half.
    with np.errstate(over="ignore"):
        bounds = np.array(_ACTIVATION_RANGES[activation], np.float32) / np.float32(output.scale)
    steps = np.copysign(np.floor(np.abs(bounds.astype(np.float64)) + 0.5), bounds)
    low, high = np.clip(steps + output.zero_point, *output.limits)
    return int(low), int(high)
