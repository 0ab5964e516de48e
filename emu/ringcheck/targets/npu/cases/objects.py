"""OBJ: handles, shares of tensor TCM, and how many objects can exist."""

from itertools import pairwise

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot, SendRequest
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.objects import Free
from ringcheck.targets.npu.stimuli.probe import NpuProbe, command
from ringcheck.targets.npu.stimuli.workloads import (
    buffer_fields,
    expect_working,
    fill,
    make_app,
    queue_fields,
)
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import TENSOR_SHARE_ALIGNMENT, Feature, Status
from ringcheck_protocol.mailbox import RequestCode as Code
from ringcheck_protocol.registers import ChipInfoRegisters

_DESTROYERS = {
    Code.CREATE_CONTEXT: Code.DESTROY_CONTEXT,
    Code.MAP_BUFFER: Code.UNMAP_BUFFER,
    Code.CREATE_QUEUE: Code.DESTROY_QUEUE,
    Code.CREATE_TOKEN: Code.DESTROY_TOKEN,
}


def _limits(probe: NpuProbe) -> dict[Code, int]:
    offered = probe.capabilities
    limits = {
        Code.CREATE_CONTEXT: offered.max_contexts,
        Code.MAP_BUFFER: offered.max_buffers,
        Code.CREATE_QUEUE: offered.max_queues,
    }
    if probe.offers(Feature.TOKENS):
        limits[Code.CREATE_TOKEN] = offered.max_tokens
    return limits


def _fields(probe: NpuProbe, code: Code, context: Value, number: int) -> dict[str, Value]:
    if code is Code.CREATE_CONTEXT:
        return {"context_id": number + 1}
    if code is Code.MAP_BUFFER:
        return buffer_fields(probe, context, number)
    if code is Code.CREATE_QUEUE:
        return queue_fields(probe, context, number)
    return {"context": context}


def _create(probe: NpuProbe, code: Code, context: Value, number: int, undo: bool = False) -> int:
    reply = probe.send(SendRequest(code, _fields(probe, code, context, number), undo=undo))
    probe.equal(f"{code.name} number {number + 1}", reply.status, Status.OK)
    return reply.handle


def _create_all(probe: NpuProbe) -> dict[Code, list[int]]:
    """As many of each kind as are offered. The first context owns all the rest."""
    made: dict[Code, list[int]] = {}
    for code, limit in _limits(probe).items():
        owner = made[Code.CREATE_CONTEXT][0] if made else 0
        made[code] = [_create(probe, code, owner, number) for number in range(limit)]
    return made


@case("OBJ-001")
def handles_are_distinct(probe: NpuProbe) -> None:
    """Create as many objects of every kind as are offered, in epoch 65,535."""
    probe.play(Boot(epoch=0xFFFF))
    seen: set[int] = set()
    for code, handles in _create_all(probe).items():
        for handle in handles:
            probe.equal(f"the epoch of a handle from {code.name}", handle >> 16, 0xFFFF)
            probe.check(handle not in seen, f"a new handle from {code.name}", f"{handle:#x} again")
            seen.add(handle)


@case("OBJ-001")
def handles_follow_the_epoch(probe: NpuProbe) -> None:
    """Create an object of each kind after a warm reset."""
    probe.reset()
    context = probe.context()
    for code in _limits(probe):
        handle = _create(probe, code, context, 1)
        probe.equal(f"the epoch of a handle from {code.name}", handle >> 16, probe.status().epoch)


def _bad_handles(
    probe: NpuProbe, context: str, live: dict[Code, int], kind: Code
) -> dict[str, int]:
    """Handles that name no live object of this kind, each under a description."""
    destroyed = _create(probe, kind, context, 1, undo=True)
    unissued = next(h for h in range(destroyed | 0xFFFF, 0, -1) if h not in live.values())
    bad = {f"a handle from {code.name}": h for code, h in live.items() if code is not kind}
    bad |= {"a destroyed handle": destroyed, "an unissued handle": unissued, "handle 0": 0}
    if live[kind] & 0xFFFF != 1:
        bad["a live handle with epoch 0"] = live[kind] & 0xFFFF
    return bad


@case("OBJ-002")
def bad_handles_in_requests(probe: NpuProbe) -> None:
    """Give each request handles that are destroyed, unissued, special or of another kind."""
    context = probe.context()
    live = {Code.CREATE_CONTEXT: probe.handle(context)}
    live |= {code: _create(probe, code, context, 0) for code in _limits(probe) if code not in live}
    others = {Code.CREATE_QUEUE: [Code.RESET_QUEUE], Code.CREATE_TOKEN: [Code.READ_TOKEN]}
    for kind in live:
        bad = _bad_handles(probe, context, live, kind) | {"TENSOR_HANDLE": 1, "a binding": 0x100}
        for what, handle in bad.items():
            for code in (_DESTROYERS[kind], *others.get(kind, ())):
                probe.request(code, Status.BAD_HANDLE, f"{code.name} of {what}", handle=handle)
            for code in list(live)[1:] if kind is Code.CREATE_CONTEXT else ():
                reply = probe.send(SendRequest(code, _fields(probe, code, handle, 1)))
                probe.equal(f"{code.name} for {what}", reply.status, Status.BAD_HANDLE)


@case("OBJ-002")
def bad_handles_in_commands(probe: NpuProbe) -> None:
    """Give commands handles that are destroyed, unissued or of another kind."""
    app = make_app(probe, 256)
    names = [app.context, app.buffer, app.queue]
    names += [probe.token(app.context)] if probe.offers(Feature.TOKENS) else []
    live = {code: probe.handle(name) for code, name in zip(_limits(probe), names, strict=True)}
    for what, handle in _bad_handles(probe, app.context, live, Code.MAP_BUFFER).items():
        copy = command(Opcode.COPY, source=handle, destination="tensor", row_bytes=1)
        probe.expect(app.queue, copy, Status.BAD_HANDLE, f"COPY from {what}")
        probe.expect(app.queue, fill(handle, 0, 1), Status.BAD_HANDLE, f"FILL of {what}")
    for feature, kind, opcode, field in (
        (Feature.TOKENS, Code.CREATE_TOKEN, Opcode.TOKEN_SIGNAL, "token"),
        (Feature.CANCEL, Code.CREATE_QUEUE, Opcode.CANCEL, "queue"),
    ):
        if probe.offers(feature):
            bad = _bad_handles(probe, app.context, live, kind) | {"TENSOR_HANDLE": 1}
            for what, handle in bad.items():
                spec = CommandSpec(opcode, {field: handle})
                probe.expect(app.queue, spec, Status.BAD_HANDLE, f"{opcode.name} of {what}")
    probe.expect(app.queue, fill("tensor", 0), Status.OK, "FILL of TENSOR_HANDLE")


@case("OBJ-003")
def handles_are_not_reused_soon(probe: NpuProbe) -> None:
    """Create and destroy an object of each kind 256 times."""
    context = probe.context()
    issued: dict[int, int] = {}
    creations = (code for code in _limits(probe) for _ in range(256))
    for number, code in enumerate(creations):
        handle = _create(probe, code, context, 1, undo=True)
        gap = number - issued.get(handle, -256)
        expected = f"{code.name}: a handle that none of the last 255 creations had"
        probe.check(gap > 255, expected, f"{handle:#x}, as {gap} creations ago")
        issued[handle] = number


@case("OBJ-004")
def objects_of_another_context(probe: NpuProbe) -> None:
    """Name another context's buffer, token, queue and command buffer in commands."""
    own, other = make_app(probe), make_app(probe)
    before = probe.read(other.buffer), probe.read(own.buffer)
    specs = [
        fill(other.buffer, 0),
        command(Opcode.COPY, source=other.buffer, destination=own.buffer, row_bytes=8),
        command(Opcode.COPY, source=own.buffer, destination=other.buffer, row_bytes=8),
    ]
    if probe.offers(Feature.TOKENS):
        token = probe.token(other.context)
        specs += [command(code, token=token) for code in (Opcode.TOKEN_WAIT, Opcode.TOKEN_SIGNAL)]
    if probe.offers(Feature.CANCEL):
        specs.append(command(Opcode.CANCEL, queue=other.queue))
    if probe.offers(Feature.COMMAND_BUFFERS):
        harmless = probe.command_buffer(own.context, command(Opcode.NOP))
        specs += [
            command(Opcode.CALL, buffer=probe.command_buffer(other.context, command(Opcode.NOP))),
            command(Opcode.CALL, buffer=probe.command_buffer(own.context, specs[0])),
            command(Opcode.CALL, buffer=harmless, bindings=(other.buffer,)),
        ]
    for spec in specs:
        probe.expect(own.queue, spec, Status.BAD_HANDLE)
    probe.expect_data(other.buffer, before[0])
    probe.expect_data(own.buffer, before[1])
    expect_working(probe, other)


def _expect_shares_apart(probe: NpuProbe, shares: list[range]) -> None:
    base = probe.raw.chip_info(ChipInfoRegisters.TENSOR_BASE)
    end = base + probe.capabilities.tensor_bytes
    for share in shares:
        probe.check(
            base <= share.start and share.stop <= end and not share.start % TENSOR_SHARE_ALIGNMENT,
            f"an aligned share within {base:#x} to {end:#x}",
            f"{share.start:#x} to {share.stop:#x}",
        )
    for low, high in pairwise(sorted(shares, key=lambda share: share.start)):
        observed = f"one ends at {low.stop:#x}, and the next starts at {high.start:#x}"
        probe.check(low.stop <= high.start, "shares that do not overlap", observed)


@case("OBJ-005")
def shares_lie_apart(probe: NpuProbe) -> None:
    """Create an empty share and the largest, then replace shares of many sizes in turn."""
    offered = probe.capabilities
    empty = probe.send(SendRequest(Code.CREATE_CONTEXT, {"context_id": 1}, undo=True))
    probe.equal("the address of an empty share", empty.value, 0)
    all_bytes = offered.tensor_bytes // 64 * 64
    whole = probe.request(Code.CREATE_CONTEXT, Status.OK, context_id=1, tensor_bytes=all_bytes)
    _expect_shares_apart(probe, [range(whole.value, whole.value + all_bytes)])
    probe.request(Code.DESTROY_CONTEXT, Status.OK, handle=whole.handle)
    live: dict[int, tuple[int, range]] = {}
    for turn, units in enumerate((1, 3, 2, 5, 2, 1, 4, 7, 1, 3, 6, 2)):
        context_id, size_bytes = turn % min(offered.max_contexts, 4) + 1, 64 * units
        if context_id in live:
            probe.request(Code.DESTROY_CONTEXT, Status.OK, handle=live[context_id][0])
        reply = probe.request(
            Code.CREATE_CONTEXT, Status.OK, context_id=context_id, tensor_bytes=size_bytes
        )
        live[context_id] = reply.handle, range(reply.value, reply.value + size_bytes)
        _expect_shares_apart(probe, [share for _, share in live.values()])


def _expect_clean_share(probe: NpuProbe, context: str, queue: str, size_bytes: int) -> None:
    out = probe.buffer(context, b"\xff" * size_bytes)
    copy = command(Opcode.COPY, source="tensor", destination=out, row_bytes=size_bytes)
    probe.expect(queue, copy, Status.OK)
    probe.expect_data(out, bytes(size_bytes))


@case("OBJ-006")
def shares_start_clean(probe: NpuProbe) -> None:
    """Fill all of tensor TCM, and read new shares after DESTROY_CONTEXT and a warm reset."""
    size_bytes = probe.capabilities.tensor_bytes // 64 * 64
    first = make_app(probe, size_bytes)
    probe.expect(first.queue, fill("tensor", 0xA5, size_bytes), Status.OK)
    probe.play(Free(first.context))
    second = make_app(probe, size_bytes)
    _expect_clean_share(probe, second.context, second.queue, size_bytes)
    probe.expect(second.queue, fill("tensor", 0x5A, size_bytes), Status.OK)
    probe.reset()
    _expect_clean_share(probe, second.context, second.queue, size_bytes)


@case("OBJ-007")
def destroying_a_context_frees_all(probe: NpuProbe) -> None:
    """Destroy a context that owns every object on offer, then create as many again."""
    made = _create_all(probe)
    contexts = made.pop(Code.CREATE_CONTEXT)
    probe.request(Code.DESTROY_CONTEXT, Status.OK, handle=contexts[0])
    for code, handles in made.items():
        for handle in (handles[0], handles[-1]):
            what = f"{_DESTROYERS[code].name} after DESTROY_CONTEXT"
            probe.request(_DESTROYERS[code], Status.BAD_HANDLE, what, handle=handle)
        for number in range(len(handles)):
            _create(probe, code, contexts[1], number)
    _create(probe, Code.CREATE_CONTEXT, 0, 0)


@case("OBJ-009")
def every_object_on_offer(probe: NpuProbe) -> None:
    """Create all the objects on offer, then one more, and again after destroying one."""
    made = _create_all(probe)
    first, second = made[Code.CREATE_CONTEXT][:2]
    for code in (Code.MAP_BUFFER, Code.CREATE_TOKEN):
        if code in made:
            reply = probe.send(SendRequest(code, _fields(probe, code, first, 0)))
            probe.equal(f"{code.name} past the capabilities", reply.status, Status.NO_RESOURCES)
    for code, handles in reversed(made.items()):
        for number in (len(handles) - 1, len(handles) // 2)[: len(handles) - 1]:
            probe.request(_DESTROYERS[code], Status.OK, handle=handles[number])
            _create(probe, code, second, number)


@case("OBJ-009")
def each_kind_alone_runs_out(probe: NpuProbe) -> None:
    """With no object of another kind but a context, create one buffer or token too many."""
    for code, limit in _limits(probe).items():
        if code in (Code.MAP_BUFFER, Code.CREATE_TOKEN):
            context = _create(probe, Code.CREATE_CONTEXT, 0, 0)
            for number in range(limit):
                _create(probe, code, context, number)
            reply = probe.send(SendRequest(code, _fields(probe, code, context, 0)))
            probe.equal(f"{code.name} past the capabilities", reply.status, Status.NO_RESOURCES)
            probe.request(Code.DESTROY_CONTEXT, Status.OK, handle=context)
