"""The vectorised arithmetic equals the specification's formulas, written out as plain loops."""

import itertools
import random
import tracemalloc

import numpy as np
import pytest

from ringcheck.verify.reference import arithmetic
from ringcheck.verify.reference.layer import Layer
from ringcheck.verify.reference.operations import BY_OPCODE
from ringcheck.verify.reference.rows import strided
from ringcheck.verify.reference.work import Operand, Work
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.jobs import ChannelScale


def clamp(x, low, high):
    return max(low, min(high, x))


def high(a, b):
    return (a * b + 2**30) >> 31


def divide(x, divisor):
    return (2 * abs(x) + divisor) // (2 * divisor) * (1 if x >= 0 else -1)


def saturate(x):
    return clamp(x, -(2**31), 2**31 - 1)


def plain_window(opcode, s, operands):
    image = operands[0].view(np.int8).reshape(s[:3]).tolist()
    for y, x, c in itertools.product(*map(range, s[3:6])):
        taps = []
        for i, j in itertools.product(range(s.kernel_height), range(s.kernel_width)):
            row = y * s.stride_height - s.pad_top + i * s.dilation_height
            column = x * s.stride_width - s.pad_left + j * s.dilation_width
            if 0 <= row < s.input_height and 0 <= column < s.input_width:
                taps.append((i * s.kernel_width + j, image[row][column]))
        if opcode == Opcode.AVERAGE_POOL_2D:
            mean = divide(sum(pixel[c] for _, pixel in taps), len(taps))
            yield clamp(mean, s.output_min, s.output_max)
            continue
        weights, total = operands[1].view(np.int8).tolist(), 0
        for tap, pixel in taps:
            if opcode == Opcode.DEPTHWISE_CONV_2D:
                value = pixel[c // (s.output_channels // s.input_channels)]
                total += (value - s.input_zero_point) * weights[tap * s.output_channels + c]
            else:
                first = (c * s.kernel_height * s.kernel_width + tap) * s.input_channels
                total += sum(
                    (v - s.input_zero_point) * weights[first + k] for k, v in enumerate(pixel)
                )
        scale = ChannelScale.unpack(operands[2].tobytes(), c * ChannelScale.size_bytes)
        shift = clamp(scale.shift, -31, 30)
        wrapped = (((total + scale.bias) << max(shift, 0)) + 2**31) % 2**32 - 2**31
        scaled = divide(high(wrapped, scale.multiplier), 2 ** max(-shift, 0))
        yield clamp(scaled + s.output_zero_point, s.output_min, s.output_max)


def plain_softmax(layer, operands):
    table = operands[1].view("<u4").tolist()
    for row in operands[0].view(np.int8).reshape(layer.input_height, -1).tolist():
        powers = [table[max(row) - element] % 2**31 for element in row]
        total = sum(divide(e, 2**12) for e in powers)
        z = 32 - total.bit_length()
        half = (total << z) >> 1
        x = 1515870810 + high(half, -1010580540)
        for _ in range(3):
            x += saturate(high(x, 2**29 - high(half, x)) * 4)
        for e in powers:
            result = divide(high(saturate(x * 2), e), 2 ** (35 - z)) - 128
            yield clamp(result, -128, 127) if total else -128


def random_operands(rng, opcode, layer):
    sources = BY_OPCODE[opcode].spans(layer)[1:]
    return [np.frombuffer(rng.randbytes(source.size_bytes), np.uint8) for source in sources]


def random_layer(rng, opcode):
    axes = []
    for _ in range(2):
        size, kernel, stride = rng.randint(1, 6), rng.randint(1, 3), rng.randint(1, 3)
        dilation = 1 if opcode == Opcode.AVERAGE_POOL_2D else rng.randint(1, 4)
        pad = rng.randint(0, (kernel - 1) * dilation)
        axes.append(
            (size, rng.randint(1, (size + pad - 1) // stride + 1), kernel, stride, dilation, pad)
        )
    sizes, outputs, *window = zip(*axes, strict=True)
    depth = rng.randint(1, 3)
    channels = {
        Opcode.CONV_2D: rng.randint(1, 4),
        Opcode.DEPTHWISE_CONV_2D: depth * rng.randint(1, 3),
    }
    points = [0, 0] if opcode == Opcode.AVERAGE_POOL_2D else rng.choices(range(-128, 128), k=2)
    limits = rng.choice(((-128, 127), (-20, 90)))
    window = itertools.chain(*window)
    return Layer(*sizes, depth, *outputs, channels.get(opcode, depth), *window, *points, *limits)


@pytest.mark.parametrize("tile_elements", [8, arithmetic.TILE_ELEMENTS])
@pytest.mark.parametrize(
    "opcode", [Opcode.CONV_2D, Opcode.DEPTHWISE_CONV_2D, Opcode.AVERAGE_POOL_2D]
)
def test_windows(monkeypatch, opcode, tile_elements):
    monkeypatch.setattr(arithmetic, "TILE_ELEMENTS", tile_elements)
    rng, seen = random.Random(1), set()
    for case in range(150):
        layer = random_layer(rng, opcode)
        operands = random_operands(rng, opcode, layer)
        if len(operands) == 3 and case % 3:  # Any bytes at all would nearly always saturate.
            scales = [
                ChannelScale(
                    bias=rng.randint(-999, 999),
                    multiplier=rng.choice((2**30, 2**31 - 1)),
                    shift=rng.randint(-9, -5),
                )
                for _ in range(layer.output_channels)
            ]
            operands[2] = np.frombuffer(b"".join(scale.pack() for scale in scales), np.uint8)
        expected = list(plain_window(opcode, layer, operands))
        assert arithmetic.compute(opcode, layer, operands).ravel().tolist() == expected
        seen.update(expected)
    assert len(seen) > 200


@pytest.mark.parametrize("table_bits", [0, 11, 13, 24, 32])
def test_softmax(table_bits):
    rng = random.Random(table_bits)
    for _ in range(40):
        channels = rng.randint(1, 12)
        layer = Layer(input_height=3, output_channels=channels)
        operands = random_operands(rng, Opcode.SOFTMAX, layer)
        operands[1] = (operands[1].view("<u4") & np.uint32(2**table_bits - 1)).view(np.uint8)
        result = arithmetic.compute(Opcode.SOFTMAX, layer, operands)
        assert result.ravel().tolist() == list(plain_softmax(layer, operands))


def test_the_largest_layer_needs_little_memory():
    layer = Layer(256, 256, 1, 256, 256, 256, kernel_height=2, kernel_width=2)
    operands = random_operands(random.Random(0), Opcode.CONV_2D, layer)
    tracemalloc.start()
    output = arithmetic.compute(Opcode.CONV_2D, layer, operands)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes - output.nbytes < 32 << 20


def test_transfers_follow_strides_of_either_sign():
    written = Operand(0, strided(0, 3, 6, 3, 2, 2))
    read = Operand(0, strided(104, -4, 10, 3, 2, 2))
    span = np.arange(read.rows.low, read.rows.high, dtype=np.uint8)
    copied = arithmetic.result_of(Work(Opcode.COPY, written, (read,)), [span])
    assert copied[:, :, 0].tolist() == [[104, 100], [114, 110]]
    filled = arithmetic.result_of(Work(Opcode.FILL, written, pattern=0x04030201), [])
    assert filled.tobytes() == b"\1\2\3" * 4
