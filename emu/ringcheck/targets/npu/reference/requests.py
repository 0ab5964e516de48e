"""Validation of mailbox requests, in the specification's order."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from ringcheck.targets.npu.reference.objects import (
    KnownBuffer,
    KnownContext,
    KnownQueue,
    KnownToken,
    ObjectTable,
    Owned,
    Refusal,
)
from ringcheck_protocol.constants import (
    ABI_MAJOR,
    MAX_RING_ENTRIES,
    MIN_RING_ENTRIES,
    PRIORITY_LEVELS,
    TENSOR_SHARE_ALIGNMENT,
    Feature,
    Permission,
    Status,
)
from ringcheck_protocol.mailbox import (
    REQUESTS,
    CreateContext,
    CreateQueue,
    CreateToken,
    DestroyContext,
    DestroyQueue,
    DestroyToken,
    Hello,
    LoadKey,
    MailboxRequest,
    MapBuffer,
    ObjectRequest,
    ReadToken,
    Request,
    ResetQueue,
    Resume,
    SetTrace,
    UnmapBuffer,
)
from ringcheck_protocol.rings import Completion, Descriptor
from ringcheck_protocol.trace import MAX_TRACE_ENTRIES, MIN_TRACE_ENTRIES, TraceHeader, TraceRecord

_KINDS: dict[type[Request], type[Owned]] = {
    DestroyContext: KnownContext,
    UnmapBuffer: KnownBuffer,
    DestroyQueue: KnownQueue,
    ResetQueue: KnownQueue,
    DestroyToken: KnownToken,
    ReadToken: KnownToken,
}
_ALL_PERMISSIONS = sum(Permission)


def validate_request(
    table: ObjectTable, message: MailboxRequest, pinned: Container[int] = ()
) -> Request | Refusal:
    """`pinned` holds the handles of the buffers and tokens that commands are using."""
    if message.epoch != table.epoch:
        return Refusal(Status.STALE_EPOCH, "EPOCH-002", f"it is of epoch {message.epoch}")
    kind = REQUESTS.get(message.code)
    if kind is None:
        return Refusal(Status.BAD_OPCODE, "MBOX-003", f"code {message.code:#x} is unknown")
    request = kind.unpack(message.payload)
    has_priority = isinstance(request, CreateQueue) and request.priority
    disabled = table.refuse_feature(int(Feature.PRIORITIES if has_priority else kind.feature))
    alternative = disabled.alternative if disabled else None
    if table.is_suspended and kind is not Resume:
        return Refusal(Status.BAD_STATE, "MBOX-003", "the device is suspended", alternative)
    if (table.granted is None) != (kind is Hello):
        return Refusal(Status.BAD_STATE, "BOOT-006", "HELLO comes first, once", alternative)
    if disabled:
        return disabled
    reserved = (getattr(request, name) for name, field in kind.fields.items() if field.is_reserved)
    if any(message.payload[kind.size_bytes :]) or any(reserved):
        return Refusal(Status.RESERVED_BITS, "MBOX-003", "an unused byte is not zero")
    refusal = _refuse(table, request, pinned)
    # The requests share the look-up of a handle, and each has checks of its own.
    if refusal and refusal.requirement == "MBOX-003":
        return replace(refusal, field=f"{request.code.name} {refusal.field}".strip())
    return refusal or request


def _refuse(table: ObjectTable, request: Request, pinned: Container[int]) -> Refusal | None:
    match request:
        case Hello() if request.abi_major != ABI_MAJOR:
            return Refusal(Status.ABI_MISMATCH, "BOOT-004", f"it asks for ABI {request.abi_major}")
        case CreateContext():
            return _refuse_context(table, request)
        case MapBuffer():
            return _refuse_buffer(table, request)
        case CreateQueue():
            return _refuse_queue(table, request)
        case CreateToken():
            return _refuse_handle(table, request.context, KnownContext) or _refuse_one_more(
                table, KnownToken, table.capabilities.max_tokens
            )
        case LoadKey():
            return _refuse_key(table, request)
        case SetTrace() if request.address or request.entries:
            return _refuse_trace(table, request)
        case ObjectRequest():
            if refusal := _refuse_handle(table, request.handle, _KINDS[type(request)]):
                return refusal
            if isinstance(request, UnmapBuffer | DestroyToken) and request.handle in pinned:
                requirement = "OBJ-008" if isinstance(request, UnmapBuffer) else "TOKEN-006"
                return Refusal(Status.BUSY, requirement, "a command is using it")
    return None


def _refuse_handle(table: ObjectTable, handle: int, kind: type[Owned]) -> Refusal | None:
    found = table.find(handle, kind)
    return found if isinstance(found, Refusal) else None


def _refuse_one_more(table: ObjectTable, kind: type[Owned], limit: int) -> Refusal | None:
    if len(table.of_kind(kind)) < limit:
        return None
    return Refusal(Status.NO_RESOURCES, "MBOX-003", f"there are {limit} already")


def _refuse_key(table: ObjectTable, request: LoadKey) -> Refusal | None:
    context = table.find(request.context, KnownContext)
    if isinstance(context, Refusal):
        return context
    if context.context_id in table.keyed:
        return Refusal(Status.BUSY, "KEY-001", "the context has a key")
    if len(table.keyed) >= table.capabilities.key_slots:
        return Refusal(Status.NO_RESOURCES, "KEY-001", "every key slot is taken")
    return None


def _in_ddr(table: ObjectTable, address: int, length_bytes: int) -> bool:
    return table.ddr.start <= address and address + length_bytes <= table.ddr.stop


def _refuse_context(table: ObjectTable, request: CreateContext) -> Refusal | None:
    if not 0 < request.context_id <= table.capabilities.max_contexts:
        return Refusal(Status.BAD_ARGUMENT, "MBOX-003", f"context ID {request.context_id}")
    if request.tensor_bytes % TENSOR_SHARE_ALIGNMENT:
        return Refusal(Status.MISALIGNED, "MBOX-003", f"a share of {request.tensor_bytes} bytes")
    if any(other.context_id == request.context_id for other in table.of_kind(KnownContext)):
        return Refusal(Status.BUSY, "MBOX-003", "the context ID is in use")
    if request.tensor_bytes > max(map(len, table.free_runs())):
        return Refusal(Status.NO_RESOURCES, "MBOX-003", "no free run is long enough")
    return None


def _refuse_buffer(table: ObjectTable, request: MapBuffer) -> Refusal | None:
    permissions, length_bytes = request.permissions, request.length_bytes
    if not length_bytes or not permissions or permissions & ~_ALL_PERMISSIONS:
        return Refusal(Status.BAD_ARGUMENT, "MBOX-003", "no length, or bad permissions")
    if refusal := _refuse_handle(table, request.context, KnownContext):
        return refusal
    if request.physical_address % 4:
        return Refusal(Status.MISALIGNED, "MBOX-003", "the address is not a multiple of 4")
    if request.device_address + length_bytes > 1 << 32:
        return Refusal(Status.OUT_OF_RANGE, "MBOX-003", "the device addresses wrap", field="wrap")
    if not _in_ddr(table, request.physical_address, length_bytes):
        return Refusal(Status.OUT_OF_RANGE, "MBOX-003", "the buffer is not all in DDR")
    return _refuse_one_more(table, KnownBuffer, table.capabilities.max_buffers)


def trace_addresses(request: SetTrace) -> range:
    size_bytes = TraceHeader.size_bytes + request.entries * TraceRecord.size_bytes
    return range(request.address, request.address + size_bytes)


def _refuse_trace(table: ObjectTable, request: SetTrace) -> Refusal | None:
    entries = request.entries
    if entries.bit_count() != 1 or not MIN_TRACE_ENTRIES <= entries <= MAX_TRACE_ENTRIES:
        return Refusal(Status.BAD_ARGUMENT, "MBOX-003", f"a trace ring of {entries:,} records")
    if request.address % TraceHeader.size_bytes:
        return Refusal(Status.MISALIGNED, "MBOX-003", "the ring is not aligned to its header")
    if not _in_ddr(table, request.address, len(trace_addresses(request))):
        return Refusal(Status.OUT_OF_RANGE, "MBOX-003", "the ring is not all in DDR")
    return None


def _refuse_queue(table: ObjectTable, request: CreateQueue) -> Refusal | None:
    rings = (
        (request.descriptor_address, request.descriptor_entries, Descriptor.size_bytes),
        (request.completion_address, request.completion_entries, Completion.size_bytes),
    )
    if (
        request.index >= table.capabilities.max_queues
        or request.priority >= PRIORITY_LEVELS
        or request.generation == 0
        or any(
            n.bit_count() != 1 or not MIN_RING_ENTRIES <= n <= MAX_RING_ENTRIES for _, n, _ in rings
        )
    ):
        return Refusal(Status.BAD_ARGUMENT, "MBOX-003", "a bad index, priority, generation or size")
    if refusal := _refuse_handle(table, request.context, KnownContext):
        return refusal
    if any(address % entry_bytes for address, _, entry_bytes in rings):
        return Refusal(Status.MISALIGNED, "MBOX-003", "a ring is not aligned to its entries")
    if not all(_in_ddr(table, address, n * entry_bytes) for address, n, entry_bytes in rings):
        return Refusal(Status.OUT_OF_RANGE, "MBOX-003", "a ring is not all in DDR")
    if any(other.index == request.index for other in table.of_kind(KnownQueue)):
        return Refusal(Status.BUSY, "MBOX-003", "the queue index is in use")
    return None
