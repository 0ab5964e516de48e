"""Each operation of the compute core, against a model of one operator in TFLite Micro."""

import math

import numpy as np
import pytest

from ringcheck_protocol.commands import Precision
from ringcheck_protocol.jobs import ComputeOperation as Operation
from support.compute_jobs import INPUT, OUTPUT, WEIGHTS, make_job, write_scales

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
flatbuffers = pytest.importorskip("flatbuffers")

CASES = 25
BOTH_WIDTHS = pytest.mark.parametrize("precision", [Precision.INT8, Precision.INT16])


def split(scale):
    """A scale's multiplier and shift."""
    fraction, shift = math.frexp(scale)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    return (multiplier, shift) if multiplier < 2**31 else (2**30, shift + 1)


class Tensor:
    def __init__(self, values, scales=None, zero_point=0, axis=0):
        self.values, self.zero_point, self.axis = values, zero_point, axis
        self.scales = None if scales is None else np.array(scales, np.float32, ndmin=1)
        self.scale = None if scales is None else float(self.scales[0])

    def table(self, buffer):
        kind = getattr(schema.TensorType, self.values.dtype.name.upper())
        table = schema.TensorT(shape=list(self.values.shape), type=kind, buffer=buffer)
        if self.scales is not None:
            table.quantization = schema.QuantizationParametersT(
                scale=self.scales,
                zeroPoint=[self.zero_point] * len(self.scales),
                quantizedDimension=self.axis,
            )
        return table


def run_tflite_micro(name, inputs, constants, output, options):
    tensors = [*inputs, *constants, output]
    code = getattr(schema.BuiltinOperator, name)
    operator = schema.OperatorT(inputs=list(range(len(tensors) - 1)), outputs=[len(tensors) - 1])
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        operator.builtinOptions = options
    graph = schema.SubGraphT(
        tensors=[t.table(constants.index(t) + 1 if t in constants else 0) for t in tensors],
        inputs=list(range(len(inputs))),
        outputs=operator.outputs,
        operators=[operator],
    )
    data = [np.frombuffer(constant.values.tobytes(), np.uint8) for constant in constants]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[graph],
        buffers=[schema.BufferT(data=item) for item in [None, *data]],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = runtime.Interpreter.from_bytes(bytes(builder.Output()), arena_size=1 << 19)
    for position, tensor in enumerate(inputs):
        interpreter.set_input(tensor.values, position)
    interpreter.invoke()
    return interpreter.get_output(0)


class Case:
    """Every other case has scales that are powers of two, so that results often land on ties."""

    def __init__(self, soc, precision, seed, seen):
        self.soc, self.precision, self.seen = soc, precision, seen
        self.random = np.random.default_rng(seed)
        self.has_ties = seed % 2
        self.dtype = np.int8 if precision == Precision.INT8 else np.int16

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def sizes(self, *largest):
        return [int(self.random.integers(1, size + 1)) for size in largest]

    def scale(self, typical, count=1):
        scales = typical * self.random.uniform(0.4, 1.6, count)
        return 2 ** np.round(np.log2(scales)) if self.has_ties else scales

    def activations(self, shape, like=None):
        limits = np.iinfo(self.dtype)
        values = self.random.integers(limits.min, limits.max + 1, shape, self.dtype)
        if like:
            return Tensor(values, like.scales, like.zero_point)
        zero_point = int(self.random.integers(-90, 60)) if self.dtype == np.int8 else 0
        return Tensor(values, self.scale(6 / limits.max), zero_point)

    def weights(self, source, output, shape, axis):
        """Weights and biases that leave most results in range. It writes the core's copies."""
        channels = shape[axis]
        values = self.random.integers(-127, 128, shape, np.int8)
        if self.has_ties:
            values //= 32
        spread = (values.std() + 1) * math.sqrt(values.size / channels)
        scales = self.scale(output.scale / source.scale / spread / 2, channels)
        weights = Tensor(values, scales, axis=axis)
        bias_type = np.int64 if self.precision == Precision.INT16 else np.int32
        biases = self.random.integers(-200, 200, channels, bias_type)
        ratios = source.scale * weights.scales.astype(float) / output.scale
        write_scales(self.soc, [(b, *split(r)) for b, r in zip(biases, ratios, strict=True)])
        self.soc.memories["tensor"].write(WEIGHTS, values.tobytes())
        return [weights, Tensor(biases, weights.scales * source.scale)]

    def windows(self, dilations):
        """The job's fields, TFLite's options, and the input's and output's height and width."""
        is_same = self.pick(True, False)
        fields, options = {}, {"padding": schema.Padding.SAME if is_same else schema.Padding.VALID}
        for axis, pad in (("height", "pad_top"), ("width", "pad_left")):
            kernel, stride, dilation = (
                self.pick(1, 2, 3, 4),
                self.pick(1, 1, 2, 3),
                self.pick(*dilations),
            )
            reach = (kernel - 1) * dilation
            size = self.pick(1, 4, 12, 16) + (0 if is_same else reach)
            count = len(range(0, size - (0 if is_same else reach), stride))
            sizes = {"input": size, "output": count, "kernel": kernel, "stride": stride}
            fields |= {f"{name}_{axis}": value for name, value in sizes.items()}
            fields[f"dilation_{axis}"] = dilation
            fields[pad] = max((count - 1) * stride + reach + 1 - size, 0) // 2
            options[f"stride{axis[0].upper()}"] = stride
        pairs = [
            (fields[f"{n}_height"], fields[f"{n}_width"]) for n in ("input", "kernel", "output")
        ]
        return fields, options, *pairs

    def compare(self, name, inputs, constants, output, options, operation, **fields):
        memory, limits = self.soc.memories["tensor"], np.iinfo(self.dtype)
        for address, tensor in zip((INPUT, WEIGHTS), inputs, strict=False):
            memory.write(address, tensor.values.tobytes())
        usual = {
            "precision": self.precision,
            "input_zero_point": inputs[0].zero_point,
            "output_zero_point": output.zero_point,
            "output_min": limits.min,
            "output_max": limits.max,
        }
        job = make_job(operation, output.values.shape[-1], **usual | fields)
        assert self.soc.run("core0", job).reason == ""
        expected = run_tflite_micro(name, inputs, constants, output, options).ravel()
        results = np.frombuffer(memory.read(OUTPUT, expected.nbytes), self.dtype)
        np.testing.assert_array_equal(results, expected, str(job))
        self.seen.update(results.tolist())


@pytest.fixture
def cases(soc, precision):
    seen = set()
    yield [Case(soc, precision, seed, seen) for seed in range(CASES)]
    assert len(seen) > 100, "the results saturate"


@pytest.mark.parametrize("precision", list(Precision))
def test_convolution(cases):
    for case in cases:
        fields, options, size, kernel, output_size = case.windows([1, 1, 2, 3])
        depth, channels = case.pick(1, 3, 8, 70), case.pick(1, 8, 17)
        source, output = (
            case.activations((1, *size, depth)),
            case.activations((1, *output_size, channels)),
        )
        constants = case.weights(source, output, (channels, *kernel, depth), 0)
        options = schema.Conv2DOptionsT(
            **options,
            dilationHFactor=fields["dilation_height"],
            dilationWFactor=fields["dilation_width"],
        )
        case.compare(
            "CONV_2D",
            [source],
            constants,
            output,
            options,
            Operation.CONVOLVE,
            input_channels=depth,
            **fields,
        )


@BOTH_WIDTHS
def test_depthwise_convolution(cases):
    for case in cases:
        fields, options, size, kernel, output_size = case.windows([1, 1, 2, 3])
        depth, multiplier = case.pick(1, 3, 8, 17), case.pick(1, 1, 2, 3)
        source = case.activations((1, *size, depth))
        output = case.activations((1, *output_size, depth * multiplier))
        constants = case.weights(source, output, (1, *kernel, depth * multiplier), 3)
        options = schema.DepthwiseConv2DOptionsT(
            **options,
            depthMultiplier=multiplier,
            dilationHFactor=fields["dilation_height"],
            dilationWFactor=fields["dilation_width"],
        )
        case.compare(
            "DEPTHWISE_CONV_2D",
            [source],
            constants,
            output,
            options,
            Operation.DEPTHWISE,
            input_channels=depth,
            **fields,
        )


@pytest.mark.parametrize("precision", list(Precision))
def test_fully_connected(cases):
    for case in cases:
        rows, depth, channels = case.pick(1, 3), case.pick(1, 16, 640, 1500), case.pick(2, 17, 33)
        source, output = case.activations((rows, depth)), case.activations((rows, channels))
        constants = case.weights(source, output, (channels, depth), 0)
        options = schema.FullyConnectedOptionsT()
        sizes = {"input_height": rows, "input_channels": depth}
        case.compare(
            "FULLY_CONNECTED", [source], constants, output, options, Operation.MATRIX, **sizes
        )


@BOTH_WIDTHS
@pytest.mark.parametrize(
    ("name", "operation"),
    [("AVERAGE_POOL_2D", Operation.AVERAGE), ("MAX_POOL_2D", Operation.MAXIMUM)],
)
def test_pools(cases, name, operation):
    for case in cases:
        fields, options, size, kernel, output_size = case.windows([1])
        source = case.activations((1, *size, case.pick(1, 5, 17)))
        output = case.activations((1, *output_size, source.values.shape[3]), like=source)
        options = schema.Pool2DOptionsT(**options, filterHeight=kernel[0], filterWidth=kernel[1])
        case.compare(name, [source], [], output, options, operation, **fields)


@BOTH_WIDTHS
def test_add(cases):
    for case in cases:
        shape = case.sizes(6, 6, 20)
        addend_shape = [case.pick(1, size, size) for size in shape]
        source, addend, output = (case.activations((1, *s)) for s in (shape, addend_shape, shape))
        common = 2 * max(source.scale, addend.scale)
        headroom = 2 ** (20 if case.dtype == np.int8 else 15)
        ratios = [source.scale / common, addend.scale / common, common / (headroom * output.scale)]
        write_scales(case.soc, [(0, *split(ratio)) for ratio in ratios])
        names = ["output_height", "output_width", "input_height", "input_width", "input_channels"]
        fields = dict(zip(names, shape[:2] + addend_shape, strict=True))
        fields["addend_zero_point"] = addend.zero_point
        case.compare(
            "ADD", [source, addend], [], output, schema.AddOptionsT(), Operation.ADD, **fields
        )


@BOTH_WIDTHS
def test_mean(cases):
    for case in cases:
        rows, height, width, channels = case.sizes(3, 7, 7, 20)
        source = case.activations((rows, height, width, channels))
        output = case.activations((rows, 1, 1, channels), like=case.pick(source, None))
        terms, (multiplier, shift) = height * width, split(source.scale / output.scale)
        k = min(terms.bit_length() - 1, 31 + shift)
        write_scales(case.soc, [(0, (multiplier << k) // terms, shift - k)])
        axes, options = Tensor(np.array([1, 2], np.int32)), schema.ReducerOptionsT(keepDims=True)
        sizes = {"input_height": rows, "input_width": terms}
        case.compare("MEAN", [source], [axes], output, options, Operation.MEAN, **sizes)


@BOTH_WIDTHS
def test_pad(cases):
    for case in cases:
        shape, padding = case.sizes(6, 6, 20), case.random.integers(0, 4, (4, 2), np.int32)
        padding[0] = 0
        padded = (padding[1:].sum(axis=1) + shape).tolist()
        source = case.activations((1, *shape))
        output = case.activations((1, *padded), like=source)
        names = ["input_height", "input_width", "input_channels", "output_height", "output_width"]
        names += ["rows_before", "columns_before", "channels_before"]
        fields = dict(zip(names, shape + padded[:2] + padding[1:, 0].tolist(), strict=True))
        case.compare("PAD", [source], [Tensor(padding)], output, None, Operation.PAD, **fields)


@BOTH_WIDTHS
def test_concatenation(cases):
    for case in cases:
        rows, first, second = case.sizes(9, 20, 20)
        source = case.activations((rows, first))
        other, output = (case.activations((rows, n), source) for n in (second, first + second))
        options = schema.ConcatenationOptionsT(axis=1)
        sizes = {"input_height": rows, "input_channels": first}
        case.compare(
            "CONCATENATION", [source, other], [], output, options, Operation.CONCATENATE, **sizes
        )


@BOTH_WIDTHS
def test_reshape(cases):
    for case in cases:
        rows, channels = case.sizes(9, 40)
        source = case.activations((channels, rows))
        output = case.activations((rows, channels), like=source)
        shape = Tensor(np.array([rows, channels], np.int32))
        case.compare("RESHAPE", [source], [shape], output, None, Operation.MOVE, input_height=rows)


@BOTH_WIDTHS
@pytest.mark.parametrize("name", ["RELU", "RELU6"])
def test_relu(cases, name):
    for case in cases:
        shape = case.sizes(9, 40)
        source = case.activations(shape)
        output = case.activations(shape, like=source if name == "RELU6" else None)
        # TFLite Micro divides these two in single precision.
        write_scales(case.soc, [(0, *split(float(source.scales[0] / output.scales[0])))])
        fields = {"input_height": shape[0], "output_min": output.zero_point}
        if name == "RELU6":
            six = output.zero_point + math.floor(6 / output.scale + 0.5)
            fields["output_max"] = min(six, np.iinfo(case.dtype).max)
        case.compare(name, [source], [], output, None, Operation.RESCALE, **fields)
