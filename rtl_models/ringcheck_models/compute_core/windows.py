"""Gathers the taps of sliding windows.

Padding is never built, since dilation can make it vast. A tap outside the input reads one spare
pixel instead.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ringcheck_models.compute_core.plan import (
    Kernel,
    Plan,
    check_limits,
    check_nonzero,
    output_channels,
)
from ringcheck_models.engine import JobError
from ringcheck_protocol.jobs import ComputeJob

# Bounds the memory of a job, and keeps each batch of taps in the processor's cache.
_BATCH_ELEMENTS = 1 << 16


class Axis(NamedTuple):
    input_size: int
    output_size: int
    kernel: int
    stride: int
    dilation: int
    pad: int

    def taps(self, outputs: NDArray[np.intp]) -> NDArray[np.intp]:
        """The input coordinate of each tap of those outputs."""
        offsets = np.arange(self.kernel) * self.dilation - self.pad
        return np.add.outer(outputs * self.stride, offsets)


def axes(job: ComputeJob) -> tuple[Axis, Axis]:
    return (
        Axis(
            job.input_height,
            job.output_height,
            job.kernel_height,
            job.stride_height,
            job.dilation_height,
            job.pad_top,
        ),
        Axis(
            job.input_width,
            job.output_width,
            job.kernel_width,
            job.stride_width,
            job.dilation_width,
            job.pad_left,
        ),
    )


def check_windows(job: ComputeJob) -> None:
    check_nonzero(job, "input_channels")
    for name, axis in zip(("height", "width"), axes(job), strict=True):
        if not all(axis[:-1]):
            sized = ("input", "output", "kernel", "stride", "dilation")
            check_nonzero(job, *(f"{field}_{name}" for field in sized))
        if (
            axis.pad > (axis.kernel - 1) * axis.dilation
            or (axis.output_size - 1) * axis.stride - axis.pad >= axis.input_size
        ):
            raise JobError(f"along the {name}, a window lies wholly in the padding")


def plan_pool(job: ComputeJob, kernel: Kernel) -> Plan:
    check_windows(job)
    check_limits(job)
    if output_channels(job) != job.input_channels:
        raise JobError("the output channels differ from input_channels")
    if job.dilation_height != 1 or job.dilation_width != 1:
        raise JobError("a dilation is not 1")
    return Plan(
        kernel,
        positions=job.output_height * job.output_width,
        multiplies_per_output=job.kernel_height * job.kernel_width,
        input_elements=job.input_height * job.input_width * job.input_channels,
    )


def reduce_windows(
    job: ComputeJob,
    inputs: NDArray[Any],
    zero_point: int,
    element: DTypeLike,
    reduce: Callable[[NDArray[Any]], NDArray[Any]],
    outside: int = 0,
) -> NDArray[Any]:
    """Join what `reduce` makes of each batch of (position, tap, channel), less the zero point."""
    pixel_count, channels = job.input_height * job.input_width, job.input_channels
    pixels = np.empty((pixel_count + 1, channels), element)
    pixels[:-1] = inputs.reshape(-1, channels)
    if zero_point:
        pixels[:-1] -= zero_point
    pixels[-1] = outside
    down, across = axes(job)
    tap_count, positions = down.kernel * across.kernel, down.output_size * across.output_size
    if tap_count == down.stride == across.stride == 1 and positions == pixel_count:
        return reduce(pixels[:-1, np.newaxis])
    step = max(_BATCH_ELEMENTS // (tap_count * channels), 1)
    parts = [
        reduce(pixels.take(_tap_pixels(down, across, first, min(first + step, positions)), axis=0))
        for first in range(0, positions, step)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@functools.lru_cache(maxsize=128)
def _tap_pixels(down: Axis, across: Axis, first: int, end: int) -> NDArray[np.intp]:
    """For each of those output positions, the index of each tap's pixel."""
    spare = down.input_size * across.input_size
    y, x = np.divmod(np.arange(first, end), across.output_size)
    rows, columns = down.taps(y), across.taps(x)
    rows = np.where((rows >= 0) & (rows < down.input_size), rows * across.input_size, spare)
    columns = np.where((columns >= 0) & (columns < across.input_size), columns, spare)
    pixels: NDArray[np.intp] = rows[:, :, np.newaxis] + columns[:, np.newaxis, :]
    np.minimum(pixels, spare, out=pixels)
    return pixels.reshape(end - first, -1)
