"""The specification's rounding and scaling, on arrays of 64-bit integers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Wide = NDArray[np.int64]
Scales = NDArray[np.void]

_SCALE = np.dtype([("bias", "<i8"), ("multiplier", "<i4"), ("shift", "i1"), ("", "V3")])


def scales_in(data: Bytes) -> Scales:
    return data.view(_SCALE)


def centred(activations: NDArray[Any], zero_point: int) -> Wide:
    difference: Wide = np.subtract(activations, zero_point, dtype=np.int64)
    return difference


def narrow(x: Wide, scales: Scales) -> Wide:
    """There is one scale, or one for each index of the last axis."""
    shift = clamp(scales["shift"].astype(np.int64), -31, 30)
    left = np.maximum(shift, 0)
    wrapped = _wrap((x + scales["bias"]) << left, 32)
    return round_shift(high(wrapped, scales["multiplier"]), left - shift)


def wide(x: Wide, scales: Scales) -> Wide:
    shift = clamp(scales["shift"].astype(np.int64), -31, 14)
    multiplier = np.minimum((scales["multiplier"].astype(np.int64) + 2**15) >> 16, 32767)
    product = _wrap(x + scales["bias"], 48) * multiplier
    scaled: Wide = (product + (1 << 14 - shift)) >> 15 - shift
    return scaled


def high(a: Wide, b: Wide | int) -> Wide:
    return (a * b + 2**30) >> 31


def round_shift(x: Wide, bits: Wide | int) -> Wide:
    rounded: Wide = np.sign(x) * ((np.abs(x) + (1 << bits >> 1)) >> bits)
    return rounded


def clamp(x: Wide, lowest: int, highest: int) -> Wide:
    return np.minimum(np.maximum(x, lowest), highest)


def saturate(x: Wide) -> Wide:
    return clamp(x, -(2**31), 2**31 - 1)


def _wrap(x: Wide, bits: int) -> Wide:
    """Only the low bits survive, so it does no harm if `x` overflowed 64."""
    return x << 64 - bits >> 64 - bits
