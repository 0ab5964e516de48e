"""RESIZE_NEAREST_NEIGHBOR, as copies that repeat or skip columns, and copies that do so to rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ringcheck.convert.model import Options
from ringcheck.convert.moves import LoopNest, move_step, strides_of
from ringcheck.convert.operands import Activation, OperatorView
from ringcheck.convert.step import MAX_AXIS, Lowered, MoveAxis, MoveStep


def lower_nearest_resize(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=2, rank=4)
    use = operands.input(1, "size")
    if len(sizes := use.integers(("int32",))) != 2:
        raise use.malformed(f"has {len(sizes):,} elements; expected 2")
    images, height, width, channels = source.shape
    new_height, new_width = sizes.tolist()
    operands.expect_shape(output, (images, new_height, new_width, channels))
    operands.check_size("rows or columns", max(height, width, new_height, new_width), MAX_AXIS)

    # The axis that grows less goes first, so the tensor between them is no larger than both.
    first, second, shape = 2, 1, (images, height, new_width, channels)
    if new_height * width < height * new_width:
        first, second, shape = 1, 2, (images, new_height, width, channels)
    if _nearest(operands, source.shape[first], shape[first]) == [*range(source.shape[first])]:
        return (_resize(operands, source, output, second),)
    between = replace(source, index=next(operands.spare_indices()), shape=shape, data=None)
    return _resize(operands, source, between, first), _resize(operands, between, output, second)


def _resize(operands: OperatorView, source: Activation, output: Activation, axis: int) -> MoveStep:
    size, new_size = source.shape[axis], output.shape[axis]
    nearest = _nearest(operands, size, new_size)
    # The indices nearly always advance in a repeating pattern, so each phase of that is one run.
    periods = {1, max(round(new_size / size), 1), new_size // math.gcd(size, new_size)}
    periods.add(max(new_size - 1, 1) // (math.gcd(size - 1, new_size - 1) or 1) or 1)
    period = min(sorted(periods), key=lambda each: sum(1 for _ in _runs(nearest, each)))

    element_bytes = source.element_bytes
    stride = strides_of(source.shape, element_bytes)[axis]
    outer = MoveAxis(math.prod(source.shape[:axis]), size * stride, new_size * stride)
    inner = MoveAxis(stride // element_bytes, element_bytes, element_bytes)
    nests = (
        LoopNest(
            nearest[start] * stride,
            start * stride,
            (outer, MoveAxis(length, step * stride, period * stride), inner),
        )
        for start, length, step in _runs(nearest, period)
    )
    return move_step(operands, source, output, nests)


def _nearest(operands: OperatorView, size: int, new_size: int) -> list[int]:
    """The input for each output. TFLite finds it in float32, which decides the near cases."""
    options = operands.operator.options or Options()
    corner = int(options.align_corners and new_size > 1)
    scale = np.float32(size - corner) / np.float32(new_size - corner)
    centres = np.arange(new_size, dtype=np.float32) + np.float32(options.half_pixel_centers / 2)
    places = (centres * scale).astype(np.float64) + options.align_corners / 2
    return [min(int(place), size - 1) for place in places]


def _runs(indices: list[int], period: int) -> Iterator[tuple[int, int, int]]:
    """The first position, length and step of each even run among indices `period` apart."""
    for start in range(min(period, len(indices))):
        while start < len(indices):
            end = start + period
            step = indices[end] - indices[start] if end < len(indices) else 0
            while end < len(indices) and indices[end] - indices[end - period] == step:
                end += period
            yield start, (end - start) // period, step
            start = end
