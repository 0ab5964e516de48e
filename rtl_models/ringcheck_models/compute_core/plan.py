"""What an operation tells the core about a job, and the checks that operations share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.engine import JobError
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.constants import CORE_LANES
from ringcheck_protocol.jobs import ComputeJob

_ACTIVATION_TYPES: dict[int, np.dtype[Any]] = {
    Precision.INT8: np.dtype(np.int8),
    Precision.INT16: np.dtype("<i2"),
    Precision.INT16_BIAS32: np.dtype("<i2"),
}


class Saturations:
    """How many results a job has clamped to its limits, other than by a ReLU."""

    count = 0


class Operands(NamedTuple):
    """Views of the live memory, so a kernel writes none of them."""

    inputs: NDArray[Any]
    weights: NDArray[Any]
    """Or the table, or the second input."""
    scales: bytes
    saturations: Saturations


Kernel = Callable[[ComputeJob, Operands], NDArray[Any]]


class Plan(NamedTuple):
    """The sizes of a job whose fields are valid. The core checks them before the kernel runs."""

    kernel: Kernel
    """Returns the output's elements in order: whole numbers, each in the activations' range."""
    positions: int
    """Output pixels, or rows."""
    multiplies_per_output: int
    input_elements: int
    weight_elements: int = 0
    weight_type: np.dtype[Any] = np.dtype(np.int8)
    scale_count: int = 0


def output_channels(job: ComputeJob) -> int:
    return (job.channel_groups - 1) * CORE_LANES + job.last_group_lanes


def activation_type(job: ComputeJob) -> np.dtype[Any]:
    if job.precision not in _ACTIVATION_TYPES:
        raise JobError(f"precision {job.precision} is unknown")
    return _ACTIVATION_TYPES[job.precision]


def activation_bound(job: ComputeJob) -> int:
    """Activations run from minus this to just below it."""
    return 1 << 8 * activation_type(job).itemsize - 1


def check_nonzero(job: ComputeJob, *fields: str) -> None:
    for field in fields:
        if not getattr(job, field):
            raise JobError(f"{field} is 0")


def check_activations(job: ComputeJob, *fields: str) -> None:
    bound = activation_bound(job)
    for field in fields:
        if not -bound <= getattr(job, field) < bound:
            raise JobError(f"{field} is {getattr(job, field)}, not from {-bound} to {bound - 1}")


def check_limits(job: ComputeJob, *zero_points: str) -> None:
    """Check the output's limits, and the zero points that are named."""
    check_activations(job, "output_min", "output_max", *zero_points)
    if job.output_min > job.output_max:
        raise JobError("output_min is above output_max")
