"""AVERAGE: the mean of the taps that lie inside the input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
)
from ringcheck_models.compute_core.scaling import clamp
from ringcheck_models.compute_core.windows import (
    Axis,
    axes,
    plan_pool,
    reduce_windows,
)
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    return plan_pool(job, _average)


def _average(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    # 255 by 255 taps of int16 just fit in 32 bits.
    sums = reduce_windows(job, operands.inputs, 0, np.int32, lambda taps: taps.sum(0, np.int32))
    counts = np.multiply.outer(*map(_taps_inside, axes(job))).reshape(-1, 1)
    means = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
    return clamp(means, job.output_min, job.output_max)


def _taps_inside(axis: Axis) -> NDArray[np.intp]:
    starts = np.arange(axis.output_size, dtype=np.intp) * axis.stride - axis.pad
    return np.minimum(starts + axis.kernel, axis.input_size) - np.maximum(starts, 0)
