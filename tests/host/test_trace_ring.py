"""The firmware's trace, as the driver reads it."""

import pytest

from ringcheck import Feature, Status, open_device
from ringcheck.targets.npu.driver.notes import TraceRead
from ringcheck.targets.npu.driver.trace_events import TraceDecoder
from ringcheck.targets.npu.driver.trace_ring import TAIL_RECORDS
from ringcheck_protocol.commands import Nop, Opcode
from ringcheck_protocol.control import FaultCause, WaitReason
from ringcheck_protocol.registers import TIMER_BASE, TimerRegisters
from ringcheck_protocol.trace import ClockSync, TraceKind, TraceRecord


def story(device, correlation_id):
    events = device.trace.tail()
    return [
        (TraceKind(event.kind), event.detail, event.value)
        for event in events
        if event.correlation_id == correlation_id and event.kind != TraceKind.CLOCK_SYNC
    ]


def test_a_command_is_traced_from_start_to_end(device, context, queue):
    fill = queue.fill(context.buffer(4096), 7)
    fill.check()
    assert story(device, fill.correlation_id) == [
        (TraceKind.COMMAND_STARTED, 0, Opcode.FILL),
        (TraceKind.JOB_STARTED, 0, 0),
        (TraceKind.WAIT, WaitReason.ENGINE_JOB, 0),
        (TraceKind.JOB_ENDED, 0, 0),
        (TraceKind.COMMAND_ENDED, 0, Status.OK),
    ]


def test_the_tail_keeps_what_came_before_a_reset(device, context, queue):
    device.inject("dma0", "stuck")
    fill = queue.fill(context.buffer(64), 7, deadline_cycles=1000)
    assert fill.wait().status == Status.DEVICE_RESET
    assert story(device, fill.correlation_id)[-1][:2] == (TraceKind.FAULT, FaultCause.ENGINE_STUCK)
    assert device.trace.tail()[-1].kind == TraceKind.CLOCK_SYNC


def test_a_full_ring_counts_what_it_drops_and_delays_nothing(device, queue):
    device.move_trace(8, first_count=0xFFFF_FFFC)
    device.trace.is_polled = False
    roomy, *_, full = (queue.submit(Nop()).check().cycles for _ in range(10))
    recorded = device.trace.recorded
    device.trace.drain()
    assert (device.trace.recorded - recorded, device.trace.lost) == (8, 1 + 2 * 10 - 8)
    assert full <= roomy


def test_a_wait_that_began_with_no_ring_is_traced_in_the_next(device, context, queue):
    token = context.token()
    earlier = queue.wait_for(token, 1, deadline_cycles=10**8)
    device.run(300_000)
    device.move_trace(0)
    context.queue().signal(token, 1).check()
    earlier.check()
    waiter = queue.wait_for(token, 2, deadline_cycles=10**8)
    device.run(300_000)
    device.move_trace(64)
    device.run(300_000)
    assert story(device, waiter.correlation_id) == [(TraceKind.WAIT, WaitReason.TOKEN, 0)]


def test_the_driver_keeps_up_with_a_small_ring(device, queue):
    device.move_trace(8)
    reads = []
    device.bench.machine.subscribe(TraceRead, reads.append)
    for _ in range(TAIL_RECORDS):
        queue.submit(Nop())
    queue.drain()
    tail = device.trace.tail()
    assert device.trace.lost == 0
    assert tail == list(TraceDecoder().decode(b"".join(each.data for each in reads)))[-len(tail) :]
    assert len(tail) == TAIL_RECORDS


def test_times_follow_the_reference_across_a_clock_change_and_a_wrap(device, queue):
    clock = device.bench.machine.blocks["clock"]
    device.bench.chip.transport.write_register(TIMER_BASE + TimerRegisters.NOW, 0xFFFF_0000)
    timestamps = []
    for mhz in (800, 50, 1333):
        device.inject("clock", "set_mhz", mhz)
        device.run(30_000)
        before = clock.nanoseconds
        queue.submit(Nop()).check()
        ended = device.trace.tail()[-1]
        assert before < ended.nanoseconds < clock.nanoseconds
        timestamps.append(ended.timestamp)
    assert timestamps[0] > timestamps[-1]


def test_a_record_is_timed_from_the_latest_sync():
    data = ClockSync(timestamp=0xFFFF_FFF0, mhz=500, reference_low=7, reference_high=1).pack()
    data += TraceRecord(timestamp=0x10, kind=0x99).pack()
    assert [event.nanoseconds - 2**32 for event in TraceDecoder().decode(data)] == [7, 7 + 64]


@pytest.mark.parametrize("byte", [0, 1, 0xFF])
def test_garbage_decodes(byte):
    assert len(list(TraceDecoder().decode(bytes([byte]) * 64))) == 4


def test_without_the_feature_there_is_no_trace():
    with open_device(features=~Feature.TRACE) as device:
        device.context().queue().submit(Nop()).check()
        assert device.trace.tail() == []
