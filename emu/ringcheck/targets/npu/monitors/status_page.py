"""A copy of the status page, kept store by store, so that it is exact at each publication."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from ringcheck_protocol.constants import MAX_QUEUES
from ringcheck_protocol.control import FaultRecord, QueueState, QueueStatus, StatusPage
from ringcheck_protocol.record import Record

ACTIVE, QUARANTINED = QueueState.ACTIVE, QueueState.QUARANTINED
EPOCH_OFFSET = StatusPage.offset_of("epoch")
HEARTBEAT_OFFSET = StatusPage.offset_of("heartbeat")
STALE_DOORBELLS_OFFSET = StatusPage.offset_of("stale_doorbells")
FAULT_OFFSET = StatusPage.offset_of("fault")
_QUEUES_OFFSET = StatusPage.offset_of("queues")
_DESCRIPTOR_OFFSET = FAULT_OFFSET + FaultRecord.offset_of("descriptor")


def _leading_fields(record: type[Record], count: int) -> Struct:
    fields = itertools.islice(record.fields.values(), count)
    return Struct("<" + "".join(field.element.fmtstr[1] for field in fields))


def _reserved_bytes(record: type[Record], start: int = 0) -> Iterator[tuple[int, str]]:
    """The offset of each, with the name of its field."""
    for name, field in record.fields.items():
        offsets = range(start + field.offset, start + field.offset + field.size_bytes)
        if field.is_reserved:
            yield from ((offset, f"{record.__name__}.{name}") for offset in offsets)
        elif field.is_record:
            for offset in offsets[:: field.element_bytes]:
                yield from _reserved_bytes(field.element, offset)


RESERVED = dict(_reserved_bytes(StatusPage))
_RESERVED_BITS = sum(0xFF << 8 * offset for offset in RESERVED)


def sets_reserved_bits(offset: int, value: int) -> bool:
    """Whether storing this little-endian value in the page would."""
    return bool(_RESERVED_BITS >> 8 * offset & value)


class QueueFields(NamedTuple):
    """A `QueueStatus`."""

    state: int
    context_id: int
    generation: int
    opcode: int
    wait_reason: int
    last_completed: int
    retired: int


class FaultFields(NamedTuple):
    """A `FaultRecord`, less its count and detail."""

    cause: int
    action: int
    context_id: int
    queue: int
    epoch: int
    sequence: int
    status: int
    descriptor: bytes


_ENTRY = _leading_fields(QueueStatus, len(QueueFields._fields))
_HEAD = _leading_fields(QueueStatus, 3)
_HEADS = Struct("<" + f"{_HEAD.format[1:]}{QueueStatus.size_bytes - _HEAD.size}x" * MAX_QUEUES)
_FAULT = _leading_fields(FaultRecord, len(FaultFields._fields))


class StatusCopy:
    def __init__(self) -> None:
        self.data = bytearray(StatusPage.size_bytes)
        self.store_fence = -1
        """The fence count at the latest store."""

    def field(self, name: str) -> int:
        field = StatusPage.fields[name]
        return self.number(field.offset, field.size_bytes)

    def number(self, offset: int, size_bytes: int = 4) -> int:
        return int.from_bytes(self.data[offset : offset + size_bytes], "little")

    def entry(self, index: int) -> QueueFields:
        offset = _QUEUES_OFFSET + index * QueueStatus.size_bytes
        return tuple.__new__(QueueFields, _ENTRY.unpack_from(self.data, offset))

    def heads(self) -> tuple[int, ...]:
        """The state, context ID and generation of each queue in turn."""
        return _HEADS.unpack_from(self.data, _QUEUES_OFFSET)

    def is_blank(self, index: int) -> bool:
        offset = _QUEUES_OFFSET + index * QueueStatus.size_bytes
        return self.data.count(0, offset, offset + QueueStatus.size_bytes) == QueueStatus.size_bytes

    def fault(self) -> FaultFields:
        descriptor = bytes(self.data[_DESCRIPTOR_OFFSET : FAULT_OFFSET + FaultRecord.size_bytes])
        return FaultFields._make((*_FAULT.unpack_from(self.data, FAULT_OFFSET)[1:], descriptor))
