"""CONVOLVE: each output channel reads every input channel."""

from typing import Any

from numpy.typing import NDArray

from ringcheck_models.compute_core.arithmetic import multiply, product_type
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
        weight_elements=output_channels(job) * depth,
        scale_count=output_channels(job),
    )


def _convolve(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    weights = operands.weights.astype(product_type(job)).reshape(output_channels(job), -1).T
    sums = reduce_windows(
        job,
        operands.inputs,
        job.input_zero_point,
        weights.dtype,
        lambda taps: multiply(job, taps.reshape(len(taps), -1), weights),
        positions_first=True,
    )
    return requantize(job, sums, operands.scales, operands.saturations)
