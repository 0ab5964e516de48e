"""uint8 operators on the NPU, against LiteRT's reference kernels. TFLite Micro has none."""

from dataclasses import replace

import pytest
from numpy.testing import assert_array_equal

from ringcheck.convert.lowering import lower_model
from ringcheck.convert.model import Options, Quantization
from ringcheck.convert.profile import load_profile
from ringcheck.convert.routing import route
from support.tflite_builder import Network, run_litert

PROFILE = load_profile()
IMAGE = (2, 9, 10, 3)


def unsigned(network, *outputs, kept=()):
    """The model with its int8 tensors as uint8, but for those `kept`."""
    for index, tensor in enumerate(network.tensors):
        if tensor.dtype == "int8" and index not in kept:
            (zero_point,) = tensor.quantization.zero_points
            quantization = replace(tensor.quantization, zero_points=(zero_point + 128,))
            data = tensor.data and bytes(each ^ 0x80 for each in tensor.data)
            network.change_tensor(index, dtype="uint8", quantization=quantization, data=data)
    return network.model(*outputs)


def assert_equals_litert(run_program, network, model, profile=PROFILE):
    tensors = (model.tensors[index] for index in model.inputs)
    inputs = [network.random_bytes(each.shape).view(each.dtype) for each in tensors]
    found = run_program(lower_model(model, profile), inputs).outputs
    for array, expected in zip(found, run_litert(model, inputs), strict=True):
        assert_array_equal(array, expected, strict=True)


def window(network):
    def pair(most):
        return tuple(network.random.integers(1, most + 1, 2).tolist())

    padding = str(network.random.choice(["SAME", "VALID"]))
    return pair(4), {"stride": pair(3), "padding": padding}, pair(2)


def weighted(network, source, add_layer, **more):
    """The weights' zero point is at each end of its range, in the middle, or anywhere."""
    kernel, options, dilation = window(network)
    options |= {"activation": str(network.random.choice(["NONE", "RELU6"])), **more}
    add_layer(source, kernel=kernel, per_channel=False, dilation=dilation, **options)
    index = network.operators[-1].inputs[1]
    weights = network.tensors[index]
    zero_point = network.random.choice([-128, 127, 0, network.random.integers(-128, 128)])
    quantization = Quantization(weights.quantization.scales, (int(zero_point),))
    network.change_tensor(index, quantization=quantization, data=b"\x7f" + weights.data[1:])


def same(network, name, source):
    result = network.operator(name, (source,), network.activation(IMAGE))
    network.change_tensor(result, quantization=network.tensors[source].quantization)


def pool(network, add_layer, source, **more):
    kernel, options, _ = window(network)
    add_layer(source, window=kernel, **options | more)


def binary(network, name, source):
    other = network.input((1, 10, 1))
    scale = network.random.uniform(0.05, 0.3)
    network.operator(name, (source, other), network.activation(IMAGE, scale), Options())


LAYERS = {
    "convolution": lambda net, x: weighted(net, x, net.convolution, channels=5),
    "depthwise": lambda net, x: weighted(net, x, net.depthwise),
    "depth multiplier": lambda net, x: weighted(net, x, net.depthwise, depth_multiplier=2),
    "average": lambda net, x: pool(net, net.average_pool, x, padding="VALID"),
    "maximum": lambda net, x: pool(net, net.max_pool, x),
    "add": lambda net, x: binary(net, "ADD", x),
    "sub": lambda net, x: binary(net, "SUB", x),
    "mul": lambda net, x: binary(net, "MUL", x),
    "softmax": lambda net, x: net.softmax(x),
    "requantize": lambda net, x: net.relu(x, "QUANTIZE"),
    "relu": lambda net, x: same(net, "RELU", x),
    "relu6": lambda net, x: same(net, "RELU6", x),
    "relu1": lambda net, x: same(net, "RELU_N1_TO_1", x),
    "pad": lambda net, x: net.pad(x, [(0, 0), (1, 2), (0, 1), (1, 0)]),
    "join": lambda net, x: net.concatenate([x, x, x], 2),
    "reshape": lambda net, x: net.reshape(x, (2, 270)),
    "transpose": lambda net, x: net.rearrange("TRANSPOSE", x, [(0, 3, 1, 2)], [(2, 3, 9, 10)]),
    "split": lambda net, x: net.rearrange("SPLIT", x, [2], [(2, 9, 5, 3)] * 2, Options()),
}


@pytest.mark.parametrize(
    "seeds", [range(1), pytest.param(range(1, 60), marks=pytest.mark.campaign)], ids=["1", "60"]
)
@pytest.mark.parametrize("name", LAYERS)
def test_each_operator_equals_litert(run_program, name, seeds):
    for seed in seeds:
        network = Network(seed)
        LAYERS[name](network, network.input(IMAGE))
        profile = PROFILE.fit(2048) if seed % 4 == 3 else PROFILE
        assert_equals_litert(run_program, network, unsigned(network), profile=profile)


@pytest.mark.campaign
@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL", "SOFTMAX"])
def test_rare_roundings_equal_litert(run_program, name):
    """A factor that is worked out in float32 changes about one result in a million."""
    for seed in range(100):
        network, shape = Network(seed), (256, 256)
        source, scale = network.input(shape), network.random.uniform(0.05, 0.3)
        if name == "SOFTMAX":
            network.softmax(network.reshape(source, (8192, 8)))
        else:
            operands = source, network.input(shape)
            network.operator(name, operands, network.activation(shape, scale), Options())
        assert_equals_litert(run_program, network, unsigned(network))


def test_only_the_tensors_that_the_host_passes_are_converted(run_program):
    network = Network()
    signed = network.input(IMAGE)
    first = network.relu(signed, "QUANTIZE")
    pooled = network.max_pool(network.add(first, network.input(IMAGE)))
    flat = network.reshape(pooled, (2, 270))
    last = network.relu(flat, "QUANTIZE")
    model = unsigned(network, flat, last, kept=(signed, last))
    assert_equals_litert(run_program, network, model)
    program = lower_model(model, PROFILE.fit(PROFILE.tensor_bytes, 1))
    assert [layer.tiles for layer in program.layers] == [1, 2, 2, 1, 1]
    (zero_point,) = model.tensors[flat].quantization.zero_points
    assert (program.outputs[0].dtype, program.outputs[0].zero_point) == ("uint8", zero_point)


@pytest.mark.parametrize(
    "add_layer",
    [
        lambda net, x: net.average_pool(x, window=(2, 2)),
        lambda net, x: net.relu(x, "RELU6"),
        lambda net, x: net.fully_connected(x, 2),
        lambda net, x: net.mean(x, (1, 2)),
        lambda net, x: net.change_tensor(
            net.reshape(x, (540,)), quantization=Quantization((0.0,), (0,))
        ),
    ],
)
def test_what_would_not_be_exact_goes_to_the_cpu(add_layer):
    network = Network()
    add_layer(network, network.input(IMAGE))
    (found,) = route(unsigned(network), PROFILE).operators
    assert [each.rule for each in found.violations] == ["precisions"]
