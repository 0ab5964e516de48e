"""ENG: each command is one job, which ends with it and writes only what it names."""

from typing import Any

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.objects import Free
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    SHORT_DEADLINE_CYCLES,
    Pending,
    cancel,
    long_fill,
    preparing,
    ring_bad_doorbell,
    share_out,
    start,
    start_long,
    time_out,
)
from ringcheck.targets.npu.stimuli.lanes import (
    REGION_BYTES,
    Lane,
    all_end_with,
    engine_counts,
    label,
    make_lane,
    make_lanes,
    outcome,
)
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck_protocol.commands import CommandFlag, Opcode
from ringcheck_protocol.constants import Feature, Permission, Status
from ringcheck_protocol.registers import IOMMU_BASE, IommuRegisters

_SHAPE: dict[str, Any] = {"row_bytes": 5, "rows": 3, "planes": 2}


def _strided_copy(lane: Lane) -> CommandSpec:
    return command(
        Opcode.COPY,
        source=lane.buffer,
        source_offset=lane.offset + 200,
        source_row_stride=-7,
        source_plane_stride=31,
        destination=lane.buffer,
        destination_offset=lane.offset + 600,
        destination_row_stride=9,
        destination_plane_stride=-40,
        **_SHAPE,
    )


@case("ENG-001", needs_monitors=True)
def tags_of_every_queue(probe: NpuProbe) -> None:
    """On every queue of two contexts, run jobs of each kind across the sequence number's wrap."""
    names = []
    for lane in make_lanes(probe, contexts=2):
        works = [lane.work(kind, 1) for kind in engine_counts(probe)]
        specs = [_strided_copy(lane), *works, _strided_copy(lane)]
        ids = (0, 0xFFFF_FFFF, 0x8000_0001 + lane.index, 0x1234_5678)
        names += [lane.submit(s, correlation_id=id_) for s, id_ in zip(specs, ids, strict=False)]
    all_end_with(probe, names, Status.OK)


@case("ENG-001", features=Feature.COMMAND_BUFFERS, needs_monitors=True)
def jobs_of_records(probe: NpuProbe) -> None:
    """Call a loop of STEPPED and ASYNC records, then records whose jobs could be merged."""
    lane = make_lane(probe)
    call = lane.call(
        command(Opcode.LOOP, iterations=3, destination_step=16, body_records=1),
        lane.fill(1, flags=CommandFlag.ASYNC | CommandFlag.STEPPED),
        *[lane.work(kind, 2) for kind in engine_counts(probe) for _ in range(2)],
        _strided_copy(lane),
    )
    lane.expect(call, Status.OK, correlation_id=0xFEDC_BA98)


@case("ENG-001")
def failed_job_is_not_repeated(probe: NpuProbe) -> None:
    """On each kind of engine, fail a job in a way that a second try would survive."""
    lane = make_lane(probe)
    for kind in engine_counts(probe):
        job = start(lane, kind, "late", FOREVER_CYCLES)
        job.inject("error")
        probe.wait(job.name)
        is_repeated = outcome(probe, job.name) == Status.OK.name and all(lane.result(kind))
        expected = f"one job for {label(probe, job.name)}"
        probe.check(not is_repeated, expected, "OK and a whole result, after its job failed")
        lane.reset()


@case("ENG-001")
def transfer_takes_a_channel(probe: NpuProbe) -> None:
    """Run a fill of one byte, which the controller could do itself, with every channel slowed."""
    lane = make_lane(probe)
    job = start(lane, "dma", "late", FOREVER_CYCLES, spec=lane.fill(1, row_bytes=1))
    probe.check(job.engine, f"a job for {label(probe, job.name)}", "a completion with no job")


@case("ENG-002")
def commands_that_need_no_job(probe: NpuProbe) -> None:
    """Submit transfers that the IOMMU would stop, refused in each way, and then a marker."""
    lane, stranger = make_lanes(probe, 2, contexts=2)
    read_only = probe.buffer(lane.context, 64, Permission.READ)
    register = IOMMU_BASE + IommuRegisters.FAULTS
    faults = probe.session.transport.read_register(register)
    lane.submit(command(Opcode.FILL, destination=read_only, row_bytes=64))
    lane.submit(lane.fill(1, row_bytes=REGION_BYTES + 1))
    lane.submit(lane.fill(1, at=1, rows=2, destination_row_stride=-16))
    lane.submit(stranger.fill(1))
    lane.submit(lane.fill(1), epoch=probe.raw.epoch + 1)
    lane.submit(lane.fill(1), queue_generation=2)
    probe.wait(lane.submit(NOP))
    ring_bad_doorbell(lane)
    probe.wait(lane.submit(lane.fill(1)))
    refused = probe.session.transport.read_register(register) - faults
    probe.equal("jobs that the IOMMU refused", refused, 0)
    for each in (lane, stranger):
        probe.equal(f"the buffer of queue {each.index}", each.region(), bytes(REGION_BYTES))


@case("ENG-002")
def errors_while_a_share_is_cleared(probe: NpuProbe) -> None:
    """Arm an error on every channel, free a share that was written, and make another."""
    context = probe.context(4096)
    fill = command(Opcode.FILL, destination="tensor", row_bytes=4096, pattern=0xA5A5A5A5)
    with preparing(probe):
        probe.expect(probe.queue(context), fill, Status.OK)
    for channel in probe.engines("dma"):
        probe.fault(channel, "error")
    probe.play(Free(context))
    probe.context(4096)
    share = probe.session.transport.read(probe.raw.reply().value, 4096)
    probe.equal("bytes of the new share that are not zero", 4096 - share.count(0), 0)


@case("ENG-003")
def bytes_between_and_around_rows(probe: NpuProbe) -> None:
    """Copy and fill rows with gaps, and make and destroy objects, beside data that must stay."""
    context = probe.context(256)
    queue, source, target = probe.queue(context), *(probe.buffer(context, 256) for _ in range(2))
    kept, expected = probe.read(source), bytearray(probe.read(target))
    rows = {"destination_row_stride": 9, "destination_plane_stride": 40, **_SHAPE}
    other = probe.context(64)
    with preparing(probe):
        for spec in (
            command(Opcode.COPY, source=source, destination="tensor", row_bytes=256),
            command(Opcode.FILL, destination=target, destination_offset=3, pattern=0, **rows),
        ):
            probe.expect(queue, spec, Status.OK)
    for first in (3 + 9 * row + 40 * plane for row in range(3) for plane in range(2)):
        expected[first : first + 5] = bytes(5)
    probe.play(Free(other))
    probe.context(1024)
    probe.play(RestartQueue(queue))
    probe.expect_data(source, kept)
    probe.expect_data(target, bytes(expected))
    copy = command(Opcode.COPY, source="tensor", destination=target, row_bytes=256)
    with preparing(probe):
        probe.expect(queue, copy, Status.OK)
    probe.expect_data(target, kept)


@case("ENG-003")
def copy_that_is_cut_short(probe: NpuProbe) -> None:
    """Cut a copy short half way: by an error, a hang, its deadline, and a cancel if offered."""
    lane, other = make_lanes(probe, 2)
    source = probe.buffer(lane.context, 512)
    new = probe.read(source)
    for way in ("error", "hang", "deadline", *["cancel"] * probe.offers(Feature.CANCEL)):
        target = probe.buffer(lane.context, 1024)
        old = probe.read(target)
        copy = command(
            Opcode.COPY, source=source, destination=target, destination_offset=256, row_bytes=512
        )
        job = start(lane, "dma", "late", 400_000, deadline_cycles=300_000, spec=copy)
        probe.run(200_000)
        if way == "cancel":
            other.submit(cancel(probe, job.name))
        elif way != "deadline":
            job.inject(way)
        probe.wait(job.name)
        whole = old[:256] + new + old[768:]
        for offset, (byte, *allowed) in enumerate(zip(probe.read(target), old, whole, strict=True)):
            if byte not in allowed:
                what = f"byte {offset} after the {way} of {label(probe, job.name)}"
                probe.fail(f"{what}: {allowed[0]:#04x} or {allowed[1]:#04x}", f"{byte:#04x}")
        lane.reset()
    probe.expect_data(source, new)


def _expect_over_at_completion(job: Pending) -> None:
    probe = job.lane.probe
    probe.wait(job.name)
    expected = f"no job running once {label(probe, job.name)} has completed"
    probe.check(job.engine not in probe.busy_engines(job.kind), expected, f"{job.engine} is BUSY")


@case("ENG-004")
def long_job_that_times_out(probe: NpuProbe) -> None:
    """Time a long fill out, and look at the engines as its completion comes."""
    _expect_over_at_completion(start_long(make_lane(probe), deadline_cycles=1000))


@case("ENG-004")
def jobs_that_end_in_each_way(probe: NpuProbe) -> None:
    """On each kind of engine, let jobs end late, time out and hang, and cancel one if offered."""
    lane, other = make_lanes(probe, 2)
    for kind in engine_counts(probe):
        _expect_over_at_completion(start(lane, kind, "late", 50_000))
        for fault in ("late", "hang"):
            job = start(lane, kind, fault, FOREVER_CYCLES, deadline_cycles=SHORT_DEADLINE_CYCLES)
            _expect_over_at_completion(job)
            lane.reset()
        if probe.offers(Feature.CANCEL):
            job = start(lane, kind, "late", FOREVER_CYCLES)
            other.submit(cancel(probe, job.name))
            _expect_over_at_completion(job)


@case("ENG-004", features=Feature.COMMAND_BUFFERS)
def calls_that_end_before_their_jobs(probe: NpuProbe) -> None:
    """End one call with a slow ASYNC record, and another with a refused record after one."""
    lane = make_lane(probe)
    for last in (NOP, command(0xEE)):
        call = lane.call(lane.background_fill(1), last)
        _expect_over_at_completion(start(lane, "dma", "late", 100_000, spec=call))


@case("ENG-004")
def more_jobs_than_engines(probe: NpuProbe) -> None:
    """Submit slow jobs of each kind on every queue at once, and look for the result of each."""
    lanes = make_lanes(probe, contexts=2)
    jobs = [
        (lane, kind, lane.submit(lane.work(kind, lane.index + 1, slow=True)))
        for lane in lanes
        for kind in sorted(engine_counts(probe), reverse=lane.index % 2 == 0)
    ]
    for lane, kind, name in jobs:
        probe.wait(name)
        lane.expect_result(kind, lane.index + 1)


@case("ENG-005")
def more_timeouts_than_channels(probe: NpuProbe) -> None:
    """Time a long fill out once for each channel, and then run a job on another queue."""
    lane, other = make_lanes(probe, 2, contexts=2)
    fill = long_fill(lane)
    for _ in range(engine_counts(probe)["dma"]):
        time_out(start_long(lane, fill, deadline_cycles=1000))
        other.expect_working()
        lane.reset()
    lane.expect_working()


@case("ENG-005")
def every_engine_after_each_outcome(probe: NpuProbe) -> None:
    """End a job on every engine by an error, a hang and a queue's reset; fill them after each."""
    pairs = share_out(probe, make_lanes(probe, contexts=2))
    for fault in ("error", "hang", None):
        jobs = [start(lane, kind, "late", FOREVER_CYCLES) for lane, kind in pairs]
        for job in jobs:
            if fault is not None:
                job.inject(fault)
        for job in jobs:
            if fault is not None:
                probe.wait(job.name)
        for job in jobs:
            job.lane.reset()
        for lane, kind in pairs:
            probe.submit_faulty(lane.queue, lane.work(kind, 1), "late", FOREVER_CYCLES)
        for lane, _ in pairs:
            lane.reset()
    for lane, kind in pairs:
        lane.expect_working(kind)
