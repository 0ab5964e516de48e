"""WDOG-007 and WDOG-008: the watchdog resets firmware that is stuck, and no other."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    boot_before_wrap,
    endless_call,
    expect_no_reset,
    latest_reset,
    share_out,
    start,
    wrap_timer_in,
)
from ringcheck.targets.npu.stimuli.lanes import make_lane, make_lanes
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe
from ringcheck_protocol.constants import BOOT_CYCLES, WATCHDOG_CYCLES, Feature
from ringcheck_protocol.control import FaultCause, ResetCause

_LIVELOCK_ONSET_CYCLES = 500_000
"""A livelock waits up to this long for the firmware to enable interrupts."""
_PAST_WATCHDOG_CYCLES = WATCHDOG_CYCLES + 100_000


def _expect_watchdog_reset(probe: NpuProbe, fault: str) -> None:
    epoch = probe.status().epoch
    limit_cycles = WATCHDOG_CYCLES + _LIVELOCK_ONSET_CYCLES * (fault == "livelock")
    probe.fault("cpu", fault)
    probe.check(
        probe.run_until(lambda: latest_reset(probe) != ResetCause.COLD, limit_cycles, polls=8),
        f"a warm reset within {limit_cycles:,} cycles of the {fault}",
        "none",
    )
    probe.run_until(lambda: probe.raw.epoch != epoch, BOOT_CYCLES)
    record = probe.raw.fault()
    probe.equal("the fault's cause", record.cause, FaultCause.WATCHDOG)
    probe.equal("the guilty context", record.context_id, 0)


@case("WDOG-007")
def stall_at_once(probe: NpuProbe) -> None:
    """Stall the controller as soon as it has answered HELLO."""
    _expect_watchdog_reset(probe, "stall")


@case("WDOG-007")
def stall_with_every_engine_busy(probe: NpuProbe) -> None:
    """Stall the controller while every engine has a job, shortly before the timer wraps."""
    boot_before_wrap(probe)
    pairs = share_out(probe, make_lanes(probe, contexts=2))
    wrap_timer_in(probe, WATCHDOG_CYCLES // 4)
    for lane, kind in pairs:
        start(lane, kind, "late", FOREVER_CYCLES)
    _expect_watchdog_reset(probe, "stall")


@case("WDOG-007")
def livelock_that_serves_interrupts(probe: NpuProbe) -> None:
    """Let the controller serve only interrupts, while a job ends and a doorbell rings."""
    lane, other = make_lanes(probe, 2, contexts=2)
    start(lane, "dma", "late", WATCHDOG_CYCLES // 3)
    other.submit(NOP)
    _expect_watchdog_reset(probe, "livelock")


def _expect_calm(probe: NpuProbe) -> None:
    count = probe.raw.fault().count
    probe.run(_PAST_WATCHDOG_CYCLES)
    expect_no_reset(probe)
    probe.equal("the fault count", probe.raw.fault().count, count)


@case("WDOG-008")
def idle_across_the_wrap(probe: NpuProbe) -> None:
    """Leave the device idle for twice WATCHDOG_CYCLES, while the timer wraps."""
    boot_before_wrap(probe)
    wrap_timer_in(probe, WATCHDOG_CYCLES // 2)
    _expect_calm(probe)
    _expect_calm(probe)


@case("WDOG-008")
def waiting_for_every_engine(probe: NpuProbe) -> None:
    """Keep every engine busy for longer than WATCHDOG_CYCLES, and ring spurious doorbells."""
    for lane, kind in share_out(probe, make_lanes(probe, contexts=2)):
        start(lane, kind, "late", FOREVER_CYCLES)
    probe.fault("mailbox", "spurious_doorbell")
    _expect_calm(probe)


@case("WDOG-008", features=Feature.COMMAND_BUFFERS)
def never_idle(probe: NpuProbe) -> None:
    """Keep the controller reading records for longer than WATCHDOG_CYCLES."""
    lane = make_lane(probe)
    call = endless_call(lane)
    for _ in range(4):
        lane.submit(call)
    _expect_calm(probe)
