"""WDOG-005 and WDOG-006: a wait on a token is timed out when it is due, and no sooner."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    Pending,
    begin_wait,
    boot_before_wrap,
    expect_end,
    expect_lasting,
    occupy,
    start,
    token_signal,
    token_wait,
    wrap_timer_in,
)
from ringcheck.targets.npu.stimuli.lanes import (
    all_end_with,
    ends_with,
    has_ended,
    make_lane,
    make_lanes,
)
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe
from ringcheck_protocol.constants import MAX_DEADLINE_CYCLES, RESPONSE_CYCLES, STALL_CYCLES, Status

_PAST_QUIET_CYCLES = STALL_CYCLES + RESPONSE_CYCLES + 100_000


def _expect_timeout_after(wait: Pending, cycles: int) -> None:
    expect_lasting(wait, cycles)
    expect_end(wait, Status.DEPENDENCY_TIMEOUT, cycles)


@case("WDOG-005")
def waits_with_deadlines(probe: NpuProbe) -> None:
    """Wait in vain with deadlines of 1 cycle, of 50,000 and of more than STALL_CYCLES."""
    lane = make_lane(probe)
    token = probe.token(lane.context)
    for deadline_cycles in (1, 50_000, _PAST_QUIET_CYCLES):
        _expect_timeout_after(begin_wait(lane, token, deadline_cycles), deadline_cycles)
        lane.reset()


@case("WDOG-005")
def satisfied_waits_with_no_time(probe: NpuProbe) -> None:
    """Wait with a deadline of 1 cycle on tokens that are already at the value, and past it."""
    lane = make_lane(probe)
    for value in (1, 2):
        lane.expect(token_wait(probe.token(lane.context, value)), Status.OK, deadline_cycles=1)


@case("WDOG-005")
def every_queue_waits_across_the_wrap(probe: NpuProbe) -> None:
    """Wait in vain on every queue, each with a shorter deadline, as the timer wraps."""
    boot_before_wrap(probe)
    lanes = make_lanes(probe)
    token = probe.token(lanes[0].context)
    wrap_timer_in(probe, 400_000)
    waits = [
        (begin_wait(lane, token, cycles), cycles)
        for lane, cycles in zip(lanes, range(800_000, 0, -100_000), strict=False)
    ]
    for wait, deadline_cycles in sorted(waits, key=lambda each: each[0].latest + each[1]):
        _expect_timeout_after(wait, deadline_cycles)


@case("WDOG-005")
def deadline_counts_from_the_wait(probe: NpuProbe) -> None:
    """Queue a wait with a deadline behind one with the longest, and release only the first."""
    lane, other = make_lanes(probe, 2)
    released, never = probe.token(lane.context), probe.token(lane.context)
    first = begin_wait(lane, released, MAX_DEADLINE_CYCLES)
    second = lane.submit(token_wait(never), deadline_cycles=100_000)
    expect_lasting(first, 200_000)
    earliest = probe.now
    other.submit(token_signal(released))
    ends_with(probe, first.name, Status.OK)
    _expect_timeout_after(Pending(lane, second, earliest, probe.now + RESPONSE_CYCLES), 100_000)


@case("WDOG-005")
def deadline_in_a_busy_context(probe: NpuProbe) -> None:
    """Wait in vain with a deadline, while another queue of the context has a job."""
    lane, other = make_lanes(probe, 2)
    token = probe.token(lane.context)
    start(other, "dma", "late", FOREVER_CYCLES)
    _expect_timeout_after(begin_wait(lane, token, 50_000), 50_000)


@case("WDOG-006")
def lone_wait_across_the_wrap(probe: NpuProbe) -> None:
    """In a context that has long been idle, wait in vain with no deadline as the timer wraps."""
    boot_before_wrap(probe)
    lane = make_lane(probe)
    token = probe.token(lane.context)
    wrap_timer_in(probe, STALL_CYCLES * 3 // 2)
    probe.run(STALL_CYCLES)
    _expect_timeout_after(begin_wait(lane, token), STALL_CYCLES)


@case("WDOG-006")
def activity_restarts_the_quiet(probe: NpuProbe) -> None:
    """Wait in vain with no deadline, and half way run a NOP on another queue of the context."""
    lane, other = make_lanes(probe, 2)
    wait = begin_wait(lane, probe.token(lane.context))
    expect_lasting(wait, STALL_CYCLES // 2)
    earliest = probe.now
    other.expect(NOP, Status.OK)
    if has_ended(probe, wait.name) and probe.now >= wait.earliest + STALL_CYCLES:
        probe.skip("the wait was due before the device ran the NOP")
    _expect_timeout_after(Pending(lane, wait.name, earliest, probe.now), STALL_CYCLES)


@case("WDOG-006")
def dropped_job_begins_the_quiet(probe: NpuProbe) -> None:
    """Wait in vain with no deadline, and reset another queue of the context that has a job."""
    lane, other = make_lanes(probe, 2)
    token = probe.token(lane.context)
    for busy_cycles in (100_000, 230_000):
        start(other, "dma", "late", FOREVER_CYCLES)
        wait = begin_wait(lane, token)
        probe.run(busy_cycles)
        earliest = probe.now
        other.reset()
        _expect_timeout_after(Pending(lane, wait.name, earliest, probe.now), STALL_CYCLES)
        lane.reset()


@case("WDOG-006")
def deadlock_of_two_queues(probe: NpuProbe) -> None:
    """Have two queues each wait, with no deadline, for a token that the other signals next."""
    lanes = make_lanes(probe, 2)
    tokens = [probe.token(lanes[0].context) for _ in lanes]
    waits = [begin_wait(lane, token) for lane, token in zip(lanes, tokens, strict=True)]
    for lane, token in zip(lanes, reversed(tokens), strict=True):
        lane.submit(token_signal(token))
    expect_lasting(waits[0], STALL_CYCLES)
    # Ending one wait, and then the signal behind it, are steps that begin the quiet afresh.
    due = waits[1].latest + 2 * STALL_CYCLES + 4 * RESPONSE_CYCLES
    for wait in waits:
        ends_with(probe, wait.name, Status.DEPENDENCY_TIMEOUT, due - probe.now)


@case("WDOG-006")
def signal_behind_a_slow_job(probe: NpuProbe) -> None:
    """Wait with no deadline for a signal that follows a job far longer than STALL_CYCLES."""
    lane, other = make_lanes(probe, 2)
    token = probe.token(lane.context)
    start(other, "dma", "late", _PAST_QUIET_CYCLES)
    other.submit(token_signal(token))
    lane.expect(token_wait(token), Status.OK)


@case("WDOG-006")
def signal_behind_a_wait_for_an_engine(probe: NpuProbe) -> None:
    """Wait with no deadline for a signal whose queue long waits for another context's channels."""
    lanes = make_lanes(probe, contexts=2)
    if len(lanes) < 3:
        probe.skip("it needs three queues")
    lane, other, token = lanes[0], lanes[2], probe.token(lanes[0].context)
    occupy(probe, lanes[1::2], "dma", _PAST_QUIET_CYCLES)
    names = [other.submit(other.work("dma", 1)), other.submit(token_signal(token))]
    all_end_with(probe, [*names, lane.submit(token_wait(token))], Status.OK)


@case("WDOG-006")
def only_another_context_is_busy(probe: NpuProbe) -> None:
    """Wait in vain with no deadline, while another context has a job."""
    lane, stranger = make_lanes(probe, 2, contexts=2)
    token = probe.token(lane.context)
    start(stranger, "dma", "late", FOREVER_CYCLES)
    _expect_timeout_after(begin_wait(lane, token), STALL_CYCLES)


@case("WDOG-006")
def signal_with_no_completion_slot(probe: NpuProbe) -> None:
    """Wait with no deadline for a signal that never gets its completion slot."""
    lane, other = make_lanes(probe, 2, completion_entries=2)
    token = probe.token(lane.context)
    probe.doorbell(other.queue, "consumed", hold=True)
    probe.wait(other.submit_together([NOP, NOP, token_signal(token)])[1])
    _expect_timeout_after(begin_wait(lane, token), STALL_CYCLES)
