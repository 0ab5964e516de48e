"""AVERAGE: the mean of the taps that lie inside the input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.arithmetic import clamp
from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    check_limits,
    output_channels,
    read_inputs,
)
from ringcheck_models.compute_core.windows import Axis, axes, check_windows, reduce_windows
from ringcheck_models.engine import JobError
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_windows(job)
    check_limits(job)
    if output_channels(job) != job.input_channels:
        raise JobError("the output channels differ from input_channels")
    if job.dilation_height != 1 or job.dilation_width != 1:
        raise JobError("a dilation is not 1")
    return Plan(
        _average,
        positions=job.output_height * job.output_width,
        multiplies_per_output=job.kernel_height * job.kernel_width,
        input_elements=job.input_height * job.input_width * job.input_channels,
    )


def _average(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    inputs = read_inputs(job, operands, job.input_channels)
    sums = reduce_windows(job, inputs, 0, np.int64, lambda taps: taps.sum(axis=1))
    counts = np.multiply.outer(*map(_taps_inside, axes(job))).reshape(-1, 1)
    means = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
    return clamp(means, job.output_min, job.output_max)


def _taps_inside(axis: Axis) -> NDArray[np.intp]:
    starts = np.arange(axis.output_size, dtype=np.intp) * axis.stride - axis.pad
    return np.minimum(starts + axis.kernel, axis.input_size) - np.maximum(starts, 0)
