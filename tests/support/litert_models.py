"""Builds TFLite files of any operators and subgraphs, and runs them whole in LiteRT."""

import numpy as np
import pytest

from support.tflite_builder import tflite_schema


class ModelFile:
    """`root` is the schema's table, for what the methods lack."""

    def __init__(self):
        self.schema = schema = tflite_schema()
        self.root = schema.ModelT(3, [], [], buffers=[schema.BufferT()], signatureDefs=[])
        self.random = np.random.default_rng(0)
        self.main = self.subgraph()

    def subgraph(self):
        self.root.subgraphs.append(self.schema.SubGraphT([], [], [], []))
        return Subgraph(self, len(self.root.subgraphs) - 1)

    def buffer(self, data):
        self.root.buffers.append(self.schema.BufferT(data=np.frombuffer(data, np.uint8)))
        return len(self.root.buffers) - 1

    def pack(self):
        import flatbuffers

        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class Subgraph:
    """Tensors are indices. One that is given no shape is stored with none, for LiteRT to find."""

    def __init__(self, file, index):
        self.file, self.index, self.schema = file, index, file.schema
        self.table = file.root.subgraphs[index]

    def tensor(self, dtype, shape=(), scale=None, zero_point=0, **fields):
        kind, name = getattr(self.schema.TensorType, dtype.upper()), f"t{len(self.table.tensors)}"
        table = self.schema.TensorT(list(shape), kind, name=name, **fields)
        if scale is not None:
            table.quantization = self.schema.QuantizationParametersT(
                scale=[scale], zeroPoint=[zero_point]
            )
        self.table.tensors.append(table)
        return len(self.table.tensors) - 1

    def input(self, *arguments, **fields):
        self.table.inputs.append(self.tensor(*arguments, **fields))
        return self.table.inputs[-1]

    def constant(self, values, dtype="int32", *quantization):
        if dtype == "string":
            ends = np.cumsum([4 * (len(values) + 2), *map(len, values)])
            data = np.array([len(values), *ends], "<i4").tobytes() + b"".join(values)
        else:
            data = np.array(values, dtype).tobytes()
        return self.tensor(dtype, np.shape(values), *quantization, buffer=self.file.buffer(data))

    def operator(self, name, inputs, outputs=(), options=None, custom=None, **fields):
        """It returns `outputs`. `options` names the schema's table, and `fields` fill it."""
        schema, codes = self.schema, self.file.root.operatorCodes
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        codes.append(schema.OperatorCodeT(min(number, 127), name, builtinCode=number))
        table = schema.OperatorT(len(codes) - 1, list(inputs), np.array(outputs, int, ndmin=1))
        table.outputs = table.outputs.tolist()
        if options:
            table.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            table.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        if custom:
            table.customOptions = np.frombuffer(custom, np.uint8)
        self.table.operators.append(table)
        return outputs

    def convolution(self, source, inputs, outputs, shape=(), kernel=1, weights=None):
        """int8, without padding. The source's scale is 0.05, as is the result's."""
        if weights is None:
            values = self.file.random.integers(-127, 128, (outputs, kernel, kernel, inputs))
            weights = self.constant(values, "int8", 0.002)
        bias = self.constant(self.file.random.integers(-999, 999, outputs), "int32", 0.0001)
        result = self.tensor("int8", shape, 0.05)
        window = {"padding": self.schema.Padding.VALID, "strideW": 1, "strideH": 1}
        return self.operator("CONV_2D", (source, weights, bias), result, "Conv2D", **window)

    def output(self, *tensors, signature=None):
        self.table.outputs += tensors
        if signature:
            inputs, outputs = (
                [self.schema.TensorMapT(f"{role}{n}", at) for n, at in enumerate(indices)]
                for role, indices in (("in", self.table.inputs), ("out", self.table.outputs))
            )
            definition = self.schema.SignatureDefT(inputs, outputs, signature, self.index)
            self.file.root.signatureDefs.append(definition)


def litert_interpreter(data, kernels="BUILTIN_REF", **options):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = litert.OpResolverType[kernels]
    return litert.Interpreter(model_content=data, experimental_op_resolver_type=resolver, **options)


def run_litert(interpreter, inputs):
    details = interpreter.get_input_details()
    for tensor, array in zip(details, inputs, strict=True):
        if tuple(tensor["shape"]) != array.shape:
            interpreter.resize_tensor_input(tensor["index"], array.shape)
    interpreter.allocate_tensors()
    for tensor, array in zip(details, inputs, strict=True):
        interpreter.set_tensor(tensor["index"], array)
    interpreter.invoke()
    return [
        interpreter.get_tensor(each["index"])
        if each["shape"].all()
        else np.empty(each["shape"], each["dtype"])
        for each in interpreter.get_output_details()
    ]


def run_micro_frames(data, frames):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter, results = runtime.Interpreter.from_bytes(data, arena_size=4 << 20), []
    for frame in frames:
        interpreter.set_input(frame, 0)
        interpreter.invoke()
        results.append([interpreter.get_output(0)])
    return results
