"""Memory as the debugger reads it: RAM, pages that are not resident, and registers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from functools import cached_property

from ringcheck.machine.image import Segment
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.target.bench import Bench
from ringcheck_models.block import Block, BusError


class MemoryView:
    """Reading through this changes nothing."""

    def __init__(self, bench: Bench) -> None:
        self.machine = bench.machine
        """The chip, where the debugger has stopped it."""
        self._setup = bench.setup

    @cached_property
    def paged_code(self) -> tuple[Segment, ...]:
        """The parts of the image that run in a window, at their addresses there."""
        windows = self._setup.platform.windows.values()
        parts = self._setup.target.linked_segments(self._setup.image)
        return tuple(each for each in parts if any(w.holds(each.address, 1) for w in windows))

    def read(self, address: int, length_bytes: int) -> bytes:
        """Up to the first byte that cannot be read."""
        data, end = b"", min(address + length_bytes, 1 << 32)
        while address < end:
            length = min(end - address, PAGE_BYTES - address % PAGE_BYTES)
            piece = self.machine.debug.peek(address, length) or self._from_image(address, length)
            piece = piece or self._from_block(address, length)
            if not piece:
                break
            data += piece
            address += len(piece)
        return data

    def read_registers(self, block: Block, offsets: Iterable[int]) -> list[int | None]:
        """Each is read in a copy of the chip, since a read may pop a queue or claim a line."""
        values, snapshot = [], self.machine.snapshot()
        for offset in offsets:
            value, size = None, register_bytes(block, offset)
            with contextlib.suppress(BusError):
                value = block.read(offset) if size == 4 else block.read_narrow(offset, size)
                value &= (1 << 8 * size) - 1
            self.machine.restore(snapshot)
            values.append(value)
        return values

    def _from_image(self, address: int, length_bytes: int) -> bytes:
        for part in self.paged_code:
            if part.address <= address < part.end:
                return part.data[address - part.address :][:length_bytes]
        return b""

    def _from_block(self, address: int, length_bytes: int) -> bytes:
        for block in self.machine.blocks.values():
            start = address - block.placement.base
            if 0 <= start < block.size_bytes:
                span = range(start & ~3, min(start + min(length_bytes, 256), block.size_bytes))
                offsets = [each for each in span if each % register_bytes(block, each) == 0]
                values = self.read_registers(block, offsets)
                if values[0] is not None:  # The gaps in a structure of registers read as zero.
                    data = b"".join(
                        (value or 0).to_bytes(register_bytes(block, offset), "little")
                        for offset, value in zip(offsets, values, strict=True)
                    )
                    return data[start % 4 :][:length_bytes]
        return b""


def register_bytes(block: Block, offset: int) -> int:
    """A word holds narrower registers if its bytes have different names."""
    first, second, third = (block.register_name((offset & ~3) + byte) for byte in range(3))
    return 1 if second not in (first, None) else 2 if third not in (first, None) else 4
