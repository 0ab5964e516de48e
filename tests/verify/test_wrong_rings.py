"""Wrong stores, fences, doorbells and status, shown to the monitors of a good system."""

import pytest

from ringcheck.cpu.bindings import LOGGED_ACCESS
from ringcheck.machine.access_log import AccessLog
from ringcheck.machine.events import Access, WatchedAccesses
from ringcheck_models.events import (
    DoorbellRead,
    DoorbellWritten,
    HostInterrupted,
    JobEnded,
    StartIgnored,
)
from ringcheck_protocol.commands import (
    Loop,
    Nop,
    TokenWait,
)
from ringcheck_protocol.control import FaultCause, FaultRecord
from ringcheck_protocol.rings import Completion


@pytest.mark.parametrize(
    ("requirement", "place"),
    [
        ("ENG-003", lambda r: r.target.physical_address),
        ("RING-014", lambda r: r.raw.image_address),
        ("RING-014", lambda r: r.queue.raw.descriptor_address(0)),
        ("RING-014", lambda r: r.queue.raw.completion_address(2)),
        ("RING-006", lambda r: r.queue.raw.completion_address(0)),
        ("MBOX-002", lambda r: r.reply_address + 8),
    ],
)
def test_a_stray_store(rig, requirement, place):
    rig.queue.submit(Nop()).check()
    store = Access(place(rig), 4, 7, True, 0, 0)
    assert rig.verdict(lambda: rig.show(WatchedAccesses, "cpu", (store,))) == requirement


def test_the_phase_comes_before_the_body(rig):
    rig.hide_stores(rig.queue.raw.completion_address(0), Completion.size_bytes - 4)
    rig.on_access(
        lambda a: [] if a.address % 32 >= 28 and a.is_write and not rig.is_phase(a) else None
    )
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-006"


def test_a_wrong_phase(rig):
    rig.on_access(lambda a: [a._replace(value=0)] if rig.is_phase(a) else None)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-005"


@pytest.mark.parametrize(
    "action",
    [lambda r: r.queue.submit(Nop()), lambda r: r.token.read(), lambda r: r.device.reset()],
)
def test_no_fence_before_a_publication(rig, action):
    rig.on_access(lambda a: [a._replace(fence_count=0)])
    assert rig.verdict(lambda: action(rig)) == "RING-015"


def test_no_fence_before_the_host_interrupt(rig):
    rig.on_access(lambda a: [a._replace(fence_count=-5)] if rig.is_phase(a) else None)
    rig.tap.fence_count = -5
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-015"


def test_no_fence_before_start(rig):
    rig.tap.unfenced = lambda address, length_bytes: length_bytes == 64
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "RING-015"


@pytest.mark.parametrize("read", ["descriptor", "record", "request"])
def test_a_field_is_read_twice(rig, read):
    commands = rig.commands(Loop(iterations=3, body_bytes=44), rig.copy)
    address = {
        "descriptor": rig.queue.raw.descriptor_address(0) + 16,
        "record": commands.physical_address + 28,
        "request": rig.reply_address - 56,
    }[read]
    rig.on_access(lambda a: [a] * 4 if a.address == address else None)
    assert rig.verdict(lambda: (rig.queue.call(commands), rig.token.read())) == "RING-013"


@pytest.mark.parametrize(("read", "allowed"), [("descriptor", 1), ("request", 2)])
def test_a_run_of_loads_covers_a_word_that_was_read(rig, read, allowed):
    address = {
        "descriptor": rig.queue.raw.descriptor_address(0) + 16,
        "request": rig.reply_address - 56,
    }[read]
    pcs = []

    def read_it_first(event):
        for access in event.accesses:
            if access.address == address:
                assert any(run[0] < address < run[0] + run[1] for run in event.accesses.joined())
                pcs.append(access.pc)
                earlier = (access._replace(pc=0),) * allowed
                return [WatchedAccesses(event.cycle, "cpu", earlier), event]
        return None

    rig.on(WatchedAccesses, read_it_first)
    assert rig.verdict(lambda: (rig.queue.submit(Nop()).check(), rig.token.read())) == "RING-013"
    assert f"offset {address % 64} read again" in rig.monitors.violation.observed
    assert rig.monitors.violation.location == rig.machine.location(pcs[0])


def test_a_run_of_stores_turns_the_heartbeat_back(rig):
    address = rig.status_address("heartbeat") - 4
    before = int.from_bytes(rig.ddr.read(address, 4), "little")
    words = [(address, before), (address + 4, (rig.raw.heartbeat() - 1) % 2**32)]
    entries = b"".join(LOGGED_ACCESS.pack(at, 4, value, True, 0, 0) for at, value in words)
    log = AccessLog(entries, LOGGED_ACCESS.pack(address, 8, 0, True, 0, 0))
    assert rig.verdict(lambda: rig.show(WatchedAccesses, "cpu", log)) == "STAT-001"


def test_a_completion_while_the_job_runs(rig):
    rig.hide(JobEnded, "dma0")
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "ENG-004"


def test_start_on_a_busy_engine(rig):
    assert rig.verdict(lambda: rig.show(StartIgnored, "dma0", 0)) == "ENG-004"


def test_a_completion_for_nothing(rig):
    rig.hide(DoorbellRead)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-002"


@pytest.mark.parametrize(
    ("requirement", "value"), [("RING-010", 0x1_0009), ("EPOCH-005", 0x9_0001)]
)
def test_a_bad_doorbell_is_accepted(rig, requirement, value):
    rig.alter(DoorbellRead, value=value)
    rig.alter(DoorbellWritten, value=value)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == requirement


def test_a_good_doorbell_is_refused(rig):
    rig.alter(DoorbellRead, value=0x1_0004)
    assert rig.verdict(lambda: rig.raw.write_submitted(0, 0x1_0009)) == "RING-007"


def test_a_stale_doorbell_is_not_counted(rig):
    rig.hide_stores(rig.status_address("stale_doorbells"))
    assert rig.verdict(lambda: rig.raw.write_submitted(0, 0x9_0001)) == "EPOCH-005"


def test_a_command_starts_with_no_free_slot(rig):
    rig.on(DoorbellWritten, lambda event: [] if event.is_consumed else None)
    assert rig.verdict(lambda: [rig.queue.submit(Nop()).wait() for _ in range(5)]) == "RING-009"


def test_a_doorbell_is_lost(rig):
    ring = lambda: rig.show(DoorbellWritten, "mailbox", 0, 0x1_0001, False)  # noqa: E731
    assert rig.verdict(ring) == "SCHED-001"


def test_a_queue_is_starved(rig):
    def overtake():
        rig.show(DoorbellWritten, "mailbox", 0, 0x1_0001, False)
        for _ in range(65):
            rig.other.submit(rig.fill).check()
        rig.queue.submit(rig.copy)

    assert rig.verdict(overtake) == "SCHED-002"


def test_no_interrupt_follows_a_completion(rig):
    rig.hide(HostInterrupted)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-006"


@pytest.mark.parametrize(
    ("requirement", "field", "command"),
    [
        ("STAT-003", "retired", lambda r: Nop()),
        ("STAT-004", "wait_reason", lambda r: TokenWait(token=r.token.handle, value=1)),
        ("FAULT-003", "state", lambda r: TokenWait(token=r.token.handle, value=1)),
    ],
)
def test_a_queue_status_lags(rig, requirement, field, command):
    rig.hide_stores(rig.entry_address(field))
    submit = lambda: rig.queue.submit(command(rig), deadline_cycles=3_000_000)  # noqa: E731
    assert rig.verdict(submit) == requirement


@pytest.mark.parametrize(
    ("requirement", "field"), [("STAT-005", "busy_dma_channels"), ("STAT-006", "scheduler_state")]
)
def test_the_status_page_lags(rig, requirement, field):
    rig.hide_stores(rig.status_address(field))
    rig.inject("dma0", "late", 3_000_000)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == requirement


@pytest.mark.parametrize("field", ["count", "cause", "context_id", "descriptor"])
def test_a_fault_is_not_recorded_in_full(rig, field):
    rig.hide_stores(rig.status_address("fault") + FaultRecord.offset_of(field))
    assert rig.verdict(lambda: rig.queue.submit(rig.copy.replace(rows=0))) == "FAULT-001"


def test_a_second_bad_doorbell_is_not_recorded(rig):
    rig.raw.write_submitted(0, 0x1_0009)
    rig.device.run(200_000)
    rig.hide_stores(rig.status_address("fault"))
    assert rig.verdict(lambda: rig.raw.write_submitted(0, 0x1_000A)) == "RING-010"


def test_a_refused_doorbell_that_comes_again_may_be_ignored(rig):
    for value in (0x9_0001, 0x1_0000):
        rig.raw.write_submitted(0, value)
        rig.device.run(200_000)
    rig.hide_stores(rig.status_address("stale_doorbells"))
    assert rig.verdict(lambda: rig.raw.write_submitted(0, 0x9_0001)) is None


@pytest.mark.parametrize(
    ("cause", "queue"),
    [
        (FaultCause.COMMAND_REFUSED, 0),
        (FaultCause.ENGINE_ERROR, 7),
        (FaultCause.BAD_DOORBELL, 7),
        (FaultCause.WATCHDOG, 255),
        (FaultCause.FIRMWARE_TRAP, 255),
        (FaultCause.NONE, 255),
    ],
)
def test_a_record_of_a_fault_that_did_not_happen(rig, cause, queue):
    address = rig.status_address("fault")
    stores = tuple(
        Access(address + FaultRecord.offset_of(name), size, value, True, 0, 0)
        for name, size, value in (("cause", 1, cause), ("queue", 1, queue), ("count", 4, 1))
    )
    assert rig.verdict(lambda: rig.show(WatchedAccesses, "cpu", stores)) == "FAULT-001"


def test_the_record_of_a_stuck_engine_lacks_its_descriptor(rig):
    rig.hide_stores(rig.status_address("fault") + FaultRecord.offset_of("descriptor"))
    rig.inject("dma0", "stuck")
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "FAULT-001"
