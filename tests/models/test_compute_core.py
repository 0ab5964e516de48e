"""The compute core, against the specification's formulas in plain loops."""

import itertools
import random
import struct

import pytest

from ringcheck_models.compute_core import arithmetic, windows
from ringcheck_models.events import JobOutcome
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.jobs import ComputeJob
from ringcheck_protocol.jobs import ComputeOperation as Operation
from support.allocations import allocations
from support.bench_soc import TENSOR, TENSOR_BYTES, BenchSoc
from support.compute_jobs import (
    AXIS_FIELDS,
    END,
    INPUT,
    OUTPUT,
    SCALES,
    WEIGHTS,
    SlowCore,
    make_job,
    wrap,
    write_scales,
)

POOLS = (Operation.AVERAGE, Operation.MAXIMUM)
BINARY = (Operation.ADD, Operation.MULTIPLY, Operation.RECTIFY)
INT8_ONLY = (Operation.SOFTMAX, Operation.LOOKUP)


def check(soc, job):
    """Run the job, compare the whole memory with the slow result, and return that result."""
    memory = soc.memories["tensor"]
    slow = SlowCore(job, memory)
    results = slow.results()
    packed = struct.pack(f"<{len(results)}{slow.code}", *results)
    expected, start = bytearray(memory.data), job.output_address - TENSOR
    expected[start : start + len(packed)] = packed
    assert soc.run("core0", job).reason == ""
    assert memory.data == expected, job
    return results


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


def random_shape(rng, operation):
    """The output channels and the other sizes of a valid job."""
    fields = random_windows(rng, [1] if operation in POOLS else [1, 1, 2, 255])
    depth, channels = rng.choice([1, 2, 3, 17]), rng.choice([1, 5, 16, 33])
    if operation == Operation.DEPTHWISE:
        channels = depth * rng.choice([1, 1, 2, 3])
    elif operation in POOLS:
        channels = depth
    elif operation == Operation.CONCATENATE:
        channels += depth
    elif operation in BINARY:
        depth = rng.choice([1, channels, channels])
        for axis in ("height", "width"):
            fields[f"input_{axis}"] = rng.choice([1, fields[f"output_{axis}"]])
    elif operation == Operation.PAD:
        for axis, before in (("height", "rows_before"), ("width", "columns_before")):
            fields[before] = rng.randrange(3)
            fields[f"output_{axis}"] = fields[before] + fields[f"input_{axis}"] + rng.randrange(3)
        fields["channels_before"] = rng.randrange(3)
        channels = fields["channels_before"] + depth + rng.randrange(3)
    return channels, fields | {"input_channels": depth}


@pytest.mark.parametrize(
    ("operation", "precision"),
    [
        (operation, precision)
        for operation in Operation
        for precision in ([Precision.INT8] if operation in INT8_ONLY else Precision)
    ],
)
def test_random_jobs_on_random_bytes(soc, monkeypatch, operation, precision):
    rng = random.Random(operation * 3 + precision)
    size_bytes, top = (1, 127) if precision == Precision.INT8 else (2, 32767)
    shifts = {Operation.ADD: (-12, -7), Operation.MEAN: (-2, 1), Operation.RESCALE: (-2, 1)}
    seen = set()
    for batch_elements in [50, windows._BATCH_ELEMENTS] * (40 if size_bytes == 1 else 15):
        monkeypatch.setattr(windows, "_BATCH_ELEMENTS", batch_elements)
        monkeypatch.setattr(arithmetic, "_ONE_THREAD_MULTIPLIES", 4 * batch_elements)
        for address in (INPUT, WEIGHTS, SCALES):
            soc.memories["tensor"].write(address, rng.randbytes(6000))
        channels, shape = random_shape(rng, operation)
        if rng.random() < 0.7:  # Random scales mostly saturate.
            usual = shifts.get(operation, (-11, -6))
            write_scales(
                soc,
                [
                    (rng.randint(-99, 99), wrap(rng.getrandbits(32)), rng.randint(*usual))
                    for _ in range(max(channels, 3))
                ],
            )
        low = rng.choice([~top, ~top, rng.randint(~top, top)])
        job = make_job(
            operation,
            channels,
            precision=precision,
            input_address=INPUT + rng.randrange(4) * size_bytes,
            output_address=rng.choice([OUTPUT + size_bytes, INPUT, WEIGHTS]),
            input_zero_point=rng.randint(~top, top),
            addend_zero_point=rng.randint(~top, top),
            output_zero_point=rng.choice([low, rng.randint(~top, top)]),
            output_min=low,
            output_max=rng.choice([top, top, rng.randint(low, top)]),
            **shape,
        )
        seen.update(check(soc, job))
    assert len(seen) > 100


@pytest.mark.parametrize("precision", list(Precision))
@pytest.mark.parametrize("lowest", [-128, -1, 0])
def test_ties_and_extremes_of_the_scaling(soc, lowest, precision):
    biases = [*range(-9, 10), 2**30, -(2**30), 2**31 - 1, -(2**31), 2**40 + 3, 2**47, 2**48 + 5]
    multipliers = [0, 1, 2**30, -(2**30), 2**31 - 1, -(2**31)]
    shifts = [-128, -31, -30, -2, -1, 0, 1, 14, 15, 30, 31]
    scales = list(itertools.product(biases, multipliers, shifts))
    write_scales(soc, scales)
    fields = {"input_channels": 1, "output_min": lowest, "precision": precision}
    check(soc, make_job(Operation.MATRIX, len(scales), **fields))


@pytest.mark.parametrize(("value", "byte"), [(32767, b"\xff\x7f"), (-32768, b"\x00\x80")])
def test_the_largest_window_of_int16_does_not_overflow(soc, value, byte):
    soc.memories["tensor"].write(INPUT, byte * 255 * 255)
    sizes = dict.fromkeys(["input_height", "input_width", "kernel_height", "kernel_width"], 255)
    limits = {"precision": Precision.INT16, "output_min": -32768, "output_max": 32767}
    assert check(soc, make_job(Operation.AVERAGE, 1, **sizes, **limits)) == [value]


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
        (Operation.PAD, ["scales_address", "weights_address", "output_max", "pad_top"]),
        (Operation.MOVE, ["input_channels", "output_zero_point", "rows_before"]),
    ],
)
def test_unused_fields_are_ignored(soc, operation, ignored):
    soc.memories["tensor"].write(TENSOR, random.Random(3).randbytes(TENSOR_BYTES))
    for value in (0, 255):
        check(soc, make_job(operation, 3, **dict.fromkeys(ignored, value)))


@pytest.mark.parametrize(
    ("operation", "changes", "reason"),
    [
        (16, {}, "operation 16"),
        *((operation, {"precision": 3}, "precision") for operation in Operation),
        *(
            (operation, {"input_height": 0}, "input_height")
            for operation in Operation
            if operation not in BINARY
        ),
        (Operation.CONVOLVE, {"reserved0": 1}, "reserved"),
        *((operation, {"precision": 1}, "precision") for operation in INT8_ONLY),
        (Operation.LOOKUP, {"weights_address": END - 255}, "weights operand"),
        (Operation.MOVE, {"precision": 1, "input_address": INPUT + 1}, "multiple of 2"),
        (Operation.MOVE, {"precision": 2, "output_address": OUTPUT + 1}, "multiple of 2"),
        (Operation.MOVE, {"precision": 1, "output_address": END - 6}, "output operand"),
        (Operation.ADD, {"precision": 1, "weights_address": WEIGHTS + 1}, "multiple of 2"),
        (Operation.ADD, {"input_height": 0}, "addend"),
        (Operation.ADD, {"input_channels": 2}, "addend"),
        (Operation.ADD, {"output_width": 0}, "output_width"),
        (Operation.ADD, {"addend_zero_point": 128}, "addend_zero_point"),
        (Operation.ADD, {"scales_address": END - 44}, "scales operand"),
        (Operation.MEAN, {"input_width": 0}, "input_width"),
        (Operation.PAD, {"output_zero_point": 128}, "output_zero_point"),
        *(
            (Operation.PAD, {f"{axis}_before": 1}, "passes")
            for axis in ("rows", "columns", "channels")
        ),
        (Operation.CONCATENATE, {}, "not above"),
        (Operation.MAXIMUM, {"dilation_height": 2}, "dilation"),
        (Operation.RESCALE, {"input_zero_point": -129}, "input_zero_point"),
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
    with allocations() as traced:
        ended = soc.run("core0", job.replace(weights_address=TENSOR))
    assert ended.outcome is JobOutcome.DONE
    assert traced.peak_bytes < 32 << 20


@pytest.mark.parametrize("operation", list(Operation))
def test_any_record_gives_a_result_or_a_reason(soc, operation):
    rng = random.Random(operation)
    soc.memories["tensor"].write(TENSOR, rng.randbytes(TENSOR_BYTES))
    outcomes = set()
    for _ in range(500):
        channels, shape = random_shape(rng, operation)
        record = bytearray(make_job(operation, channels, **shape).pack())
        for _ in range(rng.randint(1, 4)):
            record[rng.randrange(64)] = rng.choice([0, 1, 2, 0x80, 0xFF, rng.randrange(256)])
        ended = soc.run("core0", ComputeJob.unpack(record))
        outcomes.add((ended.outcome, bool(ended.reason), bool(ended.written_bytes)))
    assert outcomes == {(JobOutcome.DONE, False, True), (JobOutcome.ERROR, True, False)}
