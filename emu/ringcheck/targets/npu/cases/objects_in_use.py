"""OBJ: letting go of buffers, queues and contexts while commands use them."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workloads import (
    App,
    completion_ring,
    expect_working,
    fail_a_fill,
    fill,
    let_settle,
    make_app,
    require_unfinished,
    slow_buffer,
    slow_fill,
    start_transfer,
    start_wait,
)
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature, Status
from ringcheck_protocol.control import QueueState
from ringcheck_protocol.mailbox import RequestCode as Code


def _drop_running_work(probe: NpuProbe, app: App, code: Code, name: str) -> str:
    """Send the request during a long fill with a command behind it. Returns the fill's buffer."""
    bystander, buffer = make_app(probe), slow_buffer(probe, app.context)
    start_transfer(probe, app.queue, slow_fill(buffer))
    probe.submit(app.queue, fill(app.buffer, 0))
    probe.request(code, Status.OK, handle=name)
    probe.equal(f"busy channels at the reply to {code.name}", len(probe.busy_engines("dma")), 0)
    ring, data = completion_ring(probe, app.queue), probe.read(app.buffer)
    written_bytes = probe.read(buffer).count(0x5A)
    probe.run(2 * RESPONSE_CYCLES)
    expect_working(probe, bystander)
    probe.equal("the completion ring after the reply", completion_ring(probe, app.queue), ring)
    probe.equal("bytes that the dropped fill wrote", probe.read(buffer).count(0x5A), written_bytes)
    probe.expect_data(app.buffer, data)
    return buffer


@case("OBJ-007")
def destroy_a_busy_context(probe: NpuProbe) -> None:
    """Destroy a context with a share during its long transfer, then ask for its ID and share."""
    size_bytes = probe.capabilities.tensor_bytes // 64 * 64
    app = make_app(probe, size_bytes)
    _drop_running_work(probe, app, Code.DESTROY_CONTEXT, app.context)
    probe.equal("the state of its queue", probe.queue_status(app.queue).state, QueueState.UNUSED)
    probe.request(Code.CREATE_CONTEXT, Status.OK, context_id=1, tensor_bytes=size_bytes)


def _slow_copy(source: str, destination: str) -> CommandSpec:
    fields = {k: v for k, v in slow_fill(destination).fields.items() if k != "pattern"}
    return CommandSpec(Opcode.COPY, fields | {"source": source})


def _expect_pinned(probe: NpuProbe, user: str, buffers: dict[str, str]) -> None:
    for what, buffer in buffers.items():
        reply = probe.send(SendRequest(Code.UNMAP_BUFFER, {"handle": buffer}))
        if reply.status != Status.BUSY:
            require_unfinished(probe, user)
        probe.equal(f"UNMAP_BUFFER of {what} in use", reply.status, Status.BUSY)


def _expect_unpinned(probe: NpuProbe, buffers: dict[str, str]) -> None:
    for what, buffer in buffers.items():
        probe.request(Code.UNMAP_BUFFER, Status.OK, f"UNMAP_BUFFER of {what}", handle=buffer)


@case("OBJ-008")
def pinned_by_a_copy(probe: NpuProbe) -> None:
    """Unmap the buffers of a long copy, and of a command behind it, during the copy and after."""
    app = make_app(probe)
    source, destination = probe.buffer(app.context, 1), slow_buffer(probe, app.context)
    copy = start_transfer(probe, app.queue, _slow_copy(source, destination))
    probe.submit(app.queue, fill(app.buffer, 0))
    buffers = {"a source": source, "a destination": destination}
    _expect_pinned(probe, copy, buffers)
    reply = probe.send(SendRequest(Code.UNMAP_BUFFER, {"handle": app.buffer}))
    require_unfinished(probe, copy)
    probe.equal("UNMAP_BUFFER of a buffer of a command not started", reply.status, Status.OK)
    probe.finished(copy, Status.OK)
    _expect_unpinned(probe, buffers)


@case("OBJ-008")
def each_buffer_is_pinned(probe: NpuProbe) -> None:
    """Map as many buffers as the device offers, up to 64, and unmap each during a copy from it."""
    app = make_app(probe)
    destination = slow_buffer(probe, app.context)
    count = min(probe.capabilities.max_buffers, 64) - 2
    for number, source in enumerate([probe.buffer(app.context, 1) for _ in range(count)], 3):
        copy = start_transfer(probe, app.queue, _slow_copy(source, destination))
        _expect_pinned(probe, copy, {f"buffer number {number}": source})
        probe.play(RestartQueue(app.queue))


@case("OBJ-008", features=Feature.COMMAND_BUFFERS)
def pinned_by_a_call(probe: NpuProbe) -> None:
    """Unmap the command buffers, a binding and a destination of nested calls, during and after."""
    app = make_app(probe)
    destination = slow_buffer(probe, app.context)
    inner = probe.command_buffer(app.context, slow_fill(destination))
    outer = probe.command_buffer(app.context, command(Opcode.CALL, buffer=inner, body_bytes=32))
    spec = command(Opcode.CALL, buffer=outer, bindings=(app.buffer,))
    call = start_transfer(probe, app.queue, spec)
    buffers = {
        "a command buffer": outer,
        "a nested command buffer": inner,
        "an unused binding": app.buffer,
        "a record's destination": destination,
    }
    _expect_pinned(probe, call, buffers)
    probe.finished(call, Status.OK)
    _expect_unpinned(probe, buffers)


@case("OBJ-008")
def unpinned_after_failure(probe: NpuProbe) -> None:
    """Unmap the buffers of a refused copy and of a fill whose job failed."""
    app = make_app(probe)
    source = probe.buffer(app.context, 8)
    copy = command(Opcode.COPY, source=source, destination=app.buffer, row_bytes=9)
    probe.expect(app.queue, copy, Status.OUT_OF_RANGE)
    _expect_unpinned(probe, {"a refused copy's source": source})
    fail_a_fill(probe, app)
    _expect_unpinned(probe, {"a failed fill's destination": app.buffer})


@case("OBJ-010")
def destroy_a_busy_queue(probe: NpuProbe) -> None:
    """Destroy a queue during a long transfer, with a command behind it."""
    app = make_app(probe)
    buffer = _drop_running_work(probe, app, Code.DESTROY_QUEUE, app.queue)
    _expect_unpinned(probe, {"a dropped fill's destination": buffer})


@case("OBJ-010")
def reset_a_busy_queue(probe: NpuProbe) -> None:
    """Reset a queue during a long transfer, with a command behind it."""
    app = make_app(probe)
    buffer = _drop_running_work(probe, app, Code.RESET_QUEUE, app.queue)
    _expect_unpinned(probe, {"a dropped fill's destination": buffer})


@case("OBJ-010")
def reset_a_hung_queue(probe: NpuProbe) -> None:
    """Reset a queue whose job hangs."""
    app = make_app(probe)
    probe.submit_faulty(app.queue, fill(app.buffer, 0), "hang")
    probe.play(RestartQueue(app.queue))
    probe.equal("busy channels at the reply to RESET_QUEUE", len(probe.busy_engines("dma")), 0)
    expect_working(probe, app)


@case("OBJ-010", features=Feature.TOKENS)
def destroy_a_waiting_queue(probe: NpuProbe) -> None:
    """Destroy a queue that waits on a token, then signal the token."""
    app = make_app(probe)
    waiter, token = probe.queue(app.context), probe.token(app.context)
    start_wait(probe, waiter, token)
    probe.request(Code.DESTROY_QUEUE, Status.OK, handle=waiter)
    ring = completion_ring(probe, waiter)
    probe.expect(app.queue, command(Opcode.TOKEN_SIGNAL, token=token, value=1), Status.OK)
    let_settle(probe, app.queue)
    probe.equal("the completion ring after the reply", completion_ring(probe, waiter), ring)


@case("OBJ-011")
def reset_makes_a_queue_new(probe: NpuProbe) -> None:
    """Reset a used queue, and then a quarantined one, as its generation wraps."""
    app = make_app(probe, entries=2, first_sequence=0xFFFD, generation=0xFFFE)
    for generation in (0xFFFF, 1, 2):
        for _ in range(3):
            probe.expect(app.queue, NOP, Status.OK)
        if generation == 1:
            probe.doorbell(app.queue, sequence_offset=-1)
            probe.run(RESPONSE_CYCLES)
        probe.play(RestartQueue(app.queue))
        probe.equal("the value of RESET_QUEUE", probe.raw.reply().value, generation)
        probe.equal("the queue's state", probe.queue_status(app.queue).state, QueueState.ACTIVE)
        first = probe.expect(app.queue, NOP, Status.OK)
        probe.equal("the first sequence number after RESET_QUEUE", first.sequence, 0xFFFD)
    probe.request(Code.DESTROY_QUEUE, Status.OK, handle=app.queue)
