"""What the host can read of a device that has failed, decoded. Any bytes may be there."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING

from ringcheck_protocol.commands import COMMANDS, CommandHeader
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.record import Field, Record
from ringcheck_protocol.rings import Completion, Descriptor
from ringcheck_protocol.trace import TraceKind

if TYPE_CHECKING:
    from ringcheck.targets.npu.driver.device import Device
    from ringcheck.targets.npu.driver.raw import RawDevice
    from ringcheck.targets.npu.driver.raw_queue import RawQueue

Fields = dict[str, int | str | list[int]]
"""A record's, by name. A value that the protocol names is given by that name."""


@frozen
class Rings:
    """Each list holds the slots that are not all zeros, in the ring's order."""

    context_id: int
    epoch: int
    generation: int
    submitted: int
    """Like `taken`, how many in this generation."""
    taken: int
    descriptors: list[Fields]
    """With the `sequence` of the latest command in the slot, if this generation has had one."""
    completions: list[Fields]


@frozen
class QueueDump:
    index: int
    status: Fields
    rings: Rings | None
    """None if the driver did not make the queue."""


@frozen
class DeviceState:
    status: Fields
    capabilities: Fields
    fault: Fields
    fault_descriptor: Fields
    queues: list[QueueDump]
    trace: list[Fields]
    trace_lost: int


def read_device_state(raw: RawDevice, device: Device | None) -> DeviceState:
    """There is no `device` if the firmware never came up. It lets no time pass."""
    page = raw.status()
    contexts = device.contexts.values() if device else ()
    rings = {queue.index: _rings(queue.raw, each.id) for each in contexts for queue in each.queues}
    events = device.trace.tail() if device else []
    return DeviceState(
        _fields(page),
        _fields(page.capabilities),
        _fields(page.fault),
        _descriptor(page.fault.descriptor),
        [
            QueueDump(index, _fields(status), rings.get(index))
            for index, status in enumerate(page.queues)
            if index in rings or any(status.pack())
        ],
        [{**event._asdict(), "kind": named(TraceKind, event.kind)} for event in events],
        device.trace.lost if device else 0,
    )


def named(names: type[IntEnum], value: int) -> int | str:
    return next((each.name for each in names if each == value), value)


def _rings(queue: RawQueue, context_id: int) -> Rings:
    def slots(address: int, entries: int, size_bytes: int) -> list[tuple[int, bytes]]:
        data = queue.raw.transport.read(address, entries * size_bytes)
        every = (data[start : start + size_bytes] for start in range(0, len(data), size_bytes))
        return [(slot, entry) for slot, entry in enumerate(every) if any(entry)]

    plan = queue.plan
    latest = range(max(queue.written - plan.descriptor_entries, 0), queue.written)
    sequences: dict[int, Fields] = {
        sequence % plan.descriptor_entries: {"sequence": sequence}
        for sequence in map(queue.sequence, latest)
    }
    descriptors = slots(plan.descriptor_address, plan.descriptor_entries, Descriptor.size_bytes)
    completions = slots(plan.completion_address, plan.completion_entries, Completion.size_bytes)
    return Rings(
        context_id,
        queue.epoch,
        queue.generation,
        queue.written,
        queue.taken,
        [
            {"slot": slot, **sequences.get(slot, {}), **_descriptor(Descriptor.unpack(entry))}
            for slot, entry in descriptors
        ],
        [{"slot": slot, **_fields(Completion.unpack(entry))} for slot, entry in completions],
    )


def _descriptor(descriptor: Descriptor) -> Fields:
    """`command` is in hexadecimal. The payload's fields begin with `command.`, if it is whole."""
    header = CommandHeader.unpack(descriptor.command)
    payload, shape = descriptor.command[header.size_bytes :], COMMANDS.get(header.opcode)
    decoded = _fields(shape.unpack(payload)) if shape and shape.size_bytes <= len(payload) else {}
    return _fields(descriptor) | _fields(header) | {f"command.{k}": v for k, v in decoded.items()}


def _fields(record: Record) -> Fields:
    """Without its reserved fields and the records inside it."""
    return {
        name: _value(field, getattr(record, name))
        for name, field in record.fields.items()
        if not field.is_reserved and not field.is_record
    }


def _value(field: Field, value: int | bytes | tuple[int, ...]) -> int | str | list[int]:
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, tuple):
        return list(value)
    return named(field.names, value) if field.names and issubclass(field.names, IntEnum) else value
