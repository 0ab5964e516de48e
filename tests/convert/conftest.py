"""Runs a Program by the protocol's definitions of its commands."""

import numpy as np
import pytest

from ringcheck.host.program import ARENA_BINDING, CONSTANTS_BINDING
from ringcheck_protocol import commands
from ringcheck_protocol.constants import TENSOR_HANDLE
from ringcheck_protocol.jobs import ChannelScale


@pytest.fixture
def run_program():
    """Returns the outputs, and every layer that reaches the arena by its tensor index."""
    return _run


def _run(program, inputs):
    program.check_inputs(inputs)
    share = np.full(program.tensor_bytes, 0x55, np.int8)
    arena = np.full(program.arena_bytes, 0x33, np.int8)
    memories = {
        TENSOR_HANDLE: share,
        ARENA_BINDING: arena,
        CONSTANTS_BINDING: np.frombuffer(program.constants, np.int8),
    }
    for spec, array in zip(program.inputs, inputs, strict=True):
        arena[spec.offset : spec.offset + array.size] = array.ravel()
    position = 0
    while position < len(program.commands):
        header = commands.CommandHeader.unpack(program.commands, position)
        c = commands.COMMANDS[header.opcode].unpack(program.commands, position + 4)
        position += header.length_bytes
        reads = []

        def read(offset, *shape, memory=share, reads=reads):
            reads.append(memory[offset : offset + np.prod(shape)].reshape(shape))
            return reads[-1]

        if isinstance(c, commands.Copy):
            result = read(c.source_offset, c.row_bytes, memory=memories[c.source])
            target = memories[c.destination][c.destination_offset :][: result.size]
        else:
            result = _compute(c, read)
            target = share[c.output_offset :][: result.size]
        assert target.size == result.size
        assert not any(np.shares_memory(target, each) for each in reads)
        target[:] = result.ravel()
    layers = [layer.output for layer in program.layers if layer.output.offset is not None]
    return [spec.read(arena) for spec in program.outputs], {
        spec.index: spec.read(arena) for spec in layers
    }


def _high(a, b):
    return (a * b + 2**30) >> 31


def _round_shift(x, n):
    return np.sign(x) * ((abs(x) + ((1 << n) >> 1)) >> n)


def _compute(c, read):
    if isinstance(c, commands.Softmax):
        assert c.table_offset % 4 == 0
        x = read(c.input_offset, c.rows, c.channels).astype(int)
        e = read(c.table_offset, 1024).view("<i4").astype(int)[x.max(1, keepdims=True) - x]
        total = _round_shift(e, 12).sum(1, keepdims=True)
        z = 32 - np.frexp(total)[1].astype(int)
        half = (total << z) >> 1
        x = 1515870810 + _high(half, -1010580540)
        for _ in range(3):
            x = x + _high(x, 2**29 - _high(half, x)) * 4
        scaled = _round_shift(_high(np.minimum(x * 2, 2**31 - 1), e), 35 - z)
        return np.clip(scaled - 128, -128, 127)
    if isinstance(c, commands.FullyConnected):
        x = read(c.input_offset, c.rows, c.input_channels).astype(int) - c.input_zero_point
        sums = x @ read(c.weights_offset, c.output_channels, c.input_channels).T
    else:
        x = read(c.input_offset, c.input_height, c.input_width, c.input_channels)
        x = np.pad(x.astype(int) - c.input_zero_point, ((0, 1), (0, 1), (0, 0)))
        rows = np.arange(c.output_height)[:, None] * c.stride_height - c.pad_top
        rows = (rows + np.arange(c.kernel_height) * c.dilation_height).clip(-1, c.input_height)
        cols = np.arange(c.output_width)[:, None] * c.stride_width - c.pad_left
        cols = (cols + np.arange(c.kernel_width) * c.dilation_width).clip(-1, c.input_width)
        taps = x[rows[:, None, :, None], cols[None, :, None, :]]
        if isinstance(c, commands.AveragePool2d):
            count = np.outer(
                ((rows >= 0) & (rows < c.input_height)).sum(1),
                ((cols >= 0) & (cols < c.input_width)).sum(1),
            )[..., None]
            sums = taps.sum((2, 3))
            mean = np.sign(sums) * ((abs(sums) + count // 2) // count)
            return mean.clip(c.output_min, c.output_max)
        kernel = c.kernel_height, c.kernel_width
        if isinstance(c, commands.Conv2d):
            weights = read(c.weights_offset, c.output_channels, *kernel, c.input_channels)
            sums = np.einsum("yxijc,oijc->yxo", taps, weights)
        else:
            taps = taps.repeat(c.output_channels // c.input_channels, -1)
            sums = (taps * read(c.weights_offset, *kernel, c.output_channels)).sum((2, 3))
    assert c.scales_offset % 4 == 0
    scales = [ChannelScale.unpack(row) for row in read(c.scales_offset, c.output_channels, 16)]
    bias, multiplier, shift = np.array([(s.bias, s.multiplier, s.shift) for s in scales]).T
    wrapped = ((sums + bias) << shift.clip(0)).astype(np.int32).astype(int)
    scaled = _round_shift(_high(wrapped, multiplier), (-shift).clip(0))
    return np.clip(scaled + c.output_zero_point, c.output_min, c.output_max)
