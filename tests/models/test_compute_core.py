"""The compute core, against the specification's formulas in plain loops."""

import itertools
import random
import struct
import tracemalloc

import pytest

from ringcheck_models.compute_core import arithmetic, windows
from ringcheck_models.events import JobOutcome
from ringcheck_protocol.jobs import ChannelScale, ComputeJob
from ringcheck_protocol.jobs import ComputeOperation as Operation
from support.bench_soc import TENSOR, TENSOR_BYTES, BenchSoc

INPUT, WEIGHTS, SCALES, OUTPUT = (TENSOR + n * 0x1_0000 for n in range(4))
END = TENSOR + TENSOR_BYTES
AXIS_FIELDS = ("input", "output", "kernel", "stride", "dilation")


def make_job(operation, channels, **fields):
    usual = {f"{field}_{axis}": 1 for field in AXIS_FIELDS for axis in ("height", "width")}
    return ComputeJob(
        operation=operation,
        channel_groups=(channels + 15) // 16,
        last_group_lanes=(channels - 1) % 16 + 1,
        input_address=INPUT,
        weights_address=WEIGHTS,
        scales_address=SCALES,
        output_address=OUTPUT,
        input_channels=channels,
        output_min=-128,
        output_max=127,
    ).replace(**usual | fields)


def wrap(x):
    return (x + 2**31) % 2**32 - 2**31


def high(a, b):
    return (a * b + 2**30) >> 31


def divide(x, divisor):
    magnitude = (2 * abs(x) + divisor) // (2 * divisor)
    return magnitude if x >= 0 else -magnitude


def clamp(x, low=-(2**31), top=2**31 - 1):
    return max(low, min(top, x))


def slow_softmax(row, table):
    exponentials = [table[max(row) - element] % 2**31 for element in row]
    total = sum(divide(e, 2**12) for e in exponentials)
    if not total:
        return [-128] * len(row)
    z = f"{total:032b}".index("1")
    half = (total << z) >> 1
    x = 1515870810 + high(half, -1010580540)
    for _ in range(3):
        x += clamp(high(x, 2**29 - high(half, x)) * 4)
    quotients = [divide(high(clamp(x * 2), e), 2 ** (35 - z)) for e in exponentials]
    return [clamp(quotient - 128, -128, 127) for quotient in quotients]


def slow_result(job, memory):
    def signed(address):
        return memoryview(memory.data).cast("b")[address - TENSOR :]

    inputs, weights = signed(job.input_address), signed(job.weights_address)
    channels, depth = (job.channel_groups - 1) * 16 + job.last_group_lanes, job.input_channels
    results = []
    if job.operation == Operation.SOFTMAX:
        table = struct.unpack("<256I", weights[:1024])
        for row in range(job.input_height):
            results += slow_softmax(list(inputs[row * channels :][:channels]), table)
        return results

    def scale(total, c):
        record = ChannelScale.unpack(memory.read(job.scales_address + 16 * c, 16))
        shift = clamp(record.shift, -31, 30)
        product = high(wrap((total + record.bias) << max(shift, 0)), record.multiplier)
        return divide(product, 2 ** max(-shift, 0)) + job.output_zero_point

    def dot(start, weight_start, count):
        pairs = zip(inputs[start:][:count], weights[weight_start:][:count], strict=True)
        return sum((value - job.input_zero_point) * weight for value, weight in pairs)

    if job.operation == Operation.MATRIX:
        for row, c in itertools.product(range(job.input_height), range(channels)):
            results.append(scale(dot(row * depth, c * depth, depth), c))
        return [clamp(result, job.output_min, job.output_max) for result in results]
    kernel = list(itertools.product(range(job.kernel_height), range(job.kernel_width)))
    for y, x in itertools.product(range(job.output_height), range(job.output_width)):
        taps = []
        for tap, (i, j) in enumerate(kernel):
            row = y * job.stride_height - job.pad_top + i * job.dilation_height
            column = x * job.stride_width - job.pad_left + j * job.dilation_width
            if 0 <= row < job.input_height and 0 <= column < job.input_width:
                taps.append((tap, (row * job.input_width + column) * depth))
        for c in range(channels):
            if job.operation == Operation.AVERAGE:
                results.append(divide(sum(inputs[at + c] for _, at in taps), len(taps)))
                continue
            if job.operation == Operation.CONVOLVE:
                parts = [dot(at, (c * len(kernel) + tap) * depth, depth) for tap, at in taps]
            else:
                parts = [dot(at + c // (channels // depth), t * channels + c, 1) for t, at in taps]
            results.append(scale(sum(parts), c))
    return [clamp(result, job.output_min, job.output_max) for result in results]


def check(soc, job):
    """Run the job, compare the whole memory with the slow result, and return that result."""
    memory = soc.memories["tensor"]
    results = slow_result(job, memory)
    expected, start = bytearray(memory.data), job.output_address - TENSOR
    expected[start : start + len(results)] = bytes(result & 0xFF for result in results)
    assert soc.run("core0", job).reason == ""
    assert memory.data == expected, job
    return results


def write_scales(soc, scales):
    records = [ChannelScale(bias=b, multiplier=m, shift=s, unused0=255) for b, m, s in scales]
    soc.memories["tensor"].write(SCALES, b"".join(record.pack() for record in records))


def random_windows(rng, dilations):
    fields = {}
    for axis, pad_field in (("height", "pad_top"), ("width", "pad_left")):
        size, kernel, stride = rng.randint(1, 7), rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2, 5])
        dilation = rng.choice(dilations)
        pad = rng.randint(0, min((kernel - 1) * dilation, 4))
        most = (size + pad - 1) // stride + 1
        values = (size, rng.choice([most, rng.randint(1, most)]), kernel, stride, dilation)
        fields |= {f"{field}_{axis}": v for field, v in zip(AXIS_FIELDS, values, strict=True)}
        fields[pad_field] = pad
    return fields


@pytest.mark.parametrize("batch_elements", [50, windows._BATCH_ELEMENTS])
@pytest.mark.parametrize("operation", list(Operation))
def test_random_jobs_on_random_bytes(soc, monkeypatch, operation, batch_elements):
    monkeypatch.setattr(windows, "_BATCH_ELEMENTS", batch_elements)
    monkeypatch.setattr(arithmetic, "_ONE_THREAD_MULTIPLIES", 4 * batch_elements)
    rng = random.Random(operation + batch_elements)
    seen = set()
    for _ in range(80):
        soc.memories["tensor"].write(TENSOR, rng.randbytes(TENSOR_BYTES))
        depth = rng.choice([1, 2, 3, 17])
        channels = {
            Operation.DEPTHWISE: depth * rng.choice([1, 1, 2, 3]),
            Operation.AVERAGE: depth,
        }.get(operation, rng.choice([1, 5, 16, 33]))
        if rng.random() < 0.7:  # Random scales mostly saturate.
            write_scales(
                soc,
                [
                    (rng.randint(-999, 999), wrap(rng.getrandbits(32)), rng.randint(-11, -6))
                    for _ in range(channels)
                ],
            )
        low = rng.choice([-128, -128, rng.randint(-128, 127)])
        job = make_job(
            operation,
            channels,
            input_channels=depth,
            input_address=INPUT + rng.randrange(4),
            output_address=rng.choice([OUTPUT + 1, INPUT, WEIGHTS]),
            input_zero_point=rng.randint(-128, 127),
            output_zero_point=rng.choice([low, rng.randint(-128, 127)]),
            output_min=low,
            output_max=rng.choice([127, 127, rng.randint(low, 127)]),
            **random_windows(rng, [1] if operation == Operation.AVERAGE else [1, 1, 2, 255]),
        )
        seen.update(check(soc, job))
    assert len(seen) > 100


@pytest.mark.parametrize("lowest", [-128, -1, 0])
def test_ties_and_extremes_of_the_scaling(soc, lowest):
    biases = [*range(-9, 10), 2**30, -(2**30), 2**31 - 1, -(2**31), 2**40 + 3]
    multipliers = [0, 1, 2**30, -(2**30), 2**31 - 1, -(2**31)]
    scales = list(itertools.product(biases, multipliers, [-128, -31, -30, -2, -1, 0, 1, 30, 31]))
    write_scales(soc, scales)
    check(soc, make_job(Operation.MATRIX, len(scales), input_channels=1, output_min=lowest))


@pytest.mark.parametrize(
    ("operation", "shape"),
    [
        (Operation.MATRIX, {"input_channels": 517}),
        (Operation.MATRIX, {"input_channels": 519}),
        (Operation.CONVOLVE, {"input_channels": 1001, "input_width": 99, "kernel_width": 99}),
        (
            Operation.DEPTHWISE,
            {"input_height": 25, "input_width": 25, "kernel_height": 25, "kernel_width": 25},
        ),
    ],
)
def test_sums_too_large_for_float32_or_32_bits_are_exact(soc, operation, shape):
    job = make_job(operation, 1, input_zero_point=-128, weights_address=INPUT, **shape)
    count = job.input_height * job.input_width * job.input_channels
    soc.memories["tensor"].write(INPUT, b"\x7f" * count)
    write_scales(soc, [(5 - count * 255 * 127, 2**31 - 1, 0)])
    assert check(soc, job) == [5]


@pytest.mark.parametrize("entry", [0, 2047, 2048, 4096 * 3, 2**31, 2**32 - 1])
@pytest.mark.parametrize("channels", [1, 2, 3, 600, 4095])
def test_softmax_with_extreme_totals(soc, entry, channels):
    soc.memories["tensor"].write(WEIGHTS, struct.pack("<I", entry))
    check(soc, make_job(Operation.SOFTMAX, channels))


@pytest.mark.parametrize(
    ("operation", "ignored"),
    [
        (Operation.AVERAGE, ["weights_address", "scales_address", "input_zero_point"]),
        (Operation.MATRIX, ["input_width", "output_height", "kernel_width", "pad_top"]),
        (Operation.SOFTMAX, ["scales_address", "input_channels", "output_min", "stride_height"]),
    ],
)
def test_unused_fields_are_ignored(soc, operation, ignored):
    soc.memories["tensor"].write(TENSOR, random.Random(3).randbytes(TENSOR_BYTES))
    for value in (0, 255):
        check(soc, make_job(operation, 3, **dict.fromkeys(ignored, value)))


@pytest.mark.parametrize(
    ("operation", "changes", "reason"),
    [
        (6, {}, "operation 6"),
        *((operation, {"precision": 1}, "precision") for operation in Operation),
        *((operation, {"input_height": 0}, "input_height") for operation in Operation),
        *((Operation.CONVOLVE, {f"reserved{n}": 1}, "reserved") for n in range(3)),
        *((Operation.CONVOLVE, {f"{name}_width": 0}, f"{name}_width") for name in AXIS_FIELDS),
        (Operation.MATRIX, {"channel_groups": 0}, "channel_groups"),
        (Operation.MATRIX, {"last_group_lanes": 0}, "last_group_lanes"),
        (Operation.MATRIX, {"last_group_lanes": 17}, "last_group_lanes"),
        (Operation.MATRIX, {"input_channels": 0}, "input_channels"),
        (Operation.MATRIX, {"input_zero_point": 128}, "input_zero_point"),
        (Operation.MATRIX, {"output_min": 1, "output_max": 0}, "above"),
        (Operation.MATRIX, {"scales_address": SCALES + 2}, "multiple of 4"),
        (Operation.MATRIX, {"input_address": TENSOR - 1}, "input operand"),
        (Operation.CONVOLVE, {"output_zero_point": -129}, "output_zero_point"),
        (Operation.CONVOLVE, {"pad_top": 1}, "padding"),
        (Operation.CONVOLVE, {"output_width": 2}, "padding"),
        (Operation.DEPTHWISE, {"input_channels": 0}, "input_channels"),
        (Operation.DEPTHWISE, {"input_channels": 3}, "multiple"),
        (Operation.AVERAGE, {"input_channels": 2}, "differ"),
        (Operation.AVERAGE, {"dilation_width": 2}, "dilation"),
        (Operation.AVERAGE, {"output_max": 128}, "output_max"),
        (
            Operation.AVERAGE,
            {"input_width": 259, "output_width": 259, "kernel_height": 255, "kernel_width": 255},
            "multiplies",
        ),
        (Operation.SOFTMAX, {"channel_groups": 256, "last_group_lanes": 16}, "4,096 channels"),
        (Operation.SOFTMAX, {"weights_address": WEIGHTS + 1}, "multiple of 4"),
        (Operation.SOFTMAX, {"weights_address": END - 1020}, "weights operand"),
    ],
)
def test_a_bad_job_writes_nothing(soc, operation, changes, reason):
    soc.memories["tensor"].write(OUTPUT, b"\x55")
    ended = soc.run("core0", make_job(operation, 4, **changes))
    assert (ended.outcome, ended.written_bytes) == (JobOutcome.ERROR, 0)
    assert reason in ended.reason
    assert soc.memories["tensor"].read(OUTPUT, 1) == b"\x55"


@pytest.mark.parametrize(
    ("operand", "size_bytes"), [("input", 8), ("output", 4), ("weights", 32), ("scales", 64)]
)
def test_an_operand_may_end_at_the_end_of_memory(soc, operand, size_bytes):
    job, field = make_job(Operation.CONVOLVE, 4, input_channels=8), f"{operand}_address"
    check(soc, job.replace(**{field: END - size_bytes}))
    past = END - size_bytes + (4 if operand == "scales" else 1)
    assert f"{operand} operand" in soc.run("core0", job.replace(**{field: past})).reason


def test_operands_are_read_at_the_start(soc):
    soc.memories["tensor"].write(INPUT, b"\x21")
    soc.start("core0", make_job(Operation.AVERAGE, 1))
    soc.memories["tensor"].clear()
    soc.settle()
    assert soc.memories["tensor"].read(OUTPUT, 1) == b"\x21"


@pytest.mark.parametrize(
    ("settings", "channels", "cycles"),
    [({}, 16, 3 * 3), ({}, 17, 3 * 2 * 3), ({"lanes": 4, "multiplies_per_lane": 9}, 17, 3 * 5)],
)
def test_a_partial_group_costs_a_whole_one(settings, channels, cycles):
    job = make_job(Operation.MATRIX, channels, input_height=3, input_channels=9)
    assert BenchSoc(core=settings).run("core0", job).cycle == 32 + cycles


@pytest.mark.parametrize("operation", [Operation.CONVOLVE, Operation.DEPTHWISE, Operation.AVERAGE])
def test_the_most_multiplies_in_the_widest_padding_take_little_memory(soc, operation):
    dilation = 1 if operation == Operation.AVERAGE else 255
    values = dict(zip(AXIS_FIELDS, (16, 16, 128, 1, dilation), strict=True))
    fields = {f"{name}_{axis}": v for name, v in values.items() for axis in ("height", "width")}
    job = make_job(operation, 16, pad_top=127, pad_left=127, **fields)
    if operation == Operation.CONVOLVE:
        job = job.replace(last_group_lanes=1)
    tracemalloc.start()
    ended = soc.run("core0", job.replace(weights_address=TENSOR))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ended.outcome is JobOutcome.DONE
    assert peak_bytes < 32 << 20


@pytest.mark.parametrize("operation", list(Operation))
def test_any_record_gives_a_result_or_a_reason(soc, operation):
    rng = random.Random(operation)
    soc.memories["tensor"].write(TENSOR, rng.randbytes(TENSOR_BYTES))
    outcomes = set()
    for _ in range(1000):
        record = bytearray(make_job(operation, 3, **random_windows(rng, [1])).pack())
        for _ in range(rng.randint(1, 4)):
            record[rng.randrange(64)] = rng.choice([0, 1, 2, 0x80, 0xFF, rng.randrange(256)])
        ended = soc.run("core0", ComputeJob.unpack(record))
        outcomes.add((ended.outcome, bool(ended.reason), bool(ended.written_bytes)))
    assert outcomes == {(JobOutcome.DONE, False, True), (JobOutcome.ERROR, True, False)}
