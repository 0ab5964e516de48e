"""CONCATENATE: joins the rows of two inputs. `input_height` holds the number of rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    activation_type,
    check_nonzero,
    output_channels,
)
from ringcheck_models.engine import JobError
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_nonzero(job, "input_height", "input_channels")
    second_channels = output_channels(job) - job.input_channels
    if second_channels <= 0:
        raise JobError("the output channels are not above input_channels")
    return Plan(
        _concatenate,
        positions=job.input_height,
        multiplies_per_output=1,
        input_elements=job.input_height * job.input_channels,
        weight_elements=job.input_height * second_channels,
        weight_type=activation_type(job),
    )


def _concatenate(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    parts = [part.reshape(job.input_height, -1) for part in (operands.inputs, operands.weights)]
    return np.concatenate(parts, axis=1)
