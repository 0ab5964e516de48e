"""TRACE-005 and TRACE-006: timestamps, and the syncs that tie them to the host's clock."""

from collections.abc import Callable
from functools import partial

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.device import SetTimer
from ringcheck.targets.npu.steps.fields import name_of
from ringcheck.targets.npu.stimuli.fault_helpers import boot_before_wrap, wrap_timer_in
from ringcheck.targets.npu.stimuli.lanes import engine_counts, make_lane, make_lanes
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe
from ringcheck.targets.npu.stimuli.soc import LAP, clock_mhz, set_mhz, timer_now
from ringcheck.targets.npu.stimuli.tracing import WatchedRing
from ringcheck_protocol.constants import RESPONSE_CYCLES, Status
from ringcheck_protocol.registers import CLOCK_BASE, ClockUnitRegisters
from ringcheck_protocol.trace import MAX_SYNC_CYCLES, MIN_TRACE_ENTRIES, ClockSync, TraceKind

_SYNC_READ_CYCLES = 1000


@case("TRACE-005")
def timestamps_across_the_wrap(probe: NpuProbe) -> None:
    """Run jobs on four queues before the timer wraps, as it wraps, and after."""
    boot_before_wrap(probe)
    lanes, ring = make_lanes(probe, 4), WatchedRing(probe)
    for _ in range(3):
        ring.consume()
        earliest = timer_now(probe)
        for lane in lanes:
            for kind in engine_counts(probe):
                lane.submit(lane.work(kind, 1, slow=True))
        probe.wait()
        records, latest = ring.new_records(), timer_now(probe)
        with probe.preparing():
            probe.check(records, "records of the jobs", "none")
        for record in records:
            probe.check(
                (record.timestamp - earliest) % LAP <= (latest - earliest) % LAP,
                f"the timestamp of {name_of(TraceKind, record.kind)}: {earliest:,} to {latest:,}",
                f"{record.timestamp:,}",
            )
            earliest = record.timestamp
        wrap_timer_in(probe, 5000)
        probe.run(1000)


def _expect_true_sync(probe: NpuProbe) -> None:
    """Work back from the host's own readings, since the frequency has not changed meanwhile."""
    with probe.preparing():
        syncs = WatchedRing(probe, MIN_TRACE_ENTRIES).new_syncs()
        probe.check(syncs, "a CLOCK_SYNC at the reply to SET_TRACE", "none")
    read, sync, mhz = probe.raw.transport.read_register, syncs[0], clock_mhz(probe)
    before = timer_now(probe)
    nanoseconds = read(CLOCK_BASE + ClockUnitRegisters.REFERENCE_LOW)
    after = timer_now(probe)
    nanoseconds |= read(CLOCK_BASE + ClockUnitRegisters.REFERENCE_HIGH) << 32
    probe.equal("a sync's `mhz`", sync.mhz, mhz)
    probe.equal("a sync's reserved byte", sync.reserved0, 0)
    low = nanoseconds - ((after - sync.timestamp) % LAP + _SYNC_READ_CYCLES) * 1000 // mhz - 1
    high = nanoseconds - ((before - sync.timestamp) % LAP - _SYNC_READ_CYCLES) * 1000 // mhz + 1
    found = sync.reference_high << 32 | sync.reference_low
    probe.check(low <= found <= high, f"a sync's reference: {low:,} to {high:,}", f"{found:,}")


@case("TRACE-005")
def fields_of_a_sync(probe: NpuProbe) -> None:
    """Compare a new ring's sync with the clock unit."""
    _expect_true_sync(probe)


@case("TRACE-005")
def reference_past_32_bits(probe: NpuProbe) -> None:
    """Run at 1 MHz until the reference needs its high half, then sync at 1 and 65,535 MHz."""
    set_mhz(probe, 1)
    probe.run(LAP // 1000 + 1)
    _expect_true_sync(probe)
    set_mhz(probe, 0xFFFF)
    probe.run(2 * _SYNC_READ_CYCLES)
    _expect_true_sync(probe)


def _expect_sync(
    probe: NpuProbe, ring: WatchedRing, after: str, is_right: Callable[[ClockSync], bool]
) -> None:
    has_come = probe.run_until(lambda: any(map(is_right, ring.new_syncs())), RESPONSE_CYCLES)
    probe.check(has_come, f"a CLOCK_SYNC within {RESPONSE_CYCLES:,} cycles of {after}", "none")


def _is_soon_after(now: int, sync: ClockSync) -> bool:
    return (sync.timestamp - now) % LAP <= RESPONSE_CYCLES


def _has_mhz(mhz: int, sync: ClockSync) -> bool:
    return sync.mhz == mhz


@case("TRACE-006")
def timer_is_written(probe: NpuProbe) -> None:
    """Set NOW far ahead, back, to just before its wrap, and to what it already is."""
    ring = WatchedRing(probe)
    for value in (LAP // 2, 5, LAP - 1, None):
        ring.consume()
        now = timer_now(probe) if value is None else value
        probe.play(SetTimer(now))
        _expect_sync(probe, ring, f"setting NOW to {now:,}", partial(_is_soon_after, now))


@case("TRACE-006")
def frequency_changes(probe: NpuProbe) -> None:
    """Change MHZ while idle, twice at once, and as a job starts."""
    lane, ring = make_lane(probe), WatchedRing(probe)
    for changes in ((123,), (0xFFFF, 1), (4321,)):
        ring.consume()
        for mhz in changes:
            set_mhz(probe, mhz)
        _expect_sync(probe, ring, f"a change to {mhz} MHz", partial(_has_mhz, mhz))
        if len(changes) > 1:
            lane.submit(lane.work("dma", 1, slow=True))


@case("TRACE-006")
def sync_is_owed(probe: NpuProbe) -> None:
    """Set NOW while the ring is full, then free one slot and run a NOP."""
    lane, ring = make_lane(probe), WatchedRing(probe, MIN_TRACE_ENTRIES)
    with probe.preparing():
        for _ in range(ring.entries // 2):
            lane.expect(NOP, Status.OK)
        probe.equal("the records in a ring after more events", ring.unconsumed, ring.entries)
    probe.run(RESPONSE_CYCLES)
    lost = ring.header.lost
    probe.play(SetTimer(LAP // 2))
    probe.run(RESPONSE_CYCLES)
    probe.equal("`lost` after a sync found the ring full", ring.header.lost, lost)
    ring.consume(ring.entries - 1)
    lane.expect(NOP, Status.OK)
    kinds = [name_of(TraceKind, each.kind) for each in ring.new_records()]
    probe.equal("the record in the freed slot", ", ".join(kinds) or "none", "CLOCK_SYNC")


@case("TRACE-006")
def long_silence(probe: NpuProbe) -> None:
    """Run a NOP after MAX_SYNC_CYCLES of idling."""
    lane, ring = make_lane(probe), WatchedRing(probe, 4096)
    probe.run(MAX_SYNC_CYCLES)
    lane.expect(NOP, Status.OK)
    synced = None
    for record in ring.new_records():
        if record.kind == TraceKind.CLOCK_SYNC:
            synced = record.timestamp
        elif synced is not None:
            cycles, kind = (record.timestamp - synced) % LAP, name_of(TraceKind, record.kind)
            expected = f"a CLOCK_SYNC at most {MAX_SYNC_CYCLES:,} cycles before {kind}"
            probe.check(cycles <= MAX_SYNC_CYCLES, expected, f"{cycles:,}")
    with probe.preparing():
        probe.check(synced is not None, "a CLOCK_SYNC at the reply to SET_TRACE", "none")
