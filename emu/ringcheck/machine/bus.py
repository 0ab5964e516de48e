"""Finds what is at a bus address."""

from __future__ import annotations

from collections.abc import Iterable

from ringcheck.machine.ram import Ram
from ringcheck.machine.state import Shared
from ringcheck_models.block import Block, BusError


class Registers(Shared, dict[int, tuple[Block, int]]):
    """The block and offset of each register address, remembered from its first use."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        super().__init__()
        self._blocks = blocks

    def __missing__(self, address: int) -> tuple[Block, int]:
        for block in self._blocks:
            offset = address - block.placement.base
            if 0 <= offset < block.size_bytes and offset % 4 == 0:
                self[address] = (block, offset)
                return block, offset
        raise BusError(f"no register is at {address:#010x}")


def find_ram(memories: Iterable[Ram], address: int, length_bytes: int) -> Ram:
    for ram in memories:
        if ram.base <= address <= address + length_bytes <= ram.end:
            return ram
    raise BusError(f"no memory holds {length_bytes:,} bytes at {address:#010x}")
