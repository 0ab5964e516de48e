"""Builds small networks, writes them as TFLite files, and runs those in TFLite Micro."""

import dataclasses

import numpy as np
import pytest

from ringcheck.convert.model import Model, Operator, Options, Quantization, Tensor

_OPTIONS_TABLES = {
    "ADD": "AddOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "MUL": "MulOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPLIT": "SplitOptions",
    "SPLIT_V": "SplitVOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "UNPACK": "UnpackOptions",
}


class Network:
    """Each operator's method returns its output's tensor index. Values come from the seed."""

    def __init__(self, seed=0, dtype="int8"):
        self.dtype = dtype
        self.random = np.random.default_rng(seed)
        self.tensors = []
        self.operators = []
        self.inputs = []

    def input(self, shape, scale=None, zero_point=None):
        self.inputs.append(self.activation(shape, scale, zero_point))
        return self.inputs[-1]

    def activation(self, shape, scale=None, zero_point=None):
        if scale is None:
            scale = self.random.uniform(0.01, 0.1) / (1 if self.dtype == "int8" else 256)
        if zero_point is None:
            zero_point = self.random.integers(-100, 60) if self.dtype == "int8" else 0
        return self._add(shape, self.dtype, _quantization([scale], zero_point))

    def constant(self, values, scales=None, axis=0):
        quantization = None if scales is None else _quantization(scales, 0, axis)
        return self._add(values.shape, values.dtype.name, quantization, values.tobytes())

    def operator(self, name, inputs, output, options=None):
        self.operators.append(Operator(name, tuple(inputs), (output,), options))
        return output

    def convolution(self, source, channels, kernel=(3, 3), per_channel=True, bias=True, **options):
        options = Options(**options)
        output = self.activation(self._window_shape(source, kernel, channels, options))
        shape = (channels, *kernel, self.tensors[source].shape[3])
        constants = self._weights(source, output, shape, 0, per_channel, bias)
        return self.operator("CONV_2D", (source, *constants), output, options)

    def depthwise(self, source, kernel=(3, 3), per_channel=True, bias=True, **options):
        options = Options(**options)
        channels = self.tensors[source].shape[3] * options.depth_multiplier
        output = self.activation(self._window_shape(source, kernel, channels, options))
        constants = self._weights(source, output, (1, *kernel, channels), 3, per_channel, bias)
        return self.operator("DEPTHWISE_CONV_2D", (source, *constants), output, options)

    def average_pool(self, source, **options):
        return self._pool("AVERAGE_POOL_2D", source, options)

    def max_pool(self, source, **options):
        return self._pool("MAX_POOL_2D", source, options)

    def _pool(self, name, source, options):
        options = Options(**options)
        shape = self._window_shape(source, options.window, self.tensors[source].shape[3], options)
        return self.operator(name, (source,), self._like(source, shape), options)

    def fully_connected(self, source, channels, per_channel=False, bias=True, **options):
        *leading, depth = self.tensors[source].shape
        output = self.activation((*leading, channels))
        constants = self._weights(source, output, (channels, depth), 0, per_channel, bias)
        options = Options(keep_num_dims=len(leading) != 1, **options)
        return self.operator("FULLY_CONNECTED", (source, *constants), output, options)

    def add(self, first, second, **options):
        shape = np.broadcast_shapes(self.tensors[first].shape, self.tensors[second].shape)
        return self.operator("ADD", (first, second), self.activation(shape), Options(**options))

    def mean(self, source, axes, keep_axes=False, rescale=True):
        shape = np.zeros(self.tensors[source].shape).sum(tuple(axes), keepdims=keep_axes).shape
        output = self.activation(shape) if rescale else self._like(source, shape)
        inputs = (source, self.constant(np.array(axes, np.int32)))
        return self.operator("MEAN", inputs, output, Options(keep_dims=keep_axes))

    def pad(self, source, amounts):
        amounts = np.array(amounts, np.int32)
        output = self._like(source, self.tensors[source].shape + amounts.sum(axis=1))
        return self.operator("PAD", (source, self.constant(amounts)), output)

    def concatenate(self, sources, axis):
        shape = list(self.tensors[sources[0]].shape)
        shape[axis] = sum(self.tensors[source].shape[axis] for source in sources)
        output = self._like(sources[0], shape)
        return self.operator("CONCATENATION", sources, output, Options(axis=axis))

    def relu(self, source, name="RELU"):
        return self.operator(name, (source,), self.activation(self.tensors[source].shape))

    def reshape(self, source, shape):
        sizes = self.constant(np.array(shape, np.int32))
        return self.operator("RESHAPE", (source, sizes), self._like(source, shape))

    def rearrange(self, name, source, parameters, shapes, options=None):
        """An operator that only moves elements, with an output of each shape. Returns them all."""
        inputs = [source, *(self.constant(np.array(each, np.int32)) for each in parameters)]
        outputs = tuple(self._like(source, shape) for shape in shapes)
        ordered = inputs[::-1] if name == "SPLIT" else inputs
        self.operators.append(Operator(name, tuple(ordered), outputs, options))
        return outputs

    def softmax(self, source, beta=1.0):
        output = self.activation(self.tensors[source].shape, 1 / 256, -128)
        return self.operator("SOFTMAX", (source,), output, Options(beta=float(np.float32(beta))))

    def model(self, *outputs):
        outputs = outputs or self.operators[-1].outputs
        return Model(
            "model", tuple(self.tensors), tuple(self.operators), tuple(self.inputs), outputs
        )

    def random_inputs(self):
        return [self.random_values(self.tensors[index].shape) for index in self.inputs]

    def random_values(self, shape):
        limits = np.iinfo(self.dtype)
        return self.random.integers(limits.min, limits.max + 1, shape, self.dtype)

    def random_bytes(self, shape):
        return self.random.integers(-128, 128, shape, np.int8)

    def change_tensor(self, index, **changes):
        self.tensors[index] = dataclasses.replace(self.tensors[index], **changes)

    def change_operator(self, index, **changes):
        self.operators[index] = dataclasses.replace(self.operators[index], **changes)

    def change_options(self, index, **changes):
        options = dataclasses.replace(self.operators[index].options, **changes)
        self.change_operator(index, options=options)

    def _add(self, shape, dtype, quantization, data=None):
        name = f"t{len(self.tensors)}"
        self.tensors.append(Tensor(name, tuple(map(int, shape)), dtype, quantization, data))
        return len(self.tensors) - 1

    def _like(self, source, shape):
        return self._add(shape, self.dtype, self.tensors[source].quantization)

    def _window_shape(self, source, kernel, channels, options):
        batch, *sizes, _ = self.tensors[source].shape
        counts = [
            len(range(0, size - (options.padding == "VALID") * (taps - 1) * dilation, stride))
            for size, taps, stride, dilation in zip(
                sizes, kernel, options.stride, options.dilation, strict=True
            )
        ]
        return (batch, *counts, channels)

    def _weights(self, source, output, shape, axis, per_channel, bias):
        """Scaled so that most results fall inside int8, where a wrong one shows."""
        values = np.maximum(self.random_bytes(shape), -127)
        channels = shape[axis]
        source_scale, output_scale = (
            self.tensors[index].quantization.scales[0] for index in (source, output)
        )
        typical = output_scale / source_scale / 150 / np.sqrt(values.size / channels)
        scales = typical * self.random.uniform(0.3, 1.5, channels if per_channel else 1)
        weights = self.constant(values, scales, axis)
        if not bias:
            return (weights,)
        biases = self.random.integers(-5000, 5000, channels, np.int32)
        if self.dtype == "int16":
            biases = (biases * 256).astype(np.int32 if bias == "int32" else np.int64)
        return weights, self.constant(biases, scales * source_scale)


def _quantization(scales, zero_point, axis=0):
    scales = tuple(np.array(scales, np.float32).tolist())
    return Quantization(scales, (int(zero_point),) * len(scales), axis)


def tflite_schema():
    return pytest.importorskip("ai_edge_litert.schema_py_generated")


def to_tflite(model, edit=None):
    """The file's bytes. `edit` may change the schema's `ModelT` before it is packed."""
    schema = tflite_schema()
    import flatbuffers

    names = sorted({operator.name for operator in model.operators})
    root = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[])
    for name in names:
        kind, _, custom = name.partition(":")
        number = getattr(schema.BuiltinOperator, kind)
        root.operatorCodes.append(
            schema.OperatorCodeT(
                builtinCode=number,
                deprecatedBuiltinCode=min(number, 127),
                customCode=custom or None,
            )
        )
    graph = schema.SubGraphT(
        inputs=list(model.inputs),
        outputs=list(model.outputs),
        tensors=[_tensor(schema, tensor, root.buffers) for tensor in model.tensors],
        operators=[_operator(schema, operator, names) for operator in model.operators],
    )
    root.subgraphs = [graph]
    if edit:
        edit(root)
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _tensor(schema, tensor, buffers):
    table = schema.TensorT(
        name=tensor.name,
        shape=list(tensor.shape),
        type=getattr(schema.TensorType, tensor.dtype.upper()),
    )
    if tensor.data is not None:
        table.buffer = len(buffers)
        buffers.append(schema.BufferT(data=np.frombuffer(tensor.data, np.uint8)))
    if tensor.quantization:
        table.quantization = schema.QuantizationParametersT(
            scale=np.array(tensor.quantization.scales, np.float32),
            zeroPoint=np.array(tensor.quantization.zero_points, np.int64),
            quantizedDimension=tensor.quantization.axis,
        )
    return table


def _operator(schema, operator, names):
    table = schema.OperatorT(
        opcodeIndex=names.index(operator.name),
        inputs=[-1 if index is None else index for index in operator.inputs],
        outputs=list(operator.outputs),
    )
    if options := operator.options:
        kind = _OPTIONS_TABLES[operator.name]
        table.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        # Packing ignores the attributes that this kind of table lacks.
        packed = table.builtinOptions = getattr(schema, kind + "T")()
        packed.fusedActivationFunction = getattr(schema.ActivationFunctionType, options.activation)
        packed.padding = getattr(schema.Padding, options.padding)
        packed.strideH, packed.strideW = options.stride
        packed.dilationHFactor, packed.dilationWFactor = options.dilation
        packed.filterHeight, packed.filterWidth = options.window
        packed.depthMultiplier = options.depth_multiplier
        packed.beta = options.beta
        packed.axis = options.axis
        packed.keepDims, packed.keepNumDims = options.keep_dims, options.keep_num_dims
        packed.alpha = options.alpha
        packed.alignCorners = options.align_corners
        packed.halfPixelCenters = options.half_pixel_centers
        packed.beginMask, packed.endMask = options.begin_mask, options.end_mask
        packed.shrinkAxisMask, packed.offset = options.shrink_axis_mask, options.offset
        packed.ellipsisMask, packed.newAxisMask = options.ellipsis_mask, options.new_axis_mask
        packed.num = packed.numSplits = len(operator.outputs)
        formats = schema.FullyConnectedOptionsWeightsFormat
        packed.weightsFormat = getattr(formats, options.weights_format)
    return table


def run_tflite_micro(model, inputs):
    """The model's outputs, by TFLite Micro."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter = runtime.Interpreter.from_bytes(to_tflite(model), arena_size=4 << 20)
    for position, array in enumerate(inputs):
        interpreter.set_input(array, position)
    interpreter.invoke()
    return [interpreter.get_output(position) for position in range(len(model.outputs))]


def run_litert(model, inputs):
    """The model's outputs, by LiteRT's reference kernels."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(
        model_content=to_tflite(model),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    for index, array in zip(model.inputs, inputs, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in model.outputs]
