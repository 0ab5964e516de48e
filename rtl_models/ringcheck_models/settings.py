"""Checks a block's platform keys, and finds what they name."""

from collections.abc import Iterable
from typing import TypeVar

from ringcheck_models.block import Block, Memory, Soc

MAX_SETTING = 0xFFFF_FFFF

BlockType = TypeVar("BlockType", bound=Block)


def check_range(key: str, value: int, minimum: int, maximum: int = MAX_SETTING) -> None:
    if not minimum <= value <= maximum:
        raise ValueError(f"{key} is {value:,}, not from {minimum:,} to {maximum:,}")


def unknown_name(key: str, name: str, kind: str, known: Iterable[str]) -> ValueError:
    return ValueError(f"{key} names {name!r}, which is no {kind}; there are: {', '.join(known)}")


def find_memory(soc: Soc, key: str, name: str) -> Memory:
    if name not in soc.memories:
        raise unknown_name(key, name, "memory", soc.memories)
    return soc.memories[name]


def find_block(soc: Soc, key: str, name: str, kind: type[BlockType]) -> BlockType:
    known = {each: block for each, block in soc.blocks.items() if isinstance(block, kind)}
    if name not in known:
        raise unknown_name(key, name, f"{key} block", known)
    return known[name]


def find_instances(soc: Soc, entry: str) -> list[Block]:
    """The blocks that one entry of the platform file made, with or without a `count`."""
    return [
        block
        for block in soc.blocks.values()
        if block.name in (entry, f"{entry}{block.placement.index}")
    ]
