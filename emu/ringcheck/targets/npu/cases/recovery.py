"""FAULT-002 to FAULT-008: the recovery ladder, from a failed command to a cold reset."""

from ringcheck.conformance.case import case
from ringcheck.scenario import Trigger
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.fields import name_of
from ringcheck.targets.npu.steps.objects import IommuUnmap
from ringcheck.targets.npu.steps.queues import RingDoorbell
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    SHORT_DEADLINE_CYCLES,
    Pending,
    await_next_epoch,
    begin_wait,
    cancel,
    expect_no_reset,
    fail_job,
    latest_reset,
    preparing,
    ring_bad_doorbell,
    share_out,
    start,
    start_long,
    time_out,
    token_signal,
)
from ringcheck.targets.npu.stimuli.lanes import (
    RESULT_BYTES,
    Lane,
    all_end_with,
    ends_with,
    engine_counts,
    label,
    make_lane,
    make_lanes,
    outcome,
)
from ringcheck.targets.npu.stimuli.probe import NOP, START_CYCLES, NpuProbe, command
from ringcheck_protocol.commands import CommandFlag, Opcode
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature, Status, next_nonzero
from ringcheck_protocol.control import QueueState, ResetCause
from ringcheck_protocol.jobs import EngineState
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.registers import CODE_DMA_BASE, EngineRegisters


@case("FAULT-002")
def job_that_the_iommu_refuses(probe: NpuProbe) -> None:
    """Remove a buffer's mapping from the IOMMU, and fill the buffer."""
    lane = make_lane(probe)
    probe.play(IommuUnmap(lane.buffer))
    lane.expect(lane.fill(1), Status.ENGINE_ERROR)


@case("FAULT-002")
def error_on_each_engine(probe: NpuProbe) -> None:
    """Start a job on every engine, and fail them one by one."""
    pairs = share_out(probe, make_lanes(probe, contexts=2))
    for job in [start(lane, kind, "late", FOREVER_CYCLES) for lane, kind in pairs]:
        job.inject("error")
        ends_with(probe, job.name, Status.ENGINE_ERROR)


@case("FAULT-002", features=Feature.COMMAND_BUFFERS)
def error_among_async_jobs(probe: NpuProbe) -> None:
    """Call ASYNC records for every engine and a last fill; hang one job and fail another."""
    lane, counts = make_lane(probe), engine_counts(probe)
    records = [lane.background_fill(1, at=32 + 16 * n) for n in range(counts["dma"])]
    records += [lane.work("core", 1, flags=CommandFlag.ASYNC)] * ("core" in counts)
    call = lane.call(*records, lane.fill(2))
    for kind in counts:
        for engine in probe.engines(kind):
            probe.fault(engine, "late", FOREVER_CYCLES)
    name = lane.submit(call, deadline_cycles=FOREVER_CYCLES)

    def busy() -> list[str]:
        return sorted(probe.busy_engines("dma") | probe.busy_engines("core"))

    probe.run_until(lambda: len(busy()) == len(records), START_CYCLES)
    with preparing(probe):
        probe.check(busy(), f"a job for {label(probe, name)}", "none")
    *others, failing = busy()
    for engine in others[:1]:
        probe.fault(engine, "hang")
    probe.fault(failing, "error")
    ends_with(probe, name, Status.ENGINE_ERROR)
    probe.check(not busy(), "the call's other jobs stopped", f"{', '.join(busy())} still BUSY")
    lane.expect_result("dma", 0)


@case("FAULT-002", features=Feature.COMMAND_BUFFERS)
def error_after_a_refused_record(probe: NpuProbe) -> None:
    """Call an ASYNC fill and a bad record, and fail the job once the record has been read."""
    lane = make_lane(probe)
    call = lane.call(lane.background_fill(1), command(0xEE))
    job = start(lane, "dma", "late", FOREVER_CYCLES, spec=call)
    probe.run_until(lambda: probe.queue_status(lane.queue).opcode == 0xEE, 2 * RESPONSE_CYCLES)
    job.inject("error")
    ends_with(probe, job.name, Status.ENGINE_ERROR)


@case("FAULT-002", features=Feature.COMMAND_BUFFERS)
def error_as_a_later_job_starts(probe: NpuProbe) -> None:
    """Call eight ASYNC fills, and fail the fifth job in the cycle after it starts."""
    lane = make_lane(probe)
    call = lane.call(*(lane.background_fill(1, at=RESULT_BYTES * n) for n in range(8)))
    probe.fault(None, "error", after=Trigger("job_started", "dma*", count=5, delay_cycles=1))
    lane.expect(call, Status.ENGINE_ERROR)


def _expect_only_quarantined(lane: Lane, sibling: Lane) -> None:
    lane.expect_state(QueueState.QUARANTINED)
    sibling.expect(NOP, Status.OK)
    sibling.expect_state(QueueState.ACTIVE)
    lane.reset()


@case("FAULT-003")
def failures_that_need_no_injection(probe: NpuProbe) -> None:
    """Time a long fill out, and then run one that the IOMMU refuses, beside a second queue."""
    lane, sibling = make_lanes(probe, 2)
    time_out(start_long(lane, deadline_cycles=1000))
    _expect_only_quarantined(lane, sibling)
    probe.play(IommuUnmap(lane.buffer))
    with preparing(probe):
        lane.expect(lane.fill(1), Status.ENGINE_ERROR)
    _expect_only_quarantined(lane, sibling)


@case("FAULT-003")
def failed_and_hung_jobs(probe: NpuProbe) -> None:
    """On each kind of engine, fail a job and hang one, beside a second queue."""
    lane, sibling = make_lanes(probe, 2)
    for kind in engine_counts(probe):
        for fault in ("error", "hang"):
            fail_job(lane, kind, fault)
            _expect_only_quarantined(lane, sibling)


@case("FAULT-003", features=Feature.TOKENS)
def wait_that_times_out(probe: NpuProbe) -> None:
    """Wait in vain on a token, beside a second queue."""
    lane, sibling = make_lanes(probe, 2)
    wait = begin_wait(lane, probe.token(lane.context), 1000)
    with preparing(probe):
        ends_with(probe, wait.name, Status.DEPENDENCY_TIMEOUT)
    _expect_only_quarantined(lane, sibling)


@case("FAULT-003")
def troubles_that_do_not_quarantine(probe: NpuProbe) -> None:
    """Have commands refused in several ways, ring stale doorbells, and run a marker after each."""
    lane, stranger = make_lanes(probe, 2, contexts=2)
    for spec, descriptor in (
        (command(0xEE), {}),
        (command(Opcode.NOP, header={"length_bytes": 0}), {}),
        (stranger.fill(1), {}),
        (lane.fill(1, at=1 << 20), {}),
        (NOP, {"epoch": probe.raw.epoch + 1}),
        (NOP, {"queue_generation": 2}),
    ):
        lane.submit(spec, **descriptor)
        lane.expect(NOP, Status.OK)
    for register in ("submitted", "consumed"):
        probe.play(RingDoorbell(lane.queue, register, epoch_offset=1, restore_after_cycles=20_000))
        lane.expect(NOP, Status.OK)
    lane.expect_state(QueueState.ACTIVE)


@case("FAULT-004")
def commands_behind_and_after_a_timeout(probe: NpuProbe) -> None:
    """Queue fills behind a job that times out, submit more than a ring later, and reset it."""
    lane = make_lane(probe, entries=4)
    job = start_long(lane, deadline_cycles=1000, behind=[lane.fill(1)] * 3)
    time_out(job)
    specs = [NOP, command(0xEE), *(lane.work(kind, 1) for kind in engine_counts(probe))] * 2
    later = [lane.submit(spec) for spec in specs]
    all_end_with(probe, [*job.behind, *later, lane.submit(NOP, epoch=0)], Status.QUARANTINED)
    for kind in engine_counts(probe):
        lane.expect_result(kind, 0)
    lane.reset()
    lane.expect_working()


@case("FAULT-004")
def quarantine_outlasts_time_and_other_resets(probe: NpuProbe) -> None:
    """Ring a bad doorbell, reset another queue, let time pass, and submit a fill."""
    lane, sibling = make_lanes(probe, 2)
    ring_bad_doorbell(lane)
    lane.expect(NOP, Status.QUARANTINED)
    sibling.reset()
    probe.run(RESPONSE_CYCLES)
    lane.expect(lane.fill(1), Status.QUARANTINED)
    lane.expect_result("dma", 0)


@case("FAULT-004", features=Feature.TOKENS)
def signal_in_a_quarantined_queue(probe: NpuProbe) -> None:
    """Queue a signal behind a wait on the same token, which times out."""
    lane = make_lane(probe)
    token = probe.token(lane.context)
    begin_wait(lane, token, SHORT_DEADLINE_CYCLES)
    lane.expect(token_signal(token), Status.QUARANTINED)
    reply = probe.request(RequestCode.READ_TOKEN, Status.OK, handle=token)
    probe.equal("the token's value", reply.value, 0)


@case("FAULT-005")
def hang_of_each_engine_in_turn(probe: NpuProbe) -> None:
    """Hang each engine in turn, while every other runs a job that outlasts the timeout."""
    pairs = share_out(probe, make_lanes(probe, contexts=2))
    for hung in range(len(pairs)):
        jobs = [
            start(lane, kind, "hang", deadline_cycles=150_000)
            if number == hung
            else start(lane, kind, "late", 600_000, spec=lane.work(kind, hung + 1))
            for number, (lane, kind) in enumerate(pairs)
        ]
        culprit = jobs.pop(hung)
        probe.wait(culprit.name)
        expect_no_reset(probe)
        for job in jobs:
            ends_with(probe, job.name, Status.OK)
            job.lane.expect_result(job.kind, hung + 1)
        culprit.lane.reset()
    expect_no_reset(probe)


@case("FAULT-005")
def hang_that_a_request_meets(probe: NpuProbe) -> None:
    """Hang a job and reset its queue, and then hang one with no deadline."""
    lane = make_lane(probe)
    start(lane, "dma", "hang", deadline_cycles=FOREVER_CYCLES)
    lane.reset()
    probe.wait(start(lane, "dma", "hang").name)
    lane.reset()
    expect_no_reset(probe)


def _expect_warm_reset(job: Pending, epoch: int, within_cycles: int) -> None:
    probe = job.lane.probe
    probe.check(
        probe.run_until(lambda: latest_reset(probe) != ResetCause.COLD, within_cycles),
        f"a warm reset within {within_cycles:,} cycles, since {job.engine} is stuck",
        f"none, and {outcome(probe, job.name)} for {label(probe, job.name)}",
    )
    probe.equal("the cause of the reset", latest_reset(probe), ResetCause.WARM_REQUEST)
    await_next_epoch(probe, epoch)
    expected = f"{label(probe, job.name)}: no completion"
    probe.check(probe.completion(job.name) is None, expected, outcome(probe, job.name))


def _time_out_stuck(probe: NpuProbe, kind: str) -> None:
    lane, epoch = make_lane(probe), probe.raw.epoch
    job = start(lane, kind, "stuck", deadline_cycles=SHORT_DEADLINE_CYCLES)
    _expect_warm_reset(job, epoch, SHORT_DEADLINE_CYCLES + 2 * RESPONSE_CYCLES)


@case("FAULT-006")
def stuck_channel(probe: NpuProbe) -> None:
    """Make a channel stuck under a job with a deadline."""
    _time_out_stuck(probe, "dma")


@case("FAULT-006", features=Feature.COMPUTE)
def stuck_core(probe: NpuProbe) -> None:
    """Make a core stuck under a job with a deadline."""
    _time_out_stuck(probe, "core")


@case("FAULT-006", features=Feature.CANCEL)
def cancel_meets_a_stuck_engine(probe: NpuProbe) -> None:
    """Cancel a job whose channel is stuck."""
    (lane, other), epoch = make_lanes(probe, 2), probe.raw.epoch
    job = start(lane, "dma", "stuck", deadline_cycles=FOREVER_CYCLES)
    other.submit(cancel(probe, job.name))
    _expect_warm_reset(job, epoch, 3 * RESPONSE_CYCLES)


@case("FAULT-006")
def request_meets_a_stuck_engine(probe: NpuProbe) -> None:
    """Ask to destroy the queue of a job whose channel is stuck."""
    lane, epoch = make_lane(probe), probe.raw.epoch
    job = start(lane, "dma", "stuck", deadline_cycles=FOREVER_CYCLES)
    probe.play(SendRequest(RequestCode.DESTROY_QUEUE, {"handle": lane.queue}))
    reply = probe.session.last_reply
    # The next epoch may find the request, and refuse it.
    probe.check(reply.epoch != epoch, "no reply to DESTROY_QUEUE", name_of(Status, reply.status))
    _expect_warm_reset(job, epoch, RESPONSE_CYCLES)


def _expect_cold_reset(probe: NpuProbe, epoch: int, engine: str | None) -> None:
    """The driver follows the last epoch announced, so one in between would show."""
    await_next_epoch(probe, epoch)
    status = probe.status()
    probe.equal(f"the reset after {engine} stayed stuck", status.reset_cause, ResetCause.COLD)
    probe.equal("the epoch, with none announced in between", status.epoch, next_nonzero(epoch))


@case("FAULT-007")
def stuck_through_the_devices_own_reset(probe: NpuProbe) -> None:
    """Make a channel stuck until a cold reset, under a job with a deadline."""
    lane, epoch = make_lane(probe), probe.raw.epoch
    job = start(lane, "dma", "stuck_until_cold", deadline_cycles=SHORT_DEADLINE_CYCLES)
    _expect_cold_reset(probe, epoch, job.engine)


@case("FAULT-007")
def each_engine_stuck_through_the_hosts_reset(probe: NpuProbe) -> None:
    """For each engine, start jobs up to it, make it stuck until a cold reset, and reset warm."""
    pairs = share_out(probe, make_lanes(probe, sum(engine_counts(probe).values())))
    for last, (_, stuck_kind) in enumerate(pairs):
        epoch = probe.raw.epoch
        lanes = [lane for lane, kind in pairs[: last + 1] if kind == stuck_kind]
        job = [start(lane, stuck_kind, "late", FOREVER_CYCLES) for lane in lanes][-1]
        job.inject("stuck_until_cold")
        probe.reset()
        _expect_cold_reset(probe, epoch, job.engine)


@case("FAULT-007")
def stuck_code_channel(probe: NpuProbe) -> None:
    """Make the code channel stuck until a cold reset at its next job, and reset warm."""
    epoch = probe.status().epoch
    if not probe.raw.header.page_count:
        probe.skip("the image has no pages")
    probe.fault("code_dma", "stuck_until_cold")
    probe.reset()
    state = probe.session.transport.read_register(CODE_DMA_BASE + EngineRegisters.STATE)
    if latest_reset(probe) != ResetCause.COLD and state != EngineState.BUSY:
        probe.skip("the device boots without its code channel")
    _expect_cold_reset(probe, epoch, "the code channel")


def _expect_all_working(probe: NpuProbe, lanes: list[Lane], byte: int) -> None:
    """Through the share and back, since a reset may have moved it."""
    names = []
    for lane in lanes:
        names.append(lane.submit(lane.fill(byte)))
        if probe.offers(Feature.COMPUTE):
            fetch = command(
                Opcode.COPY,
                source="tensor",
                source_offset=lane.share_offset,
                destination=lane.buffer,
                destination_offset=lane.offset + RESULT_BYTES,
                row_bytes=RESULT_BYTES,
            )
            names += [lane.submit(lane.work("core", byte)), lane.submit(fetch)]
    count = probe.raw.fault().count
    all_end_with(probe, names, Status.OK)
    expected = bytes([byte]) * RESULT_BYTES * len(engine_counts(probe))
    for lane in lanes:
        probe.expect_data(lane.buffer, expected, lane.offset)
    probe.equal("the fault count", probe.raw.fault().count, count)


@case("FAULT-008")
def after_faults_that_need_no_injection(probe: NpuProbe) -> None:
    """After a refusal, a bad doorbell and a timeout, reset the queues and run jobs on all."""
    lanes = make_lanes(probe, contexts=2)
    lanes[0].submit(command(0xEE))
    ring_bad_doorbell(lanes[1])
    time_out(start_long(lanes[0], deadline_cycles=1000))
    for lane in lanes[:2]:
        lane.reset()
    _expect_all_working(probe, lanes, 1)


@case("FAULT-008")
def after_each_rung_of_the_ladder(probe: NpuProbe) -> None:
    """Fail every engine, hang them, make them stuck, and stall; run fresh jobs after each."""
    lanes = make_lanes(probe, sum(engine_counts(probe).values()) + 1, contexts=2)
    for byte, fault in enumerate(("error", "hang", "stuck", "stuck_until_cold", "stall"), 1):
        epoch = probe.raw.epoch
        jobs = [start(lane, kind, "late", FOREVER_CYCLES) for lane, kind in share_out(probe, lanes)]
        if fault == "stall":
            probe.fault("cpu", fault)
        else:
            for job in jobs:
                job.inject(fault)
        with preparing(probe):
            probe.wait()
        if probe.raw.epoch == epoch:
            for job in jobs:
                job.lane.reset()
        _expect_all_working(probe, lanes, byte)
