"""EPOCH: nothing of an earlier epoch counts in a later one."""

from ringcheck.conformance.case import case
from ringcheck.scenario import Trigger
from ringcheck.targets.npu.steps.device import Boot, SendRequest
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workloads import (
    SHARE_BYTES,
    SOFTMAX,
    App,
    buffer_fields,
    completion_ring,
    expect_working,
    fill,
    let_settle,
    make_app,
    mapped_slots,
    queue_fields,
    require_unfinished,
    slow_buffer,
    slow_fill,
    start_transfer,
    start_wait,
)
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import BOOT_CYCLES, RESPONSE_CYCLES, STALL_CYCLES, Feature, Status
from ringcheck_protocol.control import QueueState
from ringcheck_protocol.mailbox import RequestCode as Code

_EPOCH = 0x0102
_OTHER_EPOCHS = (_EPOCH - 1, _EPOCH + 1, _EPOCH ^ 0x8000, _EPOCH & 0xFF, 0xFFFF)


def _expect_epoch(probe: NpuProbe, kind: str, epoch: int) -> None:
    probe.reset(kind, recover=False)
    probe.equal(f"the epoch after a {kind} reset", probe.announcement().epoch, epoch)


def _boot_cycles(probe: NpuProbe) -> int:
    """Roughly how long a warm boot takes. It leaves the driver unaware of the reset."""
    probe.reset(recover=False)
    start = probe.now
    probe.announcement()
    return probe.now - start


@case("EPOCH-001")
def epochs_count_up(probe: NpuProbe) -> None:
    """Boot into epoch 32,766, and reset warm and cold, with and without HELLO between."""
    probe.play(Boot(epoch=0x7FFE))
    probe.equal("the first epoch", probe.status().epoch, 0x7FFE)
    for epoch, kind in enumerate(("warm", "warm", "cold", "warm", "cold", "cold"), 0x7FFF):
        _expect_epoch(probe, kind, epoch)


@case("EPOCH-001")
def interrupted_boots(probe: NpuProbe) -> None:
    """Reset warm at several moments of a warm boot and of a cold one."""
    probe.play(Boot(epoch=_EPOCH))
    boot_cycles = _boot_cycles(probe)
    for kind in ("warm", "cold"):
        for quarters in range(4):
            last = probe.status().epoch
            probe.reset(kind, recover=False)
            probe.run(boot_cycles * quarters // 4)
            last = probe.status().epoch or last
            probe.reset(recover=False)
            epoch = probe.announcement().epoch
            expected = f"epoch {last + 1} or {last + 2} after an interrupted {kind} boot"
            probe.check(epoch - last in (1, 2), expected, str(epoch))


@case("EPOCH-002")
def stale_descriptors_and_requests(probe: NpuProbe) -> None:
    """After a reset, send a fill and a request that carry the last epoch, the next, and others."""
    probe.play(Boot(epoch=_EPOCH - 1))
    app = make_app(probe)
    probe.reset()
    data = probe.read(app.buffer)
    for epoch in (*_OTHER_EPOCHS, 0):
        what = f"of epoch {epoch} in epoch {_EPOCH}"
        probe.expect(
            app.queue, fill(app.buffer, 0), Status.STALE_EPOCH, f"FILL {what}", epoch=epoch
        )
        reply = probe.send(SendRequest(Code.DESTROY_QUEUE, {"handle": app.queue}, {"epoch": epoch}))
        probe.equal(f"DESTROY_QUEUE {what}", reply.status, Status.STALE_EPOCH)
    probe.expect_data(app.buffer, data)
    expect_working(probe, app)


@case("EPOCH-003")
def stale_handles(probe: NpuProbe) -> None:
    """Use handles from before a reset, whose objects were made again, and some of other epochs."""
    probe.play(Boot(epoch=_EPOCH - 1))
    app = make_app(probe)
    token = probe.token(app.context) if probe.offers(Feature.TOKENS) else None
    probe.reset()
    context, queue, buffer = (f"{name}@first" for name in (app.context, app.queue, app.buffer))
    requests = [
        SendRequest(Code.MAP_BUFFER, buffer_fields(probe, context)),
        SendRequest(Code.CREATE_QUEUE, queue_fields(probe, context, 1)),
        SendRequest(Code.UNMAP_BUFFER, {"handle": buffer}),
        SendRequest(Code.RESET_QUEUE, {"handle": queue}),
        SendRequest(Code.DESTROY_QUEUE, {"handle": queue}),
        SendRequest(Code.DESTROY_CONTEXT, {"handle": context}),
    ]
    specs = [fill(buffer, 0), command(Opcode.COPY, source=buffer, destination=0, row_bytes=1)]
    specs += [fill(epoch << 16 | probe.handle(app.buffer) & 0xFFFF, 0) for epoch in _OTHER_EPOCHS]
    if token is not None:
        probe.token(app.context)
        requests.append(SendRequest(Code.CREATE_TOKEN, {"context": context}))
        requests += [
            SendRequest(c, {"handle": token}) for c in (Code.READ_TOKEN, Code.DESTROY_TOKEN)
        ]
        specs.append(command(Opcode.TOKEN_SIGNAL, token=token, value=1))
    if probe.offers(Feature.CANCEL):
        specs.append(command(Opcode.CANCEL, queue=queue, queue_generation=1))
    if probe.offers(Feature.COMMAND_BUFFERS):
        records = probe.command_buffer(app.context, fill(buffer, 0))
        specs.append(command(Opcode.CALL, buffer=records))
        specs.append(command(Opcode.CALL, buffer=buffer, body_bytes=4))
    for request in requests:
        status = probe.send(request).status
        probe.equal(f"{request.label} with a stale handle", status, Status.STALE_EPOCH)
    for spec in specs:
        probe.expect(app.queue, spec, Status.STALE_EPOCH)
    expect_working(probe, app)


@case("EPOCH-004")
def wait_on_a_stale_token(probe: NpuProbe) -> None:
    """Make a token, reset the device, make another, and wait on the first."""
    probe.play(Boot(epoch=0xFFFF))
    context = probe.context()
    queue, token = probe.queue(context), probe.token(context)
    for kind in ("warm", "cold"):
        probe.reset(kind)
        fresh = probe.token(context)
        for value in (0, 1):
            wait = command(Opcode.TOKEN_WAIT, token=token, value=value)
            probe.expect(queue, wait, Status.STALE_EPOCH)
        token = fresh


@case("EPOCH-005")
def stale_doorbells(probe: NpuProbe) -> None:
    """Write a descriptor, and SUBMITTED values of other epochs, in range and out of it."""
    probe.play(Boot(epoch=_EPOCH))
    app, other = make_app(probe), make_app(probe)
    probe.doorbell(app.queue, hold=True)
    name = probe.submit(app.queue, NOP)
    for number, epoch in enumerate((*_OTHER_EPOCHS, 0)):
        before, value = probe.status().stale_doorbells, epoch << 16 | (1, 999)[number % 2]
        probe.doorbell(app.queue, value=value, hold=True)
        let_settle(probe, other.queue)
        what, after = f"after SUBMITTED {value:#010x}", probe.status().stale_doorbells
        probe.check(after > before, f"stale_doorbells above {before} {what}", str(after))
        probe.check(probe.completion(name) is None, f"no completion {what}", "a completion")
        probe.equal(f"the state {what}", probe.queue_status(app.queue).state, QueueState.ACTIVE)
    probe.doorbell(app.queue)
    probe.finished(name, Status.OK)


def _expect_no_job(probe: NpuProbe) -> None:
    probe.reset(recover=False)
    probe.announcement()
    busy = probe.busy_engines("dma") | probe.busy_engines("core")
    probe.check(not busy, "no busy engine at the announcement", ", ".join(sorted(busy)))


@case("EPOCH-006")
def reset_during_transfers(probe: NpuProbe) -> None:
    """Reset warm while long fills run on every channel."""
    offered, context = probe.capabilities, probe.context()
    queues = [probe.queue(context) for _ in range(min(offered.dma_channels, offered.max_queues))]
    fills = [slow_fill(slow_buffer(probe, context)) for _ in queues]
    start_transfer(probe, queues[0], fills[0])
    for queue, spec in zip(queues[1:], fills[1:], strict=True):
        probe.submit(queue, spec)
    probe.run_until(lambda: len(probe.busy_engines("dma")) == len(queues), RESPONSE_CYCLES // 4)
    _expect_no_job(probe)


@case("EPOCH-006")
def reset_during_a_hung_transfer(probe: NpuProbe) -> None:
    """Reset warm while a channel hangs."""
    app = make_app(probe)
    probe.submit_faulty(app.queue, fill(app.buffer, 0), "hang")
    _expect_no_job(probe)


@case("EPOCH-006", features=Feature.COMPUTE)
def reset_during_a_computation(probe: NpuProbe) -> None:
    """Reset warm while a core is slow."""
    app = make_app(probe, SHARE_BYTES)
    probe.submit_faulty(app.queue, SOFTMAX, "late", 2 * BOOT_CYCLES)
    _expect_no_job(probe)


@case("EPOCH-007")
def old_commands_stay_dead(probe: NpuProbe) -> None:
    """Reset during a long fill with a command behind it, and make the queue again."""
    app, other = make_app(probe), make_app(probe)
    large = slow_buffer(probe, app.context)
    for byte, kind in enumerate(("warm", "cold"), 1):
        start_transfer(probe, app.queue, slow_fill(large, byte))
        probe.submit(app.queue, fill(app.buffer, byte))
        probe.reset(kind, recover=False)
        ring = completion_ring(probe, app.queue)
        probe.announcement()
        data, written_bytes = probe.read(app.buffer), probe.read(large).count(byte)
        probe.run(RESPONSE_CYCLES)
        probe.equal("the old completion ring", completion_ring(probe, app.queue), ring)
        probe.expect(other.queue, NOP, Status.OK)
        let_settle(probe, other.queue)
        probe.equal("the new completion ring", completion_ring(probe, app.queue), bytes(len(ring)))
        probe.equal("bytes that the old fill wrote", probe.read(large).count(byte), written_bytes)
        probe.expect_data(app.buffer, data)
        expect_working(probe, app)


@case("EPOCH-007", features=Feature.TOKENS)
def old_waits_stay_dead(probe: NpuProbe) -> None:
    """Reset during a wait with a fill behind it, then make a token again and signal it."""
    app = make_app(probe)
    signaller, data = probe.queue(app.context), probe.read(app.buffer)
    start_wait(probe, app.queue, probe.token(app.context))
    probe.submit(app.queue, fill(app.buffer, 0))
    probe.reset()
    signal = command(Opcode.TOKEN_SIGNAL, token=probe.token(app.context), value=1)
    probe.expect(signaller, signal, Status.OK)
    let_settle(probe, signaller)
    probe.equal("completions in the new ring", any(completion_ring(probe, app.queue)), False)
    probe.expect_data(app.buffer, data)
    expect_working(probe, app)


@case("EPOCH-007", features=Feature.TOKENS)
def old_waits_never_time_out(probe: NpuProbe) -> None:
    """Reset during a wait, and leave the new queue idle for longer than a wait may last."""
    app = make_app(probe)
    marker = probe.queue(app.context)
    for deadline_cycles in (0, RESPONSE_CYCLES):
        wait = command(Opcode.TOKEN_WAIT, token=probe.token(app.context), value=1)
        name = probe.submit(app.queue, wait, deadline_cycles=deadline_cycles)
        probe.run_until(lambda: probe.queue_status(app.queue).wait_reason, RESPONSE_CYCLES)
        require_unfinished(probe, name)
        faults = probe.raw.fault().count
        probe.reset()
        probe.run(max(STALL_CYCLES, deadline_cycles))
        let_settle(probe, marker)
        probe.equal("completions in the new ring", any(completion_ring(probe, app.queue)), False)
        probe.equal("the fault count", probe.raw.fault().count, faults)
    expect_working(probe, app)


@case("EPOCH-007", features=Feature.CANCEL)
def old_cancels_stay_dead(probe: NpuProbe) -> None:
    """Cancel a command that cannot start, reset, and use its sequence number again."""
    app = make_app(probe, entries=4, completion_entries=2)
    canceller = probe.queue(app.context)
    probe.doorbell(app.queue, "consumed", hold=True)
    target = [probe.submit(app.queue, NOP) for _ in range(3)][-1]
    probe.run(RESPONSE_CYCLES)
    probe.expect(canceller, command(Opcode.CANCEL, queue=app.queue, sequence=target), Status.OK)
    probe.reset()
    probe.doorbell(app.queue, "consumed")
    for sequence in range(4):
        probe.expect(app.queue, NOP, Status.OK, f"command {sequence} of the new epoch")


@case("EPOCH-008")
def the_epoch_wraps(probe: NpuProbe) -> None:
    """Reset warm three times from epoch 65,534, and then run a command."""
    probe.play(Boot(epoch=0xFFFE))
    app = make_app(probe)
    for epoch in (0xFFFF, 1, 2):
        _expect_epoch(probe, "warm", epoch)
        expect_working(probe, app)


def _expect_recovery(probe: NpuProbe, app: App, kind: str = "warm") -> None:
    """The driver is kept out of it, since it would hide a failed boot with a cold reset."""
    probe.reset(kind, recover=False)
    probe.announcement()
    expect_working(probe, app)


@case("EPOCH-009")
def reset_during_a_boot(probe: NpuProbe) -> None:
    """Reset at moments from the first instruction of a warm or cold boot to its last."""
    app = make_app(probe)
    boot_cycles = _boot_cycles(probe)
    moments = [0, 1, 30, 300, *(boot_cycles * eighths // 8 for eighths in range(1, 8))]
    for number, cycles in enumerate(moments):
        probe.reset(("warm", "cold")[number % 2], recover=False)
        probe.run(cycles)
        _expect_recovery(probe, app, "cold" if number % 5 == 4 else "warm")


@case("EPOCH-009")
def reset_during_a_command(probe: NpuProbe) -> None:
    """Reset at growing delays after the doorbell of a fill."""
    app = make_app(probe)
    for cycles in (0, 100, 200, 400, 700, 1000, 1500, 3000):
        probe.submit(app.queue, fill(app.buffer, 7))
        probe.run(cycles)
        _expect_recovery(probe, app)


def _await_timed_reset(probe: NpuProbe, app: App, epoch: int) -> None:
    probe.run_until(lambda: probe.status().epoch != epoch, BOOT_CYCLES + 4 * RESPONSE_CYCLES)
    probe.check(probe.status().epoch != epoch, "a new epoch", f"still epoch {epoch}")
    expect_working(probe, app)


@case("EPOCH-009")
def reset_during_a_recovery(probe: NpuProbe) -> None:
    """Reset just after the device has reset a hung engine."""
    app = make_app(probe)
    for delay_cycles in (0, 100):
        epoch = probe.status().epoch
        probe.submit_faulty(app.queue, fill(app.buffer, 7), "hang", deadline_cycles=200_000)
        probe.fault("reset", "warm_reset", after=Trigger("engine_reset", "dma*", 1, delay_cycles))
        _await_timed_reset(probe, app, epoch)


@case("EPOCH-009")
def reset_during_a_page_in(probe: NpuProbe) -> None:
    """Reset while the code channel fills a slot, and just as the slot is mapped."""
    app = make_app(probe)
    probe.reset()
    expect_working(probe, app)
    if not mapped_slots(probe):
        probe.skip("the firmware pages in no code")
    for event, delay_cycles in (("job_started", 40), ("job_ended", 0), ("page_in", 0)):
        source = "remap" if event == "page_in" else "code_dma"
        probe.reset(recover=False)
        probe.fault("reset", "warm_reset", after=Trigger(event, source, 1, delay_cycles))
        probe.announcement()
        probe.wait(probe.submit(app.queue, fill(app.buffer, 7)))
        expect_working(probe, app)
