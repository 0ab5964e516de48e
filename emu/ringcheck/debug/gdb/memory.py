"""Memory as the debugger reads it: RAM, pages that are not resident, and registers."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable, Iterator
from functools import cached_property

from ringcheck.machine.image import Image, Segment
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck_models.block import Block, BusError
from ringcheck_protocol.image import page_table, read_header


class MemoryView:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    @cached_property
    def paged_code(self) -> tuple[Segment, ...]:
        """The parts of the image that run in a window, at their addresses there."""
        platform, image = self._machine.platform, self._machine.image
        if image is None:
            return ()
        windows = platform.windows.values()
        parts = _ring_pages(image) if platform.target == "ring" else _linked_segments(image)
        return tuple(each for each in parts if any(w.holds(each.address, 1) for w in windows))

    def read(self, address: int, length_bytes: int) -> bytes:
        """Up to the first byte that cannot be read."""
        data, end = b"", min(address + length_bytes, 1 << 32)
        while address < end:
            length = min(end - address, PAGE_BYTES - address % PAGE_BYTES)
            piece = self._machine.debug.peek(address, length) or self._from_image(address, length)
            piece = piece or self._from_block(address, length)
            if not piece:
                break
            data += piece
            address += len(piece)
        return data

    def read_registers(self, block: Block, offsets: Iterable[int]) -> list[int | None]:
        """Each is read in a copy of the chip, since a read may pop a queue or claim a line."""
        values, snapshot = [], self._machine.snapshot()
        for offset in offsets:
            value, size = None, register_bytes(block, offset)
            with contextlib.suppress(BusError):
                value = block.read(offset) if size == 4 else block.read_narrow(offset, size)
                value &= (1 << 8 * size) - 1
            self._machine.restore(snapshot)
            values.append(value)
        return values

    def _from_image(self, address: int, length_bytes: int) -> bytes:
        for part in self.paged_code:
            if part.address <= address < part.end:
                return part.data[address - part.address :][:length_bytes]
        return b""

    def _from_block(self, address: int, length_bytes: int) -> bytes:
        for block in self._machine.blocks.values():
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


def _ring_pages(image: Image) -> Iterator[Segment]:
    flat = image.flatten(0)
    for page in page_table(read_header(flat, image.name), flat):
        yield Segment(page.window_address, flat[page.image_offset :][: page.length_bytes], "page")


def _linked_segments(image: Image) -> Iterator[Segment]:
    from elftools.elf.elffile import ELFFile

    if image.is_elf:
        for segment in ELFFile(io.BytesIO(image.data)).iter_segments("PT_LOAD"):
            yield Segment(segment["p_vaddr"], segment.data(), "page")
