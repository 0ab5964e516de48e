"""Turns a rearrangement of a tensor's elements into as few strided copies as can be."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from ringcheck.convert.operands import Activation, OperatorView
from ringcheck.convert.step import MAX_AXIS, Move, MoveAxis, MoveStep
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES
from ringcheck_protocol.frozen import frozen

MAX_MOVES = 4096
"""For one step."""

_ONCE = MoveAxis(1, 0, 0)


@frozen
class LoopNest:
    """Nested loops over part of the output, outermost first, and over what each part reads."""

    source_offset: int
    output_offset: int
    axes: tuple[MoveAxis, ...]


def strides_of(shape: Sequence[int], element_bytes: int) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * element_bytes for axis in range(len(shape))]


def move_step(
    operands: OperatorView, source: Activation, output: Activation, nests: Iterable[LoopNest]
) -> MoveStep:
    found = (move for nest in nests for move in _moves(nest, source.element_bytes))
    moves = tuple(itertools.islice(found, MAX_MOVES + 1))
    if len(moves) > MAX_MOVES:
        raise operands.unsupported(
            "size", f"needs more than {MAX_MOVES:,} copies", "use fewer or shorter axes"
        )
    return MoveStep(source, output, moves)


def _moves(nest: LoopNest, element_bytes: int) -> Iterator[Move]:
    """The data mover takes the contiguous bytes and the two longest loops around them."""
    *loops, row = _merged((*nest.axes, MoveAxis(element_bytes, 1, 1)))
    loops = [_ONCE, _ONCE, *loops]
    # In their own order, since the planes of a copy's destination may not interleave.
    chosen = sorted(sorted(range(len(loops)), key=lambda at: loops[at].length)[-2:])
    planes, rows = (loops[at] for at in chosen)
    most_bytes = min(row.length, MAX_TRANSFER_BYTES)
    most_rows = min(rows.length, MAX_AXIS, MAX_TRANSFER_BYTES // most_bytes)
    most_planes = min(MAX_AXIS, MAX_TRANSFER_BYTES // (most_bytes * most_rows))
    cuts = [(loop, 1) for at, loop in enumerate(loops) if at not in chosen]
    cuts += [(planes, most_planes), (rows, most_rows), (row, most_bytes)]
    for starts in itertools.product(*(range(0, loop.length, most) for loop, most in cuts)):
        source_offset, output_offset, parts = nest.source_offset, nest.output_offset, []
        for start, (loop, most) in zip(starts, cuts, strict=True):
            source_offset += start * loop.source_stride
            output_offset += start * loop.output_stride
            parts.append(loop._replace(length=min(most, loop.length - start)))
        yield Move(source_offset, output_offset, parts[-1].length, parts[-2], parts[-3])


def _merged(axes: Sequence[MoveAxis]) -> list[MoveAxis]:
    """A loop that only carries on where the one inside it stops becomes part of that one."""
    merged = [axes[-1]]
    for axis in reversed(axes[:-1]):
        inner = merged[0]
        if axis[1:] == (inner.length * inner.source_stride, inner.length * inner.output_stride):
            merged[0] = inner._replace(length=inner.length * axis.length)
        elif axis.length > 1:
            merged.insert(0, axis)
    return merged
