"""Banks, DDR and the throttle: what slows a job, by how much, and what is named as the cause."""

from dataclasses import replace

import pytest

from ringcheck_models.events import JobEnded, JobOutcome, Stalls
from ringcheck_protocol.jobs import (
    AddressSpace,
    ChannelScale,
    ComputeJob,
    ComputeOperation,
    DmaJob,
    DmaOperation,
)
from ringcheck_protocol.registers import ClockUnitRegisters as Clock
from ringcheck_protocol.registers import DdrArbiterRegisters as Arbiter
from ringcheck_protocol.registers import EngineRegisters
from support.bench_soc import DDR, ITCM, TENSOR, BenchSoc

BANK_BYTES, ALONE = 32 << 10, 32 + 4 + 1000


@pytest.fixture
def soc():
    soc = BenchSoc(shared=True)
    soc.map(1, 0, DDR, 1 << 16)
    return soc


def fill(address, space=AddressSpace.BUS):
    return DmaJob(
        operation=DmaOperation.FILL,
        context_id=1,
        destination_space=space,
        destination_address=address,
        row_bytes=8000,
        pattern=0x0707_0707,
    )


def ends(soc, **jobs):
    started_at = soc.now
    for name, job in jobs.items():
        soc.start(name, job)
    soc.settle()
    last = soc.events_of(JobEnded)[-len(jobs) :]
    return {each.source: (each.cycle - started_at, each.stalls) for each in last}


def test_jobs_in_different_banks_do_not_meet(soc):
    found = ends(soc, dma0=fill(TENSOR), dma1=fill(TENSOR + BANK_BYTES))
    assert found == dict.fromkeys(("dma0", "dma1"), (ALONE, Stalls()))
    assert soc.blocks["banks"].counters()["conflicts"] == 0


def test_jobs_in_one_bank_share_its_time(soc):
    second = TENSOR + BANK_BYTES
    for cycles, stalls in ends(soc, dma0=fill(second), dma1=fill(second + 8000)).values():
        assert cycles == pytest.approx(2 * 8000 / 8, abs=1)
        assert stalls == (pytest.approx(cycles - ALONE, abs=1), 0, 0)
    assert soc.memories["tensor"].read(second, 16001) == b"\7" * 16000 + b"\0"
    assert soc.blocks["banks"].counters()["bank1_conflicts"] == 2
    assert ends(soc, dma0=fill(second)) == {"dma0": (ALONE, Stalls())}


def test_a_hung_job_frees_its_bank(soc):
    soc.blocks["dma1"].inject("hang", 0)
    soc.start("dma1", fill(TENSOR))
    assert ends(soc, dma0=fill(TENSOR + 8000))["dma0"][0] == ALONE


@pytest.mark.parametrize(("mask", "cycles"), [(0b01, ALONE + 1000), (0b10, ALONE)])
def test_someone_else_can_keep_a_bank_busy(soc, mask, cycles):
    soc.blocks["banks"].inject("busy_banks", mask)
    assert ends(soc, dma0=fill(TENSOR))["dma0"][0] == pytest.approx(cycles, abs=1)


@pytest.mark.parametrize(
    ("percent", "theirs", "ours", "cycles"),
    [(50, 4, 0, ALONE), (75, 4, 3, 2000), (100, 4, 3, 8000), (100, 2, 3, ALONE), (100, 1, 1, 1536)],
)
def test_ddr_goes_to_the_highest_priority_and_starves_nobody(soc, percent, theirs, ours, cycles):
    arbiter = soc.blocks["arbiter"]
    arbiter.inject("traffic", percent)
    arbiter.inject("traffic_priority", theirs)
    arbiter.write(Arbiter.PRIORITY + 4, ours)
    taken, stalls = ends(soc, dma1=fill(0, AddressSpace.IOMMU))["dma1"]
    assert taken == pytest.approx(cycles, abs=1)
    assert stalls == (0, pytest.approx(cycles - ALONE, abs=1), 0)
    assert arbiter.counters() == {"jobs": 1, "delayed_jobs": int(cycles > ALONE)}
    assert ends(soc, dma1=fill(TENSOR))["dma1"][0] == ALONE


def test_a_faster_clock_waits_more_cycles_for_ddr_from_the_change_on(soc):
    soc.start("dma0", fill(0, AddressSpace.IOMMU))
    soc.advance(ALONE // 2)
    soc.blocks["clock"].inject("set_mhz", 3200)
    soc.settle()
    assert soc.now == pytest.approx(ALONE // 2 + 4000 / 4, abs=1)


def test_a_throttled_job_takes_the_same_engine_cycles(soc):
    clock = soc.blocks["clock"]
    soc.start("dma0", fill(TENSOR))
    for cycles, throttle in ((100, 7), (700, 256), (25600, 1)):
        soc.advance(cycles)
        clock.inject("throttle", throttle)
    soc.settle()
    assert (clock.read(Clock.ENGINE_NOW), soc.now) == (ALONE, ALONE + 600 + 25500)
    assert soc.events[-1].stalls == Stalls(throttling=26100)
    assert soc.pulses.count(10) == clock.counters()["changes"] == 3
    counters = soc.blocks["dma0"].counters()
    assert (counters["active_cycles"], counters["stalled_cycles"]) == (ALONE, 26100)


def test_the_code_channel_and_an_abort_keep_their_speed(soc):
    soc.blocks["clock"].inject("throttle", 256)
    soc.blocks["arbiter"].inject("traffic", 100)
    page = DmaJob(
        operation=DmaOperation.COPY, source_address=DDR, destination_address=ITCM, row_bytes=8000
    )
    assert ends(soc, code_dma=page) == {"code_dma": (ALONE, Stalls())}
    soc.start("dma0", fill(TENSOR))
    soc.blocks["dma0"].write(EngineRegisters.ABORT, 1)
    soc.advance(16)
    assert soc.events[-1].outcome is JobOutcome.ABORTED


def test_the_reference_counts_nanoseconds_across_a_change_and_latches_its_high_half(soc):
    clock = soc.blocks["clock"]
    soc.advance(800)
    clock.inject("set_mhz", 1)
    soc.advance(5_000_000)
    low = clock.read(Clock.REFERENCE_LOW)
    soc.advance(5_000_000)
    assert clock.read(Clock.REFERENCE_HIGH) << 32 | low == 5_000_001_000


def test_a_core_counts_lanes_saturations_and_bytes(soc):
    tensor = soc.memories["tensor"]
    tensor.write(TENSOR, bytes([100, 1, 156]))
    tensor.write(TENSOR + 64, bytes([2] * 16))
    tensor.write(TENSOR + 128, ChannelScale(multiplier=1 << 30, shift=1).pack() * 16)
    job = ComputeJob(
        operation=ComputeOperation.MATRIX,
        channel_groups=1,
        last_group_lanes=4,
        input_address=TENSOR,
        weights_address=TENSOR + 64,
        scales_address=TENSOR + 128,
        output_address=TENSOR + 1024,
        input_height=3,
        input_channels=1,
        output_min=-128,
        output_max=127,
    )
    soc.run("core0", job)
    soc.run("core1", replace(job, output_min=0))
    assert tensor.read(TENSOR + 1024, 12) == bytes([127] * 4 + [2] * 4 + [0] * 4)
    counters = soc.blocks["core0"].counters()
    assert (counters["used_lane_cycles"], counters["lane_cycles"]) == (12, 48)
    assert (counters["tensor_written_bytes"], counters["active_cycles"]) == (12, 35)
    assert (counters["saturations"], soc.blocks["core1"].counters()["saturations"]) == (8, 4)


def test_a_channel_counts_its_bytes_at_each_level(soc):
    load = replace(fill(TENSOR), operation=DmaOperation.COPY, source_space=AddressSpace.IOMMU)
    soc.run("dma0", load)
    soc.run("dma0", fill(TENSOR))
    moved = {name: n for name, n in soc.blocks["dma0"].counters().items() if "bytes" in name}
    assert moved == {"ddr_read_bytes": 8000, "tensor_written_bytes": 16000}
