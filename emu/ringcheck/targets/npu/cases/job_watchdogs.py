"""WDOG-001 to WDOG-004: a job is timed out when it is due, and no sooner."""

from ringcheck.conformance.case import case
from ringcheck.scenario import Trigger
from ringcheck.targets.npu.steps.queues import Wait
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    SHORT_DEADLINE_CYCLES,
    boot_before_wrap,
    endless_call,
    expect_end,
    expect_lasting,
    occupy,
    preparing,
    share_out,
    start,
    start_long,
    wrap_timer_in,
)
from ringcheck.targets.npu.stimuli.lanes import (
    Lane,
    all_end_with,
    ends_with,
    engine_counts,
    make_lane,
    make_lanes,
    outcome,
)
from ringcheck.targets.npu.stimuli.probe import (
    NOP,
    SILENT_JOB_CYCLES,
    START_CYCLES,
    NpuProbe,
    command,
)
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import (
    MAX_DEADLINE_CYCLES,
    RESPONSE_CYCLES,
    STALL_CYCLES,
    Feature,
    Status,
)

_PAST_ANY_STALL_CYCLES = 2 * STALL_CYCLES + RESPONSE_CYCLES + 100_000


@case("WDOG-001")
def long_job_with_a_short_deadline(probe: NpuProbe) -> None:
    """Give a fill of half a million rows a deadline of 1,000 cycles."""
    job = start_long(make_lane(probe), deadline_cycles=1000)
    probe.play(Wait(job.name, 1000 + RESPONSE_CYCLES, required=False))
    if not job.is_running:
        probe.wait(job.name)
        if outcome(probe, job.name) == Status.OK.name:
            probe.skip("the longest job ended before the device had to stop it")
    expect_end(job, Status.ENGINE_TIMEOUT, 1000)


@case("WDOG-001")
def hung_and_slow_jobs_with_deadlines(probe: NpuProbe) -> None:
    """On each kind of engine, hang a job with a deadline of 1, and slow one that has a longer."""
    lane = make_lane(probe)
    for kind in engine_counts(probe):
        for fault, deadline_cycles in (("hang", 1), ("late", SHORT_DEADLINE_CYCLES)):
            job = start(lane, kind, fault, FOREVER_CYCLES, deadline_cycles=deadline_cycles)
            expect_end(job, Status.ENGINE_TIMEOUT, deadline_cycles)
            lane.reset()


@case("WDOG-001")
def deadlines_on_every_engine_across_the_wrap(probe: NpuProbe) -> None:
    """Hang every engine, each job with a shorter deadline than the last, as the timer wraps."""
    boot_before_wrap(probe)
    pairs = share_out(probe, make_lanes(probe, contexts=2))
    wrap_timer_in(probe, 300_000)
    deadlines = [1_800_000, *range(500_000, 0, -60_000)]
    jobs = [
        (start(lane, kind, "hang", deadline_cycles=cycles), cycles)
        for (lane, kind), cycles in zip(pairs, deadlines, strict=False)
    ]
    for job, deadline_cycles in sorted(jobs, key=lambda each: each[0].latest + each[1]):
        expect_end(job, Status.ENGINE_TIMEOUT, deadline_cycles)


@case("WDOG-001", features=Feature.COMMAND_BUFFERS)
def deadline_of_a_record_on_a_busy_device(probe: NpuProbe) -> None:
    """Hang an ASYNC record's job, with a deadline, while another queue runs a long loop."""
    lane, busy = make_lanes(probe, 2, contexts=2, priorities=(0, 3))
    call, loop = lane.call(lane.background_fill(1), NOP), endless_call(busy)
    job = start(lane, "dma", "hang", deadline_cycles=SHORT_DEADLINE_CYCLES, spec=call)
    busy.submit(loop)
    expect_end(job, Status.ENGINE_TIMEOUT, SHORT_DEADLINE_CYCLES)


@case("WDOG-002")
def every_engine_hung_across_the_wrap(probe: NpuProbe) -> None:
    """Hang a job with no deadline on every engine, shortly before the timer wraps."""
    boot_before_wrap(probe)
    pairs = share_out(probe, make_lanes(probe, contexts=2))
    wrap_timer_in(probe, STALL_CYCLES // 2)
    for job in [start(lane, kind, "hang") for lane, kind in pairs]:
        expect_end(job, Status.ENGINE_TIMEOUT, 2 * STALL_CYCLES)


@case("WDOG-002")
def hang_after_progress(probe: NpuProbe) -> None:
    """Let a job with no deadline advance for longer than STALL_CYCLES, then hang it."""
    job = start(make_lane(probe), "dma", "late", FOREVER_CYCLES)
    probe.run(STALL_CYCLES + 50_000)
    job.inject("hang")
    expect_end(job, Status.ENGINE_TIMEOUT, probe.now - job.latest + 2 * STALL_CYCLES)


@case("WDOG-002", features=Feature.COMMAND_BUFFERS)
def hang_in_a_later_record(probe: NpuProbe) -> None:
    """Call a loop of fills with no deadline, and hang the fifth job soon after it starts."""
    lane = make_lane(probe)
    loop = command(Opcode.LOOP, iterations=8, body_records=1)
    call = lane.call(loop, lane.work("dma", 1, slow=True))
    probe.fault(None, "hang", after=Trigger("job_started", "dma*", count=5, delay_cycles=100))
    limit_cycles = 5 * START_CYCLES + 2 * STALL_CYCLES + 2 * RESPONSE_CYCLES
    ends_with(probe, lane.submit(call), Status.ENGINE_TIMEOUT, limit_cycles)


@case("WDOG-003")
def job_that_only_just_meets_its_deadline(probe: NpuProbe) -> None:
    """On each kind of engine, end a job 2,000 cycles before its deadline, as the timer wraps."""
    boot_before_wrap(probe)
    lane = make_lane(probe)
    for kind in engine_counts(probe):
        wrap_timer_in(probe, 100_000)
        job = start(lane, kind, "late", 198_000, deadline_cycles=200_000)
        ends_with(probe, job.name, Status.OK)


@case("WDOG-003")
def hang_with_a_long_deadline(probe: NpuProbe) -> None:
    """Hang a job that has the longest deadline, for longer than one with none could last."""
    job = start(make_lane(probe), "dma", "hang", deadline_cycles=MAX_DEADLINE_CYCLES)
    expect_lasting(job, job.latest - job.earliest + _PAST_ANY_STALL_CYCLES)


@case("WDOG-003")
def slow_jobs_with_no_deadline(probe: NpuProbe) -> None:
    """Let a job advance on every engine for longer than a hung one could last, across the wrap."""
    boot_before_wrap(probe)
    pairs = share_out(probe, make_lanes(probe, contexts=2))
    wrap_timer_in(probe, STALL_CYCLES)
    jobs = [start(lane, kind, "late", _PAST_ANY_STALL_CYCLES) for lane, kind in pairs]
    all_end_with(probe, [job.name for job in jobs], Status.OK)


@case("WDOG-003")
def hang_with_no_deadline(probe: NpuProbe) -> None:
    """With no deadline, hang a job at its start, and then another after it has advanced."""
    lane = make_lane(probe)
    expect_lasting(start(lane, "dma", "hang"), STALL_CYCLES)
    lane.reset()
    job = start(lane, "dma", "late", FOREVER_CYCLES)
    probe.run(STALL_CYCLES * 9 // 10)
    # PROGRESS may have last changed this long before the hang.
    advanced_cycles = probe.now - job.earliest - 10_000
    job.inject("hang")
    expect_lasting(job, advanced_cycles + STALL_CYCLES)


@case("WDOG-003")
def deadline_shorter_than_the_wait_for_an_engine(probe: NpuProbe) -> None:
    """Keep every engine of a kind busy for ten times the deadline of a job that waits for one."""
    *holders, lane = make_lanes(probe, contexts=2)
    for kind in engine_counts(probe):
        jobs = occupy(probe, holders, kind, 200_000)
        lane.expect(lane.work(kind, 2), Status.OK, deadline_cycles=20_000)
        all_end_with(probe, [job.name for job in jobs], Status.OK)


@case("WDOG-003")
def deadline_shorter_than_the_backlog(probe: NpuProbe) -> None:
    """Give every queue jobs whose deadlines allow for one job, but not for those ahead of it."""
    lanes = make_lanes(probe, contexts=2, completion_entries=2)
    deadline_cycles = _ample_cycles(lanes[0])
    names = [
        lane.submit(lane.work("dma", 1, slow=True), deadline_cycles=deadline_cycles)
        for _ in range(24 // len(lanes))
        for lane in lanes
    ]
    all_end_with(probe, names, Status.OK)


@case("WDOG-003")
def deadline_shorter_than_the_wait_for_a_slot(probe: NpuProbe) -> None:
    """Keep a fill from its completion slot for ten times its deadline."""
    lane = make_lane(probe, completion_entries=2)
    probe.doorbell(lane.queue, "consumed", hold=True)
    _, second, fill = lane.submit_together([NOP, NOP, lane.fill(1)], deadline_cycles=20_000)
    probe.wait(second)
    probe.run(200_000)
    probe.doorbell(lane.queue, "consumed")
    ends_with(probe, fill, Status.OK)


@case("WDOG-003", features=Feature.COMMAND_BUFFERS)
def deadline_shorter_than_the_call(probe: NpuProbe) -> None:
    """Call a loop of twelve jobs, with a deadline that allows for each but not for all."""
    lane = make_lane(probe)
    loop = command(Opcode.LOOP, iterations=12, body_records=1)
    call = lane.call(loop, lane.work("dma", 1, slow=True))
    lane.expect(call, Status.OK, deadline_cycles=_ample_cycles(lane))


@case("WDOG-004")
def lost_interrupts(probe: NpuProbe) -> None:
    """On each kind of engine, end a job without its interrupt, with a deadline and with none."""
    lane = make_lane(probe)
    for kind in engine_counts(probe):
        for byte, deadline_cycles in enumerate((2 * SILENT_JOB_CYCLES, 0), 1):
            spec = lane.work(kind, byte)
            job = start(lane, kind, "drop_interrupt", deadline_cycles=deadline_cycles, spec=spec)
            due_cycles = deadline_cycles or SILENT_JOB_CYCLES + 2 * STALL_CYCLES
            ends_with(probe, job.name, Status.OK, due_cycles + 2 * RESPONSE_CYCLES)
            lane.expect_result(kind, byte)


@case("WDOG-004")
def error_without_an_interrupt(probe: NpuProbe) -> None:
    """Fail a job on every engine without an interrupt, shortly before the timer wraps."""
    boot_before_wrap(probe)
    pairs = share_out(probe, make_lanes(probe, contexts=2))
    wrap_timer_in(probe, 150_000)
    jobs = [start(lane, kind, "late", FOREVER_CYCLES) for lane, kind in pairs]
    for job in jobs:
        job.inject("drop_interrupt")
        job.inject("error")
    due = probe.now + 2 * STALL_CYCLES + 2 * RESPONSE_CYCLES
    for job in jobs:
        ends_with(probe, job.name, Status.ENGINE_ERROR, due - probe.now)


def _ample_cycles(lane: Lane) -> int:
    """Twice what a whole slow command takes, once the firmware has paged its code in."""
    with preparing(lane.probe):
        lane.expect_working()
        before = lane.probe.now
        lane.expect(lane.work("dma", 1, slow=True), Status.OK)
    return 2 * (lane.probe.now - before)
