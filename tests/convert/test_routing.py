import dataclasses
from pathlib import Path

import numpy as np
import pytest

from ringcheck.convert.lowering import lower, lower_model
from ringcheck.convert.profile import load_profile
from ringcheck.convert.routing import Partition, Processor, route
from ringcheck_protocol.errors import InputError
from support.tflite_builder import Network, run_tflite_micro

REFERENCE, STRICT = load_profile(), load_profile("microcontroller")
SAMPLE = Path(__file__).resolve().parents[2] / "fixtures" / "profile-v1.toml"


def violations(network, profile):
    return route(network.model(), profile).operators[-1].violations


def later(network, source, *arguments, **options):
    """A convolution that is not the model's first."""
    network.convolution(network.input((1, 2, 2, 4)), 4)
    return network.convolution(source, *arguments, **options)


IMAGE, GREY = (1, 12, 12, 4), (1, 12, 12, 1)
convolution, depthwise, dense = Network.convolution, Network.depthwise, Network.fully_connected
max_pool, average_pool = Network.max_pool, Network.average_pool


@pytest.mark.parametrize(
    ("shape", "add_layer", "options", "rules"),
    [
        (IMAGE, convolution, {"channels": 8, "kernel": (7, 11), "stride": (2, 1)}, []),
        (IMAGE, convolution, {"channels": 6}, ["channel_multiple"]),
        ((1, 4, 4, 3), convolution, {"channels": 4}, ["channel_multiple"]),
        (IMAGE, convolution, {"channels": 4, "kernel": (8, 1)}, ["max_kernel_height"]),
        (IMAGE, convolution, {"channels": 4, "stride": (1, 2)}, ["strides"]),
        (IMAGE, convolution, {"channels": 5, "stride": (3, 3)}, ["channel_multiple", "strides"]),
        (GREY, convolution, {"channels": 4, "kernel": (10, 8), "stride": (2, 2)}, []),
        (GREY, convolution, {"channels": 4, "kernel": (1, 9)}, ["max_kernel_width"]),
        (GREY, convolution, {"channels": 1}, ["channel_multiple"]),
        (GREY, later, {"channels": 4}, ["channel_multiple"]),
        (IMAGE, depthwise, {"kernel": (7, 7)}, []),
        (IMAGE, depthwise, {"kernel": (8, 8)}, ["max_kernel_height", "max_kernel_width"]),
        (IMAGE, depthwise, {"depth_multiplier": 2}, ["max_depth_multiplier"]),
        (IMAGE, max_pool, {"window": (4, 4)}, []),
        (IMAGE, max_pool, {"window": (5, 4)}, ["max_kernel_height"]),
        (IMAGE, max_pool, {"window": (4, 5)}, ["max_kernel_width"]),
        ((1, 3, 1, 4), average_pool, {"window": (3, 1), "padding": "VALID"}, []),
        ((1, 2, 1, 4), average_pool, {"window": (2, 1), "padding": "VALID"}, ["min_inputs"]),
        (IMAGE, average_pool, {"window": (2, 2), "stride": (2, 2)}, ["global_only"]),
        (IMAGE, Network.mean, {"axes": (2, -3)}, []),
        (IMAGE, Network.mean, {"axes": (1,)}, ["global_only"]),
        ((1, 16), dense, {"channels": 3}, []),
        ((1, 15), dense, {"channels": 3}, ["min_inputs"]),
        ((1, 16), Network.softmax, {}, ["operators"]),
    ],
)
def test_both_sides_of_each_microcontroller_limit(shape, add_layer, options, rules):
    network = Network()
    add_layer(network, network.input(shape), **options)
    assert [each.rule for each in violations(network, STRICT)] == rules
    assert not violations(network, REFERENCE)


def test_a_refusal_names_the_operator_each_cause_and_its_remedy():
    network = Network()
    later(network, network.input((1, 9, 9, 8)), 13, dilation=(2, 1))
    network.operators.pop(0)
    with pytest.raises(InputError) as refusal:
        route(network.model(), load_profile(SAMPLE))
    assert str(refusal.value).splitlines() == [
        "model: operator 0 (CONV_2D): has 13 output channels, which is not a multiple of 8; "
        "has the dilation 2x1; the limit is 1",
        "  hint: pad the output to 16 channels",
        "  hint: use a larger kernel, with zeros between its taps",
        "  fallback to the CPU is off",
    ]


def test_the_memory_that_a_violation_asks_for_is_just_enough():
    network = Network()
    network.fully_connected(network.input((2, 1000)), 3)
    (found,) = violations(network, REFERENCE.fit(2047))
    assert (found.rule, found.remedy[:19]) == ("tensor_memory", "give it 2,048 bytes")
    assert lower_model(network.model(), REFERENCE.fit(2048)).tensor_bytes == 2048


@pytest.mark.parametrize(
    ("add_layer", "rule"),
    [
        (lambda net, x: net.mean(x, (1, 3)), "axes"),
        (lambda net, x: net.concatenate([x, net.input(IMAGE)], 3), "quantization"),
        (lambda net, x: net.convolution(x, 4, activation="TANH"), "activation"),
        (lambda net, x: net.max_pool(x, window=(256, 1)), "size"),
        (lambda net, x: net.change_tensor(net.relu(x), dtype="float32"), "precisions"),
        (lambda net, x: net.change_tensor(net.relu(x), dtype="int16"), "quantization"),
        (lambda net, x: net.change_tensor(net.relu(x), dynamic=True), "shape"),
        (lambda net, x: net.pad(net.input((2,) * 5), [(1, 1)] * 5), "axes"),
        (lambda net, x: net.add(net.input((2,) * 5), net.input((2, 1, 2, 1, 2))), "axes"),
    ],
)
def test_what_no_command_can_compute_goes_to_the_cpu(add_layer, rule):
    network = Network()
    add_layer(network, network.input(IMAGE))
    assert [each.rule for each in violations(network, REFERENCE)] == [rule]


def network_with_a_detour():
    network = Network()
    first = network.convolution(network.input(IMAGE), 4)
    second = network.depthwise(first)
    detour = network.operator("ELU", (second,), network.activation(IMAGE, 1 / 128, 0))
    return network, (first, second, detour, network.add(network.relu(detour), first))


def test_partitions_pass_on_just_the_tensors_that_others_need(run_program):
    network, (first, second, detour, total) = network_with_a_detour()
    model = network.model()
    partitions = route(model, REFERENCE).partitions
    assert partitions == (
        Partition(Processor.NPU, (0, 1), (0,), (first, second)),
        Partition(Processor.CPU, (2,), (second,), (detour,)),
        Partition(Processor.NPU, (3, 4), (detour, first), (total,)),
    )
    program = lower(model, partitions[2], REFERENCE)
    assert [layer.operator_index for layer in program.layers] == [3, 4]
    *inputs, expected = run_tflite_micro(
        network.model(detour, first, total), network.random_inputs()
    )
    np.testing.assert_array_equal(run_program(program, inputs).outputs[0], expected)


def test_without_fallback_an_unsupported_operator_is_refused():
    model = network_with_a_detour()[0].model()
    with pytest.raises(InputError, match=r"operator 2 \(ELU\): is not supported"):
        route(model, dataclasses.replace(REFERENCE, allow_fallback=False))


def test_fallback_does_not_excuse_a_malformed_model():
    network, (_, _, detour, _) = network_with_a_detour()
    network.change_tensor(detour, shape=(1, 12, 12, 5))
    with pytest.raises(InputError, match=r"operator 3 \(RELU\): output has shape"):
        route(network.model(), REFERENCE)


@pytest.mark.parametrize(
    ("add_layer", "changes", "expected"),
    [
        (lambda net, x: net.add(x, net.input((4,))), {"shape": (3, 5)}, "cannot add"),
        (lambda net, x: net.mean(x, (3,)), {"shape": (4, 4)}, "reduces axis 3"),
        (lambda net, x: net.mean(x, (1,)), {"shape": (1, 4, 4, 4)}, "output has shape"),
        (lambda net, x: net.pad(x, [(0, 0)] * 4), {"shape": (4, 4)}, "must hold 2 pairs"),
        (lambda net, x: net.pad(x, [(1, -1)] * 4), {}, "not negative"),
        (lambda net, x: net.concatenate([x, x], 3), {"shape": (4,)}, "joins along axis 3"),
        (lambda net, x: net.concatenate([x, net.input((1, 2, 3, 4))], 3), {}, "cannot join"),
    ],
)
def test_shapes_that_disagree(add_layer, changes, expected):
    network = Network()
    add_layer(network, network.input(IMAGE))
    network.change_tensor(0, **changes)
    with pytest.raises(InputError, match=rf"operator 0 \(\w+\): .*{expected}"):
        route(network.model(), REFERENCE)
