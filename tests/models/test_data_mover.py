"""The data mover, against a loop over single bytes."""

import itertools
import random

import pytest

from ringcheck_models.events import JobOutcome
from ringcheck_protocol.jobs import AddressSpace, DmaJob, DmaOperation
from ringcheck_protocol.registers import EngineRegisters, IommuRegisters
from support.allocations import allocations
from support.bench_soc import DDR, DTCM, ITCM, TENSOR, TENSOR_BYTES, BenchSoc

DEVICE = 0x9000_0000
COPY_IN = DmaJob(
    context_id=3,
    operation=DmaOperation.COPY,
    source_space=AddressSpace.IOMMU,
    source_address=DEVICE,
    destination_address=TENSOR,
    row_bytes=64,
)


def mapped_soc(**settings):
    soc = BenchSoc(**settings)
    soc.memories["ddr"].write(DDR, random.Random(1).randbytes(TENSOR_BYTES))
    soc.map(3, DEVICE, DDR, TENSOR_BYTES)
    return soc


def expected_tensor(soc, job, byte_count):
    tensor, ddr = bytearray(soc.memories["tensor"].data), soc.memories["ddr"].data
    order = itertools.product(range(job.planes), range(job.rows), range(job.row_bytes))
    for plane, row, column in itertools.islice(order, byte_count):
        source = plane * job.source_plane_stride + row * job.source_row_stride + column
        target = plane * job.destination_plane_stride + row * job.destination_row_stride + column
        tensor[job.destination_address - TENSOR + target] = (
            ddr[job.source_address - DEVICE + source]
            if job.operation == DmaOperation.COPY
            else job.pattern >> 8 * (column % 4) & 0xFF
        )
    return tensor


@pytest.mark.parametrize(("slice_cycles", "width"), [(7, 3), (100, 8), (2048, 8)])
def test_any_shape_whole_or_cut_short(slice_cycles, width):
    soc = mapped_soc(dma={"slice_cycles": slice_cycles, "bytes_per_cycle": width})
    rng = random.Random(slice_cycles)
    for _ in range(400):
        # The short strides make rows meet, where the later one must win.
        strides = [rng.randint(-limit, limit) for limit in rng.choices([0, 9, 90, 2000], k=4)]
        job = COPY_IN.replace(
            operation=rng.choice((DmaOperation.COPY, DmaOperation.FILL)),
            source_address=DEVICE + 0x2_0000 + rng.randrange(8),
            source_row_stride=strides[0],
            source_plane_stride=strides[1],
            destination_address=TENSOR + 0x2_0000 + rng.randrange(8),
            destination_row_stride=strides[2],
            destination_plane_stride=strides[3],
            row_bytes=rng.choice([1, 3, 8, 21, 70]),
            rows=rng.choice([1, 2, 5, 13]),
            planes=rng.choice([1, 1, 3, 9]),
            pattern=rng.getrandbits(32),
        )
        beats = [min(width, job.row_bytes - column) for column in range(0, job.row_bytes, width)]
        bytes_by_cycle = [0] * 32 + ([0] * 4 + beats) * job.rows * job.planes
        cycles = rng.choice([len(bytes_by_cycle), rng.randrange(len(bytes_by_cycle))])
        expected = expected_tensor(soc, job, sum(bytes_by_cycle[:cycles]))
        soc.start("dma0", job)
        soc.advance(cycles)
        soc.blocks["dma0"].write(EngineRegisters.ABORT, 0)
        soc.settle()
        assert (soc.events[-1].outcome is JobOutcome.DONE) == (cycles == len(bytes_by_cycle))
        assert soc.events[-1].written_bytes == sum(bytes_by_cycle[:cycles])
        assert soc.memories["tensor"].data == expected, job


def test_rates_are_settings_and_a_short_job_is_one_action():
    soc = mapped_soc(dma={"setup_cycles": 5, "row_cycles": 1, "bytes_per_cycle": 30})
    assert soc.run("dma0", COPY_IN.replace(rows=2, planes=3)).cycle == 5 + 6 * (1 + 3)
    assert soc.tickets_issued == 1


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"operation": 5}, "operation"),
        *(({f"reserved{n}": 1}, "reserved") for n in (0, 3, 4)),
        *(({name: 1}, "reserved") for name in ("encoded_bytes", "key_slot")),
        *(({field: 0}, "moves 0") for field in ("row_bytes", "rows", "planes")),
        ({"row_bytes": 257, "rows": 256, "planes": 256}, "moves 16,842,752"),
        ({"source_space": 2}, "space 2"),
        ({"context_id": 4}, "IOMMU"),
        ({"source_address": DEVICE + TENSOR_BYTES - 63}, "IOMMU"),
        ({"rows": 2, "source_row_stride": -1}, "IOMMU"),
        ({"source_space": AddressSpace.BUS, "source_address": DDR}, "reach"),
        ({"destination_address": DTCM}, "reach"),
        ({"destination_address": TENSOR + TENSOR_BYTES - 63}, "reach"),
        ({"planes": 2, "destination_plane_stride": -1}, "reach"),
        ({"rows": 5, "destination_row_stride": 1 << 30}, "reach"),
    ],
)
def test_a_bad_job_writes_nothing(changes, reason):
    soc = mapped_soc()
    ended = soc.run("dma0", COPY_IN.replace(**changes))
    assert (ended.outcome, ended.written_bytes, ended.injected) == (JobOutcome.ERROR, 0, False)
    assert reason in ended.reason
    assert soc.memories["tensor"].data == bytes(TENSOR_BYTES)
    assert soc.blocks["iommu"].read(IommuRegisters.FAULTS) == (reason == "IOMMU")


def test_a_span_may_touch_both_ends_and_a_fill_ignores_its_source():
    soc = mapped_soc()
    assert not soc.run("dma0", COPY_IN.replace(row_bytes=TENSOR_BYTES)).reason
    assert soc.memories["tensor"].data == soc.memories["ddr"].data[:TENSOR_BYTES]
    fill = COPY_IN.replace(
        operation=DmaOperation.FILL,
        source_space=9,
        destination_space=AddressSpace.IOMMU,
        destination_address=DEVICE + TENSOR_BYTES - 64,
        destination_row_stride=-64,
        destination_plane_stride=-(1 << 31),
        rows=TENSOR_BYTES // 64,
    )
    assert not soc.run("dma0", fill).reason
    assert not any(soc.memories["ddr"].data)


def test_the_code_channel_reaches_only_ddr_and_instruction_tcm():
    soc = mapped_soc()
    job = DmaJob(
        operation=DmaOperation.COPY,
        source_address=DDR,
        destination_address=ITCM + 4096,
        row_bytes=4096,
    )
    ended = soc.run("code_dma", job)
    assert (ended.outcome, ended.interrupted, soc.pulses) == (JobOutcome.DONE, False, [])
    assert soc.memories["itcm"].read(ITCM + 4096, 4096) == soc.memories["ddr"].read(DDR, 4096)
    for bad in (job.replace(destination_address=TENSOR), COPY_IN.replace(destination_address=ITCM)):
        assert soc.run("code_dma", bad).outcome is JobOutcome.ERROR


def test_the_source_is_read_and_translated_for_each_slice():
    soc = mapped_soc(dma={"slice_cycles": 136})
    first_slice = soc.memories["ddr"].read(DDR, 800)
    soc.start("dma0", COPY_IN.replace(row_bytes=4000))
    soc.advance(136)
    soc.memories["ddr"].write(DDR, b"\xff" * 4000)
    soc.advance(136)
    soc.map(3, DEVICE, 0, 0, "")
    soc.settle()
    ended = soc.events[-1]
    assert (ended.outcome, ended.cycle, ended.written_bytes) == (JobOutcome.ERROR, 408, 1888)
    assert soc.memories["tensor"].read(TENSOR, 1889) == first_slice + b"\xff" * 1088 + b"\0"
    assert soc.blocks["iommu"].read(IommuRegisters.FAULTS) == 1


@pytest.mark.parametrize("shape", [(256, 65535, 1), (65535, 2, 128), (1, 128, 1 << 17)])
def test_the_largest_jobs_take_little_memory_and_few_actions(shape):
    soc = mapped_soc()
    planes, rows, row_bytes = shape
    job = COPY_IN.replace(planes=planes, rows=rows, row_bytes=row_bytes, destination_row_stride=1)
    with allocations() as traced:
        ended = soc.run("dma0", job)
    assert ended.written_bytes == planes * rows * row_bytes
    assert soc.tickets_issued <= 8
    assert traced.peak_bytes < 16 << 20


@pytest.mark.parametrize("count", [600, pytest.param(10_000, marks=pytest.mark.campaign)])
def test_any_record_gives_a_result_or_a_reason(count):
    soc, rng = mapped_soc(), random.Random(2)
    outcomes = set()
    for _ in range(count):
        record = bytearray(COPY_IN.replace(rows=3, planes=4).pack())
        for _ in range(rng.randint(1, 4)):
            record[rng.randrange(64)] = rng.choice([0, 1, 2, 0x80, 0xFF, rng.randrange(256)])
        ended = soc.run("dma0", DmaJob.unpack(record))
        outcomes.add((ended.outcome, bool(ended.reason), bool(ended.written_bytes)))
    assert outcomes == {(JobOutcome.DONE, False, True), (JobOutcome.ERROR, True, False)}


@pytest.mark.parametrize("max_slices", [1, 8])
def test_a_long_row_lands_whole_and_alone(max_slices):
    soc = mapped_soc(dma={"max_slices": max_slices})
    job = COPY_IN.replace(
        source_address=DEVICE + 3, destination_address=TENSOR + 1, row_bytes=200_001
    )
    assert soc.run("dma0", job).written_bytes == 200_001
    expected = b"\0" + soc.memories["ddr"].read(DDR + 3, 200_001) + b"\0"
    assert soc.memories["tensor"].read(TENSOR, 200_003) == expected
