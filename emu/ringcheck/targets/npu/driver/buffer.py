"""A buffer: pinned DDR that is mapped for one context."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ringcheck.targets.npu.driver.errors import StatusError
from ringcheck_protocol.constants import Permission, Status
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.mailbox import MapBuffer, UnmapBuffer
from ringcheck_protocol.registers import CacheUnitRegisters as Cache

if TYPE_CHECKING:
    from ringcheck.targets.npu.driver.context import Context

Data = bytes | bytearray | memoryview | NDArray[Any]

# Unlike any physical address, so that firmware which confuses the two fails at once.
_FIRST_DEVICE_ADDRESS = 0x0800_0000


def as_bytes(data: Data) -> bytes:
    return data if isinstance(data, bytes) else memoryview(data).tobytes()  # type: ignore[arg-type]


class Buffer:
    def __init__(
        self,
        context: Context,
        size_bytes: int,
        permissions: Permission,
        data: bytes,
        device_address: int | None = None,
    ) -> None:
        if size_bytes <= 0:
            raise InputError(f"buffer: needs at least one byte, not {size_bytes}")
        raw = context.device.raw
        self.context = context
        self.size_bytes = size_bytes
        self.permissions = permissions
        self.handle = 0
        """It changes at each reset, and is zero once the buffer is gone."""
        self.physical_address = raw.memory.allocate(size_bytes)
        usual_address = self.physical_address - raw.ddr_base + _FIRST_DEVICE_ADDRESS
        self.device_address = usual_address if device_address is None else device_address
        self.pins = 0
        """How many unfinished commands name it."""
        self._is_freed = False
        self._is_cached = False
        raw.transport.write(self.physical_address, data.ljust(size_bytes, b"\0"))
        try:
            context.device.despite_resets(self.create)
        except (StatusError, InputError):
            self.release()
            raise
        context.buffers.append(self)

    def read(self, offset: int = 0, length_bytes: int | None = None) -> bytes:
        length_bytes = self.size_bytes - offset if length_bytes is None else length_bytes
        self._maintain(Cache.HOST_INVALIDATE_BYTES, offset, length_bytes)
        return self.read_unmaintained(offset, length_bytes)

    def write(self, data: Data, offset: int = 0) -> None:
        content = as_bytes(data)
        self.write_unmaintained(content, offset)
        self._maintain(Cache.HOST_CLEAN_BYTES, offset, len(content))

    def free(self) -> None:
        """Give it up. Its memory is released once no command uses it."""
        if not self._is_freed:
            self._is_freed = True
            self.context.free_when_idle(self)

    # For the driver's other objects, and scenario steps

    def read_unmaintained(self, offset: int, length_bytes: int) -> bytes:
        address = self._address(offset, length_bytes)
        return self.context.device.raw.transport.read(address, length_bytes)

    def write_unmaintained(self, content: bytes, offset: int) -> None:
        self.context.device.raw.transport.write(self._address(offset, len(content)), content)

    def _maintain(self, register: int, offset: int, length_bytes: int) -> None:
        if self._is_cached:
            address = self._address(offset, length_bytes)
            self.context.device.raw.maintain_cache(register, address, length_bytes)

    def require_live(self) -> None:
        if self._is_freed:
            raise InputError("buffer: has been freed")

    def _address(self, offset: int, length_bytes: int) -> int:
        self.require_live()
        if offset < 0 or length_bytes < 0 or offset + length_bytes > self.size_bytes:
            raise InputError(
                f"buffer: {length_bytes:,} bytes at offset {offset:,} "
                f"do not fit in its {self.size_bytes:,}"
            )
        return self.physical_address + offset

    def create(self) -> None:
        context = self.context
        if not (context.device.is_coherent or self._is_cached):
            self._is_cached = True
            context.device.raw.maintain_cache(
                Cache.HOST_CACHED_BYTES, self.physical_address, self.size_bytes
            )
        request = MapBuffer(
            context=context.handle,
            device_address=self.device_address,
            physical_address=self.physical_address,
            length_bytes=self.size_bytes,
            permissions=self.permissions,
        )
        context.device.raw.iommu_map(
            context.id,
            self.device_address,
            self.physical_address,
            self.size_bytes,
            self.permissions,
        )
        self.handle = context.device.request_once(request).handle

    def try_unmap(self) -> bool:
        """Release it, unless the device says that it is busy."""
        try:
            self.context.device.call(lambda: UnmapBuffer(handle=self.handle))
        except StatusError as error:
            if error.status != Status.BUSY:
                raise
            return False
        self.release()
        return True

    def release(self) -> None:
        raw = self.context.device.raw
        raw.iommu_unmap(self.context.id, self.device_address)
        if self._is_cached:
            raw.maintain_cache(Cache.HOST_UNCACHED_BYTES, self.physical_address, self.size_bytes)
        raw.memory.release(self.physical_address)
        if self.handle:
            self.context.buffers.remove(self)
        self.handle = 0
        self._is_freed = True
