"""SUB, MUL, PRELU, QUANTIZE and the table look-ups must equal TFLite Micro."""

import numpy as np
import pytest

from ringcheck.convert.model import Options
from ringcheck.convert.operands import OperatorView
from ringcheck.convert.operators import LOWERINGS
from ringcheck.convert.reader import parse_model
from ringcheck.convert.routing import route
from support.random_layers import (
    ACTIVATIONS,
    PROFILE,
    SEEDS,
    draw,
    draw_shape,
    every_value,
    tightest_profile,
)
from support.tflite_builder import Network, run_tflite_micro, to_tflite

FUNCTIONS = ("LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU")
FIXED_OUTPUTS = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}
each_dtype = pytest.mark.parametrize("dtype", ["int8", "int16"])


def add_binary(network, name):
    """Either input may repeat along any axes, or be a constant."""
    shape = draw_shape(network, draw(network, 2, 4))
    first, second = ([size if draw(network, 0, 3) else 1 for size in shape] for _ in range(2))
    # A factor of about 1 keeps a product in the range of the fused activations.
    scale = network.random.uniform(0.5, 1) / np.iinfo(network.dtype).max if name == "MUL" else None
    inputs = [network.input(first), network.input(second[draw(network, 0, 4) % 3 * 2 :], scale)]
    if not draw(network, 0, 3):
        values = network.random_values(network.tensors[inputs[1]].shape)
        network.change_tensor(network.inputs.pop(), data=values.tobytes())
    shape = np.broadcast_shapes(*(network.tensors[each].shape for each in inputs))
    options = Options(activation=ACTIVATIONS[draw(network, 0, 3)])
    output = network.activation(shape)
    network.operator(name, inputs[:: draw(network, 0, 1) or -1], output, options)


def add_prelu(network, name):
    shape = draw_shape(network, draw(network, 2, 4))
    slopes = network.activation([size if draw(network, 0, 1) else 1 for size in shape[1:]], 0.007)
    values = network.random_bytes(network.tensors[slopes].shape)
    network.change_tensor(slopes, dtype="int8", data=values.tobytes())
    network.operator(name, (network.input(shape), slopes), network.activation(shape))


def add_unary(network, name, shape=None, scale=None, output_scale=None, alpha=None):
    source = network.input(shape or draw_shape(network, draw(network, 2, 4)), scale)
    quantization = FIXED_OUTPUTS.get(name, (output_scale, None))
    output = network.activation(network.tensors[source].shape, *quantization)
    alpha = float(np.float32(network.random.uniform(-0.5, 1.2) if alpha is None else alpha))
    network.operator(name, (source,), output, Options(alpha=alpha) if "LEAKY" in name else None)


LAYERS = {"SUB": add_binary, "MUL": add_binary, "PRELU": add_prelu, "QUANTIZE": add_unary}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in LAYERS for dtype in ("int8", "int16")]
    + [(name, "int8") for name in FUNCTIONS],
)
def test_random_shapes_whole_and_in_tiles(compare, name, dtype, seed):
    network = Network(seed, dtype)
    for _ in range(6):
        LAYERS.get(name, add_unary)(network, name)
    whole, expected = compare(network)
    values = np.concatenate([each.ravel() for each in expected])
    assert len(np.unique(values)) > 40, "saturated results would hide a wrong scale"
    room_bytes = max(each.nbytes for each in expected) * 2 // 3
    profile = tightest_profile(network, room_bytes).fit(compute_cores=seed % 4 + 1)
    tiled, _ = compare(network, profile=profile)
    assert tiled.layers[-1].end_record > whole.layers[-1].end_record


@each_dtype
def test_squeeze_and_excite_and_scalars_take_one_command_an_image(compare, dtype):
    network = Network(dtype=dtype)
    image, scalar = network.input((2, 5, 6, 20)), network.input(())
    gates = network.mean(image, (1, 2), keep_axes=True)
    for name in ("MUL", "SUB"):
        for inputs in ((image, gates), (gates, image), (scalar, image), (image, image)):
            network.operator(name, inputs, network.activation((2, 5, 6, 20)), Options())
    program, _ = compare(network, profile=PROFILE.fit(compute_cores=1))
    assert {layer.tiles for layer in program.layers} == {1}


@each_dtype
@pytest.mark.parametrize("name", ["SUB", "MUL", "PRELU"])
def test_every_pair_of_values_at_scales_that_fall_on_a_half(compare, name, dtype):
    network, values, inputs = Network(dtype=dtype), every_value(dtype), []
    for first, second, result in ((0.5, 0.25, 1), (0.25, 0.5, 8), (0.5, 0.5, 1), (0.3, 0.1, 0.2)):
        grid, row = network.input((256, 256), first, 0), network.input((256,), second, 0)
        inputs += [np.repeat(values, 256).reshape(256, 256), values]
        if name == "PRELU":
            network.change_tensor(
                network.inputs.pop(), dtype="int8", data=every_value("int8").tobytes()
            )
            inputs.pop()
        for pair in ((grid, row), (row, grid))[: 1 + (name == "SUB")]:
            output = network.activation((256, 256), result, 0)
            network.operator(name, pair, output, None if name == "PRELU" else Options())
    compare(network, inputs)


def test_a_difference_keeps_the_last_bit_of_each_term(compare):
    """At so fine an output scale, a term that rounds the wrong way changes the result."""
    network = Network(dtype="int16")
    for scales in ((1, 0.99997), (0.99997, 1), (0.7, 0.69998)):
        many, few = (
            network.input(shape, each)
            for shape, each in zip(((2, 4096), (4096,)), scales, strict=True)
        )
        for pair in ((many, few), (few, many)):
            network.operator("SUB", pair, network.activation((2, 4096), 6.2e-5), Options())
    values = np.arange(-32768, 32768, 16).astype(np.int16)
    _, expected = compare(network, [np.stack([values, values]), values] * 3)
    assert all(len(np.unique(each)) > 1000 for each in expected)


@each_dtype
def test_requantizing_every_value_at_scales_that_fall_on_a_half(compare, dtype):
    network, scales = Network(dtype=dtype), (1, 2, 4, 0.5, 3, 1.5, 256)
    for scale in scales:
        add_unary(network, "QUANTIZE", (256,), 1, scale)
    compare(network, [every_value(dtype)] * len(scales))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_whole_tables_at_usual_and_extreme_scales(name, seed):
    network = Network(seed)
    powers = [*network.random.uniform(-9, 0, 120), *network.random.uniform(-27, 6, 60)]
    for power in (*powers, *range(-28, 7)):
        ratio = network.random.choice((1, 2, 0.5, *2 ** network.random.uniform(-6, [2, 2, 2, 14])))
        alpha = network.random.choice((0, 0.5, -0.5, 0.1, 0.7, -0.9, network.random.uniform(-2, 2)))
        add_unary(network, name, (256,), 2.0**power, 2.0**power * ratio, alpha)
    # With each of these, a factor that was rounded to float32 would change a table.
    for scales in (
        (0.03405245021, 0.01929468103),
        (0.09081634134, 0.12973763049),
        (0.03065929003,) * 2,
    ):
        add_unary(network, name, (256,), *scales, alpha=0.9)
    model = network.model(*(each.outputs[0] for each in network.operators))
    expected = run_tflite_micro(model, [every_value("int8")] * len(model.inputs))
    model = parse_model(to_tflite(model))
    for index, table in enumerate(expected):
        (step,) = LOWERINGS[name](OperatorView(model, index))
        assert step.constants.shared == table.tobytes(), model.tensors[model.inputs[index]]


@pytest.mark.parametrize(
    ("name", "dtype", "scale", "output", "rule"),
    [
        ("LOGISTIC", "int16", 0.1, (2**-15, 0), "precisions"),
        ("LOGISTIC", "int8", 0.1, (1 / 255, -128), "quantization"),
        ("LOGISTIC", "int8", 1e-20, (1 / 256, -128), "quantization"),
        ("TANH", "int8", 1e30, (1 / 128, 0), "quantization"),
        ("TANH", "int8", 0.1, (1 / 128, 1), "quantization"),
        ("HARD_SWISH", "int8", 1, (1 / 128, 0), "quantization"),
        ("HARD_SWISH", "int8", 3e38, (3e38, 0), "quantization"),
        ("LEAKY_RELU", "int8", 3e38, (1e-38, 0), "quantization"),
    ],
)
def test_what_no_table_can_hold_is_left_to_the_cpu(name, dtype, scale, output, rule):
    network = Network(dtype=dtype)
    source, result = network.input((4,), scale), network.activation((4,), *output)
    network.operator(name, (source,), result, Options(alpha=0.1))
    (found,) = route(network.model(), PROFILE).operators
    assert [each.rule for each in found.violations] == [rule]
