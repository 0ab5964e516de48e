"""MBOX: replies, and the order in which a request is checked."""

from collections.abc import Iterator
from dataclasses import replace

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.device import Boot, SendRequest
from ringcheck.targets.npu.steps.fields import Value, name_of
from ringcheck.targets.npu.steps.queues import doorbell_address
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe
from ringcheck.targets.npu.stimuli.tracing import WatchedRing
from ringcheck.targets.npu.stimuli.workloads import (
    SHARE_BYTES,
    App,
    buffer_fields,
    expect_working,
    make_app,
    queue_fields,
    slow_buffer,
    slow_fill,
    spare_memory,
    start_transfer,
)
from ringcheck_protocol.constants import (
    MAX_QUEUES,
    PRIORITY_LEVELS,
    RESPONSE_CYCLES,
    Feature,
    Status,
)
from ringcheck_protocol.mailbox import REQUEST_PAYLOAD_BYTES, REQUESTS, MailboxReply
from ringcheck_protocol.mailbox import RequestCode as Code
from ringcheck_protocol.trace import MAX_TRACE_ENTRIES, MIN_TRACE_ENTRIES, TraceHeader, TraceRecord

_CREATING = (Code.CREATE_CONTEXT, Code.MAP_BUFFER, Code.CREATE_QUEUE, Code.CREATE_TOKEN)
_WITH_VALUE = (Code.HELLO, Code.CREATE_CONTEXT, Code.RESET_QUEUE, Code.READ_TOKEN)
_UNKNOWN_CODES = (0, 0x02, 0x12, 0x22, 0x33, 0x43, 0x51, 0x62, 0x0110, 0xFFFF)
_STALE_HANDLE = 0x7777_0002


def _answered(probe: NpuProbe, request: SendRequest) -> MailboxReply:
    """Send it to a device that has nothing else to interrupt the host for."""
    epoch, interrupts, start = probe.status().epoch, probe.interrupts, probe.now
    sequence = request.header.get("sequence", (probe.raw.reply().sequence + 1) & 0xFFFF_FFFF)
    reply, label = probe.send(request), request.label
    share_bytes = request.fields.get("tensor_bytes", 0)
    assert isinstance(share_bytes, int)
    allowed, taken = RESPONSE_CYCLES + share_bytes, probe.now - start
    probe.run_until(lambda: probe.interrupts > interrupts, allowed - taken)
    probe.check(
        taken <= allowed and probe.interrupts > interrupts,
        f"{label}: a reply and a host interrupt within {allowed:,} cycles",
        f"{probe.interrupts - interrupts} interrupts in {probe.now - start:,} cycles",
    )
    is_ok = reply.status == Status.OK
    probe.equal(f"the sequence of the reply to {label}", reply.sequence, sequence)
    probe.equal(f"the epoch of the reply to {label}", reply.epoch, epoch)
    probe.equal(f"the reserved words of the reply to {label}", any(reply.reserved0), False)
    if not (is_ok and request.code in _CREATING):
        probe.equal(f"the handle of the reply to {label}", reply.handle, 0)
    if not (is_ok and request.code in _WITH_VALUE):
        probe.equal(f"the value of the reply to {label}", reply.value, 0)
    return reply


@case("MBOX-001")
def every_reply(probe: NpuProbe) -> None:
    """Send each request, and a refused one after each that returns a handle."""
    probe.play(Boot(epoch=0xABCD))
    share = {"context_id": 1, "tensor_bytes": probe.capabilities.tensor_bytes // 64 * 64}
    context = _answered(probe, SendRequest(Code.CREATE_CONTEXT, share)).handle
    _answered(probe, SendRequest(Code.CREATE_CONTEXT, share))
    lives = [
        (Code.MAP_BUFFER, buffer_fields(probe, context), [Code.UNMAP_BUFFER]),
        (
            Code.CREATE_QUEUE,
            queue_fields(probe, context, 0),
            [Code.RESET_QUEUE, Code.DESTROY_QUEUE],
        ),
    ]
    if probe.offers(Feature.TOKENS):
        token: dict[str, Value] = {"context": context, "value": 7}
        lives.append((Code.CREATE_TOKEN, token, [Code.READ_TOKEN, Code.DESTROY_TOKEN]))
    for code, fields, uses in lives:
        handle = _answered(probe, SendRequest(code, fields)).handle
        _answered(probe, SendRequest(code, fields, {"epoch": 1}))
        for use in uses:
            _answered(probe, SendRequest(use, {"handle": handle}))
    _answered(probe, SendRequest(Code.DESTROY_CONTEXT, {"handle": context}))
    for code in (Code.SET_TRACE, Code.SUSPEND, Code.RESUME):
        if probe.offers(REQUESTS[code].feature):
            _answered(probe, SendRequest(code))


@case("MBOX-001")
def any_sequence(probe: NpuProbe) -> None:
    """Send requests whose sequence wraps, goes back, or differs only in its upper half."""
    for sequence in (0xFFFF_FFFF, 0, 0x8000_0000, 0x0001_0000, 5, 4):
        _answered(probe, SendRequest(Code.DESTROY_CONTEXT, header={"sequence": sequence}))


@case("MBOX-001")
def answered_once_while_busy(probe: NpuProbe) -> None:
    """Create a context during a long transfer, and read the reply again later."""
    app = make_app(probe)
    start_transfer(probe, app.queue, slow_fill(slow_buffer(probe, app.context)))
    reply = _answered(probe, SendRequest(Code.CREATE_CONTEXT, {"context_id": 2}))
    probe.run(RESPONSE_CYCLES)
    probe.equal("the reply, later", probe.raw.reply().pack(), reply.pack())


@case("MBOX-002")
def repeated_sequence(probe: NpuProbe) -> None:
    """Send the latest request again, then another under its sequence, then under a new one."""
    first = probe.request(Code.CREATE_CONTEXT, Status.OK, context_id=1)
    for context_id in (1, 2):
        fields = {"context_id": context_id}
        probe.send(SendRequest(Code.CREATE_CONTEXT, fields, {"sequence": first.sequence}))
        probe.run(RESPONSE_CYCLES)
        probe.equal("the reply, unchanged", probe.raw.reply().pack(), first.pack())
    probe.request(Code.CREATE_CONTEXT, Status.OK, "the ignored CREATE_CONTEXT", context_id=2)


def _row(code: Code, status: Status, valid: dict[str, Value], **changes: Value) -> SendRequest:
    return SendRequest(code, valid | changes, undo=True, expect=status)


def _context_rows(probe: NpuProbe) -> Iterator[SendRequest]:
    """Context 1 exists, and has a share."""
    offered, code = probe.capabilities, Code.CREATE_CONTEXT
    valid: dict[str, Value] = {"context_id": offered.max_contexts}
    too_large = (offered.tensor_bytes - SHARE_BYTES) // 64 * 64 + 64
    yield _row(code, Status.OK, valid, tensor_bytes=64)
    for context_id in (0, offered.max_contexts + 1, 0x102, 0x1_0002, 0xFFFF_FFFF):
        yield _row(code, Status.BAD_ARGUMENT, valid, context_id=context_id, tensor_bytes=1)
    for size_bytes in (1, 32, 65, 0xFFFF_FFFF):
        yield _row(code, Status.MISALIGNED, valid, context_id=1, tensor_bytes=size_bytes)
    yield _row(code, Status.BUSY, valid, context_id=1)
    yield _row(code, Status.BUSY, valid, context_id=1, tensor_bytes=too_large)
    for size_bytes in (too_large, 0x8000_0000, 0xFFFF_FFC0):
        yield _row(code, Status.NO_RESOURCES, valid, tensor_bytes=size_bytes)


def _buffer_rows(probe: NpuProbe, app: App) -> Iterator[SendRequest]:
    code, valid = Code.MAP_BUFFER, buffer_fields(probe, app.context)
    low, last_word = probe.raw.ddr_base, probe.raw.ddr_base + probe.raw.ddr_bytes - 4
    for permissions in (1, 2, 4, 7):
        yield _row(code, Status.OK, valid, permissions=permissions, length_bytes=1)
    yield _row(code, Status.OK, valid, device_address=0xFFFF_FFFC, physical_address=last_word)
    yield _row(code, Status.OK, valid, device_address=1)
    yield _row(code, Status.BAD_ARGUMENT, valid, length_bytes=0, context=0)
    for permissions in (0, 8, 0x101, 0x8000_0001):
        yield _row(code, Status.BAD_ARGUMENT, valid, permissions=permissions, context=_STALE_HANDLE)
    yield _row(code, Status.STALE_EPOCH, valid, context=_STALE_HANDLE, physical_address=1)
    yield _row(code, Status.BAD_HANDLE, valid, context=0, physical_address=1)
    for address in (last_word + 1, last_word + 2):
        yield _row(code, Status.MISALIGNED, valid, physical_address=address)
    yield _row(code, Status.OUT_OF_RANGE, valid, device_address=0xFFFF_FFFD)
    yield _row(code, Status.OUT_OF_RANGE, valid, physical_address=last_word, length_bytes=5)
    yield _row(code, Status.OUT_OF_RANGE, valid, physical_address=low - 4, length_bytes=8)
    yield _row(code, Status.OUT_OF_RANGE, valid, physical_address=0x4_0000)
    yield _row(code, Status.OUT_OF_RANGE, valid, device_address=0, length_bytes=0xFFFF_FFFC)


def _queue_rows(probe: NpuProbe, app: App) -> Iterator[SendRequest]:
    """Queue 0 exists."""
    count, code = probe.capabilities.max_queues, Code.CREATE_QUEUE
    valid = queue_fields(probe, app.context, count - 1)
    low, end = probe.raw.ddr_base, probe.raw.ddr_base + probe.raw.ddr_bytes
    largest = valid | {"descriptor_entries": 256, "descriptor_address": spare_memory(probe, 19)}
    largest |= {"completion_entries": 256, "completion_address": spare_memory(probe, 15)}
    yield _row(code, Status.OK, largest, generation=0xFFFF, first_sequence=0xFFFF)
    yield _row(code, Status.RESERVED_BITS, valid, reserved0=0x8000, generation=0)
    yield _row(code, Status.BAD_ARGUMENT, valid, generation=0, context=0)
    for index in (count, 0x80, 0xFF):
        yield _row(code, Status.BAD_ARGUMENT, valid, index=index, context=_STALE_HANDLE)
    if probe.offers(Feature.PRIORITIES):
        yield _row(code, Status.OK, valid, priority=PRIORITY_LEVELS - 1)
        yield _row(code, Status.BAD_ARGUMENT, valid, priority=PRIORITY_LEVELS)
    yield _row(code, Status.STALE_EPOCH, valid, context=_STALE_HANDLE, descriptor_address=1)
    yield _row(code, Status.BAD_HANDLE, valid, context=0, descriptor_address=1)
    for ring, entry_bytes in (("descriptor", 64), ("completion", 32)):
        address, last = f"{ring}_address", end - 2 * entry_bytes
        for entries in (0, 1, 3, 255, 512, 0x8000):
            yield _row(code, Status.BAD_ARGUMENT, valid | {f"{ring}_entries": entries})
        yield _row(code, Status.OK, valid | {address: last})
        yield _row(code, Status.OK, valid | {address: last - entry_bytes})
        yield _row(code, Status.MISALIGNED, valid | {address: last + entry_bytes // 2})
        for outside in (last + entry_bytes, low - entry_bytes, (1 << 32) - entry_bytes):
            yield _row(code, Status.OUT_OF_RANGE, valid | {address: outside}, index=0)
    yield _row(code, Status.BUSY, valid, index=0)


def _trace_rows(probe: NpuProbe) -> Iterator[SendRequest]:
    code, low, end = Code.SET_TRACE, probe.raw.ddr_base, probe.raw.ddr_base + probe.raw.ddr_bytes
    header_bytes = TraceHeader.size_bytes
    last = end - header_bytes - MIN_TRACE_ENTRIES * TraceRecord.size_bytes
    valid: dict[str, Value] = {"address": last, "entries": MIN_TRACE_ENTRIES}
    yield _row(code, Status.OK, valid)
    yield _row(code, Status.OK, valid, address=0, entries=0)
    for entries in (0, 1, MIN_TRACE_ENTRIES // 2, 12, 2 * MAX_TRACE_ENTRIES, 1 << 28, 1 << 31):
        yield _row(code, Status.BAD_ARGUMENT, valid, entries=entries, address=last + 1)
    for address in (last + 1, last + header_bytes // 2, 16):
        yield _row(code, Status.MISALIGNED, valid, address=address)
    for address in (0, 0x4_0000, low - header_bytes, (1 << 32) - header_bytes, last + header_bytes):
        yield _row(code, Status.OUT_OF_RANGE, valid, address=address)
    yield _row(code, Status.OUT_OF_RANGE, valid, entries=MAX_TRACE_ENTRIES)


def _frame_rows(probe: NpuProbe) -> Iterator[SendRequest]:
    """The checks that come before any field's."""
    for unknown in _UNKNOWN_CODES:
        yield SendRequest(unknown, trailing=b"\1", expect=Status.BAD_OPCODE)
    yield SendRequest(0xFFFF, header={"epoch": 0x7777}, expect=Status.STALE_EPOCH)
    yield SendRequest(Code.HELLO, header={"epoch": 0x7777}, expect=Status.STALE_EPOCH)
    yield SendRequest(Code.HELLO, trailing=b"\1", expect=Status.BAD_STATE)
    for code, shape in REQUESTS.items():
        if code != Code.HELLO and probe.offers(shape.feature):
            for zeros in (0, REQUEST_PAYLOAD_BYTES - shape.size_bytes - 1):
                yield SendRequest(
                    code, trailing=bytes(zeros) + b"\x80", expect=Status.RESERVED_BITS
                )


def _describe(row: SendRequest) -> str:
    parts = [
        f"{name} {value:#x}" if isinstance(value, int) else f"{name} {value}"
        for name, value in {**row.header, **row.fields}.items()
    ]
    parts += [f"{len(row.trailing)} trailing bytes"] * bool(row.trailing)
    return f"{row.label} with {', '.join(parts)}"


def _expect_rows(probe: NpuProbe, rows: Iterator[SendRequest]) -> None:
    for row in rows:
        probe.equal(_describe(row), probe.send(replace(row, expect=None)).status, row.expect)


@case("MBOX-003")
def frame_checks(probe: NpuProbe) -> None:
    """Send unknown codes, stale requests and stray bytes, each with a later mistake as well."""
    _expect_rows(probe, _frame_rows(probe))


@case("MBOX-003")
def checks_before_hello(probe: NpuProbe) -> None:
    """Before HELLO, send requests that each have two mistakes."""
    probe.reset(recover=False)
    probe.request(0xFFFF, Status.BAD_OPCODE)
    probe.request(Code.CREATE_CONTEXT, Status.STALE_EPOCH, header={"epoch": 0x7777})
    probe.request(Code.CREATE_QUEUE, Status.BAD_STATE, priority=1, trailing=b"\1")
    probe.request(Code.HELLO, Status.RESERVED_BITS, abi_major=0, trailing=b"\1")


@case("MBOX-003")
def features_not_granted(probe: NpuProbe) -> None:
    """Ask for no feature, then for a priority and each feature's requests, with stray bytes."""
    probe.play(Boot(Feature(0)))
    fields = queue_fields(probe, probe.context(), 0)
    for priority in (1, 0xFF):
        row = _row(Code.CREATE_QUEUE, Status.FEATURE_DISABLED, fields, priority=priority)
        _expect_rows(probe, iter((row, replace(row, trailing=b"\1"))))
    for code, shape in REQUESTS.items():
        if shape.feature:
            status = probe.send(SendRequest(code, trailing=b"\1")).status
            is_unknown = status == Status.BAD_OPCODE and not probe.offers(shape.feature)
            probe.check(
                status == Status.FEATURE_DISABLED or is_unknown,
                f"{name_of(Code, code)}: FEATURE_DISABLED",
                name_of(Status, status),
            )


@case("MBOX-003")
def field_checks(probe: NpuProbe) -> None:
    """Create contexts, buffers and queues with each field on both sides of each limit."""
    app = make_app(probe, SHARE_BYTES)
    for rows in (_context_rows(probe), _buffer_rows(probe, app), _queue_rows(probe, app)):
        _expect_rows(probe, rows)


@case("MBOX-003", features=Feature.TRACE)
def trace_ring_checks(probe: NpuProbe) -> None:
    """Name trace rings with each field on both sides of each limit."""
    _expect_rows(probe, _trace_rows(probe))


def _visible_state(probe: NpuProbe) -> dict[str, object]:
    page, read = probe.status(), probe.raw.transport.read_register
    state: dict[str, object] = {"free_tensor_bytes": page.free_tensor_bytes}
    state["the fault record"] = page.fault.pack()
    for index in range(MAX_QUEUES):
        state[f"the entry of queue {index}"] = page.queues[index].pack()
        for register in ("submitted", "consumed"):
            state[f"{register.upper()} of queue {index}"] = read(doorbell_address(register, index))
    return state


@case("MBOX-004")
def refusals_change_nothing(probe: NpuProbe) -> None:
    """Send refused requests of every kind, then use the objects and take all the room left."""
    app = make_app(probe, SHARE_BYTES, first_sequence=9)
    probe.expect(app.queue, NOP, Status.OK)
    probe.run(RESPONSE_CYCLES)
    before = _visible_state(probe)
    rows = [*_context_rows(probe), *_buffer_rows(probe, app), *_queue_rows(probe, app)]
    # The last of each status got furthest before it was refused.
    refused = list({(r.code, r.expect): r for r in rows if r.expect != Status.OK}.values())
    for code, name in (
        (Code.RESET_QUEUE, app.queue),
        (Code.DESTROY_QUEUE, app.queue),
        (Code.UNMAP_BUFFER, app.buffer),
        (Code.DESTROY_CONTEXT, app.context),
    ):
        refused.append(SendRequest(code, {"handle": name}, trailing=b"\1"))
        refused.append(SendRequest(code, {"handle": name}, {"epoch": 0x7777}))
    for row in refused:
        if probe.send(replace(row, expect=None)).status == Status.OK:
            probe.skip("the device accepted a request that MBOX-003 refuses")
        for what, value in _visible_state(probe).items():
            if value != before[what]:
                probe.equal(f"{what} after {_describe(row)}", value, before[what])
    expect_working(probe, app)
    offered = probe.capabilities
    probe.request(Code.CREATE_CONTEXT, Status.OK, context_id=offered.max_contexts)
    queue = queue_fields(probe, app.context, offered.max_queues - 1)
    _expect_rows(probe, iter([_row(Code.CREATE_QUEUE, Status.OK, queue)]))
    for number in range(offered.max_buffers - 1):
        reply = probe.send(SendRequest(Code.MAP_BUFFER, buffer_fields(probe, app.context, number)))
        probe.equal(f"MAP_BUFFER {number + 2} of {offered.max_buffers}", reply.status, Status.OK)


@case("MBOX-004", features=Feature.TRACE)
def refusals_keep_the_trace_ring(probe: NpuProbe) -> None:
    """Have SET_TRACE refused with each status, and run a NOP after each."""
    app, ring = make_app(probe), WatchedRing(probe)
    rows = {row.expect: row for row in _trace_rows(probe) if row.expect != Status.OK}
    for row in (*rows.values(), SendRequest(Code.SET_TRACE, trailing=b"\1")):
        if probe.send(replace(row, expect=None)).status == Status.OK:
            probe.skip("the device accepted a request that MBOX-003 refuses")
        ring.new_records()
        probe.expect(app.queue, NOP, Status.OK)
        probe.check(ring.new_records(), f"the same ring live after {_describe(row)}", "no record")
