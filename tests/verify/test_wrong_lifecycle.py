"""Wrong replies, boots, resets and paging, shown to the monitors of a good system."""

import dataclasses

import pytest

from ringcheck.machine.events import FaultInjected, HostRegisterWrite, StaleFetch
from ringcheck_models.block import ResetKind
from ringcheck_models.events import (
    ChipReset,
    DoorbellWritten,
    EngineReset,
    JobEnded,
    JobStarted,
    SlotMapped,
    SlotUnmapped,
    WatchdogBarked,
)
from ringcheck_protocol import mailbox
from ringcheck_protocol.commands import Nop, TokenWait
from ringcheck_protocol.constants import TENSOR_HANDLE, Feature, Status
from ringcheck_protocol.control import Capabilities, ResetCause
from ringcheck_protocol.registers import MAILBOX_BASE, MailboxRegisters

SHARE = mailbox.CreateContext(context_id=2, tensor_bytes=64)


@pytest.mark.parametrize(
    ("requirement", "request_of", "changes_of"),
    [
        ("BOOT-006", lambda r: mailbox.Hello(), lambda r: {"status": Status.OK}),
        ("MBOX-003", lambda r: SHARE.replace(tensor_bytes=1), lambda r: {"status": Status.OK}),
        ("MBOX-003", lambda r: SHARE, lambda r: {"status": Status.BUSY}),
        ("MBOX-001", lambda r: SHARE, lambda r: {"epoch": 2}),
        ("MBOX-001", lambda r: SHARE.replace(context_id=0), lambda r: {"handle": 1}),
        ("OBJ-009", lambda r: SHARE, lambda r: {"status": Status.NO_RESOURCES}),
        ("OBJ-001", lambda r: SHARE, lambda r: {"handle": r.token.handle}),
        ("OBJ-001", lambda r: SHARE, lambda r: {"handle": 0x2_0777}),
        ("OBJ-005", lambda r: SHARE, lambda r: {"value": 0x0100_0000 + 2**18}),
        ("OBJ-002", lambda r: mailbox.UnmapBuffer(handle=r.token.handle), lambda r: {"status": 0}),
        (
            "OBJ-008",
            lambda r: mailbox.UnmapBuffer(handle=r.source.handle),
            lambda r: {"status": Status.BUSY},
        ),
        ("OBJ-011", lambda r: mailbox.ResetQueue(handle=r.queue.handle), lambda r: {"value": 1}),
        ("TOKEN-005", lambda r: mailbox.ReadToken(handle=r.token.handle), lambda r: {"value": 1}),
    ],
)
def test_a_wrong_reply(rig, requirement, request_of, changes_of):
    rig.alter_reply(**changes_of(rig))
    assert rig.verdict(lambda: rig.raw.request(request_of(rig))) == requirement


def test_a_request_gets_no_reply(rig):
    rig.hide_stores(rig.reply_address)
    assert rig.verdict(rig.token.read) == "MBOX-001"


def test_a_handle_comes_back_too_soon(rig):
    handle = rig.token.handle
    rig.token.free()
    rig.alter_reply(handle=handle)
    assert rig.verdict(rig.context.token) == "OBJ-003"


def test_a_share_is_passed_on_uncleared(rig):
    tensor = rig.machine.memories["tensor"]

    def soil(access):
        if access.address == rig.reply_address and access.is_write:
            tensor.write(rig.raw.reply().value + 63, b"\1")

    rig.on_access(soil)
    assert rig.verdict(lambda: rig.raw.request(SHARE)) == "OBJ-006"


def test_doorbells_are_not_set_for_a_new_queue(rig):
    rig.hide(DoorbellWritten)
    assert rig.verdict(rig.context.queue) == "RING-001"


@pytest.mark.parametrize(
    ("requirement", "address_of", "action"),
    [
        (
            "STAT-005",
            lambda r: r.status_address("free_tensor_bytes"),
            lambda r: r.raw.request(SHARE),
        ),
        ("STAT-002", lambda r: r.entry_address("generation"), lambda r: r.queue.reset()),
        ("STAT-001", lambda r: r.status_address("heartbeat"), lambda r: None),
    ],
)
def test_the_status_page_is_not_written(rig, requirement, address_of, action):
    rig.hide_stores(address_of(rig))
    assert rig.verdict(lambda: action(rig)) == requirement


@pytest.mark.parametrize("handle_of", [lambda r: r.source.handle, lambda r: r.code.handle])
def test_a_buffer_is_unmapped_under_a_job(rig, handle_of):
    rig.code = rig.commands(rig.copy, Nop())
    rig.inject("dma0", "late", 900_000)
    rig.queue.call(rig.code)
    rig.device.run(200_000)
    rig.alter_reply(status=Status.OK)
    request = mailbox.UnmapBuffer(handle=handle_of(rig))
    assert rig.verdict(lambda: rig.raw.request(request)) == "OBJ-008"


def test_a_token_is_destroyed_under_a_wait(rig):
    rig.queue.submit(TokenWait(token=rig.token.handle, value=1), deadline_cycles=5_000_000)
    rig.device.run(200_000)
    rig.alter_reply(status=Status.OK)
    request = mailbox.DestroyToken(handle=rig.token.handle)
    assert rig.verdict(lambda: rig.raw.request(request)) == "TOKEN-006"


@pytest.mark.parametrize(
    ("requirement", "action"),
    [
        ("OBJ-010", lambda r: r.queue.reset()),
        ("OBJ-010", lambda r: r.context.close()),
        ("EPOCH-006", lambda r: r.device.reset()),
    ],
)
def test_an_engine_keeps_writing(rig, requirement, action):
    rig.inject("dma0", "late", 900_000)
    rig.queue.submit(rig.copy)
    rig.device.run(200_000)
    rig.hide(JobEnded, "dma0")
    assert rig.verdict(lambda: action(rig)) == requirement


def test_a_job_of_the_old_epoch_starts_after_a_reset(rig):
    jobs = []
    rig.on(JobStarted, lambda event: jobs.append(event) if event.source == "dma0" else None)
    rig.queue.submit(rig.copy).check()
    rig.raw.warm_reset()
    assert rig.verdict(lambda: rig.tap.show(jobs[0])) == "EPOCH-007"


def test_the_firmware_clears_a_live_share(rig):
    rig.alter_job(context_id=0)
    fill = rig.fill.replace(destination=TENSOR_HANDLE, pattern=0)
    assert rig.verdict(lambda: rig.queue.submit(fill)) == "ENG-002"


@pytest.mark.parametrize(
    ("requirement", "field", "offset", "value"),
    [
        ("EPOCH-001", "epoch", 0, 3),
        ("BOOT-002", "reset_cause", 0, ResetCause.WATCHDOG),
        ("BOOT-002", "magic", 0, 0),
        ("BOOT-003", "capabilities", Capabilities.offset_of("max_contexts"), 1),
        ("BOOT-003", "capabilities", Capabilities.offset_of("features"), Feature.INT16),
        ("BOOT-003", "capabilities", Capabilities.offset_of("features"), Feature.ELEMENTWISE),
    ],
)
def test_a_wrong_announcement(rig, requirement, field, offset, value):
    rig.alter_stores(rig.status_address(field) + offset, value)
    assert rig.verdict(rig.device.reset) == requirement


def test_a_queue_survives_a_reset(rig):
    rig.hide_stores(rig.entry_address("state"), 4)
    assert rig.verdict(rig.device.reset) == "BOOT-002"


def test_a_reset_without_a_cause(rig):
    rig.hide(HostRegisterWrite)
    assert rig.verdict(rig.raw.warm_reset) == "WDOG-008"


@pytest.mark.parametrize(
    "event", [(WatchdogBarked, "reset"), (ChipReset, "reset", ResetKind.WARM, ResetCause.WATCHDOG)]
)
def test_a_false_watchdog(rig, event):
    assert rig.verdict(lambda: rig.show(*event)) == "WDOG-008"


def test_the_watchdog_is_fed_while_the_firmware_is_stuck(rig):
    assert rig.verdict(lambda: rig.show(FaultInjected, "cpu", "livelock", 0)) == "WDOG-007"


@pytest.mark.parametrize(
    ("requirement", "fault"), [("WDOG-007", ("cpu", "stall")), ("FAULT-001", ("dma0", "stuck"))]
)
def test_a_reset_is_not_recorded(rig, requirement, fault):
    rig.hide_stores(rig.status_address("fault"))
    rig.inject(*fault)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == requirement


def test_a_stuck_engine_is_passed_over(rig):
    rig.inject("dma0", "hang")
    rig.hide(JobEnded, "dma0")
    rig.alter(EngineReset, stuck=True)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "FAULT-006"


def test_an_epoch_is_announced_with_a_stuck_engine(rig):
    rig.inject("dma0", "stuck")
    rig.hide(JobEnded, "dma0")
    rig.alter(EngineReset, stuck=True)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "FAULT-007"


def page_in(rig):
    rig.queue.submit(rig.copy).check()
    rig.token.read()
    rig.context.queue()


def test_a_slot_is_filled_while_it_is_mapped(rig):
    rig.hide(SlotUnmapped)
    assert rig.verdict(lambda: page_in(rig)) == "CODE-004"


def test_a_slot_is_mapped_while_it_is_filled(rig):
    rig.hide(JobEnded, "code_dma")
    assert rig.verdict(lambda: page_in(rig)) == "CODE-004"


def test_a_page_runs_without_fence_i(rig):
    assert rig.verdict(lambda: rig.show(StaleFetch, "cpu", 0x10_0000)) == "CODE-004"


def test_a_damaged_page_is_mapped(rig):
    itcm = rig.machine.memories["itcm"]
    rig.on(SlotMapped, lambda event: itcm.write(event.slot * 4096, b"\0\0"))
    assert rig.verdict(lambda: page_in(rig)) == "CODE-005"


def test_a_page_is_fetched_over_resident_code(rig):
    move = lambda e: [dataclasses.replace(e, job=e.job.replace(destination_address=0))]  # noqa: E731
    rig.on(JobStarted, lambda event: move(event) if event.source == "code_dma" else None)
    assert rig.verdict(lambda: page_in(rig)) == "ENG-002"


@pytest.mark.parametrize("address_of", [lambda h: 12, lambda h: h.read_only_address])
def test_code_or_read_only_data_changes(rig, address_of):
    address = address_of(rig.raw.header)
    memory = next(ram for ram in rig.machine.memories.values() if ram.holds(address, 1))
    memory.edit(address, 1)[0] ^= 1
    assert rig.verdict(rig.device.close) == "CODE-003"


def test_a_broken_duty_excuses_the_device_until_a_cold_reset(rig):
    rig.bench.chip.transport.write_register(MAILBOX_BASE + MailboxRegisters.CONTROL_ADDRESS, 0)
    rig.show(WatchdogBarked, "reset")
    assert rig.monitors.violation is None
    assert rig.monitors.broken_duties == {"HOST-002"}
    rig.device.reset(cold=True)
    assert rig.verdict(lambda: rig.show(WatchdogBarked, "reset")) == "WDOG-008"


def test_a_dirty_completion_ring_excuses_only_its_context(rig):
    bystander = rig.device.context().queue()
    rig.bench.chip.transport.write(rig.queue.raw.completion_address(3), b"\1")
    rig.alter_completion(value=1)
    rig.queue.submit(rig.copy).check()
    assert rig.monitors.broken_duties == {"HOST-007"}
    rig.alter_completion(bystander, value=1)
    assert rig.verdict(lambda: bystander.submit(Nop())) == "RING-004"
