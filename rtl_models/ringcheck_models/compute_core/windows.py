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
_BATCH_ELEMENTS = 1 << 17
_BATCH_TAPS = 1 << 13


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
    *,
    outside: int = 0,
    positions_first: bool = False,
) -> NDArray[Any]:
    """Join what `reduce` makes of each batch of taps, less the zero point.

    A batch is (tap, position, channel), or with `positions_first` (position, tap, channel).
    """
    pixel_count, channels = job.input_height * job.input_width, job.input_channels
    pixels = np.empty((pixel_count + 1, channels), element)
    pixels[:-1] = inputs.reshape(-1, channels)
    if zero_point:
        pixels[:-1] -= zero_point
    pixels[-1] = outside
    down, across = axes(job)
    tap_count, positions = down.kernel * across.kernel, down.output_size * across.output_size
    if tap_count == down.stride == across.stride == 1 and positions == pixel_count:
        return reduce(pixels[:-1, np.newaxis] if positions_first else pixels[np.newaxis, :-1])
    step = max(min(_BATCH_ELEMENTS // channels, _BATCH_TAPS) // tap_count, 1)
    step = step - step % 16 or step  # So that `rows_to_join` can divide it.
    find = _cached_tap_pixels if tap_count <= _BATCH_TAPS else _tap_pixels
    parts = []
    for first in range(0, positions, step):
        indices = find(down, across, first, min(first + step, positions), positions_first)
        parts.append(reduce(pixels.take(indices, axis=0)))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _tap_pixels(
    down: Axis, across: Axis, first: int, end: int, positions_first: bool
) -> NDArray[np.intp]:
    """The index of the pixel of each tap of those output positions."""
    spare = down.input_size * across.input_size
    y, x = np.divmod(np.arange(first, end), across.output_size)
    rows, columns = down.taps(y), across.taps(x)
    rows = np.where((rows >= 0) & (rows < down.input_size), rows * across.input_size, spare)
    columns = np.where((columns >= 0) & (columns < across.input_size), columns, spare)
    pixels: NDArray[np.intp] = rows[:, :, np.newaxis] + columns[:, np.newaxis, :]
    np.minimum(pixels, spare, out=pixels)
    pixels = pixels.reshape(end - first, -1)
    return pixels if positions_first else pixels.T.copy()


_cached_tap_pixels = functools.lru_cache(maxsize=256)(_tap_pixels)
