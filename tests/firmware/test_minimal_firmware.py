"""A firmware written from the specification alone satisfies the driver and the monitors."""

import pytest

import ringcheck
from ringcheck import Permission, Status
from ringcheck_protocol.commands import Copy, Fill, Nop, ReadCounter
from ringcheck_protocol.constants import (
    MAX_DEADLINE_CYCLES,
    RESPONSE_CYCLES,
    STALL_CYCLES,
    TENSOR_HANDLE,
    WATCHDOG_CYCLES,
)
from ringcheck_protocol.control import FaultCause, RecoveryAction, ResetCause, WaitReason
from ringcheck_protocol.rings import Descriptor
from support.minimal_firmware import minimal_elf


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp("minimal") / "minimal.elf"
    path.write_bytes(minimal_elf())
    return path


@pytest.fixture
def device(image):
    with ringcheck.open_device(image) as opened:
        yield opened


def assert_works(context, queue):
    source, result = context.buffer(b"ring"), context.buffer(4)
    queue.copy(source, result).check()
    assert result.read() == b"ring"


def test_it_offers_the_least_that_is_allowed(device):
    offer = device.capabilities
    assert (offer.features, offer.tensor_bytes, offer.dma_channels) == (0, 4096, 1)
    assert (offer.max_contexts, offer.max_queues, offer.max_buffers) == (2, 2, 8)


def test_strided_transfers_pass_through_the_share(device):
    context = device.context(tensor_bytes=64)
    queue, source, result = context.queue(), context.buffer(b"aabbcc"), context.buffer(12)
    backwards = Copy(
        source=source.handle,
        source_offset=4,
        source_row_stride=-2,
        destination=TENSOR_HANDLE,
        destination_row_stride=3,
        row_bytes=2,
        rows=3,
    )
    queue.submit(backwards)
    queue.submit(Fill(destination=TENSOR_HANDLE, destination_offset=9, row_bytes=3, pattern=0x2E21))
    queue.submit(Copy(source=TENSOR_HANDLE, destination=result.handle, row_bytes=12)).check()
    assert result.read() == b"cc\0bb\0aa\0!.\0"


def test_a_share_is_cleared_for_its_next_owner(device):
    first = device.context(tensor_bytes=4096)
    first.queue().submit(Fill(destination=TENSOR_HANDLE, row_bytes=4096, pattern=0xFF)).check()
    first.close()
    for context in device.context(tensor_bytes=2048), device.context(tensor_bytes=2048):
        result = context.buffer(b"?" * 2048)
        read_back = Copy(source=TENSOR_HANDLE, destination=result.handle, row_bytes=2048)
        context.queue().submit(read_back).check()
        assert result.read() == bytes(2048)


def test_refusals_are_recorded_and_the_queue_goes_on(device):
    context = device.context(tensor_bytes=64)
    queue = context.queue(generation=7)
    read_only, foreign = context.buffer(8, Permission.READ), device.context().buffer(8)
    refusals = [
        (Descriptor(epoch=9), Status.STALE_EPOCH),
        (Descriptor(epoch=device.epoch, queue_generation=6), Status.STALE_GENERATION),
        (ReadCounter(), Status.BAD_OPCODE),
        (Fill(destination=TENSOR_HANDLE, row_bytes=2, rows=2), Status.BAD_ARGUMENT),
        (Fill(destination=foreign.handle, row_bytes=1), Status.BAD_HANDLE),
        (Fill(destination=read_only.handle, row_bytes=1), Status.NO_PERMISSION),
        (Fill(destination=TENSOR_HANDLE, row_bytes=65), Status.OUT_OF_RANGE),
        (Copy(source=TENSOR_HANDLE, destination=TENSOR_HANDLE, row_bytes=1), Status.OVERLAP),
    ]
    for count, (command, status) in enumerate(refusals, start=1):
        assert queue.submit(command).wait().status == status
        fault = device.status().fault
        assert (fault.count, fault.status) == (count, status)
    assert_works(context, queue)


def test_small_rings_hold_back_and_wrap(device):
    queue = device.context().queue(entries=8, completion_entries=2, first_sequence=65_530)
    submissions = [queue.submit(Nop()) for _ in range(20)]
    queue.drain()
    assert [each.result.status for each in submissions] == [Status.OK] * 20
    assert device.status().queues[queue.index].last_completed == 13


def test_handles_outlast_the_wrap_of_their_count(device):
    context = device.context()
    handles = []
    for _ in range(260):
        buffer = context.buffer(4)
        handles.append(buffer.handle)
        buffer.free()
    assert len(set(handles)) == 256


@pytest.mark.parametrize(
    ("fault", "deadline_cycles", "status", "action"),
    [
        ("error", 0, Status.ENGINE_ERROR, RecoveryAction.QUARANTINE_QUEUE),
        ("hang", 0, Status.ENGINE_TIMEOUT, RecoveryAction.RESET_ENGINE),
        ("hang", 5 * STALL_CYCLES, Status.ENGINE_TIMEOUT, RecoveryAction.RESET_ENGINE),
    ],
)
def test_a_failed_job_quarantines_only_its_queue(device, fault, deadline_cycles, status, action):
    guilty, innocent = device.context(), device.context()
    queue, other, buffer = guilty.queue(), innocent.queue(), guilty.buffer(64)
    device.inject("dma0", fault)
    failed = queue.fill(buffer, 1, deadline_cycles=deadline_cycles)
    later = queue.submit(Nop())
    assert_works(innocent, other)
    assert (failed.wait().status, later.wait().status) == (status, Status.QUARANTINED)
    assert failed.result.cycles >= deadline_cycles
    assert device.status().fault.action == action
    queue.reset()
    assert_works(guilty, queue)
    assert device.epoch == 1


def test_a_lost_interrupt_costs_only_time(device):
    context = device.context()
    device.inject("dma0", "drop_interrupt")
    assert context.queue().fill(context.buffer(65_536), 1).wait().status == Status.OK


def test_destroying_a_queue_frees_the_channel(device):
    context = device.context()
    hung, waiting = context.queue(), context.queue()
    device.inject("dma0", "hang")
    hung.fill(context.buffer(8), 1, deadline_cycles=MAX_DEADLINE_CYCLES)
    fill = waiting.fill(context.buffer(8), 1)
    device.run(RESPONSE_CYCLES)
    reasons = [device.status().queues[queue.index].wait_reason for queue in (hung, waiting)]
    assert reasons == [WaitReason.ENGINE_JOB, WaitReason.DMA_CHANNEL]
    hung.close()
    assert fill.wait().status == Status.OK


@pytest.mark.parametrize(
    ("fault", "cause", "action"),
    [
        ("stuck", ResetCause.WARM_REQUEST, RecoveryAction.WARM_RESET),
        ("stuck_until_cold", ResetCause.COLD, RecoveryAction.COLD_RESET),
    ],
)
def test_a_stuck_engine_climbs_the_ladder(device, fault, cause, action):
    context = device.context()
    queue = context.queue()
    device.inject("dma0", fault)
    assert queue.fill(context.buffer(8), 1).wait().status == Status.DEVICE_RESET
    page = device.status()
    assert (page.epoch, page.reset_cause) == (2, cause)
    assert (page.fault.cause, page.fault.action) == (FaultCause.ENGINE_STUCK, action)
    assert page.fault.context_id == context.id
    assert_works(context, queue)


@pytest.mark.parametrize("fault", ["stall", "livelock"])
def test_the_watchdog_bites_only_stuck_firmware(device, fault):
    context = device.context()
    queue = context.queue()
    device.run(3 * WATCHDOG_CYCLES)
    assert device.epoch == 1
    device.inject("cpu", fault)
    device.run(WATCHDOG_CYCLES // 4)  # A livelock takes time to set in.
    assert_works(context, queue)
    page = device.status()
    assert (page.epoch, page.reset_cause) == (2, ResetCause.WATCHDOG)
    assert (page.fault.cause, page.fault.context_id) == (FaultCause.WATCHDOG, 0)


@pytest.mark.parametrize("cold", [False, True])
def test_a_reset_in_mid_job_begins_a_new_epoch(device, cold):
    context = device.context()
    queue, buffer = context.queue(), context.buffer(1 << 20)
    stale = Fill(destination=buffer.handle, row_bytes=1)
    fill = queue.fill(buffer, 0x2A2A2A2A)
    device.wait_until(lambda: device.status().busy_dma_channels == 1, RESPONSE_CYCLES)
    device.reset(cold=cold)
    fill.check()
    assert (device.epoch, buffer.read()) == (2, b"*" * (1 << 20))
    assert queue.submit(stale).wait().status == Status.STALE_EPOCH
