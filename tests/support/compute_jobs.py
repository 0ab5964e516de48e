"""Jobs for a compute core, and their results by the specification's formulas in plain loops."""

import itertools
import struct

from ringcheck_protocol.commands import Precision
from ringcheck_protocol.jobs import ChannelScale, ComputeJob
from ringcheck_protocol.jobs import ComputeOperation as Operation
from support.bench_soc import TENSOR, TENSOR_BYTES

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


def write_scales(soc, scales):
    records = [ChannelScale(bias=b, multiplier=m, shift=s, unused0=255) for b, m, s in scales]
    soc.memories["tensor"].write(SCALES, b"".join(record.pack() for record in records))


def wrap(x, bits=32):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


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


def narrow(x, record):
    shift = clamp(record.shift, -31, 30)
    product = high(wrap((x + record.bias) << max(shift, 0)), record.multiplier)
    return divide(product, 2 ** max(-shift, 0))


def wide(x, record):
    shift = clamp(record.shift, -31, 14)
    multiplier = min((record.multiplier + 2**15) >> 16, 32767)
    return (wrap(x + record.bias, 48) * multiplier + 2 ** (14 - shift)) >> (15 - shift)


def grid(*sizes):
    return itertools.product(*map(range, sizes))


class SlowCore:
    """A method for each operation yields its results."""

    def __init__(self, job, memory):
        self.job, self.memory = job, memory
        self.code = "b" if job.precision == Precision.INT8 else "h"
        self.inputs = self.elements(job.input_address, self.code)
        self.weights = self.elements(job.weights_address, "b")
        self.second = self.elements(job.weights_address, self.code)
        self.channels = (job.channel_groups - 1) * 16 + job.last_group_lanes
        self.depth = job.input_channels

    def results(self):
        return list(getattr(self, Operation(self.job.operation).name.lower())())

    def elements(self, address, code):
        rest = memoryview(self.memory.data)[max(address - TENSOR, 0) :]
        return rest[: len(rest) - len(rest) % struct.calcsize(code)].cast(code)

    def scale(self, index):
        return ChannelScale.unpack(self.memory.read(self.job.scales_address + 16 * index, 16))

    def limit(self, x):
        return clamp(x, self.job.output_min, self.job.output_max)

    def finish(self, x, index, method=narrow):
        return self.limit(method(x, self.scale(index)) + self.job.output_zero_point)

    def weighted(self, total, c):
        return self.finish(total, c, wide if self.job.precision == Precision.INT16 else narrow)

    def dot(self, start, weight_start, count):
        pairs = zip(self.inputs[start:][:count], self.weights[weight_start:][:count], strict=True)
        return sum((value - self.job.input_zero_point) * weight for value, weight in pairs)

    def windows(self):
        """For each output element, its channel, and the number and input index of each tap."""
        job = self.job
        for y, x in grid(job.output_height, job.output_width):
            taps = []
            for tap, (i, j) in enumerate(grid(job.kernel_height, job.kernel_width)):
                row = y * job.stride_height - job.pad_top + i * job.dilation_height
                column = x * job.stride_width - job.pad_left + j * job.dilation_width
                if 0 <= row < job.input_height and 0 <= column < job.input_width:
                    taps.append((tap, (row * job.input_width + column) * self.depth))
            for c in range(self.channels):
                yield c, taps

    def convolve(self):
        area, depth = self.job.kernel_height * self.job.kernel_width, self.depth
        for c, taps in self.windows():
            parts = [self.dot(at, (c * area + tap) * depth, depth) for tap, at in taps]
            yield self.weighted(sum(parts), c)

    def depthwise(self):
        for c, taps in self.windows():
            source = c // (self.channels // self.depth)
            parts = [self.dot(at + source, tap * self.channels + c, 1) for tap, at in taps]
            yield self.weighted(sum(parts), c)

    def matrix(self):
        for row, c in grid(self.job.input_height, self.channels):
            yield self.weighted(self.dot(row * self.depth, c * self.depth, self.depth), c)

    def average(self):
        for c, taps in self.windows():
            yield self.limit(divide(sum(self.inputs[at + c] for _, at in taps), len(taps)))

    def maximum(self):
        for c, taps in self.windows():
            yield self.limit(max(self.inputs[at + c] for _, at in taps))

    def softmax(self):
        table = struct.unpack("<256I", self.weights[:1024])
        for row in range(self.job.input_height):
            yield from slow_softmax(
                list(self.inputs[row * self.channels :][: self.channels]), table
            )

    def pairs(self):
        """Each input and its addend, less their zero points."""
        job = self.job
        for index, (y, x, c) in enumerate(grid(job.output_height, job.output_width, self.channels)):
            pixel = y % job.input_height * job.input_width + x % job.input_width
            addend = self.second[pixel * self.depth + c % self.depth]
            yield self.inputs[index] - job.input_zero_point, addend - job.addend_zero_point

    def add(self):
        headroom = 20 if self.code == "b" else 15
        for x, y in self.pairs():
            a, b = narrow(x << headroom, self.scale(0)), narrow(y << headroom, self.scale(1))
            yield self.finish(a + b, 2)

    def multiply(self):
        return (self.finish(x * y, 0) for x, y in self.pairs())

    def rectify(self):
        return (self.finish(x, 0) if x >= 0 else self.finish(x * y, 1) for x, y in self.pairs())

    def lookup(self):
        return (self.weights[value + 128] for value in self.move())

    def mean(self):
        terms = self.job.input_width
        for row, c in grid(self.job.input_height, self.channels):
            values = [self.inputs[(row * terms + n) * self.channels + c] for n in range(terms)]
            yield self.finish(sum(values) - terms * self.job.input_zero_point, 0)

    def pad(self):
        job = self.job
        places = grid(job.input_height, job.input_width, self.depth)
        inside = dict(zip(places, self.inputs, strict=False))
        for y, x, c in grid(job.output_height, job.output_width, self.channels):
            place = (y - job.rows_before, x - job.columns_before, c - job.channels_before)
            yield inside.get(place, job.output_zero_point)

    def concatenate(self):
        rest = self.channels - self.depth
        for row in range(self.job.input_height):
            yield from self.inputs[row * self.depth :][: self.depth]
            yield from self.second[row * rest :][:rest]

    def move(self):
        return self.inputs[: self.job.input_height * self.channels]

    def rescale(self):
        return (self.finish(value - self.job.input_zero_point, 0) for value in self.move())
