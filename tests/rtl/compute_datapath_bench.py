"""compute_datapath.v against the Python compute core's arithmetic."""

from collections import deque

import numpy as np
from cocotb.triggers import RisingEdge
from cocotbext.axi.stream import define_stream

from ringcheck_protocol.commands import Precision
from support.datapath_sums import ARITHMETIC_POINTS, cover_arithmetic, random_sum
from support.rtl_bench import Coverage, bench_test, pauses, power_on, rounds, seeded_random

LANE_RESULTS = 4000
LATENCY_CLOCKS = 7
STREAM_POINTS = (
    "gap inside a sum",
    "result held up",
    "beat held up",
    "results on two clocks running",
    "sum with every tap left out",
    "reset inside a sum",
    "reset with a result waiting",
    "idle",
)
_JOB_FIELDS = ("precision", "input_zero_point", "output_zero_point", "output_min", "output_max")
_LANE_FIELDS = ("activations", "weights", "biases", "multipliers", "shifts")

BeatBus, Beat, BeatSource, _, _ = define_stream(
    "Beat", signals=["valid", "ready", "last", "keep", *_JOB_FIELDS, *_LANE_FIELDS]
)
ResultBus, _, _, ResultSink, _ = define_stream("Result", signals=["valid", "ready", "activations"])


def packed(values, bits):
    return sum(int(value) % (1 << bits) << bits * place for place, value in enumerate(values))


class DatapathBench:
    def __init__(self, dut, coverage):
        self.dut, self.coverage, self.dice = dut, coverage, seeded_random()
        self.lanes, self.taps = int(dut.LANES.value), int(dut.MULTIPLIES_PER_LANE.value)
        self.source = BeatSource(BeatBus.from_prefix(dut, "s_beat"), dut.clk, dut.rst)
        self.sink = ResultSink(ResultBus.from_prefix(dut, "m_result"), dut.clk, dut.rst)
        self.expected = deque()
        self.checked = 0
        self._due_steps = deque()
        self._steps = 0
        self._is_inside_sum = self._gave_result = False

    def send_sum(self):
        """Its terms fill beats, but for random holes. Whatever should not count is noise."""
        dice, sent = self.dice, random_sum(self.dice, self.lanes)
        depth = sent.weights.shape[1]
        holes = dice.choice((0, 0, 2))
        count = max(-(-(depth + holes) // self.taps), 1)
        keep = np.zeros(count * self.taps, bool)
        keep[dice.sample(range(keep.size), depth)] = True
        noise = np.random.default_rng(dice.getrandbits(32))
        activations, weights = noise.integers(1 << 16, size=(2, self.lanes, keep.size))
        used_bits = 0xFF if sent.job.precision == Precision.INT8 else 0xFFFF
        activations[:, keep] = activations[:, keep] & ~used_bits | sent.activations & used_bits
        weights[:, keep] = sent.weights
        for number in range(count):
            taps = slice(number * self.taps, (number + 1) * self.taps)
            is_last = number == count - 1
            self.source.send_nowait(
                Beat(
                    last=is_last,
                    precision=int(sent.job.precision),
                    input_zero_point=sent.job.input_zero_point & 0xFFFF,
                    keep=packed(keep[taps], 1),
                    activations=packed(activations[:, taps].ravel(), 16),
                    weights=packed(weights[:, taps].ravel(), 8),
                    **self._scaling_fields(sent, is_last),
                )
            )
        self.expected.append(sent)

    def _scaling_fields(self, sent, is_last):
        fields = {
            "biases": packed((scale.bias for scale in sent.scales), 48),
            "multipliers": packed((scale.multiplier for scale in sent.scales), 32),
            "shifts": packed((scale.shift for scale in sent.scales), 8),
        } | {name: getattr(sent.job, name) & 0xFFFF for name in _JOB_FIELDS[2:]}
        if is_last:
            return fields
        return {name: self.dice.getrandbits(len(self.dut[f"s_beat_{name}"])) for name in fields}

    async def clock(self):
        """Check one edge. A step is a clock on which no result is held up."""
        dut, hit = self.dut, self.coverage.hit
        await RisingEdge(dut.clk)
        self.sink.clear()
        offered, taken = bool(dut.m_result_valid.value), bool(dut.m_result_ready.value)
        has_beat, takes_beat = bool(dut.s_beat_valid.value), bool(dut.s_beat_ready.value)
        is_due = bool(self._due_steps) and self._due_steps[0] == self._steps
        assert offered == is_due, "a result is early or late"
        assert takes_beat == (taken or not offered), "the pipeline stalls only for a result"
        if self._due_steps or not self._is_inside_sum:
            assert bool(dut.busy.value) == bool(self._due_steps)
        if offered:
            self._check_result(self.expected[0])
        hit("idle", not dut.busy.value)
        hit("gap inside a sum", self._is_inside_sum and not has_beat)
        hit("result held up", offered and not taken)
        hit("beat held up", has_beat and not takes_beat)
        hit("results on two clocks running", self._gave_result and offered)
        self._gave_result = offered and taken
        if self._gave_result:
            self._due_steps.popleft()
            sent = self.expected.popleft()
            hit("sum with every tap left out", not sent.weights.size)
            cover_arithmetic(self.coverage, sent)
            self.checked += self.lanes
        if has_beat and takes_beat:
            self._is_inside_sum = not dut.s_beat_last.value
            if not self._is_inside_sum:
                self._due_steps.append(self._steps + LATENCY_CLOCKS)
        self._steps += takes_beat

    def _check_result(self, sent):
        value = self.dut.m_result_activations.value
        assert value.is_resolvable, f"the result is {value}"
        results = np.frombuffer(int(value).to_bytes(2 * self.lanes, "little"), "<i2").tolist()
        for lane, result in enumerate(results):
            assert result == sent.results[lane], (sent.job, sent.totals[lane], sent.scales[lane])

    async def reset(self):
        self.dut.rst.value = 1
        self.source.clear()
        await RisingEdge(self.dut.clk)
        self.dut.rst.value = 0
        self.coverage.hit("reset inside a sum", self._is_inside_sum)
        self.coverage.hit("reset with a result waiting", self.dut.m_result_valid.value)
        self.expected.clear()
        self._due_steps.clear()
        self._is_inside_sum = self._gave_result = False


@bench_test(max_clocks=100 * LANE_RESULTS)
async def random_sums(dut):
    with Coverage(*STREAM_POINTS, *ARITHMETIC_POINTS) as coverage:
        bench = DatapathBench(dut, coverage)
        await power_on(dut)
        while bench.checked < rounds(LANE_RESULTS):
            for stream in (bench.source, bench.sink):
                stream.set_pause_generator(pauses(bench.dice, bench.dice.choice((0, 0.5))))
            for _ in range(12):
                bench.send_sum()
            resets_after = bench.dice.choice((None, bench.dice.randint(1, 30)))
            clocks = 0
            while bench.expected:
                await (bench.reset() if clocks == resets_after else bench.clock())
                clocks += 1
            await bench.clock()
