"""A program's two buffers in DDR: the constants and the arena."""

from ringcheck.convert.memory_plan import MemoryPlan, align
from ringcheck.convert.operands import MAX_BUFFER_BYTES, Activation
from ringcheck.convert.program import ARENA_BINDING, CONSTANTS_BINDING
from ringcheck.convert.transfers import Address


class PastLimit(Exception):
    """The cause of a refusal, to which the caller adds the place."""


def check_constants(size_bytes: int) -> None:
    if size_bytes > MAX_BUFFER_BYTES:
        raise PastLimit(f"passes the limit of {MAX_BUFFER_BYTES:,} bytes of constants")


class DdrLayout:
    def __init__(self) -> None:
        self.constants = bytearray()
        self.arena = MemoryPlan(MAX_BUFFER_BYTES)
        self.offsets: dict[int, int] = {}
        """In the arena, by tensor index."""
        self._constant_offsets: dict[bytes, int] = {}

    def store_constants(self, data: bytes) -> Address:
        if data not in self._constant_offsets:
            check_constants(len(self.constants) + len(data))
            self._constant_offsets[data] = len(self.constants)
            self.constants += data.ljust(align(len(data)), b"\0")
        return Address(CONSTANTS_BINDING, self._constant_offsets[data])

    def holds(self, tensor: Activation) -> bool:
        return tensor.data is not None or tensor.index in self.offsets

    def address(self, tensor: Activation) -> Address:
        """Room is found for a tensor that has none yet."""
        if tensor.data is not None:
            return self.store_constants(tensor.data)
        return self.arena_address(tensor)

    def arena_address(self, tensor: Activation) -> Address:
        if tensor.index not in self.offsets:
            if (offset := self.arena.take(tensor.size_bytes)) is None:
                raise PastLimit(f"passes the limit of {MAX_BUFFER_BYTES:,} bytes of tensors in DDR")
            self.offsets[tensor.index] = offset
        return Address(ARENA_BINDING, self.offsets[tensor.index])

    def release(self, tensor: Activation) -> None:
        if tensor.index in self.offsets:
            self.arena.release(self.offsets.pop(tensor.index), tensor.size_bytes)
