"""Steps that make and free objects, and that write and check the bytes of buffers."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from ringcheck.scenario import Inconclusive, Scope, Step, StepError, StepFailed
from ringcheck.scenario.data import MAX_DATA_BYTES
from ringcheck.scenario.keys import Array, Boolean, Data, Flags, Integer, Name, Size, key
from ringcheck.targets.npu.driver.context import READ_WRITE
from ringcheck.targets.npu.driver.errors import StatusError
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps.commands import CommandSpec, encode_records, records_bytes
from ringcheck.targets.npu.steps.fields import HandleMaker
from ringcheck_protocol.constants import (
    MAX_RING_ENTRIES,
    MIN_RING_ENTRIES,
    PRIORITY_LEVELS,
    Feature,
    Permission,
    Status,
)
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.mailbox import MapBuffer

_SHOWN_BYTES = 8


@contextmanager
def needing_room() -> Iterator[None]:
    """A device may be small. Whether it refuses rightly is for the monitors to say."""
    try:
        yield
    except StatusError as error:
        if error.status != Status.NO_RESOURCES:
            raise
        raise Inconclusive(f"the device has no room: {error}") from None


@frozen
class MakeContext(HandleMaker):
    action = "context"
    name: str = key(Name())
    tensor_bytes: int = key(Size(0, 1 << 31), 0)

    def check(self, scope: Scope) -> None:
        self.define(self.name, scope)

    def play(self, session: RingSession) -> None:
        with needing_room():
            context = session.contexts[self.name] = session.device.context(self.tensor_bytes)
        session.name_object(self.name, context)


@frozen
class _MakeOwned(HandleMaker):
    name: str = key(Name())
    context: str = key(Name())

    def check(self, scope: Scope) -> None:
        scope.find("context", self.context, MakeContext)
        self.define(self.name, scope)


@frozen
class MakeBuffer(_MakeOwned):
    action = "buffer"
    size_bytes: int = key(Size(1, MAX_DATA_BYTES), 0)
    """By default, that of `data`."""
    permissions: Permission = key(Flags(Permission), READ_WRITE)
    data: bytes = key(Data(), b"")
    random: bool = key(Boolean(), False)
    """Whether the bytes after `data` come from the scenario's seed. Otherwise they are zero."""
    device_address: int | None = key(Integer(), None)
    """Where the data mover finds it. By default, the driver chooses."""

    @property
    def length_bytes(self) -> int:
        return self.size_bytes or len(self.data)

    def check(self, scope: Scope) -> None:
        if not self.length_bytes:
            raise StepError("size_bytes", "is missing", "hint: or give the buffer `data`")
        if not self.permissions:
            raise StepError("permissions", "needs at least one of READ, WRITE and EXECUTE")
        if (self.device_address or 0) + self.length_bytes > 1 << 32:
            raise StepError("device_address", "leaves no room for the buffer below 2**32")
        self.check_room("data", 0, len(self.data))
        super().check(scope)

    def check_room(self, key: str, offset: int, length_bytes: int) -> None:
        if offset + length_bytes > self.length_bytes:
            raise StepError(
                key,
                f"{length_bytes:,} bytes at offset {offset:,} do not fit in "
                f"the {self.length_bytes:,} of buffer {self.name}",
            )

    def play(self, session: RingSession) -> None:
        with needing_room():
            buffer = session.contexts[self.context].buffer(
                self.length_bytes, self.permissions, device_address=self.device_address
            )
        session.buffers[self.name] = buffer
        session.name_object(self.name, buffer)
        if self.random:
            stream = hashlib.shake_128(f"{session.seed} {self.name}".encode())
            buffer.write(stream.digest(self.length_bytes))
        if self.data:
            buffer.write(self.data)


@frozen
class MakeAlias(HandleMaker):
    """A second buffer over part of another, behind the driver's back. A reset makes it stale."""

    action = "alias"
    name: str = key(Name())
    buffer: str = key(Name())
    size_bytes: int = key(Size(1, MAX_DATA_BYTES))
    offset: int = key(Size(), 0)

    def check(self, scope: Scope) -> None:
        maker = scope.find("buffer", self.buffer, MakeBuffer)
        maker.check_room("size_bytes", self.offset, self.size_bytes)
        if self.offset % 4:
            raise StepError("offset", f"must be a multiple of 4, not {self.offset:,}")
        self.define(self.name, scope)

    def play(self, session: RingSession) -> None:
        session.poll()
        buffer = session.buffers[self.buffer]
        request = MapBuffer(
            context=buffer.context.handle,
            device_address=buffer.device_address + self.offset,
            physical_address=buffer.physical_address + self.offset,
            length_bytes=self.size_bytes,
            permissions=buffer.permissions,
        )
        reply = session.raw.request(request)
        if reply is None or reply.status != Status.OK:
            raise Inconclusive(f"the device did not map {self.name}")
        session.name_handle(self.name, reply.handle)
        session.poll()


@frozen
class MakeQueue(_MakeOwned):
    action = "queue"
    priority: int = key(Integer(0, PRIORITY_LEVELS - 1), 0)
    entries: int = key(Integer(MIN_RING_ENTRIES, MAX_RING_ENTRIES), 16)
    completion_entries: int | None = key(Integer(MIN_RING_ENTRIES, MAX_RING_ENTRIES), None)
    first_sequence: int = key(Integer(0, 0xFFFF), 0)
    generation: int = key(Integer(1, 0xFFFF), 1)

    def check(self, scope: Scope) -> None:
        for name in ("entries", "completion_entries"):
            if (entries := getattr(self, name)) and entries.bit_count() != 1:
                raise StepError(name, f"must be a power of two, not {entries}")
        super().check(scope)

    def play(self, session: RingSession) -> None:
        if self.priority:
            session.require(Feature.PRIORITIES)
        with needing_room():
            queue = session.queues[self.name] = session.contexts[self.context].queue(
                self.priority,
                self.entries,
                completion_entries=self.completion_entries,
                first_sequence=self.first_sequence,
                generation=self.generation,
            )
        session.name_object(self.name, queue)


@frozen
class MakeToken(_MakeOwned):
    action = "token"
    value: int = key(Integer(), 0)

    def play(self, session: RingSession) -> None:
        session.require(Feature.TOKENS)
        with needing_room():
            token = session.tokens[self.name] = session.contexts[self.context].token(self.value)
        session.name_object(self.name, token)


@frozen
class Free(Step):
    action = "free"
    name: str = key(Name())

    def check(self, scope: Scope) -> None:
        scope.find("name", self.name, MakeContext, MakeBuffer, MakeQueue, MakeToken)
        scope.freed.add(self.name)
        for name, maker in scope.makers.items():
            if isinstance(maker, _MakeOwned) and maker.context == self.name:
                scope.freed.add(name)

    def play(self, session: RingSession) -> None:
        session.remember_handles()
        name = self.name
        if name in session.contexts:
            context = session.contexts.pop(name)
            context.close()
            session.buffers = {k: v for k, v in session.buffers.items() if v.context is not context}
            session.queues = {k: v for k, v in session.queues.items() if v.context is not context}
        elif name in session.queues:
            session.queues.pop(name).close()
        elif name in session.buffers:
            session.buffers.pop(name).free()
        else:
            session.tokens.pop(name).free()


@frozen
class IommuUnmap(Step):
    """Behind the driver's back, so that the buffer's jobs end in ERROR until the next reset."""

    action = "iommu_unmap"
    buffer: str = key(Name())

    def check(self, scope: Scope) -> None:
        scope.find("buffer", self.buffer, MakeBuffer)

    def play(self, session: RingSession) -> None:
        buffer = session.buffers[self.buffer]
        session.raw.iommu_unmap(buffer.context.id, buffer.device_address)
        session.tell(f"Removed the IOMMU's mapping of buffer {self.buffer}.")


@frozen
class _BufferBytes(Step):
    buffer: str = key(Name())
    data: bytes = key(Data())
    offset: int = key(Size(), 0)

    def check(self, scope: Scope) -> None:
        maker = scope.find("buffer", self.buffer, MakeBuffer)
        if not self.data:
            raise StepError("data", "is empty")
        maker.check_room("data", self.offset, len(self.data))


@frozen
class Write(_BufferBytes):
    action = "write"
    clean: bool = key(Boolean(), True)
    """If not, the bytes stay in the host's cache on a chip that is not coherent."""

    def play(self, session: RingSession) -> None:
        buffer = session.buffers[self.buffer]
        (buffer.write if self.clean else buffer.write_unmaintained)(self.data, self.offset)


@frozen
class ExpectData(_BufferBytes):
    action = "expect_data"
    invalidate: bool = key(Boolean(), True)
    """If not, the host may read its own cache on a chip that is not coherent."""

    def play(self, session: RingSession) -> None:
        expect_bytes(session, self.buffer, self.offset, self.data, self.invalidate)
        session.tell(f"Buffer {self.buffer} holds the {len(self.data):,} bytes expected.")


def expect_bytes(
    session: RingSession, name: str, offset: int, expected: bytes, invalidate: bool = True
) -> None:
    buffer = session.buffers[name]
    found = (buffer.read if invalidate else buffer.read_unmaintained)(offset, len(expected))
    session.note_read(found)
    if found != expected:
        first = next(index for index, byte in enumerate(found) if byte != expected[index])
        shown = slice(first, first + _SHOWN_BYTES)
        raise StepFailed(
            f"buffer {name} holds the wrong bytes",
            f"{expected[shown].hex(' ')} at offset {offset + first:,}",
            found[shown].hex(" "),
            "bytes",
        )


@frozen
class WriteCommands(Step):
    action = "commands"
    buffer: str = key(Name())
    records: tuple[CommandSpec, ...] = key(Array(CommandSpec))
    offset: int = key(Size(), 0)

    def check(self, scope: Scope) -> None:
        maker = scope.find("buffer", self.buffer, MakeBuffer)
        for number, record in enumerate(self.records, 1):
            record.check(scope, f"records[{number}].", len(self.records) - number)
        maker.check_room("records", self.offset, records_bytes(self.records))

    def play(self, session: RingSession) -> None:
        renew_command_buffers(session)
        # The latest goes last, so that a renewal overwrites in the same order.
        session.command_buffers.pop((self.buffer, self.offset), None)
        session.command_buffers[self.buffer, self.offset] = self.records
        session.buffers[self.buffer].write(encode_records(self.records, session), self.offset)


def renew_command_buffers(session: RingSession) -> None:
    """After a reset, write them again with the new handles."""
    if session.command_buffer_epoch != session.device.epoch:
        session.command_buffer_epoch = session.device.epoch
        for (name, offset), records in session.command_buffers.items():
            if name in session.buffers:
                session.buffers[name].write(encode_records(records, session), offset)


STEPS = (
    MakeContext,
    MakeBuffer,
    MakeAlias,
    MakeQueue,
    MakeToken,
    Free,
    IommuUnmap,
    Write,
    ExpectData,
    WriteCommands,
)
