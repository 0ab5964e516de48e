"""The vectorised arithmetic equals the specification's formulas, written out as plain loops."""

import functools
import itertools
import random

import numpy as np
import pytest

from ringcheck.targets.npu.reference import arithmetic, fixed_point
from ringcheck.targets.npu.reference.layer import LayerSpec
from ringcheck.targets.npu.reference.operations import BY_OPCODE
from ringcheck.targets.npu.reference.rows import strided
from ringcheck.targets.npu.reference.work import Operand, Work
from ringcheck_protocol.commands import Opcode, Precision
from ringcheck_protocol.jobs import ChannelScale
from support.allocations import allocations

POOLS = (Opcode.AVERAGE_POOL_2D, Opcode.MAX_POOL_2D)
BINARY = (Opcode.ADD, Opcode.MUL, Opcode.PRELU)


def clamp(x, low, high):
    return max(low, min(high, x))


def high(a, b):
    return (a * b + 2**30) >> 31


def divide(x, divisor):
    return (2 * abs(x) + divisor) // (2 * divisor) * (1 if x >= 0 else -1)


def saturate(x):
    return clamp(x, -(2**31), 2**31 - 1)


def wrap(x, bits):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def narrow(x, scale):
    s = clamp(scale.shift, -31, 30)
    wrapped = wrap((x + scale.bias) << max(s, 0), 32)
    return divide(high(wrapped, scale.multiplier), 2 ** max(-s, 0))


def wide(x, scale):
    s, m = clamp(scale.shift, -31, 14), min((scale.multiplier + 2**15) >> 16, 32767)
    return (wrap(x + scale.bias, 48) * m + 2 ** (14 - s)) >> (15 - s)


def finish(x, s):
    return clamp(x + s.output_zero_point, s.output_min, s.output_max)


def nested(s, data, shape):
    return data.view("<i2" if s.precision else "i1").reshape(shape).tolist()


def scale_at(data, index):
    return ChannelScale.unpack(data.tobytes(), index * ChannelScale.size_bytes)


def plain_window(opcode, s, operands):
    image = nested(s, operands[0], s[:3])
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
        if opcode == Opcode.MAX_POOL_2D:
            yield clamp(max(pixel[c] for _, pixel in taps), s.output_min, s.output_max)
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
        scale = wide if s.precision == Precision.INT16 else narrow
        yield finish(scale(total, scale_at(operands[2], c)), s)


def plain_binary(opcode, s, operands):
    image, addend = nested(s, operands[0], s[3:6]), nested(s, operands[1], s[:3])
    left = 15 if s.precision else 20
    for y, x, c in itertools.product(*map(range, s[3:6])):
        other = addend[y % s.input_height][x % s.input_width][c % s.input_channels]
        a, b = image[y][x][c] - s.input_zero_point, other - s.addend_zero_point
        if opcode == Opcode.ADD:
            terms = (narrow(v << left, scale_at(operands[2], n)) for n, v in enumerate((a, b)))
            value, scale = sum(terms), 2
        elif opcode == Opcode.MUL:
            value, scale = a * b, 0
        else:
            value, scale = (a, 0) if a >= 0 else (a * b, 1)
        yield finish(narrow(value, scale_at(operands[2], scale)), s)


def plain_mean(s, operands):
    """A ReLU is the same, with one term."""
    for row in nested(s, operands[0], (s.input_height, s.input_width, s.output_channels)):
        for terms in zip(*row, strict=True):
            total = sum(term - s.input_zero_point for term in terms)
            yield finish(narrow(total, scale_at(operands[1], 0)), s)


def plain_pad(s, operands):
    image = nested(s, operands[0], s[:3])
    moved = {
        (y + s.rows_before, x + s.columns_before, c + s.channels_before): image[y][x][c]
        for y, x, c in itertools.product(*map(range, s[:3]))
    }
    for place in itertools.product(*map(range, s[3:6])):
        yield moved.get(place, s.output_zero_point)


def plain_rows(s, operands):
    for parts in zip(*(nested(s, data, (s.input_height, -1)) for data in operands), strict=True):
        yield from itertools.chain(*parts)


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


def random_window(rng, opcode):
    axes = []
    for _ in range(2):
        size, kernel, stride = rng.randint(1, 6), rng.randint(1, 3), rng.randint(1, 3)
        dilation = 1 if opcode in POOLS else rng.randint(1, 4)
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
    return LayerSpec(
        *sizes, depth, *outputs, channels.get(opcode, depth), *itertools.chain(*window)
    )


def random_shape(rng, opcode):
    sizes = rng.choices(range(1, 5), k=3)
    if opcode in BINARY:
        return LayerSpec(*(rng.choice((1, size)) for size in sizes), *sizes)
    if opcode == Opcode.PAD:
        before = dict(zip(LayerSpec._fields[-3:], rng.choices(range(4), k=3), strict=True))
        whole = (a + b + rng.randrange(3) for a, b in zip(sizes, before.values(), strict=True))
        return LayerSpec(*sizes, *whole, **before)
    if opcode == Opcode.CONCATENATION:
        return LayerSpec(sizes[0], input_channels=sizes[1], output_channels=sizes[1] + sizes[2])
    return LayerSpec(
        sizes[0], sizes[1] if opcode == Opcode.MEAN else 1, output_channels=3 * sizes[2]
    )


def tame_scales(rng, opcode, precision, count):
    """Any bytes at all would nearly always saturate. The bits of a bias that do not count vary."""
    shifts = [rng.randint(-9, -5) for _ in range(count)] if opcode in WINDOWS else [-1] * count
    if opcode == Opcode.ADD:
        shifts[2] = -14 if precision else -19
    elif opcode in BINARY:
        shifts[-1] = -15 if precision else -7
    bias_bits = 48 if precision == Precision.INT16 and opcode in WINDOWS else 32
    scales = [
        ChannelScale(
            bias=rng.randint(-99, 99) + (rng.randint(-9, 9) << bias_bits),
            multiplier=rng.choice((2**30, 2**31 - 1, rng.randrange(-(2**31), 2**31))),
            shift=shift,
        )
        for shift in shifts
    ]
    return np.frombuffer(b"".join(scale.pack() for scale in scales), np.uint8)


WINDOWS = (Opcode.CONV_2D, Opcode.DEPTHWISE_CONV_2D, *POOLS)
PLAIN = {
    **{opcode: functools.partial(plain_window, opcode) for opcode in WINDOWS},
    **{opcode: functools.partial(plain_binary, opcode) for opcode in BINARY},
    Opcode.MEAN: plain_mean,
    Opcode.RELU: plain_mean,
    Opcode.PAD: plain_pad,
    Opcode.CONCATENATION: plain_rows,
    Opcode.RESHAPE: plain_rows,
}


@pytest.mark.parametrize("precision", Precision, ids=lambda precision: precision.name)
@pytest.mark.parametrize("opcode", PLAIN, ids=lambda opcode: opcode.name)
def test_any_bytes_in_tiles_of_any_size(monkeypatch, opcode, precision):
    rng, seen, bound = random.Random(1), set(), 32768 if precision else 128
    for case in range(60 if precision else 150):
        monkeypatch.setattr(arithmetic, "TILE_ELEMENTS", rng.choice((8, 30, 1 << 18)))
        layer = (random_window if opcode in WINDOWS else random_shape)(rng, opcode)
        low, high = rng.choice(((-bound, bound - 1), (-bound // 6, bound // 2)))
        layer = layer._replace(precision=precision, output_min=low, output_max=high)
        if opcode not in POOLS:
            names = [name for name in LayerSpec._fields if name.endswith("zero_point")]
            layer = layer._replace(**{name: rng.randrange(-bound, bound) for name in names})
        operands = random_operands(rng, opcode, layer)
        if "scales_offset" in BY_OPCODE[opcode].spans(layer)[-1] and case % 3:
            count = operands[-1].size // ChannelScale.size_bytes
            operands[-1] = tame_scales(rng, opcode, precision, count)
        expected = list(PLAIN[opcode](layer, operands))
        assert arithmetic.compute(opcode, layer, operands).ravel().tolist() == expected
        seen.update(expected)
    assert len(seen) > 150


@pytest.mark.parametrize(
    ("scale", "plain"), [(fixed_point.narrow, narrow), (fixed_point.wide, wide)]
)
def test_scales_at_their_edges(scale, plain):
    sums = [0, 1, -1, 2**15, 2**31 - 1, -(2**31), 2**47 - 1, -(2**47)]
    scales = [
        ChannelScale(bias=bias, multiplier=multiplier, shift=shift)
        for bias in (0, 1, 2**31, 2**47, 2**63 - 1, -(2**63))
        for multiplier in (0, 2**15 - 1, 2**15, 2**30, 2**31 - 2**15, 2**31 - 1, -(2**31))
        for shift in (-128, -32, -31, -1, 0, 1, 14, 15, 30, 31, 127)
    ]
    data = np.frombuffer(b"".join(each.pack() for each in scales), np.uint8)
    results = scale(np.array(sums)[:, None], fixed_point.scales_in(data))
    assert results.tolist() == [[plain(x, each) for each in scales] for x in sums]


@pytest.mark.parametrize("table_bits", [0, 11, 13, 24, 32])
def test_softmax(table_bits):
    rng = random.Random(table_bits)
    for _ in range(40):
        channels = rng.randint(1, 12)
        layer = LayerSpec(input_height=3, output_channels=channels)
        operands = random_operands(rng, Opcode.SOFTMAX, layer)
        operands[1] = (operands[1].view("<u4") & np.uint32(2**table_bits - 1)).view(np.uint8)
        result = arithmetic.compute(Opcode.SOFTMAX, layer, operands)
        assert result.ravel().tolist() == list(plain_softmax(layer, operands))


def test_the_largest_layer_needs_little_memory():
    layer = LayerSpec(256, 256, 1, 256, 256, 256, kernel_height=2, kernel_width=2)
    operands = random_operands(random.Random(0), Opcode.CONV_2D, layer)
    with allocations() as traced:
        output = arithmetic.compute(Opcode.CONV_2D, layer, operands)
    assert traced.peak_bytes - output.nbytes < 32 << 20


def test_transfers_follow_strides_of_either_sign():
    written = Operand(0, strided(0, 3, 6, 3, 2, 2))
    read = Operand(0, strided(104, -4, 10, 3, 2, 2))
    span = np.arange(read.rows.low, read.rows.high, dtype=np.uint8)
    copied = arithmetic.result_of(Work(Opcode.COPY, written, (read,)), [span])
    assert copied[:, :, 0].tolist() == [[104, 100], [114, 110]]
    filled = arithmetic.result_of(Work(Opcode.FILL, written, pattern=0x04030201), [])
    assert filled.tobytes() == b"\1\2\3" * 4
