"""Puts an image in a platform's memories, and says where it starts."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence

from ringcheck.machine.device_tree import device_tree
from ringcheck.machine.image import Image, Segment
from ringcheck.machine.platform import Platform, built_in_platforms, load_platform
from ringcheck.machine.ram import Ram
from ringcheck_protocol.errors import InputError

# QEMU puts the tree at the last such boundary below both the end of RAM and 3G.
_TREE_ALIGNMENT, _TREE_CEILING = 2 << 20, 3 << 30


def load_into(
    memories: Collection[Ram], platform: Platform, files: Sequence[Image], *, again: bool = False
) -> None:
    """Write every segment at its physical address, or refuse and write none.

    RAM starts as zeros, so `.bss` needs clearing only when the files are loaded `again`.
    """
    for image in files:
        misfit = next(_misfits(platform, image), None)
        if misfit is not None:
            raise _refusal(platform, image, misfit)
    for zeroed in (each for image in files for each in image.zeroed if again):
        for ram, start, end in _pieces(memories, zeroed.start, zeroed.stop):
            ram.edit(start, end - start).fill(0)
    tree = _tree_segment(platform)
    segments = (each for image in files for each in image.segments_at(platform.boot_address))
    for segment in (*filter(None, [tree]), *segments):
        for ram, start, end in _pieces(memories, segment.address, segment.end):
            ram.write(start, segment.data[start - segment.address : end - segment.address])


def require_apart(platform: Platform, image: Image) -> None:
    """Refuse two of its files that load to the same byte of memory, even through an alias."""
    placed = sorted(
        (
            (start, end, number, segment)
            for number, part in enumerate(image.parts if image.loads else ())
            for segment in part.segments_at(platform.boot_address)
            for start, end in _real_spans(platform, segment)
        ),
        key=lambda each: each[:3],
    )
    for lower, upper in itertools.pairwise(placed):
        if upper[0] < lower[1] and upper[2] != lower[2]:
            (*_, first, earlier), (*_, second, later) = sorted((lower, upper), key=lambda e: e[2])
            is_direct = max(earlier.address, later.address) < min(earlier.end, later.end)
            raise InputError(
                f"{image.parts[second].name}: {later} overlaps {earlier}"
                f" of {image.parts[first].name}{'' if is_direct else ', through an alias'}"
            )


def start_address(platform: Platform, image: Image) -> int:
    """Tools write an entry of 0 when they know none, so one outside the image is passed over."""
    entry = image.entry
    if not platform.start_at_entry or entry is None or entry % 2:
        return platform.boot_address
    is_loaded = any(segment.address <= entry < segment.end for segment in image.segments)
    return entry if is_loaded else platform.boot_address


def device_tree_address(platform: Platform) -> int:
    """Zero if there is none."""
    tree = _tree_segment(platform)
    return tree.address if tree else 0


def platform_hints(image: Image, besides: str) -> list[str]:
    platforms = {name: load_platform(name) for name in built_in_platforms()}
    variants = {variant.source for each in platforms.values() for variant in each.variants}
    return [
        f"hint: it fits --platform {name}"
        for name, platform in platforms.items()
        if name not in (besides, *variants) and not any(_misfits(platform, image))
    ]


def _pieces(memories: Collection[Ram], start: int, end: int) -> Iterator[tuple[Ram, int, int]]:
    for ram in memories:
        if max(start, ram.base) < min(end, ram.end):
            yield ram, max(start, ram.base), min(end, ram.end)


def _real_spans(platform: Platform, segment: Segment) -> Iterator[tuple[int, int]]:
    for memory in platform.storage:
        start, end = max(segment.address, memory.base), min(segment.end, memory.end)
        shift = 0 if memory.alias_of is None else memory.alias_of - memory.base
        if start < end:
            yield start + shift, end + shift


def _tree_segment(platform: Platform) -> Segment | None:
    if not platform.device_tree:
        return None
    memory = next(m for m in platform.storage if m.holds(platform.boot_address, 2))
    tree = device_tree(platform, memory)
    highest = min(memory.end, _TREE_CEILING if memory.base < _TREE_CEILING else 1 << 32) - len(tree)
    address = highest & -_TREE_ALIGNMENT
    return Segment(address if address > memory.base else highest & -8, tree, "device tree")


def _bytes_in_memory(platform: Platform, segment: Segment) -> int:
    return sum(
        max(0, min(segment.end, memory.end) - max(segment.address, memory.base))
        for memory in platform.storage
    )


def _misfits(platform: Platform, image: Image) -> Iterator[Segment]:
    for segment in image.segments_at(platform.boot_address):
        if _bytes_in_memory(platform, segment) < len(segment.data):
            yield segment


def _refusal(platform: Platform, image: Image, segment: Segment) -> InputError:
    how = "is partly outside" if _bytes_in_memory(platform, segment) else "is outside"
    return InputError(
        f'{image.name}: {segment} {how} every memory of platform "{platform.name}"',
        f"memories: {', '.join(map(str, platform.storage))}",
        *platform_hints(image, besides=platform.name),
    )
