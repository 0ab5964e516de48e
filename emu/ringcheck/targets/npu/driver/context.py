"""A context: one user of the device, with its own buffers, queues, tokens and tensor TCM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from ringcheck.targets.npu.driver.buffer import Buffer, Data, as_bytes
from ringcheck.targets.npu.driver.errors import StatusError
from ringcheck.targets.npu.driver.queue import Queue
from ringcheck.targets.npu.driver.token import Token
from ringcheck_protocol.constants import (
    KEY_BYTES,
    TENSOR_SHARE_ALIGNMENT,
    Feature,
    Permission,
    Status,
)
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.mailbox import CreateContext, CreateQueue, DestroyContext, LoadKey

if TYPE_CHECKING:
    from ringcheck.targets.npu.driver.device import Device

READ_WRITE = Permission.READ | Permission.WRITE


class Context:
    def __init__(self, device: Device, context_id: int, tensor_bytes: int) -> None:
        self.device = device
        self.id = context_id
        self.tensor_bytes: int = tensor_bytes + -tensor_bytes % TENSOR_SHARE_ALIGNMENT
        self.handle = 0
        """Zero once closed."""
        self.buffers: list[Buffer] = []
        self.queues: list[Queue] = []
        self._to_free: dict[Buffer, int | None] = {}
        """Each with the device's count of completions when it last refused, as BUSY."""
        self._key: bytes | None = None
        device.despite_resets(self.create)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()

    def buffer(
        self,
        size_or_data: int | Data,
        permissions: Permission = READ_WRITE,
        *,
        device_address: int | None = None,
    ) -> Buffer:
        """A buffer of that many zeros, or with those contents. The host may always write it.

        A `device_address` that you choose must be clear of the context's other buffers.
        """
        self._require_open()
        if isinstance(size_or_data, int):
            return Buffer(self, size_or_data, permissions, b"", device_address)
        data = as_bytes(size_or_data)
        return Buffer(self, len(data), permissions, data, device_address)

    def queue(
        self,
        priority: int = 0,
        entries: int = 16,
        *,
        completion_entries: int | None = None,
        first_sequence: int = 0,
        generation: int = 1,
    ) -> Queue:
        """A new queue. Priorities run from 0, the lowest, to 3."""
        self._require_open()
        contexts = self.device.contexts.values()
        used = {queue.index for context in contexts for queue in context.queues}
        index = min(set(range(self.device.capabilities.max_queues)) - used, default=None)
        if index is None:
            raise StatusError("CREATE_QUEUE", Status.NO_RESOURCES)
        plan = CreateQueue(
            index=index,
            priority=priority,
            descriptor_entries=entries,
            completion_entries=entries if completion_entries is None else completion_entries,
            first_sequence=first_sequence,
            generation=generation,
        )
        return Queue(self, plan)

    def token(self, value: int = 0) -> Token:
        self._require_open()
        return Token(self, value)

    def load_key(self, key: bytes) -> None:
        """For DECRYPT. A context can have one key, which the driver loads again after a reset."""
        self._require_open()
        if not isinstance(key, bytes) or len(key) != KEY_BYTES:
            raise InputError(f"key: must be {KEY_BYTES} bytes")
        if Feature.ENCRYPTION not in self.device.features:  # The chip may have no key store.
            raise StatusError("LOAD_KEY", Status.FEATURE_DISABLED)
        if key != self._key:
            self.device.despite_resets(lambda: self._send_key(key))
            self._key = key

    def close(self) -> None:
        """Destroy all that it owns. Unfinished commands end as DISCARDED."""
        if not self.handle:
            return
        device = self.device
        device.call(lambda: DestroyContext(handle=self.handle))
        for queue in list(self.queues):
            queue.release()
        for buffer in list(self.buffers):
            buffer.release()
        self._to_free.clear()
        self.handle, self._key = 0, None
        del device.contexts[self.id]

    # For the driver's other objects

    def create(self) -> None:
        request = CreateContext(context_id=self.id, tensor_bytes=self.tensor_bytes)
        self.handle = self.device.request_once(request).handle
        if self._key is not None and Feature.ENCRYPTION in self.device.features:
            self._send_key(self._key)
        self.retry_frees()
        for buffer in self.buffers:
            buffer.create()
        for queue in self.queues:
            queue.create()

    def poll(self) -> None:
        for queue in self.queues:
            queue.poll()

    def free_idle_buffer(self) -> bool:
        """Make at most one request, and say whether one was made."""
        counts = self.device.counts
        for buffer, busy_at_completions in self._to_free.items():
            if not buffer.pins and busy_at_completions != counts.completions:
                if buffer.try_unmap():
                    del self._to_free[buffer]
                else:  # A command buffer names it, which the driver cannot see.
                    self._to_free[buffer] = counts.completions
                return True
        return False

    def free_when_idle(self, buffer: Buffer) -> None:
        self._to_free[buffer] = None
        self.device.poll()

    def retry_frees(self) -> None:
        """Work has ended with no completion, so a buffer that was busy may be idle."""
        self._to_free.update(dict.fromkeys(self._to_free))

    def settle_lost_work(self, is_guilty: bool) -> None:
        for queue in self.queues:
            queue.settle_lost_work(is_guilty)

    def replay(self) -> None:
        for queue in self.queues:
            queue.replay()

    def _send_key(self, key: bytes) -> None:
        self.device.raw.write_key(key)
        try:
            self.device.request_once(LoadKey(context=self.handle))
        finally:  # If it was refused, the next request would find it there.
            self.device.raw.write_key(bytes(KEY_BYTES))

    def _require_open(self) -> None:
        if not self.handle:
            raise InputError(f"context {self.id}: is closed")
