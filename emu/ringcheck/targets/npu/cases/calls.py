"""CALL: records, bindings, loops and limits. The order of jobs is in `call_ordering`."""

from collections.abc import Sequence
from itertools import product

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec, records_bytes
from ringcheck.targets.npu.steps.fields import Element
from ringcheck.targets.npu.steps.objects import Free, WriteCommands
from ringcheck.targets.npu.steps.queues import Wait
from ringcheck.targets.npu.stimuli.layers import offered_operations, small_layer
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workspace import (
    CODE_BYTES,
    SHARE,
    SMALLEST_SHARE_BYTES,
    Workspace,
    changed,
    copy,
    fill,
    flagged,
    loop,
    with_header,
)
from ringcheck_protocol.commands import CommandFlag, Opcode
from ringcheck_protocol.constants import (
    FIRST_BINDING_HANDLE,
    MAX_BINDINGS,
    MAX_DEPTH,
    MAX_RECORDS,
    Feature,
    Permission,
    Status,
)

_BARRIER = command(Opcode.BARRIER)
_PATIENCE_PER_RECORD_CYCLES = 10_000


def _mark(destination: Element, number: int) -> CommandSpec:
    """A fill whose place and bytes both tell its number."""
    return fill(destination, 4, destination_offset=4 * number, pattern=0xA5A5A500 + number)


def _stepped(spec: CommandSpec) -> CommandSpec:
    return flagged(CommandFlag.STEPPED, spec)


@case("CALL-001")
def records_in_order(probe: NpuProbe) -> None:
    """Call a chain of copies, each reading what the last wrote, through a loop and a call."""
    space = Workspace(probe)
    buffer = space.buffer(64)
    chain = [copy(buffer, buffer, 4, source_offset=n, destination_offset=n + 4) for n in (0, 4, 8)]
    inner = space.call(chain[1], NOP, offset=512)
    call = space.call(_mark(buffer, 0), chain[0], *loop(3, inner, _BARRIER), chain[2])
    done = space.call_gets("a chain of copies", call, Status.OK, [_mark(buffer, 0), *chain])
    space.check_records("a chain of copies", done, 3 + 3 * 4 + 1)
    for what, records, count in (
        ("one NOP", (NOP,), 1),
        ("300 turns of a loop", loop(300, NOP), 301),
        ("a refused second record of three", (NOP, fill(0, 4), NOP), 2),
        ("an unknown third record", (*loop(5, NOP, command(0)), NOP), 3),
    ):
        name = space.submit(space.call(*records))
        space.check_records(what, space.finished(what, name, space.status_of(name)), count)
    name = space.submit(changed(call, body_bytes=0))
    space.check_records("a refused CALL", space.finished("CALL", name, space.status_of(name)), 0)


def _check_refused_records(
    space: Workspace, rows: Sequence[tuple[str, CommandSpec, Status]]
) -> None:
    """Each stands in a loop in a nested call, with a fill before it and after each level."""
    marks = space.buffer(256)
    never = _mark(marks, 63)
    for number, (what, record, status) in enumerate(rows):
        before = _mark(marks, number)
        inner = space.call(*loop(2, before, record, never), never, offset=512)
        space.call_gets(f"a record with {what}", space.call(inner, never), status, [before])


@case("CALL-002")
def refused_records(probe: NpuProbe) -> None:
    """Call a record that is refused at each stage of validation, between records that fill."""
    space = Workspace(probe)
    buffer, read_only = space.buffer(64), space.buffer(64, Permission.READ)
    valid = fill(buffer, 8)
    unflaggable = (NOP, _BARRIER, space.call(NOP, offset=900), loop(1, body_bytes=32)[0])
    rows = [
        ("an unknown opcode", command(0xFF), Status.BAD_OPCODE),
        ("a wrong length", with_header(valid, length_bytes=28), Status.BAD_LENGTH),
        *((f"flag bit {n}", flagged(1 << n, valid), Status.RESERVED_BITS) for n in range(2, 8)),
        *(
            (
                f"{flag.name} on {Opcode(spec.opcode).name}",
                flagged(flag, spec),
                Status.RESERVED_BITS,
            )
            for spec in unflaggable
            for flag in CommandFlag
        ),
        ("no bytes", fill(buffer, 0), Status.BAD_ARGUMENT),
        ("a handle of another epoch", fill(0x7_0001, 8), Status.STALE_EPOCH),
        ("a queue's handle", fill(space.queue, 8), Status.BAD_HANDLE),
        ("a read-only destination", fill(read_only, 8), Status.NO_PERMISSION),
        ("a misaligned call", changed(unflaggable[2], body_bytes=2), Status.MISALIGNED),
        ("a span past the end", fill(buffer, 65), Status.OUT_OF_RANGE),
        ("an overlap", copy(buffer, buffer, 8), Status.OVERLAP),
    ]
    _check_refused_records(space, rows)


@case("CALL-002", features=Feature.COMPUTE)
def refused_compute_records(probe: NpuProbe) -> None:
    """Call each compute record with STEPPED, with a reserved byte, and outside the share."""
    rows = []
    for opcode in offered_operations(probe):
        spec, name = small_layer(opcode), opcode.name
        rows += [
            (f"STEPPED on {name}", _stepped(spec), Status.RESERVED_BITS),
            (f"reserved0 set in {name}", changed(spec, reserved0=1), Status.RESERVED_BITS),
            (f"{name} past the share", changed(spec, input_offset=2**31), Status.OUT_OF_RANGE),
        ]
    _check_refused_records(Workspace(probe, SMALLEST_SHARE_BYTES), rows)


@case("CALL-002", features=Feature.TOKENS)
def refused_token_records(probe: NpuProbe) -> None:
    """Call wait and signal records with each flag, and with a handle that is no token."""
    space, rows = Workspace(probe), []
    token = probe.token(space.context)
    for opcode in (Opcode.TOKEN_WAIT, Opcode.TOKEN_SIGNAL):
        spec, name = command(opcode, token=token), opcode.name
        rows += [
            (f"{f.name} on {name}", flagged(f, spec), Status.RESERVED_BITS) for f in CommandFlag
        ]
        rows.append((f"{name} on a queue", changed(spec, token=space.queue), Status.BAD_HANDLE))
    _check_refused_records(space, rows)


@case("CALL-003")
def wrong_record_lengths(probe: NpuProbe) -> None:
    """Call records with wrong lengths, and ones that pass the end of a call or a loop by a word."""
    space = Workspace(probe)
    record = fill(space.buffer(16), 16)
    size = record.size_bytes
    for spec, lengths in ((NOP, (0, 3, 8, 260)), (record, (0, 4, size - 1, size + 4, 0xFFFC))):
        for length in lengths:
            what = f"a {Opcode(spec.opcode).name} record of length {length:,}"
            call = space.call(with_header(spec, length_bytes=length), NOP, NOP)
            space.call_gets(what, call, Status.BAD_LENGTH)
    for room in (4, size - 4):
        what = f"a record of {size} bytes, with {room} left in its"
        call = space.call(NOP, record, body_bytes=4 + room)
        space.call_gets(f"{what} call", call, Status.BAD_LENGTH)
        call = space.call(*loop(2, NOP, record, body_bytes=4 + room), NOP)
        space.call_gets(f"{what} loop", call, Status.BAD_LENGTH)
    space.accepts({"a record that ends with its loop and call": space.call(*loop(1, record))})


@case("CALL-004")
def bindings_by_position(probe: NpuProbe) -> None:
    """Fill through all eight bindings, then with others, then through those of a nested call."""
    space = Workspace(probe)
    buffers = [space.buffer(64) for _ in range(5)]
    call = space.call(*(_mark(FIRST_BINDING_HANDLE + n, n) for n in range(MAX_BINDINGS)))
    for turn in (0, 1):
        bound = tuple(buffers[(n + turn) % len(buffers)] for n in range(MAX_BINDINGS))
        effects = [_mark(buffer, n) for n, buffer in enumerate(bound)]
        space.call_gets("eight bindings", changed(call, bindings=bound), Status.OK, effects)
    first, second, third = buffers[:3]
    body = (*loop(1, _mark("binding0", 8)), copy("binding1", "binding2", 4, destination_offset=36))
    space.call(*body, offset=512)
    inner = command(
        Opcode.CALL,
        buffer="binding2",
        offset=512,
        body_bytes=records_bytes(body),
        bindings=("binding1", "binding0", third),
    )
    call = space.call(inner, _mark("binding0", 10), bindings=(first, second, space.code))
    effects = [_mark(second, 8), copy(first, third, 4, destination_offset=36), _mark(first, 10)]
    space.call_gets("a nested call that swaps two bindings", call, Status.OK, effects)


@case("CALL-004")
def bad_bindings(probe: NpuProbe) -> None:
    """Bind things that are not the context's buffers, and name bindings that do not exist."""
    space = Workspace(probe, 64)
    buffer, freed = space.buffer(64), probe.buffer(space.context, 64)
    probe.play(Free(freed))
    full = (buffer,) * MAX_BINDINGS
    call = space.call(_mark(buffer, 0))
    others: dict[str, Element] = {
        "zero": 0,
        "the share": SHARE,
        "a queue": space.queue,
        "the context": space.context,
        "an unmapped buffer": freed,
        "another context's buffer": probe.buffer(space.other_context(), 64),
        "a binding, in a descriptor": "binding0",
    }
    for what, handle in others.items():
        calls = {
            f"CALL whose first binding is {what}": changed(call, bindings=(handle,)),
            f"CALL whose last binding is {what}": changed(call, bindings=(*full[1:], handle)),
        }
        space.refuses(Status.BAD_HANDLE, calls)
    for count in (0, 1, MAX_BINDINGS - 1, MAX_BINDINGS):
        beyond = FIRST_BINDING_HANDLE + count
        inner = space.call(_mark(beyond, 0), offset=512, bindings=full[:count])
        rebinding = changed(space.call(NOP, offset=600), bindings=(beyond,))
        calls = {
            f"binding {count} of {count}": inner,
            f"binding {count} of {count}, inside a call of 8": space.call(inner, bindings=full),
            f"binding {count} of {count}, passed on": space.call(
                rebinding, offset=256, bindings=full[:count]
            ),
        }
        space.refuses(Status.BAD_HANDLE, calls)
    space.accepts({"CALL with eight bindings": space.call(NOP, bindings=(space.code, *full[1:]))})
    descriptors = {
        "FILL of a binding, in a descriptor after a call": _mark("binding1", 0),
        "COPY from a binding, in a descriptor": copy("binding1", SHARE, 4),
        "CALL of a binding, in a descriptor": command(Opcode.CALL, buffer="binding0", body_bytes=4),
    }
    space.refuses(Status.BAD_HANDLE, descriptors)


@case("CALL-005")
def stepped_loops(probe: NpuProbe) -> None:
    """Loop over stepped and plain transfers, with steps of each sign and in nested loops."""
    space = Workspace(probe)
    source, target = space.buffer(0x21000), space.buffer(512)

    def move(read: int, written: int) -> CommandSpec:
        return copy(source, target, 3, source_offset=read, destination_offset=written)

    def put(written: int) -> CommandSpec:
        return fill(target, 2, destination_offset=written)

    for turns, read_step, step in ((1, 9, 9), (5, 7, -11), (4, -3, 13), (3, 0x10001, 5), (3, 0, 4)):
        body = (_stepped(move(100, 100)), _stepped(put(300 + turns)), put(400 + turns))
        call = space.call(*loop(turns, *body, source_step=read_step, destination_step=step))
        effects = [move(100 + n * read_step, 100 + n * step) for n in range(turns)]
        effects += [*(put(300 + turns + n * step) for n in range(turns)), put(400 + turns)]
        what = f"{turns} turns with steps {read_step:,} and {step}"
        space.call_gets(what, call, Status.OK, effects)
    inner = loop(2, _stepped(move(0, 0)), source_step=5, destination_step=4)
    both_flags = flagged(CommandFlag.ASYNC | CommandFlag.STEPPED, put(200))
    call = space.call(*loop(3, *inner, both_flags, source_step=50, destination_step=20))
    effects = [move(0, 0), move(5, 4), put(200), put(220), put(240)]
    space.call_gets("stepped records in and after an inner loop", call, Status.OK, effects)


@case("CALL-005")
def steps_that_are_refused(probe: NpuProbe) -> None:
    """Step off each end of a buffer, and use STEPPED where its call has no loop."""
    space = Workspace(probe)
    buffer = space.buffer(64)
    for turns, step, first, marks in (
        (2**16 + 1, 4, 13, (13, 14, 15)),
        (2**32 - 1, -4, 1, (1, 0)),
        (3, -(2**31), 5, (5,)),
    ):
        spec = _mark(buffer, first)
        call = space.call(*loop(turns, _stepped(spec), destination_step=step))
        effects = [changed(spec, destination_offset=4 * n) for n in marks]
        what = f"{turns:,} turns that step by {step:,} out of a buffer"
        space.call_gets(what, call, Status.OUT_OF_RANGE, effects)
    stray = _stepped(_mark(buffer, 8))
    for what, records in (
        ("in no loop", (stray,)),
        ("after a loop", (*loop(2, NOP), stray)),
        ("in a call that a loop makes", loop(2, space.call(stray, offset=512))),
    ):
        space.call_gets(f"STEPPED {what}", space.call(*records), Status.BAD_ARGUMENT)


def _nest(space: Workspace, levels: Sequence[Opcode], innermost: CommandSpec) -> CommandSpec:
    records: tuple[CommandSpec, ...] = (innermost,)
    for number, opcode in enumerate(reversed(levels), 1):
        is_loop = opcode == Opcode.LOOP
        records = loop(1, *records) if is_loop else (space.call(*records, offset=160 * number),)
    return space.call(*records)


@case("CALL-006")
def deepest_nesting(probe: NpuProbe) -> None:
    """Nest calls and loops in every order to the limit and one past it, and call in a circle."""
    space = Workspace(probe)
    buffer = space.buffer(64)
    kinds = (Opcode.CALL, Opcode.LOOP)
    for number, levels in enumerate(product(kinds, repeat=MAX_DEPTH - 1)):
        spec = _mark(buffer, number)
        for more in (*((kind,) for kind in kinds), ()):
            what = " in ".join(level.name for level in (Opcode.CALL, *levels, *more)[::-1])
            status, effects = (Status.LIMIT_EXCEEDED, []) if more else (Status.OK, [spec])
            space.call_gets(what, _nest(space, (*levels, *more), spec), status, effects)
    siblings = (*loop(1, NOP), space.call(NOP, offset=900)) * (MAX_DEPTH + 1)
    space.accepts({"calls and loops one after another": space.call(*siblings)})
    circle = command(Opcode.CALL, buffer=space.code, body_bytes=siblings[-1].size_bytes)
    done = space.gets("a call of itself", space.call(circle), Status.LIMIT_EXCEEDED)
    space.check_records("a call of itself", done, MAX_DEPTH)


@case("CALL-006")
def most_records(probe: NpuProbe) -> None:
    """Call exactly the most records, then one more."""
    space = Workspace(probe)
    buffer = space.buffer(64)
    width = 151
    turns, rest = divmod(MAX_RECORDS - 2, width)
    padding = (*loop(turns, *(NOP,) * width), *(NOP,) * rest)
    for what, last, more, status in (
        ("MAX_RECORDS records", _mark(buffer, 0), (), Status.OK),
        ("one record more", _mark(buffer, 1), (_mark(buffer, 2),), Status.LIMIT_EXCEEDED),
    ):
        name = space.submit(space.call(*padding, last, *more))
        probe.play(Wait(name, MAX_RECORDS * _PATIENCE_PER_RECORD_CYCLES, required=False))
        if probe.session.commands[name].submission.result is None:
            probe.skip("the device reads records too slowly to reach MAX_RECORDS")
        space.check_records(what, space.finished(what, name, status), MAX_RECORDS)
        space.model(last)
        space.check_memory(what)


@case("CALL-009")
def refused_calls(probe: NpuProbe) -> None:
    """Break each rule for a CALL, in a descriptor and as a record, and just meet each."""
    space = Workspace(probe)
    spec = fill(space.buffer(16), 16)
    size = spec.size_bytes
    call = space.call(spec, offset=CODE_BYTES - size, body_bytes=size)
    data = space.buffer(size)
    full = (data,) * MAX_BINDINGS
    for what, wrong, status in (
        ("no body", changed(call, body_bytes=0), Status.BAD_ARGUMENT),
        *(
            (f"{n:,} bindings", changed(call, bindings=full, binding_count=n), Status.BAD_ARGUMENT)
            for n in (MAX_BINDINGS + 1, 256 + MAX_BINDINGS, 2**32 - 1)
        ),
        ("no EXECUTE", changed(call, buffer=data, offset=0), Status.NO_PERMISSION),
        *((f"offset {n}", changed(call, offset=n), Status.MISALIGNED) for n in (513, 514)),
        *((f"{n} bytes", changed(call, body_bytes=n), Status.MISALIGNED) for n in (5, 6)),
        ("a word past the end", changed(call, body_bytes=size + 4), Status.OUT_OF_RANGE),
        ("an offset at the end", changed(call, offset=CODE_BYTES), Status.OUT_OF_RANGE),
        ("an offset that wraps", changed(call, offset=2**32 - 4), Status.OUT_OF_RANGE),
        ("a length that wraps", changed(call, body_bytes=2**32 - 4), Status.OUT_OF_RANGE),
    ):
        calls = {f"CALL with {what}": wrong, f"a CALL record with {what}": space.call(wrong)}
        space.refuses(status, calls)
    open_to_all = probe.buffer(space.context, bytes(4), ~Permission(0))
    probe.play(WriteCommands(open_to_all, (NOP,)))
    allowed = {
        "CALL that ends with its buffer, with eight bindings": changed(call, bindings=full),
        "CALL of a buffer with every permission": command(Opcode.CALL, buffer=open_to_all),
    }
    space.accepts(allowed)


@case("CALL-009")
def refused_loops(probe: NpuProbe) -> None:
    """Break each rule for a LOOP, and end one with the call and with the loop that hold it."""
    space = Workspace(probe)
    spec = fill(space.buffer(16), 16)
    size = spec.size_bytes
    too_long = loop(1, spec, body_bytes=size + 4)
    for what, records, status in (
        ("no body", loop(1, spec, body_bytes=0), Status.BAD_ARGUMENT),
        ("no iterations", loop(0, spec), Status.BAD_ARGUMENT),
        *((f"{n} bytes", loop(1, spec, body_bytes=n), Status.MISALIGNED) for n in (5, 6)),
        ("a word past its call", too_long, Status.OUT_OF_RANGE),
        ("a word past its outer loop", (*loop(1, *too_long), NOP), Status.OUT_OF_RANGE),
        ("a length that wraps", loop(1, spec, body_bytes=2**32 - 4), Status.OUT_OF_RANGE),
    ):
        space.call_gets(f"LOOP with {what}", space.call(*records), status)
    space.accepts({"LOOP that ends with all that hold it": space.call(*loop(1, *loop(1, spec)))})
