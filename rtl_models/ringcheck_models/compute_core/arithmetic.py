"""Exact sums of products in floating point, and their scaling to activations."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.plan import activation_bound
from ringcheck_protocol.jobs import ChannelScale, ComputeJob

_FLOAT32_EXACT = 1 << 24
_LARGEST_WEIGHT = 128
# OpenBLAS shares a larger product between threads, which costs milliseconds on a busy computer.
_ONE_THREAD_MULTIPLIES = 1 << 18
_SCALE_LAYOUT = np.dtype(
    {
        "names": ["bias", "multiplier", "shift"],
        "formats": ["<i4", "<i4", "i1"],
        "offsets": [ChannelScale.offset_of(name) for name in ("bias", "multiplier", "shift")],
        "itemsize": ChannelScale.size_bytes,
    }
)


def exact_weights(job: ComputeJob, weights: NDArray[np.int8]) -> NDArray[np.floating[Any]]:
    """Weights, a column for each output channel, in the narrowest float that sums them exactly.

    No partial sum passes the sum of the products' magnitudes, whatever order BLAS adds them in.
    """
    largest_input = activation_bound(job) + abs(job.input_zero_point)
    narrow = weights.astype(np.float32)
    if (
        len(weights) * _LARGEST_WEIGHT * largest_input <= _FLOAT32_EXACT
        or int(np.abs(narrow).sum(axis=0).max()) * largest_input <= _FLOAT32_EXACT
    ):
        return narrow
    return weights.astype(np.float64)


def multiply(vectors: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """`vectors @ weights`, as a stack of products that each stay on one thread."""
    count, depth = vectors.shape
    step = max(_ONE_THREAD_MULTIPLIES // weights.size, 1)
    sums = np.empty((count, weights.shape[1]), weights.dtype)
    stacked = count - count % step
    if stacked:
        stack = vectors[:stacked].reshape(-1, step, depth)
        np.matmul(stack, weights, out=sums[:stacked].reshape(len(stack), step, -1))
    if stacked < count:
        np.matmul(vectors[stacked:], weights, out=sums[stacked:])
    return sums


class _Scales(NamedTuple):
    bias: NDArray[np.int32]
    left_shift: NDArray[np.int32] | None
    multiplier: NDArray[np.int64]
    rounding: NDArray[np.int64]
    """What both roundings add to a product."""
    negative_below: NDArray[np.int64]
    """A rounded product below this is negative, and its tie goes down instead."""
    right_shift: NDArray[np.int64]


@functools.lru_cache(maxsize=64)
def _decode_scales(data: bytes) -> _Scales:
    records = np.frombuffer(data, _SCALE_LAYOUT)
    shift = records["shift"].astype(np.int64)
    left = np.minimum(np.maximum(shift, 0), 30)
    right = np.minimum(np.maximum(-shift, 0), 31)
    half = (1 << right) >> 1 << 31
    return _Scales(
        bias=records["bias"].copy(),
        left_shift=left.astype(np.int32) if left.any() else None,
        multiplier=records["multiplier"].astype(np.int64),
        rounding=half + (1 << 30),
        negative_below=np.where(right > 0, half, np.iinfo(np.int64).min),
        right_shift=right + 31,
    )


def requantize(job: ComputeJob, sums: NDArray[Any], scale_records: bytes) -> NDArray[np.int64]:
    """The specification's `result`, with `high` and `round_shift` joined into one shift."""
    scales = _decode_scales(scale_records)
    # Only a cast between integers wraps, and only a float64 sum can be too large for 32 bits.
    wrapped = (sums if sums.dtype == np.float32 else sums.astype(np.int64)).astype(np.int32)
    wrapped += scales.bias
    if scales.left_shift is not None:
        wrapped <<= scales.left_shift
    scaled = wrapped.astype(np.int64)
    scaled *= scales.multiplier
    scaled += scales.rounding
    if job.output_min < job.output_zero_point:  # Otherwise every negative value is clamped.
        scaled -= (scaled < scales.negative_below) * (1 << 31)
    scaled >>= scales.right_shift
    scaled += job.output_zero_point
    return clamp(scaled, job.output_min, job.output_max)


def clamp(values: NDArray[np.int64], lowest: int, highest: int) -> NDArray[np.int64]:
    """In place, and with less overhead than `numpy.clip`."""
    np.maximum(values, lowest, out=values)
    np.minimum(values, highest, out=values)
    return values
