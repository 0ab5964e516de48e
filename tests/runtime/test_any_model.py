"""Each kind of model that LiteRT runs, source and converted, against LiteRT running it whole."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringcheck import open_session
from ringcheck.convert.artifact.conversion import Conversion, ProfileChoice
from support.litert_models import ModelFile, litert_interpreter, run_litert

pytestmark = pytest.mark.filterwarnings("ignore:.*run on the CPU")

IMAGE = (1, 4, 4, 2)
CASES = []


def case(partitions, kernels="BUILTIN_REF", is_quick=False):
    """A case builds a model, and returns the inputs of each frame, or None for random images."""

    def register(build):
        marks = () if is_quick else pytest.mark.campaign
        CASES.append(pytest.param(build, partitions, kernels, id=build.__name__, marks=marks))
        return build

    return register


def features(graph):
    return graph.convolution(graph.input("int8", IMAGE, 0.05), 2, 2, IMAGE)


def floats(graph, source):
    return graph.operator("DEQUANTIZE", [source], graph.tensor("float32"))


@case("npu cpu npu", is_quick=True)
def no_stored_shapes(file, main):
    first = main.convolution(main.input("int8", IMAGE, 0.05), 2, 3, kernel=3)
    operands = first, main.constant([1, 0, 1])
    rows = main.operator("GATHER", operands, main.tensor("int8", (), 0.05), "Gather", axis=1)
    main.output(main.convolution(rows, 3, 2))


@case("npu cpu npu cpu", is_quick=True)
def sizes_that_depend_on_values(file, main):
    """The stored shapes say one row. The rows pass an NPU partition on their way to the output."""
    first = features(main)
    values = floats(main, first)
    chosen = main.operator("GREATER", [values, main.constant(0, "float32")], main.tensor("bool"))
    places = main.operator("WHERE", [chosen], main.tensor("int64", (1, 4)))
    second = main.convolution(first, 2, 2)
    rows = main.operator("GATHER_ND", [second, places], main.tensor("int8", (1,), 0.05))
    main.output(places, main.operator("RELU", [rows], main.tensor("int8", (1,), 0.05)))


@case("cpu")
def an_output_that_is_sometimes_empty(file, main):
    main.output(main.operator("WHERE", [main.input("bool", (3,))], main.tensor("int64")))
    return [[np.array(bits, bool)] for bits in ([0, 0, 0], [1, 0, 1], [0, 0, 0])]


@case("npu cpu")
def a_shape_that_is_an_input(file, main):
    operands = features(main), main.input("int32", (2,))
    flat = main.operator("RESHAPE", operands, main.tensor("int8", (1, 32), 0.05))
    main.output(main.operator("RELU", [flat], main.tensor("int8", (1, 32), 0.05)), flat)
    image = file.random.integers(-128, 128, IMAGE, np.int8)
    return [[image, np.array(shape, np.int32)] for shape in ((4, 8), (16, -1))]


def loop(file, main, source, step):
    """Three rounds of `step`, on int8."""
    condition, body = file.subgraph(), file.subgraph()
    count, _ = condition.input("int32"), condition.input("int8", IMAGE, 0.05)
    operands = count, condition.constant(3)
    condition.output(condition.operator("LESS", operands, condition.tensor("bool")))
    count, value = body.input("int32"), body.input("int8", IMAGE, 0.05)
    following = body.operator("ADD", [count, body.constant(1)], body.tensor("int32"), "Add")
    body.output(following, step(body, value))
    results = main.tensor("int32"), main.tensor("int8", IMAGE, 0.05)
    indices = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    return main.operator("WHILE", [main.constant(0), source], results, "While", **indices)[1]


@case("npu cpu npu", is_quick=True)
def a_loop(file, main):
    result = loop(file, main, features(main), lambda body, x: body.convolution(x, 2, 2, IMAGE))
    main.output(main.convolution(result, 2, 2))


@case("npu cpu")
def a_loop_that_grows(file, main):
    def doubled(body, x):
        result = body.tensor("int8", IMAGE, 0.05)
        return body.operator("CONCATENATION", [x, x], result, "Concatenation", axis=1)

    main.output(main.convolution(loop(file, main, features(main), doubled), 2, 2, IMAGE))


@case("npu cpu")
def branches_of_two_shapes(file, main):
    source, choice, branches = features(main), main.input("bool", (1,)), {}
    for name, kernel in (("thenSubgraphIndex", 1), ("elseSubgraphIndex", 3)):
        branch = file.subgraph()
        branch.output(branch.convolution(branch.input("int8", IMAGE, 0.05), 2, 2, kernel=kernel))
        branches[name] = branch.index
    result = main.operator(
        "IF", [choice, source], main.tensor("int8", IMAGE, 0.05), "If", **branches
    )
    main.output(main.convolution(result, 2, 2, IMAGE))
    image = file.random.integers(-128, 128, IMAGE, np.int8)
    return [[image, np.array([each])] for each in (True, False)]


@case("cpu")
def other_types(file, main):
    types = ("float32", "float16", "float64", "int16", "int64", "uint32", "bool", "complex64")
    for dtype in types:
        main.output(main.operator("CAST", [main.input(dtype, (3,))], main.tensor("float32")))
    main.output(main.operator("CAST", [main.table.inputs[0]], main.tensor("complex64")))
    return [[np.array([0, 1, 7], dtype) for dtype in types]]


@case("npu cpu")
def scalars(file, main):
    operands = main.input("int8", (), 0.05), main.input("int8", (), 0.1, 3)
    total = main.operator("ADD", operands, main.tensor("int8", (), 0.2), "Add")
    main.output(total, floats(main, total))
    return [[np.array(100, np.int8), np.array(-7, np.int8)]]


@case("cpu npu")
def empty_tensors(file, main):
    image, nothing = main.input("int8", IMAGE, 0.05), main.input("int8", (1, 0, 4, 2), 0.05)
    less = main.operator("RELU", [nothing], main.tensor("int8", (), 0.05))
    joined = main.tensor("int8", (), 0.05)
    main.operator("CONCATENATION", [less, image], joined, "Concatenation", axis=1)
    main.output(less, main.convolution(joined, 2, 2))
    return [[file.random.integers(-128, 128, IMAGE, np.int8), np.empty((1, 0, 4, 2), np.int8)]]


@case("npu cpu", is_quick=True)
def strings(file, main):
    first, words = features(main), main.input("string", (2,))
    best = main.tensor("int32")
    main.operator("ARG_MAX", [first, main.constant(3)], best, "ArgMax", outputType=2)
    main.output(main.operator("GATHER", [words, best], main.tensor("string"), "Gather"))
    image = file.random.integers(-128, 128, IMAGE, np.int8)
    return [[image, np.array(pair, object)] for pair in ([b"", b"a\n\xff\0"], [b"cat", b"dog"])]


@case("cpu npu")
def a_hash_table(file, main):
    """It is filled by the first operator, so the convolution before its use stays on the CPU."""
    kinds = file.schema.TensorType

    def table(graph):
        fields = {"tableId": 1, "keyDtype": kinds.STRING, "valueDtype": kinds.INT64}
        return graph.operator(
            "HASHTABLE", [], graph.tensor("resource", (1,)), "Hashtable", **fields
        )

    setup = file.subgraph()
    pairs = setup.constant([b"cat", b"dog"], "string"), setup.constant([4, 5], "int64")
    setup.operator("HASHTABLE_IMPORT", [table(setup), *pairs])
    main.operator("CALL_ONCE", [], (), "CallOnce", initSubgraphIndex=setup.index)
    first = features(main)
    operands = table(main), main.input("string", (2,)), main.constant([-1], "int64")
    found = main.operator("HASHTABLE_FIND", operands, main.tensor("int64"))
    main.output(found, main.convolution(first, 2, 2))
    image = file.random.integers(-128, 128, IMAGE, np.int8)
    return [[image, np.array(pair, object)] for pair in ([b"dog", b"ox"], [b"cat", b"dog"])]


@case("cpu npu")
def a_type_that_numpy_lacks(file, main):
    image = main.input("int8", IMAGE, 0.05)
    short = main.operator("CAST", [floats(main, image)], main.tensor("bfloat16"))
    first = main.convolution(image, 2, 2)
    main.output(
        main.operator("CAST", [short], main.tensor("float32")), main.convolution(first, 2, 2)
    )


def variable(graph):
    return graph.operator("VAR_HANDLE", [], graph.tensor("resource"), "VarHandle", sharedName="v")


def initialise(file, main, *value):
    setup = file.subgraph()
    setup.operator("ASSIGN_VARIABLE", [variable(setup), setup.constant(*value)])
    main.operator("CALL_ONCE", [], (), "CallOnce", initSubgraphIndex=setup.index)


@case("cpu npu cpu")
def a_scalar_variable(file, main):
    initialise(file, main, 5, "int8", 0.05)
    handle = variable(main)
    old = main.operator("READ_VARIABLE", [handle], main.tensor("int8", (), 0.05))
    main.output(main.operator("ADD", [old, features(main)], main.tensor("int8", (), 0.1), "Add"))
    new = main.operator("ADD", [old, old], main.tensor("int8", (), 0.05), "Add")
    main.operator("ASSIGN_VARIABLE", [handle, new])


@case("cpu npu cpu")
def a_variable_that_grows(file, main):
    initialise(file, main, np.ones(IMAGE), "int8", 0.05)
    handle = variable(main)
    old = main.operator("READ_VARIABLE", [handle], main.tensor("int8", (), 0.05))
    new = main.tensor("int8", IMAGE, 0.05)
    main.operator("CONCATENATION", [old, features(main)], new, "Concatenation")
    main.operator("ASSIGN_VARIABLE", [handle, new])
    main.output(new)


def shape_of(graph, tensor):
    return graph.operator("SHAPE", [tensor], graph.tensor("int32"), "Shape", outType=2)


@case("npu cpu", is_quick=True)
def a_variable_whose_values_are_stored_with_no_shape(file, main):
    source = main.convolution(main.input("int8", IMAGE, 0.05), 2, 2)
    main.operator("ASSIGN_VARIABLE", [handle := variable(main), source])
    read = main.operator("READ_VARIABLE", [handle], main.tensor("int8", (), 0.05))
    main.output(shape_of(main, read))


@case("cpu")
def a_variable_that_another_subgraph_computes(file, main):
    setup = file.subgraph()
    value = setup.operator("NEG", [setup.constant([1, 2, 3])], setup.tensor("int32"))
    setup.operator("ASSIGN_VARIABLE", [variable(setup), value])
    main.operator("CALL_ONCE", [], (), "CallOnce", initSubgraphIndex=setup.index)
    read = main.operator("READ_VARIABLE", [variable(main)], main.tensor("int32"))
    main.output(shape_of(main, read))
    return [[], []]


@case("npu", is_quick=True)
def stored_shapes_with_the_right_elements_and_the_wrong_axes(file, main):
    source, weights = main.input("int8", IMAGE, 0.05), main.constant([[1, 0]], "int8", 1.0)
    for keeps, of_mean, of_product in (
        (False, (1, 1, 1, 2), (1, 4, 4, 1)),
        (True, (1, 2), (16, 1)),
    ):
        mean, product = (main.tensor("int8", shape, 0.05) for shape in (of_mean, of_product))
        main.operator("MEAN", [source, main.constant([1, 2])], mean, "Reducer", keepDims=keeps)
        operands = source, weights, -1
        main.operator("FULLY_CONNECTED", operands, product, "FullyConnected", keepNumDims=keeps)
        main.output(mean, product)


@case("npu")
def sparse_weights(file, main):
    """Two of the four are not zero. DENSIFY is folded."""
    schema = file.schema

    def indices(*values):
        return schema.SparseIndexVector.Int32Vector, schema.Int32VectorT(list(values))

    axes = [schema.DimensionMetadataT(denseSize=size) for size in (2, 1, 1)]
    last = schema.DimensionMetadataT(1, 0, *indices(0, 1, 2), *indices(1, 0))
    sparsity = schema.SparsityParametersT([0, 1, 2, 3], None, [*axes, last])
    shape, values = (2, 1, 1, 2), file.buffer(bytes([100, 156]))
    stored = main.tensor("int8", shape, 0.002, buffer=values, sparsity=sparsity)
    weights = main.operator("DENSIFY", [stored], main.tensor("int8", shape, 0.002))
    main.output(main.convolution(main.input("int8", IMAGE, 0.05), 2, 2, weights=weights))


@case("cpu")
def options_that_only_litert_accepts(file, main):
    """It takes the depth multiplier from the weights."""
    weights = main.constant([[[[9, -9, 50, -50]]]], "int8", 0.002)
    operands = main.input("int8", IMAGE, 0.05), weights, main.constant([0] * 4, "int32", 0.0001)
    result = main.tensor("int8", (1, 4, 4, 4), 0.05)
    options = {"strideW": 1, "strideH": 1, "depthMultiplier": 1}
    main.output(main.operator("DEPTHWISE_CONV_2D", operands, result, "DepthwiseConv2D", **options))


@case("npu")
def weights_of_half_a_byte(file, main):
    weights = main.tensor("int4", (2, 1, 1, 2), 0.002, buffer=file.buffer(b"\x7f\x39"))
    main.output(main.convolution(main.input("int8", IMAGE, 0.05), 2, 2, weights=weights))


@case("cpu")
def a_custom_operator_with_its_options_after_the_flatbuffer(file, main):
    from flatbuffers import flexbuffers

    options = flexbuffers.Dumps({"window_size": 8, "stride": 4, "magnitude_squared": True})
    sound = main.input("float32", (32, 1))
    main.output(main.operator("AudioSpectrogram", [sound], main.tensor("float32")))
    table = main.table.operators[0]
    table.largeCustomOptionsOffset, table.largeCustomOptionsSize = 2048, len(options)
    flatbuffer = file.pack()
    file.pack = lambda: flatbuffer.ljust(2048, b"\0") + options
    return [[file.random.random((32, 1), np.float32)]]


@case("cpu", kernels="BUILTIN")
def a_custom_operator_of_the_default_delegate(file, main):
    weights = main.constant(file.random.random((1, 2, 2, 2)), "float32")
    operands = main.input("float32", IMAGE), weights, main.constant([1], "float32")
    result, options = main.tensor("float32", (1, 8, 8, 1)), struct.pack("<3i", 1, 2, 2)
    main.output(main.operator("Convolution2DTransposeBias", operands, result, custom=options))
    return [[file.random.random(IMAGE, np.float32)]]


@case("npu cpu")
def outputs_that_nothing_computes(file, main):
    first = features(main)
    shape = main.operator("SHAPE", [first], main.tensor("int64"), "Shape", outType=4)
    main.output(first, main.constant([1.5], "float32"), shape, main.table.inputs[0], first)


@case("cpu")
def no_operators(file, main):
    main.output(main.input("int8", IMAGE, 0.05))


@case("cpu")
def no_inputs_and_no_folding_of_chance(file, main):
    shape = main.operator(
        "SHAPE", [main.constant([0] * 9)], main.tensor("int32"), "Shape", outType=2
    )
    main.output(
        main.operator("RANDOM_UNIFORM", [shape], main.tensor("float32"), "Random", seed=1, seed2=2)
    )
    return [[], []]


@pytest.mark.parametrize(("build", "partitions", "kernels"), CASES)
def test_it_equals_litert(device, tmp_path, build, partitions, kernels):
    file = ModelFile()
    frames = build(file, file.main) or file.random.integers(-128, 128, (3, 1, *IMAGE), np.int8)
    interpreter = litert_interpreter(data := file.pack(), kernels)
    expected = [run_litert(interpreter, frame) for frame in frames]
    converted = Conversion(data, "m", ProfileChoice.on_platform(None, None)).artifact()
    for content, layers in ((data, True), (converted, False)):
        (tmp_path / "m.tflite").write_bytes(content)
        with open_session(device, tmp_path / "m.tflite", layers=layers) as session:
            assert session.describe()["partitions"] == partitions.split()
            for frame, arrays in zip(frames, expected, strict=True):
                for found, array in zip(session.run(*frame).outputs, arrays, strict=True):
                    assert_array_equal(found, array, strict=True)
