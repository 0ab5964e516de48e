"""The things that take up a platform's addresses."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ringcheck.tomlfile import format_size
from ringcheck_models.block import Block, Placement, Soc
from ringcheck_protocol.frozen import frozen

PAGE_BYTES = 4096


@frozen
class Region:
    """A range of bus addresses."""

    name: str
    base: int
    size_bytes: int

    @property
    def end(self) -> int:
        return self.base + self.size_bytes

    def holds(self, address: int, length_bytes: int) -> bool:
        return self.base <= address and address + length_bytes <= self.end

    def __str__(self) -> str:
        return f"{self.name} {self.base:#010x}+{format_size(self.size_bytes)}"


@frozen
class MemorySpec(Region):
    access: str
    """What the controller may do: "r", "rw", "rx" or "rwx". Other masters may always write."""
    alias_of: int | None = None
    """For an alias, the address at which its first byte really is."""


@frozen
class BlockSpec(Region):
    block_type: type[Block]
    placement: Placement
    settings: object
    stand_in: Callable[[Soc, Placement, object], Block] | None = None
    """Makes the block in place of `block_type`, as co-simulation does."""
    key: str = ""
    """Of its table in the platform file, which is its name unless that has a `count`."""


def whole_pages(memories: Iterable[MemorySpec]) -> list[MemorySpec]:
    """The memories as the core maps them: grown to whole pages, and joined where they share one.

    Aliases come last. Raises ValueError for memories that cannot share their page.
    """
    grown: list[MemorySpec] = []
    for memory in sorted(memories, key=lambda memory: memory.base):
        name, base = memory.name, memory.base - memory.base % PAGE_BYTES
        alias_of = memory.alias_of and memory.alias_of - memory.alias_of % PAGE_BYTES
        if grown and grown[-1].end > base:
            lower = grown.pop()
            if lower.access != memory.access or (lower.alias_of, alias_of) != (None, None):
                raise ValueError(
                    f"{memory} shares a 4K page with {lower.name};"
                    " only memories with the same access can"
                )
            name, base = lower.name, lower.base
        end = memory.end + -memory.end % PAGE_BYTES
        grown.append(MemorySpec(name, base, end - base, memory.access, alias_of))
    return sorted(grown, key=lambda memory: memory.alias_of is not None)


def slack(memories: Iterable[MemorySpec]) -> list[range]:
    """The addresses that `whole_pages` adds."""
    ordered = sorted(memories, key=lambda memory: memory.base)
    gaps = []
    for pages in whole_pages(ordered):
        start = pages.base
        for memory in ordered:
            if pages.holds(memory.base, 1):
                gaps.append(range(start, memory.base))
                start = memory.end
        gaps.append(range(start, pages.end))
    return [gap for gap in gaps if gap]
