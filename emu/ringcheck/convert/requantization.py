"""Real scales as the integers that a compute core uses, rounded as TFLite Micro rounds them."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ringcheck.convert.operands import INT8_MAX, INT8_MIN, Activation, Operands, Weights
from ringcheck_protocol.commands import FullyConnected
from ringcheck_protocol.jobs import ChannelScale

_MIN_SHIFT, _MAX_SHIFT = -31, 30
_MAX_CHANNELS = FullyConnected.fields["output_channels"].values[-1]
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


def pack_channel_scales(
    operands: Operands, source: Activation, weights: Weights, output: Activation
) -> bytes:
    """A `ChannelScale` for each output channel."""
    if weights.channels > _MAX_CHANNELS:
        raise operands.refusal(
            f"has {weights.channels:,} output channels; the limit is {_MAX_CHANNELS:,}"
        )
    scales = source.scale * np.array(weights.scales) / output.scale
    multipliers, shifts = split_scale(scales)
    if shifts.max() > _MAX_SHIFT:
        raise operands.refusal(
            f"input scale x weight scale / output scale is {scales.max():g}; "
            f"it must be below 2^{_MAX_SHIFT}"
        )
    table = np.zeros(weights.channels, _CHANNEL_SCALE)
    table["bias"] = np.frombuffer(operands.bias(weights.channels), "<i4")
    table["multiplier"] = multipliers
    table["shift"] = shifts
    return table.tobytes()


def output_limits(operands: Operands, activation: str, output: Activation) -> tuple[int, int]:
    """The lowest and highest result that a fused activation lets through."""
    if activation not in _ACTIVATION_RANGES:
        raise operands.refusal(
            f"the fused activation {activation} is not supported",
            f"supported: {', '.join(_ACTIVATION_RANGES)}",
        )
    # The quotient is a float32 in TFLite Micro, which decides the cases near a half.
    with np.errstate(over="ignore"):
        bounds = np.array(_ACTIVATION_RANGES[activation], np.float32) / np.float32(output.scale)
    steps = np.copysign(np.floor(np.abs(bounds.astype(np.float64)) + 0.5), bounds)
    low, high = np.clip(steps + output.zero_point, INT8_MIN, INT8_MAX)
    return int(low), int(high)
