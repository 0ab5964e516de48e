"""POWER: suspending, resuming, and the order in which the gate is worked."""

from ringcheck.conformance.case import case
from ringcheck.scenario import Trigger
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.fields import name_of
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    await_next_epoch,
    begin_wait,
    expect_no_reset,
    ring_bad_doorbell,
    start_long,
)
from ringcheck.targets.npu.stimuli.lanes import (
    Lane,
    all_end_with,
    engine_counts,
    has_ended,
    label,
    make_lane,
    make_lanes,
    outcome,
)
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.soc import power_control
from ringcheck.targets.npu.stimuli.workloads import (
    SHARE_BYTES,
    buffer_fields,
    make_app,
    require_unfinished,
    tour,
)
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import (
    POWER_UP_CYCLES,
    RESPONSE_CYCLES,
    WATCHDOG_CYCLES,
    Feature,
    Status,
)
from ringcheck_protocol.control import QueueState, SchedulerState, WaitReason
from ringcheck_protocol.mailbox import REQUESTS, RequestCode
from ringcheck_protocol.registers import PowerControllerRegisters


def _suspend(probe: NpuProbe) -> None:
    with probe.preparing():
        probe.request(RequestCode.SUSPEND, Status.OK)


def _resume(probe: NpuProbe) -> None:
    with probe.preparing():
        probe.request(RequestCode.RESUME, Status.OK)


def _slow_the_supply(probe: NpuProbe) -> None:
    probe.fault("power", "slow_supply", POWER_UP_CYCLES)


def _expect_shown(lane: Lane, reason: WaitReason) -> None:
    probe = lane.probe

    def shown() -> int:
        return probe.queue_status(lane.queue).wait_reason

    probe.run_until(lambda: shown() == reason, RESPONSE_CYCLES, polls=8)
    probe.equal(f"wait_reason of queue {lane.index}", shown(), reason)


def _block_for_a_slot(lane: Lane) -> None:
    """Fill its completion ring, which must have two entries."""
    lane.probe.doorbell(lane.queue, "consumed", hold=True)
    with lane.probe.preparing():
        for _ in range(2):
            lane.expect(NOP, Status.OK)


def _expect_all_working(lane: Lane, byte: int) -> None:
    """After a reset, `Lane.result` could read the wrong share."""
    for kind in engine_counts(lane.probe):
        lane.expect(lane.work(kind, byte), Status.OK)
    lane.expect_result("dma", byte)


@case("POWER-001")
def busy_with_a_job(probe: NpuProbe) -> None:
    """Send SUSPEND during a long fill on the last queue, and after RESET_QUEUE has dropped it."""
    lane = make_lanes(probe)[-1]
    job = start_long(lane)
    status = probe.send(SendRequest(RequestCode.SUSPEND)).status
    if status != Status.BUSY:
        require_unfinished(probe, job.name)
    probe.equal("SUSPEND during a job", status, Status.BUSY)
    lane.reset()
    probe.request(RequestCode.SUSPEND, Status.OK, "SUSPEND after RESET_QUEUE")


@case("POWER-001")
def busy_with_a_command_that_has_not_started(probe: NpuProbe) -> None:
    """Send SUSPEND with the completion ring full: before one more doorbell, and after it."""
    lane = make_lane(probe, completion_entries=2)
    _block_for_a_slot(lane)
    probe.doorbell(lane.queue, hold=True)
    name = lane.submit(NOP)
    probe.request(RequestCode.SUSPEND, Status.OK, "SUSPEND with a descriptor but no doorbell")
    _resume(probe)
    probe.doorbell(lane.queue)
    with probe.preparing():
        _expect_shown(lane, WaitReason.COMPLETION_SLOT)
    probe.request(RequestCode.SUSPEND, Status.BUSY, "SUSPEND while a command waits for its slot")
    probe.doorbell(lane.queue, "consumed")
    probe.finished(name, Status.OK)
    ring_bad_doorbell(lane)
    probe.request(RequestCode.SUSPEND, Status.OK, "SUSPEND after a doorbell that submits nothing")


@case("POWER-001", features=Feature.TOKENS)
def busy_with_a_wait(probe: NpuProbe) -> None:
    """Send SUSPEND while a command waits on a token, and no engine is busy."""
    lane = make_lane(probe)
    begin_wait(lane, probe.token(lane.context), FOREVER_CYCLES)
    probe.request(RequestCode.SUSPEND, Status.BUSY, "SUSPEND during a wait")


def _expect_gated(probe: NpuProbe, when: str) -> None:
    control = power_control(probe)
    is_off = control & PowerControllerRegisters.CONTROL_OFF
    probe.check(is_off, f"OFF set {when}", f"CONTROL is {control:#x}")
    probe.equal(f"scheduler_state {when}", probe.status().scheduler_state, SchedulerState.SUSPENDED)


@case("POWER-002")
def gated_throughout(probe: NpuProbe) -> None:
    """Suspend twice, and meanwhile submit a fill, ring a bad doorbell and send requests."""
    lane, other = make_lanes(probe, 2)
    _suspend(probe)
    _expect_gated(probe, "at the reply to SUSPEND")
    lane.submit(lane.fill(1))
    probe.run(RESPONSE_CYCLES)
    _expect_gated(probe, "after a doorbell")
    ring_bad_doorbell(other)
    _expect_gated(probe, "at a bad doorbell")
    for request in (
        SendRequest(RequestCode.SUSPEND),
        SendRequest(RequestCode.RESUME, trailing=b"\1"),
        SendRequest(RequestCode.RESUME, header={"epoch": 0x7777}),
    ):
        with probe.preparing():
            probe.check(probe.send(request).status != Status.OK, f"{request.label} refused", "OK")
        _expect_gated(probe, f"after a refused {request.label}")
    probe.run(RESPONSE_CYCLES)
    _expect_gated(probe, "later")
    _resume(probe)
    probe.wait()
    _suspend(probe)
    _expect_gated(probe, "at the reply to a second SUSPEND")


@case("POWER-003", needs_monitors=True)
def gate_around_all_work(probe: NpuProbe) -> None:
    """Use every request and command, and reset. With SUSPEND, do both while suspended too."""
    app = make_app(probe, SHARE_BYTES)
    tour(probe, app)
    if probe.offers(Feature.SUSPEND):
        _suspend(probe)
        probe.send(SendRequest(RequestCode.CREATE_CONTEXT, {"context_id": 2, "tensor_bytes": 64}))
        tour(probe, app)
        _suspend(probe)
    probe.reset()


@case("POWER-003", features=Feature.SUSPEND, needs_monitors=True)
def gate_with_the_slowest_supply(probe: NpuProbe) -> None:
    """With the slowest supply, suspend just after dropping a job, and resume with jobs waiting."""
    lanes = make_lanes(probe, 2)
    _slow_the_supply(probe)
    start_long(lanes[0])
    lanes[0].reset()
    _suspend(probe)
    for lane, kind in zip(lanes, engine_counts(probe), strict=False):
        lane.submit(lane.work(kind, 1))
    _resume(probe)
    probe.context(64)
    probe.wait()


@case("POWER-004")
def commands_wait(probe: NpuProbe) -> None:
    """While suspended, submit to a queue with a free slot and to one without, and wait long."""
    lane, blocked = make_lanes(probe, 2, completion_entries=2)
    _block_for_a_slot(blocked)
    _suspend(probe)
    names = [lane.submit(NOP), lane.submit(lane.fill(1)), blocked.submit(command(0xEE))]
    _expect_shown(lane, WaitReason.RESUME)
    _expect_shown(blocked, WaitReason.COMPLETION_SLOT)
    probe.doorbell(blocked.queue, "consumed")
    _expect_shown(blocked, WaitReason.RESUME)
    for _ in range(WATCHDOG_CYCLES // RESPONSE_CYCLES + 1):
        heartbeat = probe.status().heartbeat
        probe.run(RESPONSE_CYCLES)
        is_beating = probe.status().heartbeat != heartbeat
        probe.check(is_beating, f"a heartbeat within {RESPONSE_CYCLES:,} cycles", "none")
    for name in names:
        expected = f"{label(probe, name)}: no completion while suspended"
        probe.check(not has_ended(probe, name), expected, outcome(probe, name))
    lane.expect_result("dma", 0)
    expect_no_reset(probe)


@case("POWER-004")
def doorbells_are_judged(probe: NpuProbe) -> None:
    """While suspended, ring a doorbell of another epoch, and one that goes too far."""
    stale, bad = make_lanes(probe, 2)
    _suspend(probe)
    probe.doorbell(stale.queue, epoch_offset=1, sequence_offset=1)
    probe.doorbell(bad.queue, sequence_offset=1000)
    probe.run(RESPONSE_CYCLES)
    probe.check(probe.status().stale_doorbells, "stale_doorbells above zero", "zero")
    stale.expect_state(QueueState.ACTIVE)
    bad.expect_state(QueueState.QUARANTINED)


def _expect_resumed(probe: NpuProbe) -> None:
    probe.request(RequestCode.RESUME, Status.OK)
    probe.equal("CONTROL at the reply to RESUME", power_control(probe), 0)
    state = probe.status().scheduler_state
    is_awake = state != SchedulerState.SUSPENDED
    probe.check(is_awake, "another scheduler_state at the reply to RESUME", "SUSPENDED")


def _sleep_and_wake(probe: NpuProbe) -> None:
    lane, other = make_lanes(probe, 2, contexts=2)
    source, destination = probe.buffer(lane.context, 64), probe.buffer(lane.context, bytes(64))
    token = probe.token(lane.context, 0x1234_5678) if probe.offers(Feature.TOKENS) else None
    with probe.preparing():
        load = command(Opcode.COPY, source=source, destination="tensor", row_bytes=64)
        lane.expect(load, Status.OK)
    _suspend(probe)
    store = command(Opcode.COPY, source="tensor", destination=destination, row_bytes=64)
    # The time spent suspended must not count against a deadline.
    names = [lane.submit(store, deadline_cycles=RESPONSE_CYCLES // 2)]
    names += [other.submit(other.work(kind, 7)) for kind in engine_counts(probe)]
    probe.run(RESPONSE_CYCLES)
    _expect_resumed(probe)
    all_end_with(probe, names, Status.OK)
    probe.equal("a share, after RESUME", probe.read(destination), probe.read(source))
    for kind in engine_counts(probe):
        other.expect_result(kind, 7)
    if token is not None:
        reply = probe.request(RequestCode.READ_TOKEN, Status.OK, handle=token)
        probe.equal("a token, after RESUME", reply.value, 0x1234_5678)
    expect_no_reset(probe)


@case("POWER-005")
def all_is_as_it_was(probe: NpuProbe) -> None:
    """Load a share and a token, suspend, submit jobs that read the share, and resume."""
    _sleep_and_wake(probe)


@case("POWER-005")
def resume_with_the_slowest_supply(probe: NpuProbe) -> None:
    """Suspend and resume with jobs waiting, when the supply takes all of POWER_UP_CYCLES."""
    _slow_the_supply(probe)
    _sleep_and_wake(probe)


@case("POWER-005")
def resume_when_awake(probe: NpuProbe) -> None:
    """Send RESUME to a device that was never suspended, twice after a SUSPEND, and during jobs."""
    lane = make_lane(probe)
    _expect_resumed(probe)
    _suspend(probe)
    for _ in range(2):
        _expect_resumed(probe)
    for kind in engine_counts(probe):
        name = lane.submit(lane.work(kind, 5, slow=True))
        _expect_resumed(probe)
        probe.finished(name, Status.OK)
        lane.expect_result(kind, 5)
    expect_no_reset(probe)


@case("POWER-006")
def reset_while_suspended(probe: NpuProbe) -> None:
    """Reset a suspended device, warm and cold."""
    lane = make_lane(probe)
    for byte, kind in enumerate(("warm", "cold"), 1):
        _suspend(probe)
        probe.reset(kind, recover=False)
        probe.announcement()
        probe.equal(f"CONTROL at the announcement after a {kind} reset", power_control(probe), 0)
        _expect_all_working(lane, byte)


@case("POWER-006")
def reset_at_each_step_of_the_gate(probe: NpuProbe) -> None:
    """With the slowest supply, reset warm after each change of CONTROL or GOOD, down and up."""
    lane = make_lane(probe)
    _slow_the_supply(probe)
    # Three writes gate the power. Three more and the rise of GOOD bring it back.
    for code, changes in ((RequestCode.SUSPEND, 3), (RequestCode.RESUME, 4)):
        for count in range(1, changes + 1):
            if code is RequestCode.RESUME:
                _suspend(probe)
            epoch = probe.raw.epoch
            probe.fault("reset", "warm_reset", after=Trigger("power_change", "power", count, 1))
            probe.send(SendRequest(code))
            await_next_epoch(probe, epoch)
            probe.equal(f"CONTROL after a reset in {code.name}", power_control(probe), 0)
            _expect_all_working(lane, count + 8 * changes)


@case("MBOX-003", features=Feature.SUSPEND)
def requests_while_suspended(probe: NpuProbe) -> None:
    """Send every request to a suspended device, with a stray byte, and some with other mistakes."""
    context = probe.context()
    _suspend(probe)
    for code, shape in REQUESTS.items():
        if code != RequestCode.RESUME and probe.offers(shape.feature):
            what = f"{name_of(RequestCode, code)} while suspended"
            probe.request(code, Status.BAD_STATE, what, trailing=b"\1")
    fields = buffer_fields(probe, context)
    valid = probe.send(SendRequest(RequestCode.MAP_BUFFER, fields))
    probe.equal("a valid MAP_BUFFER while suspended", valid.status, Status.BAD_STATE)
    probe.request(0xFFFF, Status.BAD_OPCODE)
    probe.request(RequestCode.SUSPEND, Status.STALE_EPOCH, header={"epoch": 0x7777})
    probe.request(RequestCode.RESUME, Status.RESERVED_BITS, trailing=b"\1")
    probe.request(RequestCode.SUSPEND, Status.BAD_STATE, "SUSPEND after a refused RESUME")
