"""The reference model's verdicts, on both sides of each boundary, with no machine."""

import pytest

from ringcheck.targets.npu.reference.commands import (
    CommandScope,
    validate_descriptor,
    validate_record,
)
from ringcheck.targets.npu.reference.objects import (
    KnownBuffer,
    KnownContext,
    KnownQueue,
    KnownToken,
    ObjectTable,
    Refusal,
)
from ringcheck.targets.npu.reference.requests import validate_request
from ringcheck.targets.npu.reference.tokens import TokenHistory
from ringcheck_protocol import mailbox
from ringcheck_protocol.commands import (
    Add,
    AveragePool2d,
    Call,
    Cancel,
    CommandFlag,
    Concatenation,
    Conv2d,
    Copy,
    Loop,
    MaxPool2d,
    Mean,
    Pad,
    Relu,
    Reshape,
    Softmax,
    TokenWait,
)
from ringcheck_protocol.constants import Feature, Status
from ringcheck_protocol.control import Capabilities
from ringcheck_protocol.rings import Descriptor

OWNER, DATA, CODE, ALIAS, FOREIGN, TOKEN, QUEUE = range(0x5_0001, 0x5_0008)
DDR = range(0x4000_0000, 0x4001_0000)
CONTEXT = KnownContext(1, 0x100_0040, 2048)
COPY = Copy(source=DATA, destination=1, row_bytes=16)
SHAPE = {"input_height": 4, "input_width": 4, "input_channels": 1, "output_offset": 1024}
SHAPE |= {"output_height": 4, "output_width": 4, "output_channels": 1}
ADD = Add(output_offset=1024, height=2, width=3, channels=4, addend_width=3)
PAD = Pad(**SHAPE).replace(output_height=6, output_width=7, output_channels=3)
JOIN = Concatenation(output_offset=1024, rows=2, input_channels=3, output_channels=8)
MEAN = Mean(output_offset=1024, rows=2, terms=5, channels=3)
RELU16 = Relu(output_offset=1024, channels=10, precision=1)
CALL = Call(buffer=CODE, body_bytes=64)
RINGS = mailbox.CreateQueue(
    context=OWNER,
    index=1,
    descriptor_address=DDR.stop - 128,
    completion_address=DDR.start,
    descriptor_entries=2,
    completion_entries=256,
)


@pytest.fixture
def table():
    offered = Capabilities(
        features=0x5F, tensor_bytes=4096, max_contexts=2, max_queues=2, max_buffers=4, max_tokens=2
    )
    objects = {
        OWNER: CONTEXT,
        DATA: KnownBuffer(1, 0x1000, DDR.start, 64, 3),
        CODE: KnownBuffer(1, 0x2000, DDR.start + 64, 64, 4),
        ALIAS: KnownBuffer(1, 0x1010, DDR.start + 128, 64, 3),
        FOREIGN: KnownBuffer(2, 0x1000, DDR.start + 192, 64, 3),
        TOKEN: KnownToken(1),
        QUEUE: KnownQueue(1, 0, 7),
    }
    return ObjectTable(5, offered, DDR, 0x100_0000, 0x5F, objects)


def status_of(verdict):
    return verdict.status.name if isinstance(verdict, Refusal) else "OK"


def judge(table, command):
    data = command.encode().ljust(52, b"\0")
    return validate_descriptor(
        table, CONTEXT, 7, Descriptor(epoch=5, queue_generation=7, command=data)
    )


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (COPY.replace(source_offset=48), "OK"),
        (COPY.replace(source_offset=49), "OUT_OF_RANGE"),
        (COPY.replace(source_offset=2**32 - 8), "OUT_OF_RANGE"),
        (
            COPY.replace(rows=3, source_row_stride=-(2**31), destination_row_stride=16),
            "OUT_OF_RANGE",
        ),
        (COPY.replace(rows=2, destination_offset=16, destination_row_stride=-16), "OK"),
        (COPY.replace(rows=2, destination_row_stride=15), "BAD_ARGUMENT"),
        (COPY.replace(destination=ALIAS), "OK"),
        (COPY.replace(destination=ALIAS, source_offset=1), "OVERLAP"),
        (COPY.replace(source=CODE, destination=FOREIGN), "BAD_HANDLE"),
        (COPY.replace(source=0x4_0002, destination=FOREIGN), "STALE_EPOCH"),
        (COPY.replace(source=CODE, source_offset=999), "NO_PERMISSION"),
        (COPY.replace(source=0x100), "BAD_HANDLE"),
        (Conv2d(**SHAPE, scales_offset=2032), "OK"),
        (Conv2d(**SHAPE, scales_offset=2036), "OUT_OF_RANGE"),
        (Conv2d(**SHAPE, scales_offset=2034), "MISALIGNED"),
        (Conv2d(**SHAPE, weights_offset=1039), "OVERLAP"),
        (Conv2d(**SHAPE, pad_top=1), "BAD_ARGUMENT"),
        (Conv2d(**SHAPE, stride_width=2), "BAD_ARGUMENT"),
        (Conv2d(**SHAPE, pad_top=1, reserved0=1), "RESERVED_BITS"),
        (AveragePool2d(**SHAPE), "OK"),
        (AveragePool2d(**SHAPE, scales_offset=1), "BAD_ARGUMENT"),
        (Softmax(output_offset=1024, channels=1024), "OK"),
        (Softmax(output_offset=1024, channels=4096), "BAD_ARGUMENT"),
        (Softmax(output_offset=1024, channels=4, precision=1), "BAD_ARGUMENT"),
        (MaxPool2d(**SHAPE), "OK"),
        (MaxPool2d(**SHAPE, output_zero_point=1), "BAD_ARGUMENT"),
        (ADD.replace(addend_offset=2045, scales_offset=2000), "OK"),
        (ADD.replace(addend_offset=2046), "OUT_OF_RANGE"),
        (ADD.replace(scales_offset=2004), "OUT_OF_RANGE"),
        (ADD.replace(addend_width=2), "BAD_ARGUMENT"),
        (ADD.replace(addend_zero_point=128), "BAD_ARGUMENT"),
        (ADD.replace(addend_zero_point=128, precision=2), "OK"),
        (ADD.replace(addend_offset=1, precision=2), "MISALIGNED"),
        (PAD.replace(rows_before=2, columns_before=3, channels_before=2, value=-128), "OK"),
        (PAD.replace(rows_before=3), "BAD_ARGUMENT"),
        (PAD.replace(columns_before=65535), "BAD_ARGUMENT"),
        (PAD.replace(channels_before=3), "BAD_ARGUMENT"),
        (PAD.replace(value=-129), "BAD_ARGUMENT"),
        (JOIN.replace(second_offset=1014), "OK"),
        (JOIN.replace(second_offset=1015), "OVERLAP"),
        (JOIN.replace(input_channels=7), "OK"),
        (JOIN.replace(input_channels=8), "BAD_ARGUMENT"),
        (MEAN.replace(input_offset=2018, scales_offset=2032), "OK"),
        (MEAN.replace(input_offset=2019), "OUT_OF_RANGE"),
        (MEAN.replace(terms=0), "BAD_ARGUMENT"),
        (MEAN.replace(rows=1024, terms=512, channels=128), "OUT_OF_RANGE"),
        (MEAN.replace(rows=1024, terms=513, channels=128), "BAD_ARGUMENT"),
        (Reshape(output_offset=1024, channels=1024), "OK"),
        (Reshape(output_offset=1024, channels=513, precision=1), "OUT_OF_RANGE"),
        (RELU16.replace(output_offset=2028, output_min=-32768), "OK"),
        (RELU16.replace(output_offset=2029), "MISALIGNED"),
        (RELU16.replace(output_offset=2030), "OUT_OF_RANGE"),
        (RELU16.replace(precision=3), "BAD_ARGUMENT"),
        (Conv2d(**SHAPE, weights_offset=2047, precision=1), "OK"),
        (CALL, "OK"),
        (CALL.replace(offset=4), "OUT_OF_RANGE"),
        (CALL.replace(offset=2), "MISALIGNED"),
        (CALL.replace(buffer=DATA, offset=2), "NO_PERMISSION"),
        (CALL.replace(bindings=(DATA,) + (0,) * 7), "RESERVED_BITS"),
        (CALL.replace(binding_count=1, bindings=(1,) + (0,) * 7), "BAD_HANDLE"),
        (Loop(body_bytes=4), "BAD_OPCODE"),
        (Cancel(queue=QUEUE, queue_generation=7), "OK"),
        (Cancel(queue=QUEUE, queue_generation=8), "STALE_GENERATION"),
    ],
)
def test_descriptors(table, command, status):
    assert status_of(judge(table, command)) == status


@pytest.mark.parametrize(
    ("data", "scope", "status"),
    [
        (COPY.encode(), CommandScope(44), "OK"),
        (COPY.encode(), CommandScope(40), "BAD_LENGTH"),
        (COPY.replace(source=0x100).encode(), CommandScope(44, bindings=(DATA,)), "OK"),
        (COPY.encode(CommandFlag.STEPPED), CommandScope(44), "BAD_ARGUMENT"),
        (COPY.replace(source_offset=8).encode(2), CommandScope(44, steps=(2**32 - 8, 0)), "OK"),
        (COPY.encode(CommandFlag.STEPPED), CommandScope(44, steps=(-8, 0)), "OUT_OF_RANGE"),
        (Loop(body_bytes=4).encode(), CommandScope(24, depth=3), "OK"),
        (Loop(body_bytes=4).encode(), CommandScope(24, depth=4), "LIMIT_EXCEEDED"),
        (Loop(body_bytes=8).encode(), CommandScope(24, depth=4), "OUT_OF_RANGE"),
    ],
)
def test_records(table, data, scope, status):
    assert status_of(validate_record(table, CONTEXT, data, scope)) == status


def test_int16_is_refused_between_bad_arguments_and_misalignment(table):
    table.granted = Feature.COMPUTE
    assert status_of(judge(table, RELU16.replace(precision=0))) == "OK"
    assert status_of(judge(table, RELU16.replace(rows=0))) == "BAD_ARGUMENT"
    for offered, allowed in (
        (Feature.COMPUTE | Feature.INT16, {Status.FEATURE_DISABLED}),
        (Feature.COMPUTE, {Status.FEATURE_DISABLED, Status.BAD_ARGUMENT}),
    ):
        table.capabilities = table.capabilities.replace(features=offered)
        assert set(filter(judge(table, RELU16.replace(input_offset=1)).allows, Status)) == allowed


def test_only_a_feature_that_is_not_offered_may_look_unknown(table):
    table.granted = 0
    assert not judge(table, TokenWait(token=TOKEN)).allows(Status.BAD_OPCODE)
    table.capabilities = table.capabilities.replace(features=Feature.COMPUTE)
    refusal = judge(table, TokenWait(token=TOKEN))
    assert refusal.allows(Status.BAD_OPCODE)
    assert refusal.allows(Status.FEATURE_DISABLED)


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (mailbox.Hello(abi_major=9), "BAD_STATE"),
        (mailbox.CreateContext(context_id=2, tensor_bytes=1984), "OK"),
        (mailbox.CreateContext(context_id=2, tensor_bytes=2048), "NO_RESOURCES"),
        (mailbox.CreateContext(context_id=1, tensor_bytes=2048), "BUSY"),
        (mailbox.CreateContext(context_id=3, tensor_bytes=1), "BAD_ARGUMENT"),
        (RINGS, "OK"),
        (RINGS.replace(descriptor_entries=4), "OUT_OF_RANGE"),
        (RINGS.replace(descriptor_entries=3), "BAD_ARGUMENT"),
        (RINGS.replace(completion_address=16), "MISALIGNED"),
        (RINGS.replace(priority=9, reserved0=1), "FEATURE_DISABLED"),
        (RINGS.replace(index=0), "BUSY"),
        (mailbox.UnmapBuffer(handle=DATA), "BUSY"),
        (mailbox.UnmapBuffer(handle=FOREIGN), "OK"),
        (mailbox.DestroyQueue(handle=TOKEN), "BAD_HANDLE"),
    ],
)
def test_requests(table, request_, status):
    message = mailbox.MailboxRequest(epoch=5, code=request_.code, payload=request_.pack())
    assert status_of(validate_request(table, message, pinned={DATA})) == status


@pytest.mark.parametrize(
    ("address", "entries", "status"),
    [
        (DDR.start, 8, "OK"),
        (0, 0, "OK"),
        (DDR.start, 0, "BAD_ARGUMENT"),
        (DDR.start + 1, 4, "BAD_ARGUMENT"),
        (DDR.start, 12, "BAD_ARGUMENT"),
        (16, 8, "MISALIGNED"),
        (DDR.stop - 128, 8, "OUT_OF_RANGE"),
    ],
)
def test_trace_rings(table, address, entries, status):
    table.grant(Feature.TRACE)
    request = mailbox.SetTrace(address=address, entries=entries)
    message = mailbox.MailboxRequest(epoch=5, code=request.code, payload=request.pack())
    assert status_of(validate_request(table, message)) == status
    table.is_suspended = True
    assert status_of(validate_request(table, message)) == "BAD_STATE"


def test_an_offered_signal_is_possible_but_not_certain():
    timeline = TokenHistory(2**32 - 1)
    timeline.offer("first", 2)
    assert timeline.may_have_reached(1)
    assert not timeline.has_reached(1)
    timeline.settle("first", [2], [], cycle=9)
    assert timeline.has_reached(1)
    assert timeline.possible() == {2}


def test_racing_signals_are_ordered_only_within_half_a_lap():
    for second, values in ((7, {7}), (2**31 + 2, {0, 5, 2**31 + 2})):
        timeline = TokenHistory(0)
        timeline.offer("first", 5)
        timeline.offer("second", second)
        timeline.settle("second", [second], [], cycle=1)
        timeline.settle("first", [5], [], cycle=2)
        assert timeline.possible() == values
