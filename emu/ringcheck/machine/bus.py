"""Finds what is at a bus address."""

from __future__ import annotations

from collections.abc import Iterable

from ringcheck.cpu.core import Core
from ringcheck.machine.ram import Ram
from ringcheck.machine.state import Shared
from ringcheck_models.block import Block, BusError
from ringcheck_models.plain_register import declares_accesses


class _Acknowledging(Block):
    """Stands before a block that is wired straight to the core: an access ends its last edge."""

    def __init__(self, block: Block) -> None:
        super().__init__(block.soc, block.placement, None)
        self._block = block

    def read(self, offset: int) -> int:
        return self._acknowledged().read(offset)

    def write(self, offset: int, value: int) -> None:
        self._acknowledged().write(offset, value)

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        return self._acknowledged().read_narrow(offset, size_bytes)

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        self._acknowledged().write_narrow(offset, size_bytes, value)

    def _acknowledged(self) -> Block:
        assert self.placement.cpu_interrupt is not None
        self.soc.set_cpu_interrupt(self.placement.cpu_interrupt, False, self.name)
        return self._block


class Registers(Shared, dict[int, tuple[Block, int]]):
    """The block and offset of each register address, remembered from its first use."""

    def __init__(self, blocks: Iterable[Block], core: Core) -> None:
        super().__init__()
        self._core = core
        self._blocks = blocks

    def __missing__(self, address: int) -> tuple[Block, int]:
        for block in self._blocks:
            offset = address - block.placement.base
            if 0 <= offset < block.size_bytes and offset % 4 == 0:
                is_direct = block.placement.cpu_interrupt is not None
                found = self[address] = (_Acknowledging(block) if is_direct else block, offset)
                is_declared = not is_direct and declares_accesses(block, *type(block).__mro__)
                if is_declared and (plain := block.plain_register(offset)):
                    self._core.add_plain_register(address, plain)
                return found
        raise BusError(f"no register is at {address:#010x}")


def find_ram(memories: Iterable[Ram], address: int, length_bytes: int) -> Ram:
    for ram in memories:
        if ram.base <= address <= address + length_bytes <= ram.end:
            return ram
    raise BusError(f"no memory holds {length_bytes:,} bytes at {address:#010x}")
