"""The encoder, the data mover and the reference model share no code, and must agree."""

from random import Random

import pytest

from ringcheck.convert.encryption import WeightKey
from ringcheck.convert.streams import encode_stream
from ringcheck.targets.npu.reference.streams import CorruptStream, decoded
from ringcheck.targets.npu.stimuli.streams import some_weights
from ringcheck_models.events import JobOutcome
from ringcheck_protocol.jobs import AddressSpace, DmaJob, DmaOperation
from support.bench_soc import DDR, TENSOR, TENSOR_BYTES, BenchSoc

JOB = DmaJob(
    context_id=1,
    operation=DmaOperation.DECODE,
    source_space=AddressSpace.IOMMU,
    destination_address=TENSOR + 8,
    encoded_bytes=1,
    row_bytes=1,
)


@pytest.fixture
def soc():
    soc = BenchSoc()
    soc.map(1, 0, DDR, TENSOR_BYTES)
    return soc


def both(soc, stream, length_bytes):
    """What the reference model makes of it, once the data mover has done the same."""
    tensor = soc.memories["tensor"]
    soc.memories["ddr"].write(DDR, stream)
    tensor.write(TENSOR, b"?" * (length_bytes + 16))
    ended = soc.run("dma0", JOB.replace(encoded_bytes=len(stream), row_bytes=length_bytes))
    found = tensor.read(TENSOR, length_bytes + 16)
    assert found[:8] == found[-8:] == b"?" * 8
    try:
        expected = decoded(stream, length_bytes)
    except CorruptStream:
        assert (ended.outcome, "corrupt" in ended.reason) == (JobOutcome.ERROR, True)
        return None
    assert (ended.outcome, found[8:-8]) == (JobOutcome.DONE, expected)
    return expected


@pytest.mark.parametrize(
    ("stream", "result"),
    [
        ("00", "00 00 00"),
        ("08 01 80 ff", "01 80 ff"),
        ("04 7f 08", "ff 07 f8"),
        ("14 2a", "00 05 00"),  # The mask 0 1 0, and then 5.
        ("20 25", "00 ff 01"),  # No zeros, one and two.
        ("22 79 03", "01 fa ff"),  # The lows 1, -2 and -1, and the highs 0, -1 and 0.
    ],
)
def test_streams_worked_out_from_the_specification(soc, stream, result):
    assert both(soc, bytes.fromhex(stream), 3) == bytes.fromhex(result)


def test_any_bytes_come_back_and_grow_by_a_byte_a_block_at_most(soc):
    random, modes = Random(1), set()
    for length_bytes in (1, 2, 7, 127, 128, 129, 700) * 30 + (140_000,):
        data = some_weights(random, length_bytes)
        stream = encode_stream(data)
        assert both(soc, stream, length_bytes) == data
        assert len(stream) <= length_bytes + -(-length_bytes // 128)
        modes.add(stream[0])
    assert len(modes) >= 20


def test_a_changed_stream_is_judged_alike_and_stays_in_bounds(soc):
    random, verdicts = Random(2), []
    for _ in range(500):
        length_bytes = random.choice((3, 30, 128, 200))
        stream = bytearray(encode_stream(some_weights(random, length_bytes)))
        stream[random.choice((0, -1, random.randrange(len(stream))))] ^= 1 << random.randrange(8)
        stream = (stream + b"\1")[: max(len(stream) + random.choice((-1, 0, 0, 0, 1)), 1)]
        verdicts.append(both(soc, bytes(stream), length_bytes) is None)
    assert 100 < sum(verdicts) < 400


def test_zeros_cost_a_bit_each_and_four_bit_values_four():
    random = Random(3)
    sparse = bytes(random.randrange(1, 256) * (n % 8 == 0) for n in range(1280))
    assert len(encode_stream(sparse)) <= 10 * (1 + 16 + 16)
    assert len(encode_stream(bytes(1280))) == 10
    assert len(encode_stream(bytes(random.randrange(-8, 8) % 256 for _ in range(1280)))) <= 650


def test_two_streams_under_one_key_share_no_pad():
    key = WeightKey("key", bytes(range(32)))
    first, second = key.encrypt(bytes(64)), key.encrypt(bytes(63) + b"\1")
    assert sum(a == b for a, b in zip(first, second, strict=True)) < 8
    assert decoded(key.encrypt(b"\x08plain"), 5, key.secret) == b"plain"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"destination_space": AddressSpace.IOMMU, "destination_address": 64}, "go to the bus"),
        ({"rows": 2}, "one row"),
        ({"encoded_bytes": 0}, "empty"),
        ({"encoded_bytes": TENSOR_BYTES + 1}, "IOMMU"),
        ({"row_bytes": TENSOR_BYTES}, "reach"),
        ({"key_slot": 1}, "reserved"),
        ({"operation": DmaOperation.DECRYPT}, "key slot 0 is empty"),
    ],
)
def test_a_bad_job_writes_nothing(soc, changes, reason):
    ended = soc.run("dma0", JOB.replace(**changes))
    assert (ended.outcome, ended.written_bytes) == (JobOutcome.ERROR, 0)
    assert reason in ended.reason
