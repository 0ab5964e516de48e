"""CLOCK: timeouts of throttled jobs, and the clock on the status page."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.stimuli.fault_helpers import (
    SHORT_DEADLINE_CYCLES,
    begin_wait,
    expect_end,
    expect_lasting,
    start,
)
from ringcheck.targets.npu.stimuli.lanes import ends_with, engine_counts, make_lane
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck.targets.npu.stimuli.soc import clock_mhz, set_mhz, set_throttle, throttle
from ringcheck_protocol.constants import (
    MAX_THROTTLE,
    RESPONSE_CYCLES,
    STALL_CYCLES,
    Feature,
    Status,
)


@case("CLOCK-001")
def jobs_that_would_end_in_time(probe: NpuProbe) -> None:
    """Without the grant, time each kind of job, then throttle it fully with twice that deadline."""
    probe.play(Boot(ALL_FEATURES & ~Feature.THROTTLING))
    lane = make_lane(probe)
    for kind in engine_counts(probe):
        set_throttle(probe, 1)
        with probe.preparing():
            submitted = probe.now
            lane.expect(lane.work(kind, 1, slow=True), Status.OK)
        deadline_cycles = 2 * (probe.now - submitted)
        set_throttle(probe, MAX_THROTTLE)
        for byte, cycles in ((2, deadline_cycles), (3, 0)):
            name = lane.submit(lane.work(kind, byte, slow=True), deadline_cycles=cycles)
            ends_with(probe, name, Status.OK, MAX_THROTTLE * deadline_cycles + RESPONSE_CYCLES)
            lane.expect_result(kind, byte)


@case("CLOCK-001")
def deadline_in_engine_cycles(probe: NpuProbe) -> None:
    """Hang a job with a short deadline on each kind of engine, throttled by 64."""
    lane, factor = make_lane(probe), 64
    set_throttle(probe, factor)
    for kind in engine_counts(probe):
        job = start(lane, kind, "hang", deadline_cycles=SHORT_DEADLINE_CYCLES)
        expect_lasting(job, factor * (SHORT_DEADLINE_CYCLES - 1))
        expect_end(job, Status.ENGINE_TIMEOUT, factor * SHORT_DEADLINE_CYCLES)
        lane.reset()


@case("CLOCK-001")
def stall_in_engine_cycles(probe: NpuProbe) -> None:
    """Hang a job with no deadline, throttled by 4."""
    lane, factor = make_lane(probe), 4
    set_throttle(probe, factor)
    job = start(lane, "dma", "hang")
    expect_lasting(job, factor * (STALL_CYCLES - 1))
    expect_end(job, Status.ENGINE_TIMEOUT, factor * 2 * STALL_CYCLES)


@case("CLOCK-001")
def throttle_comes_and_goes(probe: NpuProbe) -> None:
    """Hang a job with a deadline, throttle it fully for longer than that, and then let go."""
    lane, deadline_cycles = make_lane(probe), RESPONSE_CYCLES
    set_throttle(probe, 1)
    job = start(lane, "dma", "hang", deadline_cycles=deadline_cycles)
    if probe.now - job.earliest > deadline_cycles // 2:
        probe.skip("the job was seen too late to be throttled in time")
    set_throttle(probe, MAX_THROTTLE)
    expect_lasting(job, deadline_cycles + 2 * RESPONSE_CYCLES)
    set_throttle(probe, 1)
    expect_end(job, Status.ENGINE_TIMEOUT, probe.now - job.latest + deadline_cycles)


@case("WDOG-005", features=Feature.THROTTLING)
def wait_is_not_throttled(probe: NpuProbe) -> None:
    """Wait on a token with a short deadline, while the engines are fully throttled."""
    lane = make_lane(probe)
    set_throttle(probe, MAX_THROTTLE)
    wait = begin_wait(lane, probe.token(lane.context), SHORT_DEADLINE_CYCLES)
    expect_end(wait, Status.DEPENDENCY_TIMEOUT, SHORT_DEADLINE_CYCLES)


def _expect_shown(probe: NpuProbe, when: str) -> None:
    def shown() -> tuple[int, int]:
        page = probe.status()
        return page.clock_mhz, page.throttle

    expected = clock_mhz(probe), throttle(probe)
    probe.run_until(lambda: shown() == expected, RESPONSE_CYCLES, polls=8)
    probe.equal(
        f"clock_mhz and throttle {RESPONSE_CYCLES:,} cycles after {when}", shown(), expected
    )


@case("CLOCK-002")
def clock_at_an_announcement(probe: NpuProbe) -> None:
    """Read the status page after a warm reset and a cold one, with no HELLO."""
    for kind in ("warm", "cold"):
        probe.reset(kind, recover=False)
        probe.announcement()
        _expect_shown(probe, f"a {kind} boot")


@case("CLOCK-002")
def clock_changes(probe: NpuProbe) -> None:
    """Without the grant, take MHZ and THROTTLE to each limit, and change both during a boot."""
    probe.play(Boot(ALL_FEATURES & ~Feature.THROTTLING))
    for mhz, factor in ((0xFFFF, MAX_THROTTLE), (1, 1)):
        set_mhz(probe, mhz)
        _expect_shown(probe, "a change of MHZ")
        set_throttle(probe, factor)
        _expect_shown(probe, "a change of THROTTLE")
    probe.reset(recover=False)
    set_mhz(probe, 333)
    set_throttle(probe, 3)
    probe.announcement()
    _expect_shown(probe, "a boot in which they changed")
