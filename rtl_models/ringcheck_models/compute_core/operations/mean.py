"""MEAN: a scaled sum. `input_height` holds its rows, and `input_width` its terms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    check_limits,
    check_nonzero,
    output_channels,
)
from ringcheck_models.compute_core.scaling import rescale
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_nonzero(job, "input_height", "input_width")
    check_limits(job, "input_zero_point", "output_zero_point")
    return Plan(
        _mean,
        positions=job.input_height,
        multiplies_per_output=job.input_width,
        input_elements=job.input_height * job.input_width * output_channels(job),
        scale_count=1,
    )


def _mean(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    terms = operands.inputs.reshape(job.input_height, job.input_width, -1)
    sums = terms.sum(axis=1, dtype=np.int64) - job.input_width * job.input_zero_point
    return rescale(job, sums, operands.scales, operands.saturations)
