"""Exact sums of products, in floating point."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.plan import activation_bound
from ringcheck_protocol.jobs import ComputeJob

_FLOAT32_EXACT = 1 << 24
_LARGEST_WEIGHT = 128
# With fewer products than this in each exact run, one float64 product is quicker.
_SHORTEST_RUN = 256
# OpenBLAS shares a larger product between threads, which costs milliseconds on a busy computer.
_ONE_THREAD_MULTIPLIES = 1 << 18


def rows_to_join(rows: int, columns: int) -> int:
    """NumPy is slow along short rows, so treat this many as one, with their constants repeated."""
    return math.gcd(rows, 16) if 1 < columns <= 64 and rows >= 64 else 1


def float32_run(job: ComputeJob) -> int:
    """How many of the job's products float32 sums exactly, whatever the operands.

    No partial sum passes the sum of the products' magnitudes, whatever order BLAS adds them in.
    Any sum within `MAX_MULTIPLIES` is below 2 to the 50th, and so is exact in float64.
    """
    largest_input = activation_bound(job) + abs(job.input_zero_point)
    return _FLOAT32_EXACT // (_LARGEST_WEIGHT * largest_input)


def product_type(job: ComputeJob) -> type[np.floating[Any]]:
    """What `multiply` needs its operands in."""
    return np.float32 if float32_run(job) >= _SHORTEST_RUN else np.float64


def multiply(job: ComputeJob, vectors: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """`vectors @ weights`. A sum that is too long for float32 is joined from runs that are not."""
    depth, run = len(weights), float32_run(job)
    if depth <= run or run < _SHORTEST_RUN:
        return _on_one_thread(vectors, weights)
    sums = _on_one_thread(vectors[:, :run], weights[:run]).astype(np.float64)
    for first in range(run, depth, run):
        sums += _on_one_thread(vectors[:, first : first + run], weights[first : first + run])
    return sums


def _on_one_thread(vectors: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    count, depth = vectors.shape
    step = max(_ONE_THREAD_MULTIPLIES // weights.size, 1)
    if count <= step:
        product: NDArray[Any] = vectors @ weights
        return product
    sums = np.empty((count, weights.shape[1]), weights.dtype)
    stacked = count - count % step
    stack = vectors[:stacked].reshape(-1, step, depth)
    np.matmul(stack, weights, out=sums[:stacked].reshape(len(stack), step, -1))
    if stacked < count:
        np.matmul(vectors[stacked:], weights, out=sums[stacked:])
    return sums
