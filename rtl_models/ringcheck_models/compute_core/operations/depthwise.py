"""DEPTHWISE: each output channel reads one input channel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.arithmetic import float32_run, rows_to_join
from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    check_limits,
    output_channels,
)
from ringcheck_models.compute_core.scaling import requantize
from ringcheck_models.compute_core.windows import (
    check_windows,
    reduce_windows,
)
from ringcheck_models.engine import JobError
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_windows(job)
    check_limits(job, "input_zero_point", "output_zero_point")
    if output_channels(job) % job.input_channels:
        raise JobError("the output channels are not a multiple of input_channels")
    tap_count = job.kernel_height * job.kernel_width
    return Plan(
        _convolve,
        positions=job.output_height * job.output_width,
        multiplies_per_output=tap_count,
        input_elements=job.input_height * job.input_width * job.input_channels,
        weight_elements=tap_count * output_channels(job),
        scale_count=output_channels(job),
    )


def _convolve(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    channels = output_channels(job)
    is_short = job.kernel_height * job.kernel_width <= float32_run(job)
    element = np.float32 if is_short else np.float64
    weights: NDArray[Any] = operands.weights.astype(element).reshape(-1, channels)

    def weigh(taps: NDArray[Any]) -> Any:
        if channels == job.input_channels:
            joined = rows_to_join(taps.shape[1], channels)
            row = weights[:, np.newaxis].repeat(joined, axis=1).reshape(len(taps), -1)
            sums = np.einsum("tpc,tc->pc", taps.reshape(len(taps), -1, row.shape[1]), row)
            return sums.reshape(-1, channels)
        # One matrix product for each input channel.
        filters = weights.reshape(len(weights), job.input_channels, -1).transpose(1, 0, 2)
        return (taps.transpose(2, 1, 0) @ filters).transpose(1, 0, 2).reshape(-1, channels)

    sums = reduce_windows(job, operands.inputs, job.input_zero_point, weights.dtype, weigh)
    return requantize(job, sums, operands.scales, operands.saturations)
