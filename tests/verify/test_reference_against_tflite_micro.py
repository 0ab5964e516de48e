"""The reference arithmetic equals TFLite Micro's kernels, with no converter or device between."""

import math

import numpy as np
import pytest

from ringcheck.convert.model import Model, Operator, Quantization, Tensor
from ringcheck.targets.npu.reference.arithmetic import compute
from ringcheck.targets.npu.reference.operations import BY_OPCODE
from ringcheck_protocol import commands
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.jobs import ChannelScale
from support.tflite_builder import tflite_schema, to_tflite

SEEDS = range(12)
BOTH = pytest.mark.parametrize("precision", [Precision.INT8, Precision.INT16], ids=lambda p: p.name)
EVERY = pytest.mark.parametrize("precision", Precision, ids=lambda p: p.name)


class Trial:
    """One operator, with random activations."""

    def __init__(self, precision, seed):
        self.precision, self.random = precision, np.random.default_rng(seed)
        self.dtype = np.dtype("int8" if precision == Precision.INT8 else "int16")
        self.low, self.high = int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)
        self.limits = {"output_min": self.low, "output_max": self.high}
        self.tensors, self.values = [], {}

    def sizes(self, count, most=6):
        return self.random.integers(1, most + 1, count).tolist()

    def quantization(self):
        """TFLite's int16 activations have no zero point."""
        scale = float(np.float32(self.random.uniform(2, 12) / self.high))
        return scale, int(self.random.integers(-90, 90)) * (self.dtype == np.int8)

    def input(self, shape, scale, zero_point):
        values = self.random.integers(self.low, self.high + 1, shape, self.dtype)
        self.values[len(self.tensors)] = values
        self.output(shape, scale, zero_point)
        return values

    def output(self, shape, scale, zero_point):
        quantization = Quantization((scale,), (zero_point,), 0)
        self.tensors.append(Tensor("", tuple(shape), self.dtype.name, quantization, None))

    def constant(self, values, scales=(), axis=0):
        quantization = Quantization(tuple(scales), (0,) * len(scales), axis) if scales else None
        self.tensors.append(
            Tensor("", values.shape, values.dtype.name, quantization, values.tobytes())
        )

    def check(self, command, operands, table=None, **options):
        """The last tensor is the operator's output, and the rest are its inputs."""
        schema, last = tflite_schema(), len(self.tensors) - 1
        runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

        def set_options(root):
            if table:
                operator = root.subgraphs[0].operators[0]
                operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
                operator.builtinOptions = getattr(schema, f"{table}T")(**options)

        operator = Operator(command.opcode.name, tuple(range(last)), (last,), None)
        model = Model("model", tuple(self.tensors), (operator,), tuple(self.values), (last,))
        micro = runtime.Interpreter.from_bytes(to_tflite(model, set_options), arena_size=1 << 17)
        for position, values in enumerate(self.values.values()):
            micro.set_input(values, position)
        micro.invoke()
        fields = vars(command.replace(precision=self.precision))
        layer = BY_OPCODE[command.opcode].layer_of_command(fields)
        data = [np.frombuffer(bytes(operand), np.uint8) for operand in operands]
        result = compute(command.opcode, layer, data)
        assert result.ravel().tolist() == micro.get_output(0).ravel().tolist()


def scale_of(real, bias=0):
    fraction, shift = math.frexp(real)
    return ChannelScale(bias=bias, multiplier=math.floor(fraction * 2**31 + 0.5), shift=shift)


def packed(scales):
    return b"".join(scale.pack() for scale in scales)


def same_window(trial, inputs, outputs, dilation=1):
    """The fields and TFLite options of a window with SAME padding."""
    fields = {"input_channels": inputs, "output_channels": outputs, **trial.limits}
    for axis, edge in (("height", "top"), ("width", "left")):
        (size,), (kernel, stride) = trial.sizes(1, 9), trial.sizes(2, 3)
        count = -(-size // stride)
        fields |= {f"input_{axis}": size, f"output_{axis}": count, f"kernel_{axis}": kernel}
        fields |= {f"stride_{axis}": stride, f"dilation_{axis}": dilation}
        fields[f"pad_{edge}"] = (
            max((count - 1) * stride + (kernel - 1) * dilation + 1 - size, 0) // 2
        )
    return fields, {"strideH": fields["stride_height"], "strideW": fields["stride_width"]}


def shape_of(fields, side):
    return (1, *(fields[f"{side}_{axis}"] for axis in ("height", "width", "channels")))


def weighted(trial, input_shape, weights_shape, output_shape, axis, per_channel=True):
    """Adds the four tensors. Returns the operands and the zero points."""
    (scale, zero), (output_scale, output_zero) = trial.quantization(), trial.quantization()
    image = trial.input(input_shape, scale, zero)
    weights, channels = trial.random.integers(-127, 128, weights_shape, np.int8), output_shape[-1]
    typical = output_scale / scale / 150 / math.sqrt(weights.size / channels)
    scales = np.float32(typical * trial.random.uniform(0.3, 1.5, channels if per_channel else 1))
    trial.constant(weights, scales.tolist(), axis)
    bias_type = np.int64 if trial.precision == Precision.INT16 else np.int32
    biases = trial.random.integers(-40 * trial.high, 40 * trial.high, channels, bias_type)
    trial.constant(biases, (scales * scale).tolist())
    trial.output(output_shape, output_scale, output_zero)
    products = np.broadcast_to(np.float64(scales) * scale, channels)
    table = packed(map(scale_of, (products / output_scale).tolist(), biases.tolist()))
    return (image, weights, table), {"input_zero_point": zero, "output_zero_point": output_zero}


@pytest.mark.parametrize(
    ("kind", "precision"),
    [
        *((commands.Conv2d, precision) for precision in Precision),
        # TFLite Micro's int16 depthwise kernel gives garbage for an int32 bias.
        (commands.DepthwiseConv2d, Precision.INT8),
        (commands.DepthwiseConv2d, Precision.INT16),
    ],
)
def test_convolutions(kind, precision):
    for seed in SEEDS:
        trial = Trial(precision, seed)
        depth, multiplier, dilation = trial.sizes(3, 3)
        fields, options = same_window(trial, depth, depth * multiplier, dilation)
        options |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
        kernel = (fields["kernel_height"], fields["kernel_width"])
        shape, axis, table = (depth * multiplier, *kernel, depth), 0, "Conv2DOptions"
        if kind is commands.DepthwiseConv2d:
            shape, axis, table = (1, *kernel, depth * multiplier), 3, "DepthwiseConv2DOptions"
            options["depthMultiplier"] = multiplier
        shapes = (shape_of(fields, "input"), shape, shape_of(fields, "output"))
        operands, zero_points = weighted(trial, *shapes, axis)
        trial.check(kind(**fields, **zero_points), operands, table, **options)


@EVERY
def test_fully_connected(precision):
    for seed in SEEDS:
        trial = Trial(precision, seed)
        rows, depth, channels = trial.sizes(3, 20)
        shapes = ((rows, depth), (channels, depth), (rows, channels))
        operands, zero_points = weighted(trial, *shapes, 0, per_channel=False)
        sizes = {"rows": rows, "input_channels": depth, "output_channels": channels}
        command = commands.FullyConnected(**sizes, **zero_points, **trial.limits)
        trial.check(command, operands, "FullyConnectedOptions")


@BOTH
@pytest.mark.parametrize("kind", [commands.AveragePool2d, commands.MaxPool2d])
def test_pools(kind, precision):
    for seed in SEEDS:
        trial = Trial(precision, seed)
        (fields, options), quantization = same_window(trial, 3, 3), trial.quantization()
        image = trial.input(shape_of(fields, "input"), *quantization)
        trial.output(shape_of(fields, "output"), *quantization)
        options |= {"filterHeight": fields["kernel_height"], "filterWidth": fields["kernel_width"]}
        trial.check(kind(**fields), [image], "Pool2DOptions", **options)


@BOTH
def test_add(precision):
    for seed in range(16):
        trial = Trial(precision, seed)
        shape = [size + 1 for size in trial.sizes(3)]
        addend_shape = [1 if seed >> axis & 1 else size for axis, size in enumerate(shape)]
        first, second, last = (trial.quantization() for _ in range(3))
        operands = [trial.input((1, *shape), *first), trial.input((1, *addend_shape), *second)]
        trial.output((1, *shape), *last)
        twice, headroom = 2 * max(first[0], second[0]), 2 ** (20 if trial.dtype == np.int8 else 15)
        reals = (first[0] / twice, second[0] / twice, twice / (headroom * last[0]))
        axes = ("height", "width", "channels")
        command = commands.Add(
            **dict(zip(axes, shape, strict=True)),
            **{f"addend_{axis}": size for axis, size in zip(axes, addend_shape, strict=True)},
            input_zero_point=first[1],
            addend_zero_point=second[1],
            output_zero_point=last[1],
            **trial.limits,
        )
        trial.check(command, [*operands, packed(map(scale_of, reals))], "AddOptions")


@BOTH
@pytest.mark.parametrize("keeps_axes", [False, True])
def test_mean(precision, keeps_axes):
    for seed in SEEDS:
        trial = Trial(precision, seed)
        rows, height, width, channels = trial.sizes(4, 7)
        source, result, terms = trial.quantization(), trial.quantization(), height * width
        image = trial.input((rows, height, width, channels), *source)
        trial.constant(np.array([1, 2], np.int32))
        trial.output((rows, *(1, 1) * keeps_axes, channels), *result)
        scale = scale_of(source[0] / result[0])
        k = min(terms.bit_length() - 1, 31 + scale.shift)
        scale = ChannelScale(multiplier=(scale.multiplier << k) // terms, shift=scale.shift - k)
        fields = {"input_zero_point": source[1], "output_zero_point": result[1], **trial.limits}
        command = commands.Mean(rows=rows, terms=terms, channels=channels, **fields)
        trial.check(command, [image, scale.pack()], "ReducerOptions", keepDims=keeps_axes)


@BOTH
def test_relu(precision):
    for seed in SEEDS:
        trial = Trial(precision, seed)
        source, result = trial.quantization(), trial.quantization()
        image = trial.input((4, 64), *source)
        trial.output((4, 64), *result)
        fields = {"input_zero_point": source[1], "output_zero_point": result[1]}
        fields |= {"output_min": result[1], "output_max": trial.high}
        scale = scale_of(source[0] / result[0])
        trial.check(commands.Relu(rows=4, channels=64, **fields), [image, scale.pack()])


@BOTH
def test_pad(precision):
    for seed in SEEDS:
        trial = Trial(precision, seed)
        shape, quantization = trial.sizes(3), trial.quantization()
        padding = trial.random.integers(0, 3, (3, 2), np.int32)
        padded = (shape + padding.sum(axis=1)).tolist()
        image = trial.input((1, *shape), *quantization)
        trial.constant(np.vstack([np.zeros(2, np.int32), padding]))
        trial.output((1, *padded), *quantization)
        names = list(commands.Pad.fields)[2:12]
        values = (*shape, *padded, *padding[:, 0].tolist(), quantization[1])
        trial.check(commands.Pad(**dict(zip(names, values, strict=True))), [image], "PadOptions")


@BOTH
def test_concatenation(precision):
    for seed in SEEDS:
        trial = Trial(precision, seed)
        (rows, first, second), quantization = trial.sizes(3), trial.quantization()
        operands = [trial.input((rows, channels), *quantization) for channels in (first, second)]
        trial.output((rows, first + second), *quantization)
        channels = {"input_channels": first, "output_channels": first + second}
        command = commands.Concatenation(rows=rows, **channels)
        trial.check(command, operands, "ConcatenationOptions", axis=1)


@BOTH
def test_reshape(precision):
    trial = Trial(precision, 0)
    image = trial.input((2, 3, 5), 0.5, 0)
    trial.constant(np.array([6, 5], np.int32))
    trial.output((6, 5), 0.5, 0)
    trial.check(commands.Reshape(rows=6, channels=5), [image])
