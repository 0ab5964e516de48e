"""ADD, MULTIPLY and RECTIFY.

The job's output sizes are the input's too, and its input sizes are the addend's.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.compute_core.plan import (
    Kernel,
    Operands,
    Plan,
    activation_type,
    check_limits,
    check_nonzero,
    output_channels,
)
from ringcheck_models.compute_core.scaling import finish, narrow, rescale
from ringcheck_models.engine import JobError
from ringcheck_protocol.jobs import ChannelScale, ComputeJob

_HEADROOM_BITS = {1: 20, 2: 15}  # By the bytes in an activation.
_INT8_BY_BYTE = np.arange(256, dtype=np.uint8).view(np.int8)


def plan_add(job: ComputeJob) -> Plan:
    return _plan(job, _add, scale_count=3)


def plan_multiply(job: ComputeJob) -> Plan:
    return _plan(job, _multiply, scale_count=1)


def plan_rectify(job: ComputeJob) -> Plan:
    return _plan(job, _rectify, scale_count=2)


def _plan(job: ComputeJob, kernel: Kernel, scale_count: int) -> Plan:
    check_nonzero(job, "output_height", "output_width")
    check_limits(job, "input_zero_point", "addend_zero_point", "output_zero_point")
    sizes, addend_sizes = _shapes(job)
    if any(addend not in (1, size) for size, addend in zip(sizes, addend_sizes, strict=True)):
        raise JobError("a size of the addend is neither 1 nor the output's")
    return Plan(
        kernel,
        positions=job.output_height * job.output_width,
        multiplies_per_output=1,
        input_elements=math.prod(sizes),
        weight_elements=math.prod(addend_sizes),
        weight_type=activation_type(job),
        scale_count=scale_count,
    )


def _shapes(job: ComputeJob) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (
        (job.output_height, job.output_width, output_channels(job)),
        (job.input_height, job.input_width, job.input_channels),
    )


def _add(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    sizes, addend_sizes = _shapes(job)
    scales, step = operands.scales, ChannelScale.size_bytes
    sums = _term(operands.inputs, job.input_zero_point, scales[:step]).reshape(sizes)
    addends = _term(operands.weights, job.addend_zero_point, scales[step : 2 * step])
    sums += addends.reshape(addend_sizes)
    return rescale(job, sums.ravel(), scales[2 * step :], operands.saturations)


def _multiply(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    _, products = _inputs_and_products(job, operands)
    return rescale(job, products, operands.scales, operands.saturations)


def _rectify(job: ComputeJob, operands: Operands) -> NDArray[Any]:
    inputs, products = _inputs_and_products(job, operands)
    scales, step = operands.scales, ChannelScale.size_bytes
    scaled = np.where(inputs < 0, narrow(products, scales[step:]), narrow(inputs, scales[:step]))
    return finish(job, scaled, operands.saturations)


def _inputs_and_products(job: ComputeJob, operands: Operands) -> tuple[NDArray[Any], NDArray[Any]]:
    """Less their zero points. A product may wrap, since only its low 32 bits count."""
    sizes, addend_sizes = _shapes(job)
    inputs = operands.inputs.astype(np.int32) - job.input_zero_point
    factors = operands.weights.astype(np.int32) - job.addend_zero_point
    return inputs, (inputs.reshape(sizes) * factors.reshape(addend_sizes)).ravel()


def _term(values: NDArray[Any], zero_point: int, scale: bytes) -> NDArray[np.int32]:
    if values.itemsize == 1:
        return _int8_terms(zero_point, scale).take(values.view(np.uint8))
    return _scaled(values, zero_point, scale)


@functools.lru_cache(maxsize=256)
def _int8_terms(zero_point: int, scale: bytes) -> NDArray[np.int32]:
    return _scaled(_INT8_BY_BYTE, zero_point, scale)


def _scaled(values: NDArray[Any], zero_point: int, scale: bytes) -> NDArray[np.int32]:
    """Only the low 32 bits, since no more of the two terms' sum counts."""
    centred = values.astype(np.int32) - zero_point
    return narrow(centred << _HEADROOM_BITS[values.itemsize], scale).astype(np.int32)
