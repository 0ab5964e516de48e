"""TOKEN: signals, waits, and the requests that read and destroy a token."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.reference.tokens import after_signal
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.fields import name_of
from ringcheck.targets.npu.steps.objects import Free
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workloads import expect_working, fill, make_app, start_transfer
from ringcheck.targets.npu.stimuli.workspace import Workspace, copy, flagged, slow_fill
from ringcheck_protocol.commands import CommandFlag, Counter, Opcode
from ringcheck_protocol.constants import (
    MAX_DEADLINE_CYCLES,
    RESPONSE_CYCLES,
    STALL_CYCLES,
    Feature,
    Status,
)
from ringcheck_protocol.control import WaitReason
from ringcheck_protocol.mailbox import RequestCode

_HALF, _LAST = 2**31, 2**32 - 1
_SETTLING_CYCLES = 50_000
_SLOW_BYTES = 32768


def _signal(token: str, value: int) -> CommandSpec:
    return command(Opcode.TOKEN_SIGNAL, token=token, value=value)


def _read(probe: NpuProbe, token: str) -> int:
    return probe.request(RequestCode.READ_TOKEN, Status.OK, handle=token).value


def _submit_wait(probe: NpuProbe, queue: str, token: str, value: int) -> str:
    """With a deadline, so that it outlasts a quiet context."""
    wait = command(Opcode.TOKEN_WAIT, token=token, value=value)
    return probe.submit(queue, wait, deadline_cycles=MAX_DEADLINE_CYCLES)


def _begin_wait(probe: NpuProbe, queue: str, token: str, value: int) -> str:
    """It returns once the device must have accepted the wait."""
    # The status page may still show the queue's last wait, until this marker is through.
    probe.expect(queue, NOP, Status.OK)
    probe.run_until(lambda: not probe.queue_status(queue).wait_reason, RESPONSE_CYCLES)
    name = _submit_wait(probe, queue, token, value)
    probe.run_until(
        lambda: probe.completion(name) or probe.queue_status(queue).wait_reason == WaitReason.TOKEN,
        2 * RESPONSE_CYCLES,
    )
    return name


def _check_still_waiting(space: Workspace, what: str, name: str) -> None:
    space.gets("a marker beside a waiting queue", NOP, Status.OK)
    space.probe.run(_SETTLING_CYCLES)
    if completion := space.probe.completion(name):
        observed = name_of(Status, completion.status)
        space.probe.fail(f"{space.label(what, name)}: still waiting", observed)


def _check_signals(space: Workspace, value: int, *signalled: int) -> None:
    probe = space.probe
    token, bystander = probe.token(space.context, value), probe.token(space.context, 77)
    for point in signalled:
        what = f"a signal of {point:#x} to a token at {value:#x}"
        space.gets(what, _signal(token, point), Status.OK)
        value = after_signal(value, point)
        probe.equal(f"the token after {what}", hex(_read(probe, token)), hex(value))
    probe.equal("another token", _read(probe, bystander), 77)


def _check_wait(space: Workspace, waiter: str, value: int, point: int, *signalled: int) -> None:
    """Only the last signal satisfies the wait. With none, the token's first value does."""
    probe = space.probe
    token = probe.token(space.context, value)
    name = _begin_wait(probe, waiter, token, point)
    for next_value in signalled:
        _check_still_waiting(space, f"a wait for {point:#x} on a token at {value:#x}", name)
        space.gets(f"a signal of {next_value:#x}", _signal(token, next_value), Status.OK)
        value = next_value
    space.finished(f"a wait for {point:#x} on a token at {value:#x}", name)
    probe.play(Free(token))


@case("TOKEN-001")
def signals_forward_and_back(probe: NpuProbe) -> None:
    """Signal a token's own value, the ones on each side of it, and some far from it."""
    _check_signals(Workspace(probe), 100, 100, 101, 100, 0, 0x1_0000, 0xFFFF, 0x7000_0000, 102)


@case("TOKEN-002")
def waits_around_the_value(probe: NpuProbe) -> None:
    """Wait for values that a token has passed, is at, and is then signalled up to or past."""
    space = Workspace(probe)
    waiter = probe.queue(space.context)
    _check_wait(space, waiter, 10, 9)
    _check_wait(space, waiter, 10, 10)
    _check_wait(space, waiter, 10, 12, 11, 12)
    _check_wait(space, waiter, 10, 0x1_000A, 0x2_0000)


@case("TOKEN-002")
def effects_before_the_signal(probe: NpuProbe) -> None:
    """Queue a copy behind a wait, while another queue slowly fills its source and then signals."""
    space = Workspace(probe)
    waiter, token = probe.queue(space.context), probe.token(space.context)
    source, destination = space.buffer(_SLOW_BYTES), space.buffer(16)
    write = slow_fill(source, _SLOW_BYTES)
    read = copy(source, destination, 16, source_offset=_SLOW_BYTES - 16)
    wait, copied = _submit_wait(probe, waiter, token, 1), probe.submit(waiter, read)
    space.submit(write)
    space.gets("the signal", _signal(token, 1), Status.OK)
    space.finished("the wait", wait)
    space.finished("the COPY after the wait", copied)
    space.model(write, read)
    space.check_memory("a COPY behind a wait for a FILL")


@case("TOKEN-003")
def many_waiters(probe: NpuProbe) -> None:
    """Let all queues but one wait on a token, work on that one, and signal in two stages."""
    space = Workspace(probe)
    token, buffer = probe.token(space.context), space.buffer(64)
    queues = [probe.queue(space.context) for _ in range(probe.capabilities.max_queues - 1)]
    points = [(2, 3, 1)[number % 3] for number in range(len(queues))]
    waits = {_begin_wait(probe, q, token, n): n for q, n in zip(queues, points, strict=True)}
    space.runs({"COPY while the other queues wait": copy(buffer, buffer, 8, source_offset=8)})
    for value in (2, 3):
        space.gets(f"a signal of {value}", _signal(token, value), Status.OK)
        for name, point in waits.items():
            what = f"a wait for {point}, after a signal of {value}"
            if point <= value:
                space.finished(what, name)
            else:
                _check_still_waiting(space, what, name)


@case("TOKEN-004")
def signals_across_the_wrap(probe: NpuProbe) -> None:
    """Signal across 2^32 and 2^31 in both directions, and half a lap ahead and just less."""
    across = (_LAST, 0, _LAST, 1, _HALF + 1, _HALF, _HALF - 1, 0, _LAST, _HALF - 2)
    _check_signals(Workspace(probe), _LAST - 1, *across)


@case("TOKEN-004")
def waits_across_the_wrap(probe: NpuProbe) -> None:
    """Wait across 2^32 and 2^31 in both directions, and half a lap behind and just less."""
    space = Workspace(probe)
    waiter = probe.queue(space.context)
    _check_wait(space, waiter, _LAST - 1, 0, _LAST, 0)
    _check_wait(space, waiter, 1, _LAST)
    _check_wait(space, waiter, _HALF - 1, _HALF, _HALF)
    _check_wait(space, waiter, _HALF, _HALF - 1)
    _check_wait(space, waiter, _HALF + 4, 5)
    _check_wait(space, waiter, _HALF + 5, 5, _HALF + 6, 5)


@case("TOKEN-005")
def reading_tokens(probe: NpuProbe) -> None:
    """Make four tokens, and read each twice before and after a signal to one of them."""
    space = Workspace(probe)
    values = {probe.token(space.context, n): n for n in (0, 0x1234_5678, _HALF, _LAST)}
    for moment in ("when new", "when read again", "after a signal to the first"):
        if "signal" in moment:
            first = next(iter(values))
            space.gets("a signal", _signal(first, 9), Status.OK)
            values[first] = 9
        for token, value in values.items():
            probe.equal(f"{token} {moment}", hex(_read(probe, token)), hex(value))


@case("TOKEN-006")
def destroying_an_awaited_token(probe: NpuProbe) -> None:
    """Destroy a token during a wait on it and after the wait, and another token meanwhile."""
    space, destroy = Workspace(probe), RequestCode.DESTROY_TOKEN
    waiter = probe.queue(space.context)
    token, other = probe.token(space.context), probe.token(space.context)
    name = _begin_wait(probe, waiter, token, 1)
    probe.request(destroy, Status.BUSY, "DESTROY_TOKEN during a wait", handle=token)
    probe.request(destroy, Status.OK, "DESTROY_TOKEN of another token", handle=other)
    space.gets("a signal after the refused DESTROY_TOKEN", _signal(token, 1), Status.OK)
    space.finished("the wait", name)
    probe.request(destroy, Status.OK, "DESTROY_TOKEN after the wait", handle=token)


@case("TOKEN-006")
def destroying_tokens_beside_other_work(probe: NpuProbe) -> None:
    """Destroy the first tokens that were created, during a long fill that names none."""
    space = Workspace(probe)
    tokens = [probe.token(space.context) for _ in range(4)]
    start_transfer(probe, space.queue, slow_fill(space.buffer(_SLOW_BYTES), _SLOW_BYTES))
    for token in tokens:
        what = "DESTROY_TOKEN of an unused token"
        probe.request(RequestCode.DESTROY_TOKEN, Status.OK, what, handle=token)


def _destroy_under_record(space: Workspace, slow: CommandSpec, opcode: Opcode) -> None:
    probe = space.probe
    token = probe.token(space.context)
    name = space.submit(space.call(slow, command(opcode, token=token)))
    probe.run_until(
        lambda: probe.completion(name) or probe.queue_status(space.queue).opcode == opcode,
        RESPONSE_CYCLES,
    )
    reply = probe.send(SendRequest(RequestCode.DESTROY_TOKEN, {"handle": token}))
    # A device may not have accepted the record yet, or may have ended it already.
    if reply.status == Status.BUSY:
        space.finished(f"a {opcode.name} record, for which DESTROY_TOKEN got BUSY", name)
    elif probe.busy_engines("dma"):
        what = f"a {opcode.name} record, whose token was destroyed before it could end"
        space.finished(what, name, Status.BAD_HANDLE)
    probe.wait(name)


@case("TOKEN-006", features=Feature.COMMAND_BUFFERS)
def destroying_under_a_pending_record(probe: NpuProbe) -> None:
    """Destroy a token while a signal record, then a wait record, stands behind a slow job."""
    space = Workspace(probe)
    slow = flagged(CommandFlag.ASYNC, slow_fill(space.buffer(_SLOW_BYTES), _SLOW_BYTES))
    for opcode in (Opcode.TOKEN_SIGNAL, Opcode.TOKEN_WAIT):
        _destroy_under_record(space, slow, opcode)


@case("TOKEN-004")
def other_work_beside_high_tokens(probe: NpuProbe) -> None:
    """Give tokens a value that has not reached zero, then use commands that name no token."""
    app = make_app(probe)
    for _ in range(min(probe.capabilities.max_tokens, 32)):
        probe.token(app.context, 0xC000_0000)
    specs = [NOP, command(Opcode.BARRIER), fill(app.buffer, 0)]
    if probe.offers(Feature.COUNTERS):
        specs += [command(Opcode.READ_COUNTER, counter=each) for each in Counter]
    for spec in specs:
        probe.expect(app.queue, spec, Status.OK)
    probe.run(2 * STALL_CYCLES)
    expect_working(probe, app)
