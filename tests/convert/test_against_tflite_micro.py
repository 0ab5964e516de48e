"""Seeded networks, written as files, read back, lowered and run, must equal TFLite Micro."""

import numpy as np
import pytest

from ringcheck.convert import lower, parse_model
from ringcheck.convert.model import Options, Quantization
from ringcheck_protocol.errors import InputError
from support.tflite_builder import Network, run_tflite_micro, to_tflite

TENSOR_BYTES = 256 << 10
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
SEEDS = range(4)
LAYERS_PER_SEED = 16


@pytest.fixture
def compare(run_program):
    def compare(network, inputs=None, tensor_bytes=TENSOR_BYTES, outputs=None):
        model = network.model(*(outputs or (each.outputs[0] for each in network.operators)))
        inputs = inputs or network.random_inputs()
        expected = run_tflite_micro(model, inputs)
        program = lower(parse_model(to_tflite(model)), tensor_bytes)
        found = run_program(program, inputs).outputs
        for index, ours, theirs in zip(model.outputs, found, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, f"tensor {index}", strict=True)
        return program, expected

    return compare


def draw(network, low, high):
    return int(network.random.integers(low, high + 1))


def draw_pair(network, high):
    return draw(network, 1, high), draw(network, 1, high)


def draw_window(network, max_dilation=3):
    """An input, a kernel that suits it, and options."""
    kernel, dilation = draw_pair(network, 5), draw_pair(network, max_dilation)
    padding = ("SAME", "VALID")[draw(network, 0, 1)]
    sizes = [
        draw(network, 1, 9) + (padding == "VALID") * (taps - 1) * step
        for taps, step in zip(kernel, dilation, strict=True)
    ]
    source = network.input((draw(network, 1, 3), *sizes, draw(network, 1, 19)))
    options = {"padding": padding, "stride": draw_pair(network, 4), "dilation": dilation}
    return source, kernel, options | {"activation": ACTIVATIONS[draw(network, 0, 3)]}


def draw_weight_kinds(network):
    return {"per_channel": bool(draw(network, 0, 1)), "bias": bool(draw(network, 0, 2))}


def add_convolution(network):
    source, kernel, options = draw_window(network)
    channels = draw(network, 1, 35)
    network.convolution(source, channels, kernel, **options, **draw_weight_kinds(network))


def add_depthwise(network):
    source, kernel, options = draw_window(network)
    options["depth_multiplier"] = draw(network, 1, 4)
    network.depthwise(source, kernel, **options, **draw_weight_kinds(network))


def add_average_pool(network):
    source, kernel, options = draw_window(network, max_dilation=1)
    network.average_pool(source, window=kernel, **options)


def add_fully_connected(network):
    leading = draw_pair(network, 4)[: draw(network, 1, 2)]
    network.fully_connected(
        network.input((*leading, draw(network, 1, 90))),
        draw(network, 1, 50),
        activation=ACTIVATIONS[draw(network, 0, 3)],
        **draw_weight_kinds(network),
    )


def add_softmax(network):
    shape = (*draw_pair(network, 9)[: draw(network, 0, 2)], draw(network, 1, 40))
    source = network.input(shape, scale=10 ** network.random.uniform(-3, 0.5))
    network.softmax(source, beta=(1.0, 0.3, 2.5)[draw(network, 0, 2)])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "add_layer",
    [add_convolution, add_depthwise, add_average_pool, add_fully_connected, add_softmax],
)
def test_random_shapes_and_options(compare, add_layer, seed):
    network = Network(seed)
    for _ in range(LAYERS_PER_SEED):
        add_layer(network)
    _, expected = compare(network)
    values = np.concatenate([each.ravel() for each in expected])
    assert len(np.unique(values)) > 80, "saturated results would hide a wrong scale"


@pytest.mark.parametrize("scale", [2e-8, 1e-5, 1 / 256, 1 / 16, 0.1234, 0.25, 1, 15.9, 16, 40, 1e9])
def test_softmax_at_every_distance_from_the_largest(compare, scale):
    network = Network()
    network.softmax(network.input((256, 2), scale))
    pairs = np.stack([np.full(256, 127), np.arange(-128, 128)], axis=1)
    compare(network, [pairs.astype(np.int8)])


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_multipliers_are_exact_to_the_last_bits(compare, name, per_channel):
    """Sums near 2^30 that straddle a rounding boundary show an error of one part in 10^8."""
    network = Network(1)
    channels = 8
    shape, weights_shape, output_shape, axis = {
        "CONV_2D": ((1, 256, 1, 1), (channels, 1, 1, 1), (1, 256, 1, channels), 0),
        "DEPTHWISE_CONV_2D": ((1, 256, 1, 1), (1, 1, 1, channels), (1, 256, 1, channels), 3),
        "FULLY_CONNECTED": ((256, 1), (channels, 1), (256, channels), 0),
    }[name]
    for _ in range(8):
        source, output = network.input(shape, zero_point=0), network.activation(output_shape, 1, 0)
        scales = network.random.uniform(1e-5, 2e-5, channels if per_channel else 1)
        weights = network.constant(np.ones(weights_shape, np.int8), scales, axis)
        scales = np.array(network.tensors[weights].quantization.scales)
        scales *= network.tensors[source].quantization.scales[0]
        boundaries = np.arange(100.5, 100.5 + channels) / scales
        bias = network.constant(boundaries.astype(np.int32), scales)
        network.operator(name, (source, weights, bias), output, Options(depth_multiplier=channels))
    _, expected = compare(network, [np.arange(-128, 128).astype(np.int8).reshape(shape)] * 8)
    assert all(np.ptp(each.reshape(256, channels), axis=0).all() for each in expected)


@pytest.mark.parametrize("weight_scale", [1e-12, 2.0**-32, 2.0**-31, 0.5, 1, 1 - 2.0**-24, 3.7])
def test_very_small_and_large_scales(compare, weight_scale):
    network = Network()
    source = network.input((256, 1), scale=1)
    weights = network.constant(np.array([[1], [-2], [127]], np.int8), [weight_scale])
    network.operator("FULLY_CONNECTED", (source, weights, None), network.activation((256, 3), 1))
    compare(network)


@pytest.mark.parametrize(("activation", "bound"), [("RELU6", 6), ("RELU_N1_TO_1", 1)])
def test_activation_limits_that_fall_on_a_half(compare, activation, bound):
    network = Network()
    for steps in range(2, 26):
        source = network.input((1, 1, 2, 1), scale=bound / (steps + 0.5), zero_point=3)
        network.average_pool(source, activation=activation)
    compare(network, [np.array([-128, 127], np.int8).reshape(1, 1, 2, 1)] * 24)


@pytest.mark.parametrize(("scale", "zero_point"), [(0.100002, 5), (0.1, 6)])
def test_both_refuse_a_pool_that_would_rescale(compare, scale, zero_point):
    network = Network()
    source, output = (
        network.input((1, 4, 4, 3), 0.1, 5),
        network.activation((1, 4, 4, 3), 0.1000005, 5),
    )
    network.operator("AVERAGE_POOL_2D", (source,), output, Options(window=(2, 2)))
    compare(network)
    network.change_tensor(output, quantization=Quantization((scale,), (zero_point,)))
    with pytest.raises(RuntimeError):
        run_tflite_micro(network.model(), network.random_inputs())
    with pytest.raises(InputError, match=r"operator 0 \(AVERAGE_POOL_2D\): output has scale"):
        lower(network.model(), TENSOR_BYTES)


def test_fully_connected_flattens_its_input(compare):
    network = Network()
    source = network.input((2, 12))
    network.fully_connected(source, 5)
    network.change_tensor(source, shape=(2, 2, 2, 3))
    compare(network)


def branching_network(seed):
    """Later layers read any earlier tensor, so many are live at once."""
    network = Network(seed)
    live = [network.input((1, 6, 6, 8)), network.input((2, 5, 5, 3))]
    for _ in range(14):
        source = live[draw(network, 0, len(live) - 1)]
        live.append(network.convolution(source, draw(network, 4, 6), (1, 2)))
    return network, [live[0], *live[-4:]]


@pytest.mark.parametrize("seed", SEEDS)
def test_branches_in_a_roomy_share_and_in_a_tight_one(compare, seed):
    network, outputs = branching_network(seed)
    roomy, _ = compare(network, outputs=outputs)
    tight, _ = compare(network, outputs=outputs, tensor_bytes=1024)
    assert tight.tensor_bytes <= 1024 < roomy.tensor_bytes
    kept = [layer.output.index for layer in roomy.layers if layer.output.offset is not None]
    assert kept == outputs[1:], "with room, only outputs leave tensor TCM"
    assert tight.arena_bytes > roomy.arena_bytes, "the tight share must have spilled"
