"""The specification's `narrow`, `wide` and `finish`, with a scale for each column or for all."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.arithmetic import rows_to_join
from ringcheck_models.compute_core.plan import Saturations, activation_type
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.jobs import ChannelScale, ComputeJob

_SCALE_LAYOUT = np.dtype(
    {
        "names": ["bias", "multiplier", "shift"],
        "formats": ["<i8", "<i4", "i1"],
        "offsets": [ChannelScale.offset_of(name) for name in ("bias", "multiplier", "shift")],
        "itemsize": ChannelScale.size_bytes,
    }
)
_WIDE = int(Precision.INT16)


def requantize(
    job: ComputeJob, sums: NDArray[Any], records: bytes, saturations: Saturations
) -> NDArray[Any]:
    """The results of a layer with weights."""
    if job.precision == _WIDE:
        return finish(job, _wide(sums, records), saturations)
    return rescale(job, sums, records, saturations)


def rescale(
    job: ComputeJob, values: NDArray[Any], records: bytes, saturations: Saturations
) -> NDArray[Any]:
    """`finish(narrow(values))`."""
    clamps_negatives = job.output_min >= job.output_zero_point
    return finish(job, narrow(values, records, clamps_negatives), saturations)


def finish(job: ComputeJob, scaled: NDArray[np.int64], saturations: Saturations) -> NDArray[Any]:
    zero_point = job.output_zero_point
    lowest, highest = job.output_min - zero_point, job.output_max - zero_point
    if above := int(np.count_nonzero(scaled > highest)):
        np.minimum(scaled, highest, out=scaled)
    below = int(np.count_nonzero(scaled < lowest)) if lowest < 0 else 0
    if below or lowest >= 0:
        np.maximum(scaled, lowest, out=scaled)
    saturations.count += above + below
    results = scaled.astype(activation_type(job))  # This may wrap, and the sum then wraps back.
    results += zero_point
    return results


def clamp(values: NDArray[Any], lowest: int, highest: int) -> NDArray[Any]:
    """In place, and with less overhead than `numpy.clip`."""
    np.maximum(values, lowest, out=values)
    np.minimum(values, highest, out=values)
    return values


class _Narrow(NamedTuple):
    bias: NDArray[np.int32]
    left_shift: NDArray[np.int32] | None
    multiplier: NDArray[np.int64]
    rounding: NDArray[np.int64]
    """What both roundings add to a product."""
    negative_below: NDArray[np.int64]
    """A rounded product below this is negative, and its tie goes down instead."""
    right_shift: NDArray[np.int64]


@functools.lru_cache(maxsize=256)
def _decode_narrow(data: bytes, repeats: int) -> _Narrow:
    records = np.frombuffer(data * repeats, _SCALE_LAYOUT)
    shift = records["shift"].astype(np.int64)
    left = np.minimum(np.maximum(shift, 0), 30)
    right = np.minimum(np.maximum(-shift, 0), 31)
    half = (1 << right) >> 1 << 31
    return _Narrow(
        bias=records["bias"].astype(np.int32),
        left_shift=left.astype(np.int32) if left.any() else None,
        multiplier=records["multiplier"].astype(np.int64),
        rounding=half + (1 << 30),
        negative_below=np.where(right > 0, half, np.iinfo(np.int64).min),
        right_shift=right + 31,
    )


def narrow(
    values: NDArray[Any], records: bytes, clamps_negatives: bool = False
) -> NDArray[np.int64]:
    """`high` and `round_shift` are joined into one shift. The result may have another shape."""
    columns = len(records) // ChannelScale.size_bytes
    scales = _decode_narrow(records, rows_to_join(values.size // columns, columns))
    values = values.reshape(-1, len(scales.bias)) if columns > 1 else values
    # Only a cast between integers wraps, and a float32 sum is never too large for 32 bits.
    wrapped = (values.astype(np.int64) if values.dtype == np.float64 else values).astype(np.int32)
    wrapped += scales.bias
    if scales.left_shift is not None:
        wrapped <<= scales.left_shift
    scaled = wrapped.astype(np.int64)
    scaled *= scales.multiplier
    scaled += scales.rounding
    if not clamps_negatives:
        scaled -= (scaled < scales.negative_below) * (1 << 31)
    scaled >>= scales.right_shift
    return scaled


def _wide(sums: NDArray[Any], data: bytes) -> NDArray[np.int64]:
    records = np.frombuffer(data, _SCALE_LAYOUT)
    right_shift = 15 - clamp(records["shift"].astype(np.int64), -31, 14)
    scaled = sums.astype(np.int64)
    scaled += records["bias"]
    scaled <<= 16
    scaled >>= 16
    scaled *= np.minimum((records["multiplier"].astype(np.int64) + (1 << 15)) >> 16, 0x7FFF)
    scaled += 1 << right_shift - 1
    scaled >>= right_shift
    return scaled
