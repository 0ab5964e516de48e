"""PAD: the input, inside an output that is otherwise all `output_zero_point`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    check_activations,
    check_nonzero,
    output_channels,
)
from ringcheck_models.engine import JobError
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_nonzero(job, "input_height", "input_width", "input_channels")
    check_activations(job, "output_zero_point")
    if (
        job.rows_before + job.input_height > job.output_height
        or job.columns_before + job.input_width > job.output_width
        or job.channels_before + job.input_channels > output_channels(job)
    ):
        raise JobError("the input passes the end of the output")
    return Plan(
        _pad,
        positions=job.output_height * job.output_width,
        multiplies_per_output=1,
        input_elements=job.input_height * job.input_width * job.input_channels,
    )


def _pad(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    inputs = operands.inputs.reshape(job.input_height, job.input_width, job.input_channels)
    sizes = (job.output_height, job.output_width, output_channels(job))
    output = np.full(sizes, job.output_zero_point, inputs.dtype)
    corner = output[job.rows_before :, job.columns_before :, job.channels_before :]
    corner[: job.input_height, : job.input_width, : job.input_channels] = inputs
    return output
