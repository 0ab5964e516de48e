"""Puts an image in a platform's memories."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ringcheck.machine.image import Image, Segment
from ringcheck.machine.platform import Platform, built_in_platforms, load_platform
from ringcheck.machine.ram import Ram
from ringcheck_protocol.errors import InputError


def load_into(memories: Collection[Ram], platform: Platform, image: Image) -> None:
    """Write every segment at its physical address, or refuse and write none."""
    misfit = next(_misfits(platform, image), None)
    if misfit is not None:
        raise _refusal(platform, image, misfit)
    for segment in image.segments_at(platform.boot_address):
        for ram in memories:
            start, end = max(segment.address, ram.base), min(segment.end, ram.end)
            if start < end:
                ram.write(start, segment.data[start - segment.address : end - segment.address])


def _bytes_in_memory(platform: Platform, segment: Segment) -> int:
    return sum(
        max(0, min(segment.end, memory.end) - max(segment.address, memory.base))
        for memory in platform.memories.values()
    )


def _misfits(platform: Platform, image: Image) -> Iterator[Segment]:
    for segment in image.segments_at(platform.boot_address):
        if _bytes_in_memory(platform, segment) < len(segment.data):
            yield segment


def _refusal(platform: Platform, image: Image, segment: Segment) -> InputError:
    how = "is partly outside" if _bytes_in_memory(platform, segment) else "is outside"
    hints = [
        f"hint: it fits --platform {name}"
        for name in built_in_platforms()
        if not any(_misfits(load_platform(name), image))
    ]
    return InputError(
        f'{image.name}: {segment} {how} every memory of platform "{platform.name}"',
        f"memories: {', '.join(map(str, platform.memories.values()))}",
        *hints,
    )
