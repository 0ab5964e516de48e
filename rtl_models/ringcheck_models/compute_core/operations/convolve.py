"""CONVOLVE: each output channel reads every input channel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.arithmetic import exact_weights, multiply, requantize
from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    check_limits,
    output_channels,
    read_inputs,
)
from ringcheck_models.compute_core.windows import check_windows, reduce_windows
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_windows(job)
    check_limits(job, "input_zero_point", "output_zero_point")
    depth = job.kernel_height * job.kernel_width * job.input_channels
    return Plan(
        _convolve,
        positions=job.output_height * job.output_width,
        multiplies_per_output=depth,
        input_elements=job.input_height * job.input_width * job.input_channels,
        weights_bytes=output_channels(job) * depth,
        uses_scales=True,
    )


def _convolve(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    filters = np.frombuffer(operands.weights, np.int8).reshape(output_channels(job), -1)
    weights = exact_weights(job, filters.T)
    sums = reduce_windows(
        job,
        read_inputs(job, operands, job.input_channels),
        job.input_zero_point,
        weights.dtype,
        lambda taps: multiply(taps.reshape(len(taps), -1), weights),
    )
    return requantize(job, sums, operands.scales)
