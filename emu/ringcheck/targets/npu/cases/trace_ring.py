"""TRACE-001 to TRACE-003, and TRACE-008: how the device keeps the trace ring."""

from collections.abc import Callable
from functools import partial

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.device import SetTimer
from ringcheck.targets.npu.steps.services import Trace
from ringcheck.targets.npu.stimuli.lanes import Lane, engine_counts, make_lane
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe
from ringcheck.targets.npu.stimuli.soc import LAP, timer_now
from ringcheck.targets.npu.stimuli.tracing import NEAR_WRAP, WatchedRing
from ringcheck.targets.npu.stimuli.workloads import SHARE_BYTES, make_app, spare_memory, tour
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature, Status
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.trace import (
    MAX_TRACE_ENTRIES,
    MIN_TRACE_ENTRIES,
    TRACE_MAGIC,
    TRACE_VERSION,
    TraceHeader,
    TraceKind,
    TraceRecord,
)

_GUARD_BYTES = 64


def _expect_begun(probe: NpuProbe, ring: WatchedRing, lost: int, when: str) -> None:
    header, records = ring.header, ring.new_records()
    probe.equal(f"`magic` {when}", hex(header.magic), hex(TRACE_MAGIC))
    probe.equal(f"`version` {when}", header.version, TRACE_VERSION)
    probe.equal(f"`lost` {when}", header.lost, lost)
    probe.check(records, f"a CLOCK_SYNC {when}", "no new record")
    probe.equal(f"the first new record {when}", records[0].kind, TraceKind.CLOCK_SYNC)


@case("TRACE-001")
def new_rings(probe: NpuProbe) -> None:
    """Name the smallest ring, the largest and another, with counts of 0, 2**32 - 1 and more."""
    for entries, count in ((MIN_TRACE_ENTRIES, 0), (MAX_TRACE_ENTRIES, LAP - 1), (64, 0x1234_5678)):
        ring = WatchedRing(probe, entries, count)
        _expect_begun(probe, ring, count, f"at the reply to SET_TRACE for {entries:,} records")


@case("TRACE-001")
def ring_named_again(probe: NpuProbe) -> None:
    """Name a ring that has lost events again: while it is live, and after each kind of reset."""
    lane, ring = make_lane(probe), WatchedRing(probe, MIN_TRACE_ENTRIES)
    _fill_up(lane, ring)
    probe.expect(lane.queue, NOP, Status.OK)
    probe.run(RESPONSE_CYCLES)
    lost = ring.header.lost
    for kind in (None, "warm", "cold"):
        ring.consume()
        if kind:
            probe.reset(kind)
        else:
            probe.request(
                RequestCode.SET_TRACE, Status.OK, address=ring.address, entries=ring.entries
            )
        _expect_begun(probe, ring, lost, f"after a {kind} reset" if kind else "at the second reply")


def _fill_up(lane: Lane, ring: WatchedRing) -> None:
    probe = lane.probe
    with probe.preparing():
        for _ in range(ring.entries // 2):
            lane.expect(NOP, Status.OK)
        probe.equal("the records in a ring after more events", ring.unconsumed, ring.entries)


def _expect_only_new_slots(lane: Lane, ring: WatchedRing) -> None:
    """Run a fill, and compare the ring and the bytes after it with what they were."""
    probe, size_bytes = lane.probe, ring.size_bytes + _GUARD_BYTES
    before = probe.raw.transport.read(ring.address, size_bytes)
    lane.expect(lane.fill(1), Status.OK)
    after = probe.raw.transport.read(ring.address, size_bytes)
    old, new = (TraceHeader.unpack(each[: TraceHeader.size_bytes]) for each in (before, after))
    count, room = (
        (new.written - old.written) % LAP,
        ring.entries - (old.written - old.consumed) % LAP,
    )
    probe.check(
        count <= room, f"`written` to go up by at most {room}, the free slots", f"{count:,}"
    )
    expected = bytearray(before)
    spans = [(TraceHeader.offset_of(field), 4) for field in ("written", "lost")]
    # While there is room, the next record may be half written.
    spans += [
        (ring.offset_of(old.written + number), TraceRecord.size_bytes)
        for number in range(min(count + 1, room))
    ]
    for offset, length_bytes in spans:
        expected[offset : offset + length_bytes] = after[offset : offset + length_bytes]
    probe.equal(f"the ring outside its {count} new records", after, bytes(expected))


@case("TRACE-002")
def only_free_slots(probe: NpuProbe) -> None:
    """Run fills as a small ring fills and its counts wrap, then free one slot, three, and all."""
    # What the driver places next would otherwise follow the ring, and change.
    lane = make_lane(probe)
    ring = WatchedRing(probe, MIN_TRACE_ENTRIES)
    for _ in range(3):
        _expect_only_new_slots(lane, ring)
    for unread in (ring.entries - 1, ring.entries - 3, 0):
        ring.consume(unread)
        _expect_only_new_slots(lane, ring)


@case("TRACE-003")
def events_are_counted(probe: NpuProbe) -> None:
    """Run NOPs with room in the ring, with none as `lost` wraps, and with room again."""
    lane, ring = make_lane(probe), WatchedRing(probe, 16)
    ring.new_records()

    def run_nops() -> int:
        for _ in range(3):
            lane.expect(NOP, Status.OK)
        return sum(each.kind != TraceKind.CLOCK_SYNC for each in ring.new_records())

    traced = run_nops()
    probe.equal("`lost` while there is room", ring.header.lost, NEAR_WRAP)
    _fill_up(lane, ring)
    ring.new_records()
    before = ring.header.lost
    probe.equal("the records written into a full ring", run_nops(), 0)
    lost = (ring.header.lost - before) % LAP
    # A device that traces more than starts and ends may not do the same each time.
    is_right = lost == 6 if traced == 6 else lost >= 6
    probe.check(is_right, "`lost` to go up by the 6 starts and ends of 3 NOPs", f"by {lost:,}")
    ring.consume()
    traced = run_nops()
    probe.check(traced >= 6, "6 records for 3 NOPs once there is room", f"{traced}")


@case("TRACE-003")
def any_consumed(probe: NpuProbe) -> None:
    """Run jobs with the ring full, and with `consumed` ahead of `written` or far behind it."""
    lane, ring = make_lane(probe), WatchedRing(probe, MIN_TRACE_ENTRIES)
    for byte, unread in enumerate((ring.entries, ring.entries + 1, LAP // 2, LAP - 1), 1):
        ring.consume(unread)
        for kind in engine_counts(probe):
            lane.expect_working(kind, byte)


def _add_a_sync(probe: NpuProbe, ring: WatchedRing) -> bool:
    """No other record comes without an interrupt of its own. True if it half fills the ring."""
    half, before, interrupts = ring.entries // 2, ring.unconsumed, probe.interrupts
    if before >= half:
        probe.skip("the device half filled the ring unasked")
    probe.play(SetTimer((timer_now(probe) + 1000) % LAP))
    with probe.preparing():
        has_come = probe.run_until(lambda: ring.unconsumed > before, RESPONSE_CYCLES)
        probe.check(has_come, "a CLOCK_SYNC after a write of NOW", "none")
    if ring.unconsumed < half:
        return False
    is_raised = probe.run_until(lambda: probe.interrupts > interrupts, RESPONSE_CYCLES)
    probe.check(is_raised, f"a host interrupt at {half} records of {ring.entries}", "none")
    return True


@case("TRACE-008")
def half_full(probe: NpuProbe) -> None:
    """Bring a ring to half full twice, with the syncs that follow writes of NOW."""
    ring = WatchedRing(probe, MIN_TRACE_ENTRIES)
    for _ in range(2):
        while not _add_a_sync(probe, ring):
            pass
        ring.consume()


@case("RING-014", features=Feature.TRACE)
def dead_trace_rings(probe: NpuProbe) -> None:
    """End a trace ring by naming another, by stopping, and by each reset, then run a fill."""
    lane, read = make_lane(probe), probe.raw.transport.read
    probe.play(Trace(0))
    address, entries = spare_memory(probe, 0), 64
    size_bytes = TraceHeader.size_bytes + entries * TraceRecord.size_bytes
    set_trace = partial(probe.request, RequestCode.SET_TRACE, Status.OK)
    ends: dict[str, Callable[[], object]] = {
        "another was named": partial(set_trace, address=spare_memory(probe, 1), entries=entries),
        "the trace was stopped": set_trace,
        "a warm reset": partial(probe.reset, "warm", recover=False),
        "a cold reset": partial(probe.reset, "cold", recover=False),
    }
    for what, end in ends.items():
        with probe.preparing():
            set_trace(address=address, entries=entries)
            end()
        before = read(address, size_bytes)
        lane.expect_working()
        probe.equal(f"a trace ring after {what}", read(address, size_bytes), before)


@case("RING-015", features=Feature.TRACE, needs_monitors=True)
def trace_records_are_fenced(probe: NpuProbe) -> None:
    """Cause trace records of every kind, in a ring that has room for them."""
    WatchedRing(probe)
    app = make_app(probe, SHARE_BYTES)
    tour(probe, app)
    probe.doorbell(app.queue, sequence_offset=1000)
    probe.run(RESPONSE_CYCLES)
