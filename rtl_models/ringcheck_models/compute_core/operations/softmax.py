"""SOFTMAX: exponentials from a table, times the reciprocal of their sum."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    activation_type,
    check_nonzero,
    output_channels,
)
from ringcheck_models.compute_core.scaling import clamp
from ringcheck_models.engine import JobError
from ringcheck_protocol.constants import MAX_SOFTMAX_DEPTH, SOFTMAX_TABLE_BYTES
from ringcheck_protocol.jobs import ComputeJob

_INT32_MAX = (1 << 31) - 1
# With 29 fraction bits: the line that best starts a Newton-Raphson division, and 1.
_48_OVER_17 = 1515870810
_MINUS_32_OVER_17 = -1010580540
_ONE = 1 << 29


def plan(job: ComputeJob) -> Plan:
    check_nonzero(job, "input_height")
    if activation_type(job) != np.int8:
        raise JobError("the precision is not INT8")
    channels = output_channels(job)
    if channels > MAX_SOFTMAX_DEPTH:
        raise JobError(f"it has {channels:,} channels; the limit is {MAX_SOFTMAX_DEPTH:,}")
    return Plan(
        _softmax,
        positions=job.input_height,
        multiplies_per_output=1,
        input_elements=job.input_height * channels,
        weight_elements=SOFTMAX_TABLE_BYTES // 4,
        weight_type=np.dtype("<u4"),
    )


def _softmax(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    rows = operands.inputs.astype(np.intp).reshape(job.input_height, -1)
    table = operands.weights
    exponentials = table.take(rows.max(axis=1, keepdims=True) - rows).astype(np.int64) & _INT32_MAX
    totals = ((exponentials + (1 << 11)) >> 12).sum(axis=1)
    factors = np.array([_reciprocal(total) for total in totals.tolist()], np.int64)
    reciprocal, shift = factors[:, :1], factors[:, 1:]
    products = (exponentials * reciprocal + (1 << 30)) >> 31
    return clamp(((products + (1 << shift - 1)) >> shift) - 128, -128, 127)


def _reciprocal(total: int) -> tuple[int, int]:
    """A row's factor and right shift. Both are positive, unless the factor is 0 as `total` is."""
    if not total:
        return 0, 1
    leading_zeros = 32 - total.bit_length()
    half = (total << leading_zeros) >> 1
    x = _48_OVER_17 + _high(half, _MINUS_32_OVER_17)
    for _ in range(3):
        x += _high(x, _ONE - _high(half, x)) * 4  # The error is under 1/16, so it cannot saturate.
    return min(x * 2, _INT32_MAX), 35 - leading_zeros


def _high(a: int, b: int) -> int:
    return (a * b + (1 << 30)) >> 31
