"""Slices, splits and transposes. As in TFLite, they copy elements whatever the scales are."""

import itertools
from collections.abc import Sequence

from ringcheck.convert.moves import LoopNest, move_step, strides_of
from ringcheck.convert.operands import Activation, OperatorView
from ringcheck.convert.step import Lowered, MoveAxis, MoveStep


def lower_transpose(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=2)
    rank = len(source.shape)
    given = _integers(operands, 1, "permutation", rank)
    order = [_axis(operands, axis, rank) for axis in given]
    if len(set(order)) < rank:
        raise operands.malformed(f"has the permutation {given}, which names an axis twice")
    operands.expect_shape(output, tuple(source.shape[axis] for axis in order))
    return (_step(operands, source, output, [range(size) for size in source.shape], order),)


def lower_slice(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=3)
    starts = _integers(operands, 1, "begin", len(source.shape))
    lengths = _integers(operands, 2, "size", len(source.shape))
    taken = []
    for start, length, size in zip(starts, lengths, source.shape, strict=True):
        stop = size if length == -1 else start + length
        if not 0 <= start <= stop <= size:
            raise operands.malformed(f"cannot take {lengths} at {starts} of {list(source.shape)}")
        taken.append(range(start, stop))
    operands.expect_shape(output, tuple(map(len, taken)))
    return (_step(operands, source, output, taken),)


def lower_strided_slice(operands: OperatorView) -> Lowered:
    source, output = operands.activations(max_inputs=4)
    options, count = operands.options, operands.input(1, "begin").tensor.elements
    if options.ellipsis_mask or options.new_axis_mask or options.offset:
        raise operands.unsupported(
            "axes",
            "has an ellipsis, a new axis or an end that is an offset",
            "give a begin and an end for each axis, and add axes by a RESHAPE",
        )
    count = min(count, len(source.shape))
    bounds = [
        _integers(operands, *each, count) for each in enumerate(("begin", "end", "strides"), 1)
    ]
    taken, dropped = [range(size) for size in source.shape], set()
    for axis, (begin, end, stride) in enumerate(zip(*bounds, strict=True)):
        if not stride:
            raise operands.malformed(f"has a stride of 0 on axis {axis}")
        first = None if options.begin_mask >> axis & 1 else begin
        last = None if options.end_mask >> axis & 1 else end
        if options.shrink_axis_mask >> axis & 1:
            if stride < 0 or (first or 0) >= source.shape[axis]:
                raise operands.unsupported(
                    "axes", f"drops axis {axis} backwards or past its end", "use a SLICE"
                )
            taken[axis] = taken[axis][first:][:1]
            dropped.add(axis)
        else:
            taken[axis] = taken[axis][first:last:stride]
    kept = (len(each) for axis, each in enumerate(taken) if axis not in dropped)
    operands.expect_shape(output, tuple(kept))
    return (_step(operands, source, output, taken),)


def lower_split(operands: OperatorView) -> Lowered:
    source, *outputs = operands.activations(max_inputs=2, results=len(operands.operator.outputs))
    axis = _axis(operands, _integers(operands, 0, "axis", 1)[0], len(source.shape))
    return _split(
        operands, source, outputs, axis, [source.shape[axis] // len(outputs)] * len(outputs)
    )


def lower_split_v(operands: OperatorView) -> Lowered:
    source, *outputs = operands.activations(max_inputs=3, results=len(operands.operator.outputs))
    axis = _axis(operands, _integers(operands, 2, "axis", 1)[0], len(source.shape))
    lengths = _integers(operands, 1, "sizes", len(outputs))
    if -1 in lengths:
        lengths[lengths.index(-1)] = source.shape[axis] - (sum(lengths) + 1)
    return _split(operands, source, outputs, axis, lengths)


def lower_unpack(operands: OperatorView) -> Lowered:
    source, *outputs = operands.activations(max_inputs=1, results=len(operands.operator.outputs))
    axis = _axis(operands, operands.options.axis, len(source.shape))
    return _split(operands, source, outputs, axis, [1] * len(outputs), drops_axis=True)


def _split(
    operands: OperatorView,
    source: Activation,
    outputs: Sequence[Activation],
    axis: int,
    lengths: Sequence[int],
    drops_axis: bool = False,
) -> Lowered:
    shape = source.shape
    if sum(lengths) != shape[axis]:
        raise operands.malformed(
            f"cannot cut axis {axis} of {list(shape)} into {len(lengths)} such parts"
        )
    taken, steps = [range(size) for size in shape], []
    for output, length, end in zip(outputs, lengths, itertools.accumulate(lengths), strict=True):
        operands.expect_shape(
            output, (*shape[:axis], *[length] * (not drops_axis), *shape[axis + 1 :])
        )
        taken[axis] = range(end - length, end)
        steps.append(_step(operands, source, output, taken))
    return tuple(steps)


def _step(
    operands: OperatorView,
    source: Activation,
    output: Activation,
    taken: Sequence[range],
    order: Sequence[int] = (),
) -> MoveStep:
    """`taken` has the indices to read on each axis, and `order` the axes as the output has them."""
    order = order or range(len(taken))
    strides = strides_of(source.shape, source.element_bytes)
    output_strides = strides_of([len(taken[axis]) for axis in order], source.element_bytes)
    axes = tuple(
        MoveAxis(len(taken[axis]), taken[axis].step * strides[axis], output_stride)
        for axis, output_stride in zip(order, output_strides, strict=True)
    )
    first = sum(each.start * stride for each, stride in zip(taken, strides, strict=True))
    return move_step(operands, source, output, [LoopNest(first, 0, axes)])


def _integers(operands: OperatorView, position: int, role: str, count: int) -> list[int]:
    use = operands.input(position, role)
    if len(values := use.integers()) != count:
        raise use.malformed(f"has {len(values):,} elements; expected {count}")
    return [int(value) for value in values]


def _axis(operands: OperatorView, axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise operands.malformed(f"names axis {axis}, but the input has {rank} dimensions")
    return axis % rank
