"""CANCEL: a cancel stops its target, and nothing else."""

from collections.abc import Sequence

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    Pending,
    begin_wait,
    cancel,
    occupy,
    preparing,
    share_out,
    start,
    start_long,
    token_signal,
)
from ringcheck.targets.npu.stimuli.lanes import (
    FIRST_SEQUENCE,
    Lane,
    all_end_with,
    ends_with,
    engine_counts,
    has_ended,
    label,
    make_lane,
    make_lanes,
    outcome,
)
from ringcheck.targets.npu.stimuli.probe import NOP, START_CYCLES, NpuProbe, command
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import (
    MAX_DEADLINE_CYCLES,
    MAX_RING_ENTRIES,
    RESPONSE_CYCLES,
    Feature,
    Status,
)
from ringcheck_protocol.control import QueueState, WaitReason
from ringcheck_protocol.mailbox import RequestCode


def _expect_answer(probe: NpuProbe, name: str, value: int) -> None:
    answer = ends_with(probe, name, Status.OK).value
    probe.equal(f"the value of {label(probe, name)}", answer, value)


def _cancel_of(lane: Lane, count: int) -> CommandSpec:
    """Of the lane's command with this many before it, which need not exist."""
    return command(Opcode.CANCEL, queue=lane.queue, sequence=(FIRST_SEQUENCE + count) & 0xFFFF)


def _behind_a_wait(lane: Lane, specs: Sequence[CommandSpec]) -> tuple[CommandSpec, Sequence[str]]:
    """Hold the commands up. It returns the signal that releases them, and their names."""
    token = lane.probe.token(lane.context)
    return token_signal(token), begin_wait(lane, token, MAX_DEADLINE_CYCLES, specs).behind


@case("CANCEL-001")
def later_command_of_the_same_queue(probe: NpuProbe) -> None:
    """Submit a CANCEL and three fills together; it names the second, just past the wrap."""
    lane = make_lane(probe)
    fills = [lane.fill(byte, at=byte, row_bytes=1) for byte in (1, 2, 3)]
    request, before, target, after = lane.submit_together([_cancel_of(lane, 2), *fills])
    _expect_answer(probe, request, 1)
    ends_with(probe, target, Status.CANCELLED)
    all_end_with(probe, [before, after], Status.OK)
    probe.equal("the bytes of the three fills", lane.region()[1:4], b"\1\0\3")


@case("CANCEL-001")
def last_command_of_a_full_ring(probe: NpuProbe) -> None:
    """Fill the largest ring with a CANCEL and NOPs, of which it names the last."""
    lane = make_lane(probe, entries=MAX_RING_ENTRIES)
    last = MAX_RING_ENTRIES - 1
    request, *others, target = lane.submit_together([_cancel_of(lane, last), *[NOP] * last])
    _expect_answer(probe, request, 1)
    ends_with(probe, target, Status.CANCELLED)
    all_end_with(probe, others, Status.OK)


@case("CANCEL-001", features=Feature.TOKENS)
def commands_behind_a_wait(probe: NpuProbe) -> None:
    """From another queue, twice cancel a fill, a signal and a bad opcode that a wait holds up."""
    lane, other = make_lanes(probe, 2)
    token = probe.token(lane.context)
    release, targets = _behind_a_wait(lane, [lane.fill(1), token_signal(token), command(0xEE)])
    for target in (*targets, *targets):
        _expect_answer(probe, other.submit(cancel(probe, target)), 1)
    for target in targets:
        expected = f"{label(probe, target)}: no completion before its turn"
        probe.check(not has_ended(probe, target), expected, outcome(probe, target))
    other.submit(release)
    all_end_with(probe, targets, Status.CANCELLED)
    lane.expect_result("dma", 0)
    reply = probe.request(RequestCode.READ_TOKEN, Status.OK, handle=token)
    probe.equal("the token of the cancelled signal", reply.value, 0)


@case("CANCEL-001")
def command_of_a_quarantined_queue(probe: NpuProbe) -> None:
    """Cancel a fill that stands behind a running job, and then fail that job."""
    lane, other = make_lanes(probe, 2)
    job = start(lane, "dma", "late", FOREVER_CYCLES, behind=[lane.fill(1)])
    _expect_answer(probe, other.submit(cancel(probe, job.behind[0])), 1)
    job.inject("error")
    ends_with(probe, job.behind[0], Status.CANCELLED)


@case("CANCEL-001")
def command_with_no_completion_slot(probe: NpuProbe) -> None:
    """From another queue, cancel a fill that waits for its completion slot, and free the slot."""
    lane, other = make_lanes(probe, 2, completion_entries=2)
    probe.doorbell(lane.queue, "consumed", hold=True)
    _, second, target = lane.submit_together([NOP, NOP, lane.fill(1)])
    probe.wait(second)
    _expect_answer(probe, other.submit(cancel(probe, target)), 1)
    probe.doorbell(lane.queue, "consumed")
    ends_with(probe, target, Status.CANCELLED)
    lane.expect_result("dma", 0)


@case("CANCEL-001")
def race_with_the_end_of_a_job(probe: NpuProbe) -> None:
    """Cancel a job at sixteen moments around its end; the two completions must agree."""
    lane, other = make_lanes(probe, 2)
    for lead_cycles in range(3000, -1000, -250):
        job = start(lane, "dma", "late", 30_000)
        probe.run(max(job.earliest + 30_000 - lead_cycles - probe.now, 0))
        answer = other.expect(cancel(probe, job.name), Status.OK).value
        ends_with(probe, job.name, Status.CANCELLED if answer else Status.OK)


def _expect_stopped(target: Pending, via: Lane) -> None:
    probe = via.probe
    with preparing(probe):
        answer = via.expect(cancel(probe, target.name), Status.OK).value
    if answer == 0 and outcome(probe, target.name) == Status.OK.name:
        probe.skip("the target ended before the device ran the CANCEL")
    ends_with(probe, target.name, Status.CANCELLED, RESPONSE_CYCLES)
    if target.engine is not None:
        is_busy = target.engine in probe.busy_engines(target.kind)
        probe.check(not is_busy, f"the job of {label(probe, target.name)} stopped", "still BUSY")


@case("CANCEL-002")
def running_job(probe: NpuProbe) -> None:
    """Cancel a fill of half a million rows while it runs."""
    lane, other = make_lanes(probe, 2)
    _expect_stopped(start_long(lane), other)


@case("CANCEL-002")
def hung_job_on_every_engine(probe: NpuProbe) -> None:
    """Hang a job with the longest deadline on every engine, and cancel each."""
    via, *lanes = make_lanes(probe)
    for job in [
        start(lane, kind, "hang", deadline_cycles=MAX_DEADLINE_CYCLES)
        for lane, kind in share_out(probe, lanes)
    ]:
        _expect_stopped(job, via)


@case("CANCEL-002", features=Feature.TOKENS)
def wait_on_a_token(probe: NpuProbe) -> None:
    """On every queue but one, wait on a token with the longest deadline, and cancel each."""
    via, *lanes = make_lanes(probe)
    token = probe.token(via.context)
    for wait in [begin_wait(lane, token, MAX_DEADLINE_CYCLES) for lane in lanes]:
        _expect_stopped(wait, via)


@case("CANCEL-002")
def wait_for_an_engine(probe: NpuProbe) -> None:
    """Keep every engine of a kind busy, and cancel a command that waits for one."""
    via, lane, *holders = make_lanes(probe)
    reasons = {"dma": WaitReason.DMA_CHANNEL, "core": WaitReason.COMPUTE_CORE}
    for kind in engine_counts(probe):
        jobs = occupy(probe, holders, kind, FOREVER_CYCLES)
        name = lane.submit(lane.work(kind, 1))
        with preparing(probe):
            _await_wait_reason(lane, reasons[kind])
        _expect_stopped(Pending(lane, name, probe.now, probe.now), via)
        for job in jobs:
            job.lane.reset()
        lane.expect(NOP, Status.OK)
        lane.expect_result(kind, 0)


def _await_wait_reason(lane: Lane, reason: WaitReason) -> None:
    def shown() -> int:
        return lane.probe.queue_status(lane.queue).wait_reason

    lane.probe.run_until(lambda: shown() == reason, 2 * RESPONSE_CYCLES)
    lane.probe.equal(f"what queue {lane.index} waits for", shown(), reason)


@case("CANCEL-002", features=Feature.COMMAND_BUFFERS)
def call_in_progress(probe: NpuProbe) -> None:
    """Cancel a call that loops, and then one whose ASYNC job hangs before its last fill."""
    lane, other = make_lanes(probe, 2)
    loop = command(Opcode.LOOP, iterations=65_000, body_records=1)
    name = lane.submit(lane.call(lane.fill(1), loop, NOP))
    probe.run_until(lambda: any(lane.result("dma")), START_CYCLES)
    _expect_stopped(Pending(lane, name, probe.now, probe.now), other)
    call = lane.call(lane.background_fill(2, at=32), lane.fill(3))
    _expect_stopped(
        start(lane, "dma", "hang", deadline_cycles=MAX_DEADLINE_CYCLES, spec=call), other
    )
    lane.expect(NOP, Status.OK)
    lane.expect_result("dma", 1)


@case("CANCEL-003")
def targets_that_are_not_there(probe: NpuProbe) -> None:
    """Cancel the CANCEL itself, a finished command, and commands that are submitted only later."""
    lane, other = make_lanes(probe, 2)
    _expect_answer(probe, lane.submit(_cancel_of(lane, 0)), 0)
    for count in (0, -1, 1, 2, 17, 0x101, 0x8001):
        _expect_answer(probe, other.submit(_cancel_of(lane, count)), 0)
    all_end_with(probe, [lane.submit(NOP) for _ in range(3)], Status.OK)


@case("CANCEL-003", features=Feature.TOKENS)
def near_misses(probe: NpuProbe) -> None:
    """While a wait holds up a fill, cancel their neighbours, aliases and other generation."""
    lane, other = make_lanes(probe, 2)
    release, (fill,) = _behind_a_wait(lane, [lane.fill(1)])
    for count in (-1, 2, 16, 17, 0x100, 0x101, 0x8000, 0x8001):
        _expect_answer(probe, other.submit(_cancel_of(lane, count)), 0)
    stale = command(Opcode.CANCEL, queue=lane.queue, sequence=fill, queue_generation=2)
    probe.wait(other.submit(stale))
    expected = f"{label(probe, fill)}: still held up"
    probe.check(not has_ended(probe, fill), expected, outcome(probe, fill))
    other.submit(release)
    all_end_with(probe, [fill, lane.submit(NOP)], Status.OK)
    lane.expect_result("dma", 1)


@case("CANCEL-003")
def cancel_is_forgotten(probe: NpuProbe) -> None:
    """Cancel one command of a small ring, and then go round as far as the largest ring."""
    lane = make_lane(probe, entries=4, completion_entries=MAX_RING_ENTRIES)
    probe.wait(lane.submit_together([_cancel_of(lane, 1), NOP])[1])
    all_end_with(probe, [lane.submit(NOP) for _ in range(MAX_RING_ENTRIES)], Status.OK)


@case("CANCEL-003", features=Feature.TOKENS)
def cancel_ends_with_the_generation(probe: NpuProbe) -> None:
    """Cancel a command that is held up, reset its queue, and use its sequence number again."""
    lane, other = make_lanes(probe, 2)
    _, (target,) = _behind_a_wait(lane, [NOP])
    probe.wait(other.submit(cancel(probe, target)))
    lane.reset()
    all_end_with(probe, [lane.submit(NOP) for _ in range(3)], Status.OK)


@case("CANCEL-003")
def neighbours_of_a_hung_target(probe: NpuProbe) -> None:
    """Cancel a hung job, while the other engines run jobs with the same sequence number."""
    via, *lanes = make_lanes(probe)
    (lane, kind), *pairs = share_out(probe, lanes)
    target = start(lane, kind, "hang", deadline_cycles=MAX_DEADLINE_CYCLES)
    others = [start(each, its_kind, "late", 300_000) for each, its_kind in pairs]
    behind = lane.submit(NOP)
    via.submit(cancel(probe, target.name))
    all_end_with(probe, [behind, *(job.name for job in others)], Status.OK)
    for job in others:
        job.lane.expect_result(job.kind, 0x11)
    for each in (lane, via):
        each.expect_state(QueueState.ACTIVE)
