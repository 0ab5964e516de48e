"""Validation of descriptors and records, in the specification's order."""

from __future__ import annotations

from typing import NamedTuple

from ringcheck.targets.npu.engine_kinds import CHANNELS, KIND_OF_OPCODE
from ringcheck.targets.npu.reference.compute_rules import validate_compute
from ringcheck.targets.npu.reference.objects import (
    KnownBuffer,
    KnownContext,
    KnownQueue,
    KnownToken,
    ObjectTable,
    Refusal,
)
from ringcheck.targets.npu.reference.operations import BY_OPCODE
from ringcheck.targets.npu.reference.rows import Rows, dense, strided
from ringcheck.targets.npu.reference.streams import refuse_lengths, refuse_operands
from ringcheck.targets.npu.reference.units import UnitCommand, broken_unit_rule, unit_operands
from ringcheck.targets.npu.reference.work import BUS, IOMMU, Operand, Work, unit_work
from ringcheck_protocol.commands import (
    COMMANDS,
    Call,
    Cancel,
    CommandFlag,
    CommandHeader,
    Copy,
    Counter,
    Decode,
    Fill,
    Loop,
    NpuCommand,
    Opcode,
    ReadCounter,
    TokenCommand,
    TokenWait,
)
from ringcheck_protocol.constants import (
    FIRST_BINDING_HANDLE,
    MAX_BINDINGS,
    MAX_DEADLINE_CYCLES,
    MAX_DEPTH,
    MAX_TRANSFER_BYTES,
    TENSOR_HANDLE,
    Permission,
    Status,
)
from ringcheck_protocol.rings import Descriptor

HEADER_BYTES = CommandHeader.size_bytes
ASYNC, STEPPED = int(CommandFlag.ASYNC), int(CommandFlag.STEPPED)
_READ, _WRITE, _EXECUTE = int(Permission.READ), int(Permission.WRITE), int(Permission.EXECUTE)
_COUNTERS = frozenset(Counter)


class CommandScope(NamedTuple):
    """Where a record stands."""

    room_bytes: int
    """From its start to the end of the body that holds it."""
    depth: int = 1
    bindings: tuple[int, ...] = ()
    steps: tuple[int, int] | None = None
    """What STEPPED adds to the source and destination offsets; None outside a loop."""


class Accepted(NamedTuple):
    command: NpuCommand
    flags: int = 0
    handles: tuple[int, ...] = ()
    """The objects that it names, bindings resolved. A call's buffer comes first."""
    work: Work | None = None


class _Form(NamedTuple):
    kind: type[NpuCommand]
    feature: int
    length_bytes: int
    record_flags: int
    reserved: tuple[str, ...]


def _form(kind: type[NpuCommand]) -> _Form:
    has_job = KIND_OF_OPCODE[kind.opcode] is not CHANNELS or issubclass(kind, Decode)
    flags = ASYNC | STEPPED if kind in (Copy, Fill) else ASYNC * has_job
    reserved = tuple(name for name, field in kind.fields.items() if field.is_reserved)
    return _Form(kind, int(kind.feature), HEADER_BYTES + kind.size_bytes, flags, reserved)


_FORMS = {opcode: _form(kind) for opcode, kind in COMMANDS.items()}
_IN_DESCRIPTORS = {opcode: form for opcode, form in _FORMS.items() if form.kind is not Loop}
_IN_RECORDS = {op: form for op, form in _FORMS.items() if form.kind not in (Cancel, ReadCounter)}


def validate_descriptor(
    table: ObjectTable, context: KnownContext, generation: int, descriptor: Descriptor
) -> Accepted | Refusal:
    """For an active queue of this generation, and a command that was not cancelled."""
    if descriptor.epoch != table.epoch:
        return Refusal(Status.STALE_EPOCH, "EPOCH-002", f"it is of epoch {descriptor.epoch}")
    if descriptor.queue_generation != generation:
        reason = f"it is of generation {descriptor.queue_generation}"
        return Refusal(Status.STALE_GENERATION, "CMD-007", reason)
    command = _decode(table, descriptor.command, None)
    if isinstance(command, Refusal):
        return command
    if descriptor.deadline_cycles > MAX_DEADLINE_CYCLES:
        return Refusal(Status.BAD_ARGUMENT, "CMD-008", "the deadline is too long")
    return _validate(table, context, command, 0, _DESCRIPTOR_SCOPE)


def validate_record(
    table: ObjectTable, context: KnownContext, data: bytes, scope: CommandScope
) -> Accepted | Refusal:
    """`data` starts with the record, and holds as much of it as its body does."""
    command = _decode(table, data, scope.room_bytes)
    if isinstance(command, Refusal):
        return command
    return _validate(table, context, command, data[1], scope)


_DESCRIPTOR_SCOPE = CommandScope(room_bytes=0, depth=0)


def _decode(table: ObjectTable, data: bytes, room_bytes: int | None) -> NpuCommand | Refusal:
    """BAD_OPCODE to RESERVED_BITS. A descriptor has no `room_bytes`."""
    opcode, flags, length_bytes = data[0], data[1], data[2] | data[3] << 8
    form = (_IN_DESCRIPTORS if room_bytes is None else _IN_RECORDS).get(opcode)
    if form is None:
        return Refusal(Status.BAD_OPCODE, "CMD-003", f"opcode {opcode:#04x} is not allowed here")
    if form.feature and (refusal := table.refuse_feature(form.feature)):
        return refusal
    if length_bytes != form.length_bytes:
        reason = f"the length is {length_bytes}, not {form.length_bytes}"
        return Refusal(Status.BAD_LENGTH, "CMD-005" if room_bytes is None else "CALL-003", reason)
    if room_bytes is not None and length_bytes > room_bytes:
        return Refusal(
            Status.BAD_LENGTH, "CALL-003", "the record passes the end of its body", field="body"
        )
    if flags & ~(0 if room_bytes is None else form.record_flags):
        return Refusal(
            Status.RESERVED_BITS,
            "CMD-006",
            f"flags {flags:#04x} are not allowed here",
            field="flags",
        )
    command = form.kind.unpack(data, HEADER_BYTES)
    if (
        (room_bytes is None and len(data.rstrip(b"\0")) > length_bytes)
        or (form.reserved and any(getattr(command, name) for name in form.reserved))
        or (isinstance(command, Call) and any(command.bindings[command.binding_count :]))
    ):
        return Refusal(Status.RESERVED_BITS, "CMD-006", "an unused byte is not zero")
    return command


def _validate(
    table: ObjectTable, context: KnownContext, command: NpuCommand, flags: int, scope: CommandScope
) -> Accepted | Refusal:
    match command:
        case Copy() | Fill():
            return _validate_transfer(table, context, command, flags, scope)
        case Decode():
            return _validate_stream(table, context, command, flags, scope)
        case TokenCommand():
            token = table.find(command.token, KnownToken, context.context_id)
            if not isinstance(token, Refusal):
                return Accepted(command, flags, (command.token,))
            if token.status == Status.STALE_EPOCH and isinstance(command, TokenWait):
                return Refusal(token.status, "EPOCH-004", token.reason)
            return token
        case _ if command.opcode in BY_OPCODE:
            work = validate_compute(table, context, command)
            return work if isinstance(work, Refusal) else Accepted(command, flags, (), work)
        case _ if isinstance(command, UnitCommand):
            return _validate_unit(table, context, command, flags, scope)
        case Call():
            return _validate_call(table, context, command, scope)
        case Loop():
            return _validate_loop(command, scope)
        case ReadCounter() if command.counter not in _COUNTERS:
            return Refusal(Status.BAD_ARGUMENT, "CMD-001", "the counter is unknown")
        case Cancel():
            queue = table.find(command.queue, KnownQueue, context.context_id)
            if isinstance(queue, Refusal):
                return queue
            if queue.generation != command.queue_generation:
                return Refusal(Status.STALE_GENERATION, "CMD-001", "the target queue was reset")
            return Accepted(command, flags, (command.queue,))
    return Accepted(command, flags)


def _find_buffer(
    table: ObjectTable, context: KnownContext, handle: int, scope: CommandScope
) -> tuple[int, KnownBuffer] | Refusal:
    binding = handle - FIRST_BINDING_HANDLE
    if 0 <= binding < len(scope.bindings):
        handle = scope.bindings[binding]
    elif 0 <= binding < MAX_BINDINGS:
        return Refusal(Status.BAD_HANDLE, "CALL-004", f"there is no binding {binding}")
    buffer = table.find(handle, KnownBuffer, context.context_id)
    return buffer if isinstance(buffer, Refusal) else (handle, buffer)


def _validate_transfer(
    table: ObjectTable, context: KnownContext, command: Copy | Fill, flags: int, scope: CommandScope
) -> Accepted | Refusal:
    row_bytes, rows, planes = shape = (command.row_bytes, command.rows, command.planes)
    strides = (command.destination_row_stride, command.destination_plane_stride)
    if not 0 < row_bytes * rows * planes <= MAX_TRANSFER_BYTES:
        return Refusal(
            Status.BAD_ARGUMENT, "DMA-003", "the transfer is empty or too large", field="size"
        )
    if (rows > 1 and abs(strides[0]) < row_bytes) or (
        planes > 1 and abs(strides[1]) < (rows - 1) * abs(strides[0]) + row_bytes
    ):
        return Refusal(
            Status.BAD_ARGUMENT, "DMA-003", "the destination's rows could meet", field="strides"
        )
    steps = scope.steps if flags & STEPPED else (0, 0)
    if steps is None:
        return Refusal(Status.BAD_ARGUMENT, "CALL-005", "STEPPED is outside any loop")

    sides = [(command.destination, command.destination_offset + steps[1], strides, _WRITE)]
    if isinstance(command, Copy):
        strides = (command.source_row_stride, command.source_plane_stride)
        sides.insert(0, (command.source, command.source_offset + steps[0], strides, _READ))
    handles: list[int] = []
    operands: list[Operand] = []
    forbidden = False
    outside: Rows | None = None
    for handle, offset, strides, permission in sides:
        if handle == TENSOR_HANDLE:
            space, base, size_bytes = BUS, context.share_address, context.share_bytes
        else:
            found = _find_buffer(table, context, handle, scope)
            if isinstance(found, Refusal):
                return found
            handles.append(found[0])
            buffer = found[1]
            space, base, size_bytes = IOMMU, buffer.device_address, buffer.length_bytes
            forbidden |= not buffer.permissions & permission
        side = strided(base + (offset & 0xFFFF_FFFF), *strides, *shape)
        if side.low < base or side.high > base + size_bytes:
            outside = side.moved(-base)
        operands.append(Operand(space, side))

    if forbidden:
        return Refusal(Status.NO_PERMISSION, "DMA-004", "a buffer lacks the permission")
    if outside is not None:
        reason = f"offsets {outside.low:,} to {outside.high:,} pass an end of the buffer or share"
        return Refusal(Status.OUT_OF_RANGE, "DMA-005", reason)
    if isinstance(command, Fill):
        work = Work(Opcode.FILL, operands[0], (), command.pattern)
    else:
        (read_space, read), (written_space, written) = operands
        if read_space == written_space and read.low < written.high and written.low < read.high:
            return Refusal(Status.OVERLAP, "DMA-006", "the source and destination meet")
        work = Work(Opcode.COPY, operands[1], (operands[0],))
    return Accepted(command, flags, tuple(handles), work)


def _validate_stream(
    table: ObjectTable, context: KnownContext, command: Decode, flags: int, scope: CommandScope
) -> Accepted | Refusal:
    found = refuse_lengths(command) or _find_buffer(table, context, command.source, scope)
    if isinstance(found, Refusal):
        return found
    (handle, buffer), has_key = found, context.context_id in table.keyed
    if refusal := refuse_operands(command, buffer, context.share_bytes, has_key):
        return refusal
    stream = dense(buffer.device_address + command.source_offset, command.encoded_bytes)
    result = dense(context.share_address + command.destination_offset, command.decoded_bytes)
    work = Work(command.opcode, Operand(BUS, result), (Operand(IOMMU, stream),))
    return Accepted(command, flags, (handle,), work)


def _validate_unit(
    table: ObjectTable, context: KnownContext, command: UnitCommand, flags: int, scope: CommandScope
) -> Accepted | Refusal:
    area = KIND_OF_OPCODE[command.opcode].name.upper()
    if broken := broken_unit_rule(command):
        return Refusal(Status.BAD_ARGUMENT, f"{area}-002", broken[1], field=broken[0])
    fields, handles, operands = vars(command), [], []
    faults: dict[Status, str] = {}
    for name, (offset_field, length_bytes, alignment) in unit_operands(command).items():
        space, base, size_bytes = BUS, context.share_address, context.share_bytes
        if fields[name] != TENSOR_HANDLE:
            found = _find_buffer(table, context, fields[name], scope)
            if isinstance(found, Refusal):
                return found
            handles.append(found[0])
            space, base, size_bytes = IOMMU, found[1].device_address, found[1].length_bytes
            if not found[1].permissions & (_WRITE if name == "destination" else _READ):
                faults[Status.NO_PERMISSION] = f"the {name} lacks the permission"
        if (offset := fields[offset_field]) % alignment:
            faults[Status.MISALIGNED] = f"{offset_field} is not a multiple of {alignment}"
        if offset + length_bytes > size_bytes:
            faults[Status.OUT_OF_RANGE] = f"the {name} passes the end of its buffer or share"
        operands.append(Operand(space, dense(base + offset, length_bytes)))
    *sources, last = operands
    if any(each.space == last.space and each.rows.shares_bytes(last.rows) for each in sources):
        faults[Status.OVERLAP] = "the destination meets another operand"
    if faults:  # The statuses are numbered in the order in which they apply.
        return Refusal(min(faults), f"{area}-003", faults[min(faults)])
    return Accepted(command, flags, tuple(handles), unit_work(command, operands))


def _validate_call(
    table: ObjectTable, context: KnownContext, call: Call, scope: CommandScope
) -> Accepted | Refusal:
    if call.body_bytes == 0 or call.binding_count > MAX_BINDINGS:
        return Refusal(Status.BAD_ARGUMENT, "CALL-009", "no body, or too many bindings")
    named: list[tuple[int, KnownBuffer]] = []
    for handle in (call.buffer, *call.bindings[: call.binding_count]):
        found = _find_buffer(table, context, handle, scope)
        if isinstance(found, Refusal):
            is_binding = bool(named) and found.requirement == "OBJ-002"
            return Refusal(found.status, "CALL-004", found.reason) if is_binding else found
        named.append(found)
    buffer = named[0][1]
    if not buffer.permissions & _EXECUTE:
        return Refusal(Status.NO_PERMISSION, "CALL-009", "the buffer lacks EXECUTE")
    if call.offset % 4 or call.body_bytes % 4:
        return Refusal(Status.MISALIGNED, "CALL-009", "the body is not whole words")
    if call.offset + call.body_bytes > buffer.length_bytes:
        return Refusal(Status.OUT_OF_RANGE, "CALL-009", "the body passes the buffer's end")
    return _refuse_nesting(scope) or Accepted(call, 0, tuple(handle for handle, _ in named))


def _validate_loop(loop: Loop, scope: CommandScope) -> Accepted | Refusal:
    if loop.body_bytes == 0 or loop.iterations == 0:
        return Refusal(Status.BAD_ARGUMENT, "CALL-009", "no body, or no iterations", field="LOOP")
    if loop.body_bytes % 4:
        return Refusal(Status.MISALIGNED, "CALL-009", "the body is not whole words", field="LOOP")
    if HEADER_BYTES + Loop.size_bytes + loop.body_bytes > scope.room_bytes:
        return Refusal(
            Status.OUT_OF_RANGE, "CALL-009", "the body passes the one that holds it", field="LOOP"
        )
    return _refuse_nesting(scope) or Accepted(loop)


def _refuse_nesting(scope: CommandScope) -> Refusal | None:
    if scope.depth < MAX_DEPTH:
        return None
    return Refusal(Status.LIMIT_EXCEEDED, "CALL-006", "it nests deeper than MAX_DEPTH")
