"""The Verilog data mover, with the Python model as its scoreboard."""

import logging

import cocotb
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiResp

from ringcheck_models.block import BusError
from ringcheck_models.engine import MAX_ABORT_CYCLES
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES
from ringcheck_protocol.jobs import DmaOperation, EngineState
from ringcheck_protocol.registers import EngineRegisters as Registers
from rtl.data_mover_bus import CHANNELS, LATENCY_CYCLES, MAX_BURST_BEATS
from rtl.data_mover_jobs import (
    borderline_jobs,
    good_job,
    jobs_near_page_ends,
)
from rtl.data_mover_scoreboard import Bench
from support.bench_soc import DTCM
from support.rtl_bench import (
    bench_test,
    pause_at_random,
    rounds,
)

COPY, FILL = DmaOperation.COPY, DmaOperation.FILL
_log = logging.getLogger("cocotb.data_mover")


@bench_test(max_clocks=60_000)
async def random_transfers(dut):
    bench = await Bench.create(dut)
    points = (
        *("copy", "fill", "planes and rows", "negative stride", "rows meet", "within one beat"),
        *("source lane above", "source lane below", "record in mid-beat", "record across 4 KiB"),
    )
    on_bus = (
        *(f"{name} waits" for name in CHANNELS if name != "b"),
        *(f"longest {side} burst" for side in ("read", "write")),
        *(f"{side} burst cut at 4 KiB" for side in ("read", "write")),
        *(f"{name} at its limit of open bursts" for name in ("ar", "aw")),
    )
    with bench.covering(*points, on_bus=on_bus) as coverage:
        jobs = [*jobs_near_page_ends(bench.dice, MAX_BURST_BEATS)]
        for job in jobs + [good_job(bench.dice) for _ in range(rounds(50))]:
            bench.vary_the_bus()
            await bench.run(job)
            copies, lanes = (
                job.operation == COPY,
                (job.source_address % 8, job.destination_address % 8),
            )
            coverage.hit("copy" if copies else "fill")
            coverage.hit("planes and rows", job.planes > 1 and job.rows > 1)
            coverage.hit("negative stride", job.rows > 1 and job.destination_row_stride < 0)
            coverage.hit(
                "rows meet", job.rows > 1 and abs(job.destination_row_stride) < job.row_bytes
            )
            coverage.hit("within one beat", lanes[1] + job.row_bytes < 8)
            coverage.hit("source lane above", copies and lanes[0] > lanes[1])
            coverage.hit("source lane below", copies and lanes[0] < lanes[1])
            coverage.hit("record in mid-beat", bench.address % 8)
            coverage.hit("record across 4 KiB", bench.address % 4096 > 4096 - job.size_bytes)


@cocotb.skipif(rounds(1) == 1, reason="only in a campaign")
@bench_test(max_clocks=20_000)
async def large_transfers(dut):
    bench = await Bench.create(dut)
    for shape in ((1, 1, 40_000), (1, 1100, 3), (1100, 1, 3)):
        await bench.run(good_job(bench.dice, shape, COPY))


@bench_test(max_clocks=20_000)
async def job_checks(dut):
    bench = await Bench.create(dut)
    dice = bench.dice
    points = (
        "passes",
        "bad field",
        "source refused",
        "destination refused",
        "below 0",
        "past 4 GiB",
    )
    with bench.covering(*points) as coverage:
        for job in (job for _ in range(rounds(1)) for job in borderline_jobs(dice)):
            bench.bus.set_pauses({"check": dice.choice((0, 0.5))})
            await bench.run(job)
            spans = bench.bus.spans
            coverage.hit("passes", bench.bus.written_bytes)
            coverage.hit("bad field", not spans)
            for writing, (_, _, low, length_bytes, allowed) in spans.items():
                coverage.hit("destination refused" if writing else "source refused", not allowed)
                coverage.hit("below 0", low < 0)
                coverage.hit("past 4 GiB", low + length_bytes > 1 << 32)
    for address in (DTCM + 1, DTCM + 2, DTCM - 4, DTCM + 0x8000 - 60, 0, 0xFFFF_FFFC):
        await bench.run(good_job(dice), address)
    largest = good_job(dice, (256, 256, MAX_TRANSFER_BYTES >> 16), FILL)
    await bench.start(largest)
    await ClockCycles(dut.clk, 40)
    assert await bench.end_aborted(await bench.abort())
    assert bench.bus.written_bytes


@bench_test(max_clocks=30_000)
async def error_responses(dut):
    bench = await Bench.create(dut)
    dice = bench.dice
    points = ("in the record", "on a read", "on a write", "on the last write", "some bytes landed")
    with bench.covering(*points, on_bus=("beat without strobes",)) as coverage:
        for _ in range(rounds(4)):
            for failing, shape in (
                (("r", dice.randrange(8)), None),
                (("r", dice.randint(9, 40)), (1, 1, 400)),
                (("r", dice.randint(9, 20)), (2, 4, dice.randint(9, 30))),
                (("b", dice.randrange(4)), (1, 6, dice.randint(1, 90))),
                (("b", 0), (1, 1, 1)),
            ):
                bench.vary_the_bus()
                await bench.start(good_job(dice, shape, COPY), failing=failing)
                assert await bench.end() == EngineState.ERROR
                assert bench.bus.failed
                bench.compare_cut_short()
                channel, good_answers = failing
                if channel == "r":
                    coverage.hit("on a read" if bench.bus.spans else "in the record")
                else:
                    is_last = good_answers + 1 == len(bench.bus.handshakes["b"])
                    coverage.hit("on the last write" if is_last else "on a write")
                coverage.hit("some bytes landed", bench.bus.written_bytes)
            await bench.run(good_job(dice, (1, 2, 11)))


@bench_test(max_clocks=40_000)
async def aborts(dut):
    bench = await Bench.create(dut)
    dice, slowest_cycles = bench.dice, 0
    points = ("before the checks", "in mid-transfer", "in the last cycle", "too late", "and error")
    with bench.covering(*points, on_bus=("beat without strobes",)) as coverage:
        # Every cycle of one short job.
        job = good_job(dice, (1, 1, 20), COPY)
        await bench.run(job, DTCM)
        job_cycles = bench.ended_at - bench.started_at
        for delay_cycles in range(job_cycles):
            await bench.start(
                job.replace(source_address=job.source_address + 8 * delay_cycles), DTCM
            )
            await ClockCycles(dut.clk, delay_cycles)
            aborted_at = await bench.abort()
            in_time = await bench.end_aborted(aborted_at)
            coverage.hit("before the checks", len(bench.bus.spans) < 2)
            coverage.hit("in the last cycle", bench.ended_at == aborted_at)
            coverage.hit("too late", not in_time)
            if not in_time:
                break
        for index in range(rounds(12)):
            is_calm = index % 2
            bench.calm_the_bus() if is_calm else bench.vary_the_bus()
            failing = ("r", dice.randint(9, 16)) if index % 6 == 5 else None
            shape = (1, 1, 4096) if failing else dice.choice(((1, 1, 4096), (9, 9, 20), (1, 9, 90)))
            await bench.start(good_job(dice, shape, COPY if failing else None), failing=failing)
            await ClockCycles(dut.clk, 24 if failing else dice.randint(10, 70))
            aborted_at = await bench.abort()
            if await bench.end_aborted(aborted_at) and is_calm:
                slowest_cycles = max(slowest_cycles, bench.ended_at - aborted_at)
                coverage.hit("and error", bench.bus.failed)
            coverage.hit("in mid-transfer", bench.bus.written_bytes)
    # Most is left to drain just after a long burst is asked for, so try all through one.
    bench.calm_the_bus()
    for delay_cycles in range(32, 32 + MAX_BURST_BEATS, max(4 // rounds(1), 1)):
        await bench.start(good_job(dice, (1, 1, 4096), COPY))
        await ClockCycles(dut.clk, delay_cycles)
        aborted_at = await bench.abort()
        assert await bench.end_aborted(aborted_at)
        slowest_cycles = max(slowest_cycles, bench.ended_at - aborted_at)
    _log.info("the slowest ABORT took %d cycles", slowest_cycles)
    assert slowest_cycles <= MAX_ABORT_CYCLES
    await bench.run(good_job(dice))


@bench_test(max_clocks=30_000)
async def stalls_and_resets(dut):
    bench = await Bench.create(dut)
    dice = bench.dice
    points = ("resumed", "aborted once drained", "reset while stalled", "reset in mid-transfer")
    with bench.covering(*points) as coverage:
        for index in range(rounds(len(CHANNELS))):
            channel = CHANNELS[index % len(CHANNELS)]
            await bench.start(good_job(dice, (2, 12, dice.randint(9, 20)), COPY))
            if channel != "check":
                await ClockCycles(dut.clk, dice.randint(15, 35))
            bench.bus.set_pauses({channel: 1})
            await ClockCycles(dut.clk, 50)
            progress = await bench.read(Registers.PROGRESS)
            await bench.write(Registers.START, DTCM + 2)  # Ignored while BUSY.
            ending = points[(index + index // len(CHANNELS)) % 3]
            aborted_at = None if ending == "resumed" else await bench.abort()
            if ending == "resumed":
                assert await bench.read(Registers.PROGRESS) == progress
            await ClockCycles(dut.clk, MAX_ABORT_CYCLES)
            assert await bench.read(Registers.STATE) == EngineState.BUSY, channel
            if ending == "reset while stalled":
                await bench.reset()
            else:
                bench.calm_the_bus()
                await (bench.end_aborted(aborted_at) if aborted_at else bench.end_like_the_model())
            coverage.hit(ending)
        for _ in range(rounds(6)):
            bench.vary_the_bus()
            await bench.start(good_job(dice, (2, 3, 150)))
            await ClockCycles(dut.clk, dice.randint(1, 80))
            coverage.hit("reset in mid-transfer", dut.busy.value and bench.bus.written_bytes)
            await bench.reset()
            await bench.run(good_job(dice, (1, 2, 13)))


@bench_test(max_clocks=2_000)
async def signs_of_life(dut):
    """A job of one beat on a slow bus must not look hung."""
    bench = await Bench.create(dut)
    await bench.start(good_job(bench.dice, (1, 1, 1), FILL))
    bench.bus.set_pauses({"w": 1})
    await ClockCycles(dut.clk, 50)
    for progress in (1, 2, 0):
        if not progress:
            await bench.reset()
        dut.bus_alive.value = 1
        await ClockCycles(dut.clk, 1)
        dut.bus_alive.value = 0
        assert await bench.read(Registers.PROGRESS) == progress


@bench_test(max_clocks=10_000)
async def registers(dut):
    bench = await Bench.create(dut)
    dice = bench.dice
    pause_at_random(bench.registers, dice, 0.3)
    offsets = [*range(0, 0x14, 4), *(1 << bit | 4 * dice.randrange(4) for bit in range(4, 8))]
    with bench.covering("answered", "refused") as coverage:
        for offset in offsets:
            try:
                expected = (AxiResp.OKAY, bench.model.read(offset))
            except BusError:
                expected = (AxiResp.SLVERR, 0)
            answer = await bench.registers.read(offset, 4)
            assert (answer.resp, int.from_bytes(answer.data, "little")) == expected, hex(offset)
            if offset != Registers.START:
                answer = await bench.registers.write(offset, dice.randbytes(4))
                assert answer.resp == expected[0], hex(offset)
                assert await bench.read(Registers.STATE) == EngineState.IDLE
            coverage.hit("answered" if expected[0] == AxiResp.OKAY else "refused")
    for _ in range(rounds(2)):
        await bench.run(good_job(dice, (1, 2, 13)))


@bench_test(max_clocks=40_000)
async def cycle_counts(dut):
    """Each transfer on its own must be within 10%, from BUSY to the interrupt."""
    bench = await Bench.create(dut)
    dice, errors, gaps = bench.dice, [], []
    shapes = [(1, 1, 1)] * 8 + [(1, 1, 4096), (3, 20, 1), (1, 30, 8)] + [None] * 29
    for shape in shapes * rounds(1):
        model_cycles = await bench.run(good_job(dice, shape))
        handshakes = bench.bus.handshakes
        assert handshakes["r"][0] - handshakes["ar"][0] == LATENCY_CYCLES
        assert handshakes["b"][-1] - handshakes["w"][-1] == LATENCY_CYCLES
        rtl_cycles = bench.interrupts[0] - bench.started_at
        gaps.append(model_cycles - rtl_cycles)
        errors.append(gaps[-1] / rtl_cycles)
        assert abs(errors[-1]) <= 0.1, f"model {model_cycles}, RTL {rtl_cycles}: {bench.job}"
    _log.info(
        f"model against RTL over {len(errors)} transfers: {min(errors):+.1%} to {max(errors):+.1%},"
        f" {min(gaps):+} to {max(gaps):+} cycles"
    )
