"""Checks a block's platform keys, and finds what they name."""

from collections.abc import Iterable

from ringcheck_models.block import Block, Memory, Soc

MAX_SETTING = 0xFFFF_FFFF


def check_range(key: str, value: int, minimum: int, maximum: int = MAX_SETTING) -> None:
    if not minimum <= value <= maximum:
        raise ValueError(f"{key} is {value:,}, not from {minimum:,} to {maximum:,}")


def unknown_name(key: str, name: str, kind: str, known: Iterable[str]) -> ValueError:
    return ValueError(f"{key} names {name!r}, which is no {kind}; there are: {', '.join(known)}")


def find_memory(soc: Soc, key: str, name: str) -> Memory:
    if name not in soc.memories:
        raise unknown_name(key, name, "memory", soc.memories)
    return soc.memories[name]


def find_instances(soc: Soc, entry: str) -> list[Block]:
    """The blocks that one entry of the platform file made, with or without a `count`."""
    return [
        block
        for block in soc.blocks.values()
        if block.name in (entry, f"{entry}{block.placement.index}")
    ]
