"""Wrong traces, shown to the monitors of a good system."""

import pytest

from ringcheck.checks.requirements import ViolationError
from ringcheck.machine.events import HostRegisterWrite
from ringcheck_models.events import ClockChanged
from ringcheck_protocol.commands import Nop
from ringcheck_protocol.control import FaultCause
from ringcheck_protocol.mailbox import SetTrace
from ringcheck_protocol.registers import TIMER_BASE, TimerRegisters
from ringcheck_protocol.trace import ClockSync, TraceHeader, TraceKind, TraceRecord

NOW = TIMER_BASE + TimerRegisters.NOW
UNKNOWN_KIND = 0x7F


def header_address(rig, name):
    return rig.device.trace.plan.address + TraceHeader.offset_of(name)


def alter_records(rig, of_kind, change):
    """`change` gives the fields that the monitors see instead, in each record of this kind."""
    layout = ClockSync if of_kind is TraceKind.CLOCK_SYNC else TraceRecord

    def rule(access):
        if access.is_write and access.address == header_address(rig, "written"):
            plan = rig.device.trace.plan
            slot = (access.value - 1) % plan.entries
            address = plan.address + TraceHeader.size_bytes + slot * layout.size_bytes
            record = layout.unpack(rig.ddr.read(address, layout.size_bytes))
            if record.kind == of_kind:
                rig.patch(layout, address, **change(record))

    rig.on_access(rule)


def hide_records(rig, kind):
    alter_records(rig, kind, lambda record: {"kind": UNKNOWN_KIND})


def fill_ring(rig):
    rig.device.move_trace(8)
    rig.device.trace.is_polled = False
    for _ in range(5):
        rig.queue.submit(Nop()).wait()


def fail_a_job(rig):
    rig.inject("dma0", "error")
    rig.queue.submit(rig.copy).wait()


def test_a_ring_that_fills_wraps_moves_and_stops_is_accepted(rig):
    def use():
        fill_ring(rig)
        rig.inject("clock", "set_mhz", 200)
        fail_a_job(rig)
        rig.device.run(3_000_000)
        rig.device.trace.drain()
        assert rig.device.trace.lost
        rig.device.move_trace(16, first_count=2**32 - 3)
        rig.bench.chip.transport.write_register(NOW, 2**32 - 500)
        rig.other.call(rig.commands(rig.copy, rig.fill)).wait()
        rig.raw.request(rig.device.trace.plan)
        rig.device.move_trace(0)
        rig.other.submit(rig.copy)

    assert rig.verdict(use) is None


def test_a_new_ring_has_the_wrong_version(rig):
    def rule(access):
        if access.is_write and access.address == rig.reply_address:
            rig.patch(TraceHeader, rig.device.trace.plan.address, version=2)

    rig.on_access(rule)
    assert rig.verdict(lambda: rig.device.move_trace(8)) == "TRACE-001"


def test_a_new_ring_has_no_sync(rig):
    hide_records(rig, TraceKind.CLOCK_SYNC)
    assert rig.verdict(lambda: rig.device.move_trace(8)) == "TRACE-001"


def test_written_starts_again_from_zero(rig):
    rig.on_access(lambda a: [a._replace(value=1)] if a.is_write and a.value == 801 else None)
    assert rig.verdict(lambda: rig.device.move_trace(8, first_count=800)) == "TRACE-002"


@pytest.mark.parametrize(
    ("requirement", "change"),
    [
        ("TRACE-002", lambda a: [a._replace(value=a.value + 1)]),
        ("TRACE-002", lambda a: [a, a._replace(value=a.value + 1)]),
        ("TRACE-002", lambda a: [a, a._replace(address=a.address + 8)]),
        ("TRACE-002", lambda a: [a, a._replace(address=a.address + 56)]),
        ("TRACE-003", lambda a: [a, a._replace(address=a.address + 4, value=1)]),
        ("RING-015", lambda a: [a._replace(fence_count=a.fence_count - 1)]),
    ],
    ids=["skips", "no record", "consumed", "an old slot", "a needless loss", "no fence"],
)
def test_a_wrong_store_in_the_ring(rig, requirement, change):
    written = header_address(rig, "written")
    rig.on_access(lambda a: change(a) if a.address == written else None)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == requirement


def test_a_full_ring_is_overwritten(rig):
    fill_ring(rig)
    # Only the device sees that the host has read it.
    rig.patch(TraceHeader, rig.device.trace.plan.address, consumed=8)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "TRACE-002"


def test_a_ring_is_written_after_it_was_stopped(rig):
    address = header_address(rig, "written")
    rig.device.move_trace(0)
    rig.on_access(lambda a: [a, a._replace(address=address)] if rig.is_phase(a) else None)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-014"


def test_lost_jumps(rig):
    fill_ring(rig)
    rig.alter_stores(header_address(rig, "lost"), 1000)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "TRACE-003"


def test_a_drop_is_not_counted(rig):
    fill_ring(rig)
    rig.hide_stores(header_address(rig, "lost"))
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "TRACE-004"


EVENTS = [kind for kind in TraceKind if kind not in (TraceKind.CLOCK_SYNC, TraceKind.WAIT)]


@pytest.mark.parametrize("kind", EVENTS, ids=lambda kind: kind.name)
@pytest.mark.parametrize("field", ["kind", "queue", "detail", "correlation_id", "value"])
def test_an_event_is_missing_or_wrong(rig, kind, field):
    alter_records(rig, kind, lambda record: {field: getattr(record, field) ^ 0x40})
    assert rig.verdict(lambda: fail_a_job(rig)) == "TRACE-004"


def test_a_command_starts_twice(rig):
    alter_records(rig, TraceKind.COMMAND_ENDED, lambda r: {"kind": TraceKind.COMMAND_STARTED})
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "TRACE-004"


def test_a_fault_is_traced_that_never_happened(rig):
    fault = {"kind": TraceKind.FAULT, "detail": FaultCause.ENGINE_ERROR}
    alter_records(rig, TraceKind.WAIT, lambda record: fault)
    assert rig.verdict(lambda: rig.queue.wait_for(rig.token, 1)) == "TRACE-004"


def test_a_stuck_engine_is_not_traced_before_the_reset(rig):
    hide_records(rig, TraceKind.FAULT)
    rig.inject("dma0", "stuck")
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "TRACE-004"


@pytest.mark.parametrize(
    ("kind", "field", "error"),
    [
        (TraceKind.JOB_ENDED, "timestamp", 5_000),
        (TraceKind.JOB_ENDED, "timestamp", -5_000),
        (TraceKind.CLOCK_SYNC, "mhz", 1),
        (TraceKind.CLOCK_SYNC, "reference_low", 5_000),
        (TraceKind.CLOCK_SYNC, "reference_low", -5_000),
        (TraceKind.CLOCK_SYNC, "reference_high", 1),
    ],
)
def test_a_wrong_time(rig, kind, field, error):
    alter_records(rig, kind, lambda record: {field: getattr(record, field) + error})
    rig.inject("clock", "set_mhz", 400)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "TRACE-005"


@pytest.mark.parametrize(
    "change",
    [
        lambda r: r.inject("clock", "set_mhz", 400),
        lambda r: r.bench.chip.transport.write_register(NOW, 2**31),
    ],
)
def test_a_change_gets_no_sync(rig, change):
    hide_records(rig, TraceKind.CLOCK_SYNC)
    assert rig.verdict(lambda: change(rig)) == "TRACE-006"


@pytest.mark.parametrize(
    "change",
    [
        lambda r: r.show(ClockChanged, "clock", 400, 1),
        lambda r: r.show(HostRegisterWrite, "host", NOW, 0),
    ],
)
def test_a_sync_that_found_the_ring_full_is_forgotten(rig, change):
    fill_ring(rig)
    change(rig)
    rig.device.run(3_000_000)
    rig.device.trace.drain()
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "TRACE-006"


def test_stuck_firmware_owes_no_sync(rig):
    rig.inject("cpu", "livelock")
    rig.device.run(600_000)
    assert rig.verdict(lambda: rig.inject("clock", "set_mhz", 400)) is None


def test_a_record_is_too_long_after_its_sync(rig, monkeypatch):
    monkeypatch.setattr("ringcheck.targets.npu.monitors.trace_times.MAX_SYNC_CYCLES", 2_000_000)
    rig.device.run(2_000_000)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "TRACE-006"


@pytest.mark.parametrize(
    "action",
    [
        lambda r: r.bench.chip.transport.write(header_address(r, "written"), bytes(4)),
        lambda r: r.bench.chip.transport.write(header_address(r, "consumed"), bytes(8)),
        lambda r: r.raw.request(SetTrace(address=r.source.physical_address & -64, entries=8)),
    ],
)
def test_the_host_writes_or_overlaps_a_live_ring(rig, action):
    action(rig)
    assert rig.monitors.broken_duties == {"HOST-002"}


def test_a_wrong_record_at_the_very_end_of_a_run(rig):
    alter_records(rig, TraceKind.JOB_STARTED, lambda record: {"correlation_id": 0xBAD})
    rig.inject("dma0", "late", 500_000)
    rig.queue.submit(rig.copy)
    rig.device.run(100_000)
    with pytest.raises(ViolationError, match="TRACE-004"):
        rig.bench.chip.transport.close()


def test_a_sync_has_a_reserved_byte_that_is_not_zero(rig):
    alter_records(rig, TraceKind.CLOCK_SYNC, lambda record: {"reserved0": 1})
    assert rig.verdict(lambda: rig.inject("clock", "set_mhz", 200)) == "RING-014"
