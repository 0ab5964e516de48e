"""MAXIMUM: the largest of the taps that lie inside the input."""

from typing import Any

from numpy.typing import NDArray

from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
)
from ringcheck_models.compute_core.scaling import clamp
from ringcheck_models.compute_core.windows import (
    plan_pool,
    reduce_windows,
)
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    return plan_pool(job, _maximum)


def _maximum(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    inputs, lowest = operands.inputs, job.output_min
    largest = reduce_windows(
        job, inputs, 0, inputs.dtype, lambda taps: taps.max(axis=0), outside=lowest
    )
    return clamp(largest, lowest, job.output_max)
