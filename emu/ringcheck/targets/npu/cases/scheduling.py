"""SCHED: every queue gets its turn, whatever the others do."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    SHORT_DEADLINE_CYCLES,
    begin_wait,
    boot_before_wrap,
    long_fill,
    occupy,
    ring_bad_doorbell,
    share_out,
    start,
    token_signal,
    wrap_timer_in,
)
from ringcheck.targets.npu.stimuli.lanes import (
    REGION_BYTES,
    Lane,
    all_end_with,
    ends_with,
    engine_counts,
    has_ended,
    label,
    make_lanes,
    outcome,
)
from ringcheck.targets.npu.stimuli.probe import NOP, START_CYCLES, NpuProbe, command
from ringcheck_protocol.commands import CommandFlag, Opcode
from ringcheck_protocol.constants import (
    MAX_DEADLINE_CYCLES,
    MAX_QUEUES,
    RESPONSE_CYCLES,
    STARVATION_BOUND,
    Feature,
    Status,
)

_NOP_CYCLES = 2 * RESPONSE_CYCLES
"""One step starts a command, and another ends it."""
_JOB_CYCLES = 3 * RESPONSE_CYCLES + 10_000
_SMALL_JOB_CYCLES = 2000
"""Ample for a job of a few bytes, once it has started."""
_FLOOD = STARVATION_BOUND + 24


@case("SCHED-001")
def each_queue_of_an_idle_device(probe: NpuProbe) -> None:
    """Run a NOP and a fill on each queue in turn, with pauses, while the timer wraps."""
    boot_before_wrap(probe)
    lanes = make_lanes(probe, contexts=2)
    wrap_timer_in(probe, 100_000)
    for lane in lanes:
        probe.run(60_000)
        ends_with(probe, lane.submit(NOP), Status.OK, _NOP_CYCLES)
        ends_with(probe, lane.submit(lane.fill(1)), Status.OK, _JOB_CYCLES)


@case("SCHED-001")
def doorbell_as_the_device_falls_idle(probe: NpuProbe) -> None:
    """Ring a second queue's doorbell at forty moments in and after the work of a first."""
    first, second = make_lanes(probe, 2, contexts=2)
    for pause_cycles in range(1, 2000, 50):
        earlier = first.submit(NOP)
        probe.run(pause_cycles)
        ends_with(probe, second.submit(NOP), Status.OK, 2 * _NOP_CYCLES)
        ends_with(probe, earlier, Status.OK, _NOP_CYCLES)


@case("SCHED-001")
def doorbell_during_an_interrupt(probe: NpuProbe) -> None:
    """Ring a second queue's doorbell at each of the first hundred cycles after a first's."""
    first, second = make_lanes(probe, 2, contexts=2)
    for pause_cycles in range(1, 101):
        probe.run(5000)
        probe.doorbell(first.queue)
        probe.run(pause_cycles)
        ends_with(probe, second.submit(NOP), Status.OK, _NOP_CYCLES)


@case("SCHED-001")
def while_every_engine_hangs(probe: NpuProbe) -> None:
    """Hang a job with the longest deadline on every engine, and run a NOP on another queue."""
    lane, *holders = make_lanes(probe, contexts=2, priorities=(0, 3, 3, 3))
    for holder, kind in share_out(probe, holders):
        start(holder, kind, "hang", deadline_cycles=MAX_DEADLINE_CYCLES)
    ends_with(probe, lane.submit(NOP), Status.OK, _NOP_CYCLES)


@case("SCHED-001")
def once_an_engine_or_a_slot_is_free(probe: NpuProbe) -> None:
    """Queue fills behind busy channels and a completion ring of two, with no later doorbell."""
    lane, *holders = make_lanes(probe, contexts=2, completion_entries=2)
    jobs = occupy(probe, holders, "dma", 100_000)
    names = [lane.submit(lane.fill(1)) for _ in range(5)]
    for job in jobs:
        ends_with(probe, job.name, Status.OK, 100_000 + len(jobs) * _JOB_CYCLES)
    for name in names:
        ends_with(probe, name, Status.OK, _JOB_CYCLES)


@case("SCHED-001", features=Feature.TOKENS)
def once_a_wait_is_over(probe: NpuProbe) -> None:
    """Signal the token for which another queue waits with the longest deadline."""
    lane, other = make_lanes(probe, 2)
    token = probe.token(lane.context)
    wait = begin_wait(lane, token, MAX_DEADLINE_CYCLES)
    ends_with(probe, other.submit(token_signal(token)), Status.OK, 2 * _NOP_CYCLES)
    ends_with(probe, wait.name, Status.OK, RESPONSE_CYCLES)


def _victim_and_rivals(probe: NpuProbe, is_first: bool) -> tuple[Lane, list[Lane]]:
    """The victim has the lowest priority, and the first or the last index."""
    count = min(MAX_QUEUES, probe.capabilities.max_queues)
    priorities = [0, *(3, 3, 2, 3, 1, 3, 3)[: count - 1]][:: 1 if is_first else -1]
    lanes = make_lanes(probe, priorities=priorities, entries=128)
    return lanes.pop(0 if is_first else -1), lanes


def _flood(
    probe: NpuProbe, rivals: Sequence[Lane], spec_for: Callable[[Lane], CommandSpec]
) -> Callable[[], int]:
    """It returns a count of the commands that end from now on, and had not yet started."""
    rounds = -(-_FLOOD // len(rivals)) + 1
    names = [[lane.submit(spec_for(lane)) for _ in range(rounds)] for lane in rivals]
    probe.run_until(lambda: any(has_ended(probe, each[0]) for each in names), _JOB_CYCLES, 1000)
    waiting = [name for each in names for name in [n for n in each if not has_ended(probe, n)][1:]]
    return lambda: sum(has_ended(probe, name) for name in waiting)


def _expect_turn(
    probe: NpuProbe,
    name: str,
    has_had_turn: Callable[[], object],
    rival_turns: Callable[[], int],
    bound: int = STARVATION_BOUND,
) -> None:
    patience_cycles = 4 * bound * RESPONSE_CYCLES
    probe.run_until(
        lambda: has_had_turn() or rival_turns() > bound,
        patience_cycles,
        polls=patience_cycles // 10_000,
    )
    turns = rival_turns()
    probe.run(_SMALL_JOB_CYCLES)
    expected = f"{label(probe, name)}: its turn before other queues have had more than {bound}"
    probe.check(has_had_turn(), expected, f"still none after {turns}")


def _job_against_a_flood(probe: NpuProbe, kind: str, is_first: bool) -> None:
    victim, rivals = _victim_and_rivals(probe, is_first)
    rival_jobs = _flood(probe, rivals, lambda lane: lane.work(kind, 1, slow=True))
    name = victim.submit(victim.work(kind, 2))
    _expect_turn(probe, name, lambda: any(victim.result(kind)), rival_jobs)


@case("SCHED-002")
def transfer_on_the_last_queue(probe: NpuProbe) -> None:
    """Flood every other queue with fills, and submit one at the lowest priority on the last."""
    _job_against_a_flood(probe, "dma", is_first=False)


@case("SCHED-002")
def transfer_on_the_first_queue(probe: NpuProbe) -> None:
    """Flood every other queue with fills, and submit one at the lowest priority on the first."""
    _job_against_a_flood(probe, "dma", is_first=True)


@case("SCHED-002", features=Feature.COMPUTE)
def compute_against_a_flood(probe: NpuProbe) -> None:
    """Flood every other queue with compute commands, and submit one at the lowest priority."""
    _job_against_a_flood(probe, "core", is_first=False)


@case("SCHED-002")
def nop_against_a_flood(probe: NpuProbe) -> None:
    """Flood every other queue with NOPs, and submit one at the lowest priority."""
    victim, rivals = _victim_and_rivals(probe, is_first=False)
    rival_commands = _flood(probe, rivals, lambda _: NOP)
    name = victim.submit(NOP)
    _expect_turn(probe, name, lambda: has_ended(probe, name), rival_commands)


def _marking_calls(probe: NpuProbe, rivals: Sequence[Lane]) -> Callable[[], int]:
    """Each runs a loop of jobs that mark a byte each. It returns a count as `_flood` does."""
    loop = command(Opcode.LOOP, iterations=REGION_BYTES, destination_step=1, body_records=1)
    for lane in rivals:
        lane.submit(lane.call(loop, lane.fill(1, flags=CommandFlag.STEPPED, row_bytes=1)))

    def marks() -> int:
        return sum(lane.region().count(1) for lane in rivals)

    probe.run_until(marks, START_CYCLES + RESPONSE_CYCLES, 1000)
    started = marks() + len(rivals)
    return lambda: marks() - started


@case("SCHED-003")
def transfer_against_calls(probe: NpuProbe) -> None:
    """Call long loops of fills on other queues, and submit one fill at the lowest priority."""
    victim, rivals = _victim_and_rivals(probe, is_first=False)
    rival_jobs = _marking_calls(probe, rivals[:5])
    name = victim.submit(victim.fill(2))
    _expect_turn(probe, name, lambda: any(victim.result("dma")), rival_jobs)


@case("SCHED-003")
def records_against_calls(probe: NpuProbe) -> None:
    """Call long loops of fills on other queues, and three fills at the lowest priority."""
    victim, rivals = _victim_and_rivals(probe, is_first=True)
    call = victim.call(*(victim.fill(2, at=at, row_bytes=1) for at in range(3)))
    rival_jobs = _marking_calls(probe, rivals[:5])
    name = victim.submit(call)
    for records in (1, 2, 3):
        # The call has a turn of its own before its first record.
        bound = (records + 1) * STARVATION_BOUND
        _expect_turn(probe, name, partial(_has_marks, victim, records), rival_jobs, bound)


def _has_marks(lane: Lane, count: int) -> bool:
    return lane.region().count(2) >= count


@case("SCHED-003")
def nop_against_a_call_with_no_jobs(probe: NpuProbe) -> None:
    """Call a loop of 65,000 NOPs at the highest priority, and submit a NOP at the lowest."""
    rival, victim = make_lanes(probe, 2, priorities=(3, 0))
    loop = command(Opcode.LOOP, iterations=65_000, body_records=1)
    call = rival.submit(rival.call(rival.fill(1), loop, NOP))
    probe.run_until(lambda: any(rival.result("dma")), START_CYCLES, 1000)
    name = victim.submit(NOP)
    probe.run_until(lambda: has_ended(probe, name) or has_ended(probe, call), FOREVER_CYCLES, 2000)
    probe.check(
        has_ended(probe, name) and not has_ended(probe, call),
        f"{label(probe, name)}: a completion while the call runs",
        f"{outcome(probe, name)} by the time that the call had {outcome(probe, call)}",
    )


def _expect_preference(probe: NpuProbe, kind: str, priorities: tuple[int, int]) -> None:
    """Each priority has more queues than there are engines, so one of each always waits."""
    lanes = make_lanes(probe, probe.capabilities.max_queues // 2 * 2, priorities=priorities)
    if len(lanes) // 2 <= engine_counts(probe)[kind]:
        probe.skip("the device has too few queues to keep two priorities waiting")
    names = [[lane.submit(lane.work(kind, 1, slow=True)) for _ in range(8)] for lane in lanes]

    def jobs_at(priority: int) -> int:
        queues = names[priorities.index(priority) :: 2]
        return sum(has_ended(probe, name) for queue in queues for name in queue)

    low, high = sorted(priorities)
    probe.run_until(lambda: jobs_at(low) + jobs_at(high) >= 3 * len(lanes), FOREVER_CYCLES, 10_000)
    probe.check(
        jobs_at(high) > jobs_at(low),
        f"more {kind} jobs at priority {high} than at priority {low}",
        f"{jobs_at(high)} against {jobs_at(low)}",
    )


@case("SCHED-004")
def priority_1_against_0(probe: NpuProbe) -> None:
    """Flood all queues with fills, at priorities 0 and 1 in turn."""
    _expect_preference(probe, "dma", (0, 1))


@case("SCHED-004")
def priority_3_against_2(probe: NpuProbe) -> None:
    """Flood all queues with fills, at priorities 3 and 2 in turn."""
    _expect_preference(probe, "dma", (3, 2))


@case("SCHED-004", features=Feature.COMPUTE)
def priority_2_against_1(probe: NpuProbe) -> None:
    """Flood all queues with compute commands, at priorities 1 and 2 in turn."""
    _expect_preference(probe, "core", (1, 2))


def _expect_busy(probe: NpuProbe, kind: str, count: int) -> None:
    probe.run_until(lambda: len(probe.busy_engines(kind)) >= count, count * START_CYCLES, 300)
    busy = len(probe.busy_engines(kind))
    probe.check(busy >= count, f"{count} busy {kind} engines", f"{busy}, while a queue waits")


@case("SCHED-005")
def long_fill_for_each_channel(probe: NpuProbe) -> None:
    """Submit a long fill on as many queues as there are channels, up to four."""
    lanes = make_lanes(probe, min(engine_counts(probe)["dma"], 4))
    for lane, fill in [(lane, long_fill(lane)) for lane in lanes]:
        lane.submit(fill)
    _expect_busy(probe, "dma", len(lanes))


@case("SCHED-005")
def every_engine_at_once(probe: NpuProbe) -> None:
    """Submit a slow job for every channel and core, each on a queue of its own."""
    pairs = share_out(probe, make_lanes(probe, contexts=2))
    for kind in engine_counts(probe):
        for engine in probe.engines(kind):
            probe.fault(engine, "late", FOREVER_CYCLES)
    for lane, kind in pairs:
        lane.submit(lane.work(kind, 1))
    for kind, count in Counter(kind for _, kind in pairs).items():
        _expect_busy(probe, kind, count)


@case("SCHED-005", features=Feature.COMPUTE)
def core_while_a_higher_queue_waits_for_a_channel(probe: NpuProbe) -> None:
    """While the highest priority waits for a channel, submit compute work at the lowest."""
    high, low, *holders = make_lanes(probe, priorities=(3, 0))
    occupy(probe, holders, "dma", FOREVER_CYCLES)
    high.submit(high.fill(1))
    ends_with(probe, low.submit(low.work("core", 1)), Status.OK, 2 * _JOB_CYCLES)


def _expect_undisturbed(lane: Lane, disturb: Callable[[], object]) -> None:
    """Move data through the lane's share and back, with `disturb` before each command."""
    probe = lane.probe
    source = probe.buffer(lane.context, 64)
    specs = [
        command(Opcode.COPY, source=source, destination="tensor", row_bytes=64),
        *(lane.work(kind, 5) for kind in engine_counts(probe)),
        command(
            Opcode.COPY,
            source="tensor",
            destination=lane.buffer,
            destination_offset=64,
            row_bytes=64,
        ),
    ]
    names = []
    for spec in specs:
        disturb()
        names.append(lane.submit(spec, deadline_cycles=SHORT_DEADLINE_CYCLES))
    all_end_with(probe, names, Status.OK)
    probe.expect_data(lane.buffer, probe.read(source), 64)
    for kind in engine_counts(probe):
        lane.expect_result(kind, 5)


@case("SCHED-006")
def beside_a_queue_that_is_always_refused(probe: NpuProbe) -> None:
    """Run a chain of jobs while another context submits bad commands, some with its handles."""
    culprit, lane = make_lanes(probe, 2, contexts=2, entries=32)
    bad = [command(0xEE), lane.fill(9), culprit.fill(9, row_bytes=REGION_BYTES + 1)]
    _expect_undisturbed(lane, lambda: [culprit.submit(spec) for spec in bad])


@case("SCHED-006")
def beside_a_quarantined_queue(probe: NpuProbe) -> None:
    """Run a chain of jobs while another context submits to a quarantined queue."""
    culprit, lane = make_lanes(probe, 2, contexts=2)
    ring_bad_doorbell(culprit)
    _expect_undisturbed(lane, lambda: [culprit.submit(culprit.fill(9)) for _ in range(3)])


@case("SCHED-006")
def beside_hung_queues(probe: NpuProbe) -> None:
    """Run a chain of jobs with short deadlines after another context has hung the engines."""
    lanes = make_lanes(probe, contexts=2)
    for culprit, kind in share_out(probe, lanes[::2]):
        start(culprit, kind, "hang", deadline_cycles=300_000)
    _expect_undisturbed(lanes[1], lambda: lanes[0].submit(NOP))
