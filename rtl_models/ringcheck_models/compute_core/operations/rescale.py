"""RESCALE: each element in another scale, within limits. `input_height` holds the rows."""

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
    check_nonzero(job, "input_height")
    check_limits(job, "input_zero_point", "output_zero_point")
    return Plan(
        _rescale,
        positions=job.input_height,
        multiplies_per_output=1,
        input_elements=job.input_height * output_channels(job),
        scale_count=1,
    )


def _rescale(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    return rescale(
        job,
        operands.inputs.astype(np.int32) - job.input_zero_point,
        operands.scales,
        operands.saturations,
    )
