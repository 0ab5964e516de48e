"""LOOKUP: each element replaced by its entry in a table. `input_height` holds the rows."""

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
from ringcheck_protocol.constants import LOOKUP_TABLE_BYTES
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_nonzero(job, "input_height")
    if activation_type(job) != np.int8:
        raise JobError("the precision is not INT8")
    return Plan(
        _look_up,
        positions=job.input_height,
        multiplies_per_output=1,
        input_elements=job.input_height * output_channels(job),
        weight_elements=LOOKUP_TABLE_BYTES,
    )


def _look_up(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    return operands.weights.take(operands.inputs.view(np.uint8) ^ 0x80)
