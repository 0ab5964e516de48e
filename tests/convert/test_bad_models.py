"""Whatever a file holds, reading and lowering it gives a program or an InputError."""

import contextlib
import dataclasses
import json
import math
import struct
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringcheck.convert import ddr_layout, lowering, reader
from ringcheck.convert.lowering import lower_model
from ringcheck.convert.model import Quantization
from ringcheck.convert.profile import load_profile
from ringcheck.convert.reader import parse_model, read_model
from ringcheck_protocol.errors import InputError
from support.tflite_builder import Network, tflite_schema, to_tflite

PROFILE = load_profile()
CONVOLUTION, DEPTHWISE, POOL, RESHAPE, DENSE, SOFTMAX = range(6)
IMAGE, CONVOLVED, FILTERS, BIAS = range(4)
POOLED, NEW_SHAPE, FLAT, SCORES, MATRIX, PROBABILITIES = 7, 8, 9, 10, 11, 13

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def chain():
    network = Network()
    tensor = network.depthwise(network.convolution(network.input((1, 6, 6, 2)), 3))
    tensor = network.average_pool(tensor, window=(2, 2), stride=(2, 2))
    network.softmax(network.fully_connected(network.reshape(tensor, (1, 27)), 4))
    return network


@pytest.fixture(scope="module")
def good_file():
    return to_tflite(chain().model())


def refusal_of(data):
    with pytest.raises(InputError) as refusal:
        lower_model(parse_model(data, "m.tflite"), PROFILE)
    assert refusal.value.message.startswith("m.tflite: ")
    return str(refusal.value)


def test_a_file_reads_back_as_it_was_written(good_file, tmp_path):
    path = tmp_path / "my model.TFLITE"
    path.write_bytes(good_file)
    assert read_model(path) == dataclasses.replace(chain().model(), source=str(path))


def test_without_the_extra_the_refusal_says_how_to_install_it(good_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert "pip install 'ai-edge-litert>=" in refusal_of(good_file)


def test_files_that_are_no_models(tmp_path):
    assert "is empty" in refusal_of(b"")
    assert "is not a TFLite model" in refusal_of(b"\x7fELF" + bytes(60))
    with pytest.raises(InputError, match="cannot read"):
        read_model(tmp_path / "absent.tflite")


def scaled(*scales, zero_point=0, axis=0):
    return {"quantization": Quantization(scales, (zero_point,) * len(scales), axis)}


@pytest.mark.parametrize(
    ("tensor", "changes", "expected"),
    [
        (IMAGE, {"dtype": "float32"}, "0 (CONV_2D): input (tensor 0) is float32; expected int8"),
        (IMAGE, {"shape": (1, -1, 6, 2)}, "input 0 (tensor 0) has the shape [1, -1, 6, 2]"),
        (IMAGE, {"shape": (1, 0, 6, 2)}, "is empty"),
        (IMAGE, {"shape": (6, 6, 2)}, "expected 4 dimensions"),
        (IMAGE, {"shape": (1,) * 17}, "0 (CONV_2D): tensor 0: has 17 dimensions"),
        (IMAGE, {"shape": (1, 6, 6, 4)}, "grouped convolution"),
        (IMAGE, {"data": bytes(72)}, "is a constant, and an input"),
        (IMAGE, {"quantization": None}, "has no quantization"),
        (IMAGE, {"quantization": Quantization((1.0,), ())}, "1 scales but 0 zero points"),
        (IMAGE, scaled(math.nan), "0 (CONV_2D): input (tensor 0) has the scale nan"),
        (IMAGE, scaled(math.inf), "has the scale inf"),
        (IMAGE, scaled(0.0), "has the scale 0"),
        (IMAGE, scaled(-1.0), "has the scale -1"),
        (IMAGE, scaled(1.0, 1.0), "has 2 scales; expected 1"),
        (IMAGE, scaled(1.0, zero_point=128), "zero point 128"),
        (IMAGE, scaled(1e30), "must be below 2^30"),
        (CONVOLVED, {"shape": (1, 6, 5, 3)}, "shape [1, 6, 5, 3]; expected [1, 6, 6, 3]"),
        (FILTERS, {"data": None}, "reads tensor 2 before it has a value"),
        (FILTERS, {"data": bytes(53)}, "holds 53 bytes, but its shape [3, 3, 3, 2] needs 54"),
        (FILTERS, {"shape": (2**31 - 1,) * 4}, "holds 54 bytes"),
        (FILTERS, scaled(1.0, 1.0), "has 2 scales on axis 0; expected 1, or 3 on axis 0"),
        (FILTERS, scaled(1.0, 1.0, 1.0, axis=1), "on axis 1"),
        (FILTERS, scaled(1.0, zero_point=1), "zero point that is not 0"),
        (BIAS, {"dtype": "int64"}, "bias (tensor 3) is int64; expected int32"),
        (BIAS, {"shape": (2,), "data": bytes(8)}, "has 2 elements; expected 3"),
        (FLAT, {"shape": (1, 28)}, "3 (RESHAPE): cannot reshape [1, 3, 3, 3] to [1, 28]"),
        (MATRIX, {"shape": (9, 12)}, "does not divide into rows of 12"),
        (SCORES, {"shape": (4, 1)}, "4 (FULLY_CONNECTED): output has shape [4, 1]"),
        (PROBABILITIES, scaled(0.5), "5 (SOFTMAX): output has scale 0.5"),
    ],
)
def test_bad_tensors(tensor, changes, expected):
    network = chain()
    network.change_tensor(tensor, **changes)
    assert expected in refusal_of(to_tflite(network.model()))


@pytest.mark.parametrize(
    ("operator", "changes", "expected"),
    [
        (CONVOLUTION, {"stride": (0, 1)}, "0 (CONV_2D): the stride is [0, 1]"),
        (CONVOLUTION, {"dilation": (1, -2)}, "the dilation is [1, -2]"),
        (CONVOLUTION, {"dilation": (1, 256)}, "0 (CONV_2D): the dilation is [1, 256]; the limit"),
        (CONVOLUTION, {"padding": "VALID", "dilation": (3, 1)}, "spans 7, but the input only 6"),
        (CONVOLUTION, {"activation": "TANH"}, "activation TANH is not supported"),
        (DEPTHWISE, {"depth_multiplier": 2}, "for a depth multiplier of 2"),
        (POOL, {"window": (0, 2)}, "2 (AVERAGE_POOL_2D): the window is [0, 2]"),
        (POOL, {"window": (2**31 - 1, 2)}, "the limit is 255 on each axis"),
        (DENSE, {"weights_format": "SHUFFLED4x16INT8"}, "format SHUFFLED4x16INT8"),
        (SOFTMAX, {"beta": 0.0}, "5 (SOFTMAX): beta x input scale is 0"),
        (SOFTMAX, {"beta": math.nan}, "beta x input scale is nan"),
    ],
)
def test_bad_options(operator, changes, expected):
    network = chain()
    network.change_options(operator, **changes)
    assert expected in refusal_of(to_tflite(network.model()))


def graph(root):
    return root.subgraphs[0]


def convolution(root):
    return graph(root).operators[CONVOLUTION]


def filters(root):
    return graph(root).tensors[FILTERS]


@pytest.mark.parametrize(
    ("table", "field", "value", "expected"),
    [
        (lambda root: root, "version", 4, "schema version 4"),
        (lambda root: root, "subgraphs", [], "has no subgraph"),
        (graph, "operators", [], "nothing computes output 0 (tensor 13)"),
        (graph, "outputs", [], "has no outputs"),
        (graph, "outputs", [-1], "refers to tensor -1"),
        (graph, "outputs", [BIAS], "has an output that no operator computes"),
        (graph, "inputs", [0, 0], "twice among its inputs"),
        (graph, "inputs", [], "0 (CONV_2D): reads tensor 0 before it has a value"),
        (graph, "inputs", [IMAGE, POOLED], "2 (AVERAGE_POOL_2D): writes tensor 7"),
        (convolution, "opcodeIndex", 6, "operator 0: refers to operator code 6"),
        (convolution, "inputs", [0, 14], "0 (CONV_2D): refers to tensor 14, but the model has 14"),
        (convolution, "inputs", [0, -2], "refers to tensor -2"),
        (convolution, "inputs", [0, -1], "0 (CONV_2D): has no weights"),
        (convolution, "inputs", [0, 2, 3, 3], "has 4 inputs"),
        (convolution, "outputs", [], "0 (CONV_2D): has 0 outputs"),
        (convolution, "builtinOptionsType", 9, "0 (CONV_2D): has no options"),
        (
            lambda root: convolution(root).builtinOptions,
            "padding",
            7,
            "padding UNKNOWN_7 is neither",
        ),
        (lambda root: root.operatorCodes[1], "builtinCode", 9999, "0 (UNKNOWN_9999): is not supp"),
        (filters, "buffer", 99, "0 (CONV_2D): tensor 2: refers to buffer 99"),
        (filters, "type", 99, "is unknown_99; expected int8"),
        (filters, "isVariable", True, "is variable"),
        (filters, "externalBuffer", 1, "is external"),
        (filters, "shapeSignature", [3, -1, 3, 2], "dynamic shape"),
    ],
)
def test_bad_structure(table, field, value, expected):
    data = to_tflite(chain().model(), lambda root: setattr(table(root), field, value))
    assert expected in refusal_of(data)


def test_harmless_variations_give_the_same_program(good_file):
    start, weights = 1 << 13, chain().tensors[FILTERS].data

    def vary(root):
        graph(root).tensors[IMAGE].shapeSignature = [-1, 6, 6, 2]
        graph(root).tensors[BIAS].quantization.quantizedDimension = 3
        graph(root).operators[DEPTHWISE].builtinOptions.depthMultiplier = 0
        graph(root).operators[RESHAPE].inputs.pop()
        for code in root.operatorCodes:
            code.builtinCode = 0
        root.buffers[filters(root).buffer] = tflite_schema().BufferT(None, start, len(weights))

    data = to_tflite(chain().model(), vary).ljust(start, b"\0") + weights
    assert lower_model(parse_model(data), PROFILE) == lower_model(parse_model(good_file), PROFILE)
    assert "truncated" in refusal_of(data[:-1])


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [(NEW_SHAPE, "3 (RESHAPE): has a dynamic shape"), (FILTERS, "(tensor 2) is not a constant")],
)
def test_inputs_that_should_be_constants(tensor, expected):
    network = chain()
    network.change_tensor(tensor, data=None)
    network.inputs.append(tensor)
    assert expected in refusal_of(to_tflite(network.model()))


def test_names_cannot_steer_a_terminal():
    network = chain()
    network.change_operator(POOL, name="CUSTOM:\x1b[2J", options=None)
    network.change_tensor(IMAGE, name="a\nb" + "c" * 5000)
    data = to_tflite(network.model())
    assert r"operator 2 (CUSTOM:\x1b[2J): is not supported" in refusal_of(data)
    assert parse_model(data).tensors[IMAGE].name == r"a\nb" + "c" * 1021


@pytest.mark.parametrize(
    ("shape", "add_layer", "expected"),
    [
        ((2**31 - 1,) * 4, lambda net, x: net.reshape(x, (2**31 - 1,) * 4), "limit is 67,108,864"),
        ((60 << 20, 1, 1, 1), lambda net, x: net.average_pool(x), "limit of 65,536 records"),
        ((40 << 20,), lambda net, x: net.relu(x), "bytes of tensors in DDR"),
        ((1, 64, 64, 64), lambda net, x: net.convolution(x, 1, (64, 64)), "bytes of tensor TCM"),
        ((1, 65536), lambda net, x: net.fully_connected(x, 1), "65,536 inputs to each output"),
        ((1, 65536), lambda net, x: net.mean(x, (1,)), "65,536 terms"),
        ((1, 1), lambda net, x: net.fully_connected(x, 262_145), "262,145 output channels"),
        ((1, 4096), lambda net, x: net.softmax(x), "4,096 classes"),
        ((), lambda net, x: net.softmax(x), "is a scalar"),
    ],
)
def test_layers_past_a_limit(shape, add_layer, expected):
    network = Network()
    add_layer(network, network.input(shape))
    assert expected in refusal_of(to_tflite(network.model()))


@pytest.mark.parametrize(
    ("module", "limit", "value", "expected"),
    [
        (reader, "MAX_OPERATORS", 5, "has 6 operators; the limit is 5"),
        (reader, "MAX_TENSORS", 13, "has 14 tensors; the limit is 13"),
        (reader, "MAX_TENSOR_USES", 10, "inputs and outputs in the model so far"),
        (reader, "MAX_QUANTIZATION_VALUES", 20, "scales and zero points in the model so far"),
        (lowering, "MAX_RECORDS", 6, "5 (SOFTMAX): passes the limit of 6 records"),
        (ddr_layout, "MAX_BUFFER_BYTES", 1024, "passes the limit of 1,024 bytes of constants"),
    ],
)
def test_models_past_a_limit(good_file, monkeypatch, module, limit, value, expected):
    monkeypatch.setattr(module, limit, value)
    assert expected in refusal_of(good_file)


def test_an_unused_input_cannot_ask_for_a_huge_arena():
    network = chain()
    network.input((2**31 - 1, 2**31 - 1))
    assert "(tensor 14) is 4,611,686,014,132,420,609 bytes" in refusal_of(
        to_tflite(network.model())
    )


def test_a_small_file_cannot_unfold_into_a_large_model():
    def share_bytes(root):
        for tensor in graph(root).tensors:
            tensor.buffer = len(root.buffers)
            root.buffers.append(tflite_schema().BufferT(None, 8, 1 << 20))

    assert "overlap" in refusal_of(to_tflite(chain().model(), share_bytes) + bytes(1 << 20))


def test_a_truncated_file_is_refused_unless_it_lost_only_padding(good_file):
    for length in range(0, len(good_file.rstrip(b"\0")), 7):
        refusal_of(good_file[:length])


WORDS = st.sampled_from([0, 1, 2, 4, 255, 256, 65536, 0x7F800000, 2**31 - 1, 2**31, 2**32 - 1])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.randoms(use_true_random=True),
    st.lists(WORDS | st.binary(min_size=1, max_size=2), min_size=1, max_size=3),
)
def test_corrupt_bytes_give_a_program_or_a_refusal(good_file, random, patches):
    data = bytearray(good_file)
    for patch in patches:
        patch = struct.pack("<I", patch) if isinstance(patch, int) else patch
        start = random.randrange(len(data) // len(patch)) * len(patch)
        data[start : start + len(patch)] = patch
    with contextlib.suppress(InputError):
        model = parse_model(bytes(data))
        json.dumps(model.describe(), allow_nan=False)
        program = lower_model(model, PROFILE)
        assert program.tensor_bytes <= PROFILE.tensor_bytes
        assert len(program.layers) == len(model.operators)
