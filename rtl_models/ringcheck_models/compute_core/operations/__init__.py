"""What a core can do. Each file's `plan` checks a job's fields, and raises JobError."""

from collections.abc import Callable

from ringcheck_models.compute_core.operations import (
    average,
    binary,
    concatenate,
    convolve,
    depthwise,
    lookup,
    matrix,
    maximum,
    mean,
    move,
    pad,
    rescale,
    softmax,
)
from ringcheck_models.compute_core.plan import Plan
from ringcheck_protocol.jobs import ComputeJob, ComputeOperation

OPERATIONS: dict[int, Callable[[ComputeJob], Plan]] = {
    ComputeOperation.CONVOLVE: convolve.plan,
    ComputeOperation.DEPTHWISE: depthwise.plan,
    ComputeOperation.MATRIX: matrix.plan,
    ComputeOperation.AVERAGE: average.plan,
    ComputeOperation.SOFTMAX: softmax.plan,
    ComputeOperation.MAXIMUM: maximum.plan,
    ComputeOperation.ADD: binary.plan_add,
    ComputeOperation.MEAN: mean.plan,
    ComputeOperation.PAD: pad.plan,
    ComputeOperation.CONCATENATE: concatenate.plan,
    ComputeOperation.MOVE: move.plan,
    ComputeOperation.RESCALE: rescale.plan,
    ComputeOperation.MULTIPLY: binary.plan_multiply,
    ComputeOperation.RECTIFY: binary.plan_rectify,
    ComputeOperation.LOOKUP: lookup.plan,
}
