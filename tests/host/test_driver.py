import numpy as np
import pytest

import ringcheck
from ringcheck import DeviceError, Feature, InputError, Permission, Status, StatusError, open_device
from ringcheck.targets.npu.driver.allocator import Allocator
from ringcheck_protocol.commands import (
    Copy,
    Counter,
    Fill,
    Nop,
    ReadCounter,
    encode_commands,
)
from ringcheck_protocol.constants import FIRST_BINDING_HANDLE, TENSOR_HANDLE


def test_every_exported_name_loads():
    assert [getattr(ringcheck, name).__name__ for name in ringcheck.__all__] == ringcheck.__all__


def test_data_goes_through_tensor_tcm_and_back(context, queue):
    matrix = np.arange(12, dtype=np.uint8).reshape(3, 4)
    source, result = context.buffer(matrix), context.buffer(12)
    queue.submit(Copy(source=source.handle, destination=TENSOR_HANDLE, row_bytes=12))
    transpose = Copy(
        source=TENSOR_HANDLE,
        source_row_stride=4,
        source_plane_stride=1,
        destination=result.handle,
        destination_row_stride=1,
        destination_plane_stride=3,
        row_bytes=1,
        rows=3,
        planes=4,
    )
    queue.submit(transpose).check()
    assert result.read() == matrix.T.tobytes()


def test_a_buffer_takes_an_array_in_any_order(context):
    matrix = np.arange(6, dtype=np.int16).reshape(2, 3)
    assert context.buffer(matrix.T).read() == matrix.T.tobytes()


@pytest.mark.parametrize(("entries", "completion_entries"), [(2, 2), (16, 2), (2, 16)])
def test_more_commands_than_the_rings_hold_cross_the_wrap(context, entries, completion_entries):
    queue = context.queue(
        entries=entries, completion_entries=completion_entries, first_sequence=65520
    )
    counts = [queue.submit(ReadCounter(counter=Counter.QUEUE_COMMANDS)) for _ in range(40)]
    queue.drain()
    assert [count.result.value for count in counts] == list(range(40))


def test_a_refusal_is_a_result_and_check_raises_it(context, queue):
    read_only = context.buffer(b"keep", Permission.READ)
    refused = queue.fill(read_only, 0)
    assert refused.wait().status == Status.NO_PERMISSION
    with pytest.raises(StatusError, match=r"FILL \(queue 0, command 0\) ended with NO_PERMISSION"):
        refused.check()
    assert queue.submit(Nop()).wait().ok
    assert read_only.read() == b"keep"


def test_a_token_orders_two_queues(device, context, queue):
    other, token = context.queue(), context.token()
    first, second = context.buffer(4), context.buffer(4)
    other.wait_for(token, 1)
    copied = other.copy(first, second)
    device.run(200_000)
    assert copied.result is None
    queue.fill(first, 0x11223344)
    queue.signal(token, 1)
    copied.check()
    assert (second.read(), token.read()) == (b"\x44\x33\x22\x11", 1)


def test_cancel_ends_a_wait(context, queue):
    waiting, other = queue.wait_for(context.token(), 1), context.queue()
    assert waiting.cancel(via=other)
    assert waiting.wait().status == Status.CANCELLED
    assert not waiting.cancel(via=other)


def test_a_wait_for_a_result_is_bounded(context, queue):
    waiting = queue.wait_for(context.token(), 1, deadline_cycles=1 << 30)
    with pytest.raises(DeviceError, match=r"TOKEN_WAIT .* has no result after 500,000 cycles"):
        waiting.wait(timeout_cycles=500_000)


def test_misuse_is_refused_before_the_device_sees_it(device, context, queue):
    buffer, foreign = context.buffer(4), device.context().buffer(4)
    freed = context.buffer(4)
    freed.free()
    for misuse, message in [
        (lambda: queue.copy(buffer, foreign), "the buffer is of context 2"),
        (lambda: queue.fill(freed, 0), "has been freed"),
        (lambda: freed.read(), "has been freed"),
        (lambda: buffer.write(b"abc", 2), "3 bytes at offset 2 do not fit in its 4"),
        (lambda: queue.fill(buffer, -1), "pattern is -1"),
        (lambda: queue.call(buffer, [buffer] * 9), "bindings has 9 elements"),
        (lambda: context.buffer(0), "at least one byte"),
        (lambda: context.buffer(1 << 30), "cannot allocate"),
    ]:
        with pytest.raises(InputError, match=message):
            misuse()
    assert queue.submit(ReadCounter(counter=Counter.QUEUE_COMMANDS)).check().value == 0


def test_a_refused_object_leaks_nothing(device, context):
    first = context.buffer(64)
    address = first.physical_address
    first.free()
    for refused in (
        lambda: context.queue(entries=3),
        lambda: context.buffer(64, Permission(0)),
        lambda: device.context(1 << 20),
    ):
        with pytest.raises(StatusError):
            refused()
    assert context.buffer(64).physical_address == address
    assert device.context().id == 2


@pytest.mark.duty("HOST-005")
def test_freeing_a_buffer_in_use_waits_for_its_command(device, context, queue):
    buffer = context.buffer(64)
    device.inject("dma0", "late", 500_000)
    filling = queue.fill(buffer, 0xFFFFFFFF)
    buffer.free()
    meanwhile = context.buffer(64)
    assert filling.result is None
    assert meanwhile.physical_address != buffer.physical_address
    filling.check()
    reused = context.buffer(64)
    assert reused.physical_address == buffer.physical_address
    assert reused.read() == bytes(64)


def test_freeing_a_buffer_that_only_a_record_names_waits_too(device, context, queue):
    buffer = context.buffer(64)
    records = encode_commands([Fill(destination=buffer.handle, row_bytes=64)])
    device.inject("dma0", "late", 500_000)
    call = queue.call(context.buffer(records, Permission.EXECUTE))
    device.run(100_000)
    buffer.free()
    assert buffer in context.buffers
    call.check()
    assert buffer not in context.buffers


def test_one_command_buffer_serves_many_bindings(context, queue):
    records = encode_commands([Fill(destination=FIRST_BINDING_HANDLE, row_bytes=2, pattern=0x4241)])
    commands = context.buffer(records, Permission.EXECUTE)
    for target in (context.buffer(3), context.buffer(3)):
        assert queue.call(commands, [target]).check().records == 1
        assert target.read() == b"AB\0"


@pytest.mark.duty("HOST-013")
def test_closing_a_context_discards_its_work_and_frees_its_share(device, context, queue):
    waiting = queue.wait_for(context.token(), 1)
    context.close()
    assert waiting.result.status == Status.DISCARDED
    assert device.status().free_tensor_bytes == device.capabilities.tensor_bytes
    with pytest.raises(InputError, match="is closed"):
        queue.submit(Nop())


def test_only_the_features_asked_for_are_granted():
    with open_device(features=Feature.COUNTERS) as device:
        assert device.features == Feature.COUNTERS
        with pytest.raises(StatusError, match="CREATE_TOKEN ended with FEATURE_DISABLED"):
            device.context().token()


def test_the_allocator_joins_freed_neighbours():
    memory = Allocator(0x1000, 0x300)
    first, second, third = (memory.allocate(0x100) for _ in range(3))
    for address in (first, third, second):
        memory.release(address)
    assert memory.allocate(0x300) == 0x1000
