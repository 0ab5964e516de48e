"""A piece of an image, and the checks that every format shares."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import field

from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

MAX_IMAGE_BYTES = 256 << 20
MAX_SEGMENTS = 1024


@frozen
class Segment:
    address: int
    """The physical address."""
    data: bytes = field(repr=False)
    name: str
    """The first section in it, or the line on which it begins."""

    @property
    def end(self) -> int:
        return self.address + len(self.data)

    def __str__(self) -> str:
        return f"segment {self.name} ({self.address:#010x}-{self.end:#010x})"


def in_order(segments: Iterable[Segment], image_name: str) -> tuple[Segment, ...]:
    ordered = tuple(sorted(segments, key=lambda segment: segment.address))
    if not ordered:
        raise InputError(f"{image_name}: has nothing to load")
    for lower, upper in itertools.pairwise(ordered):
        if lower.end > upper.address:
            raise InputError(f"{image_name}: {lower} overlaps {upper}")
    if ordered[-1].end > 1 << 32:
        raise InputError(f"{image_name}: {ordered[-1]} runs past the 32-bit address space")
    return ordered
