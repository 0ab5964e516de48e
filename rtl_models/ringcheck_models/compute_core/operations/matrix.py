"""MATRIX: a fully connected layer. `input_height` holds its rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.arithmetic import exact_weights, multiply, requantize
from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    check_limits,
    check_nonzero,
    output_channels,
    read_inputs,
)
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_nonzero(job, "input_height", "input_channels")
    check_limits(job, "input_zero_point", "output_zero_point")
    return Plan(
        _connect,
        positions=job.input_height,
        multiplies_per_output=job.input_channels,
        input_elements=job.input_height * job.input_channels,
        weights_bytes=output_channels(job) * job.input_channels,
        uses_scales=True,
    )


def _connect(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    filters = np.frombuffer(operands.weights, np.int8).reshape(-1, job.input_channels)
    weights = exact_weights(job, filters.T)
    vectors = read_inputs(job, operands, job.input_channels).astype(weights.dtype)
    vectors -= job.input_zero_point
    return requantize(job, multiply(vectors, weights), operands.scales)
