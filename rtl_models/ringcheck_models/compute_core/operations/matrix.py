"""MATRIX: a fully connected layer. `input_height` holds its rows."""

from typing import Any

from numpy.typing import NDArray

from ringcheck_models.compute_core.arithmetic import multiply, product_type
from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    check_limits,
    check_nonzero,
    output_channels,
)
from ringcheck_models.compute_core.scaling import requantize
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_nonzero(job, "input_height", "input_channels")
    check_limits(job, "input_zero_point", "output_zero_point")
    return Plan(
        _connect,
        positions=job.input_height,
        multiplies_per_output=job.input_channels,
        input_elements=job.input_height * job.input_channels,
        weight_elements=output_channels(job) * job.input_channels,
        scale_count=output_channels(job),
    )


def _connect(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    element = product_type(job)
    weights = operands.weights.astype(element).reshape(-1, job.input_channels).T
    vectors = operands.inputs.astype(element).reshape(-1, job.input_channels)
    vectors -= job.input_zero_point
    return requantize(job, multiply(job, vectors, weights), operands.scales, operands.saturations)
