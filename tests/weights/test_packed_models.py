"""Compressed and 4-bit weights give the results of plain ones."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

from ringcheck import open_device, open_session
from ringcheck.convert.encryption import WeightKey
from ringcheck.convert.lowering import lower
from ringcheck.convert.network import Network as Staged
from ringcheck.convert.packing import Packing
from ringcheck.convert.reader import parse_model
from ringcheck.convert.routing import route
from ringcheck.targets.npu.runtime.session import Session
from ringcheck_protocol.constants import Feature
from support.command_line import assert_refused, ringcheck
from support.firmware import platform_file
from support.model_keys import convert_to
from support.races import races_in
from support.random_layers import PROFILE, draw
from support.small_models import Sample
from support.tflite_builder import Network, run_tflite_micro, to_tflite

MODELS = Path(__file__).resolve().parents[3] / "shared" / "models"


def four_bit_layer(seed, channels=None):
    network = Network(seed)
    channels = channels or draw(network, 1, 33)
    if seed % 3 == 0:
        network.fully_connected(
            network.input((draw(network, 1, 3), draw(network, 1, 99))), channels
        )
    else:
        source = network.input((1, draw(network, 3, 8), draw(network, 3, 8), draw(network, 1, 17)))
        options = {"kernel": (draw(network, 1, 3), 3), "per_channel": bool(draw(network, 0, 1))}
        if seed % 3 == 1:
            network.convolution(source, channels, **options)
        else:
            network.depthwise(source, depth_multiplier=draw(network, 1, 3), **options)
    index = network.operators[0].inputs[1]
    weights = network.tensors[index]
    halves = network.random.integers(0, 16, weights.elements + weights.elements % 2, np.uint8)
    network.change_tensor(index, dtype="int4", data=bytes(halves[::2] | halves[1::2] << 4))
    # Larger scales, or else most results would be near the zero point.
    for at in network.operators[0].inputs[1:]:
        found = network.tensors[at].quantization
        scales = tuple(16 * each for each in found.scales)
        network.change_tensor(at, quantization=type(found)(scales, found.zero_points, found.axis))
    return network


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 300), marks=pytest.mark.campaign)]
)
def test_random_four_bit_layers_equal_tflite_micro(tmp_path, seeds):
    with open_device() as device:
        for seed in seeds:
            sample = Sample(four_bit_layer(seed), tmp_path / "layer.tflite")
            with open_session(device, sample.path, tensor_bytes=(2048, None)[seed % 2]) as session:
                assert session.network.cpu_operators == 0
                np.testing.assert_array_equal(session.run(sample.input).outputs[0], sample.expected)


def test_four_bit_weights_stay_packed_unless_the_chip_cannot_decode(tmp_path):
    sample = Sample(four_bit_layer(1, channels=64), tmp_path / "layer.tflite")
    packed, plain = (
        ringcheck("convert", sample.path, "--json", *o).json for o in ((), ["--no-compress"])
    )
    assert packed["weight_bytes"] < 0.56 * plain["weight_bytes"]
    assert ("COMPRESSION" in packed["features"], "COMPRESSION" in plain["features"]) == (
        True,
        False,
    )

    np.save(tmp_path / "x.npy", sample.input)
    options = ["--platform", platform_file(tmp_path, "blocks.dma.decodes = false")]
    options += ["--input", tmp_path / "x.npy"]
    assert ringcheck("infer", sample.path, *options, "--output", tmp_path / "y.npy").status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), sample.expected)
    converted = convert_to(tmp_path / "packed.tflite", sample.path)
    assert_refused(ringcheck("infer", converted, *options), "needs the features COMPRESSION")


def test_four_bit_weights_of_the_wrong_length_are_refused(tmp_path):
    network = four_bit_layer(0)
    network.change_tensor(network.operators[0].inputs[1], data=b"\0")
    (path := tmp_path / "short.tflite").write_bytes(to_tflite(network.model()))
    assert_refused(ringcheck("convert", path), "operator 0 (FULLY_CONNECTED)", "holds 1 bytes")


@pytest.mark.parametrize("key", [None, WeightKey("key", bytes(32))])
def test_tiled_weights_and_constant_operands_are_packed_too(key):
    network = Network(5)
    features = network.convolution(network.input((1, 12, 12, 8)), 40)
    addend = network.constant(network.random_values((1, 12, 12, 40)) // 16, [0.05])
    network.add(features, addend)
    model, inputs = parse_model(to_tflite(network.model())), network.random_inputs()
    profile = PROFILE.fit(tensor_bytes=2048)
    (partition,) = route(model, profile).partitions
    plain, packed = (
        lower(model, partition, profile, packing=each) for each in (None, Packing(key))
    )
    assert packed.bytes_moved < plain.bytes_moved
    assert not races_in(packed)
    with (
        open_device() as device,
        Session(device, Staged.of_program(packed).unlocked(key)) as session,
    ):
        (found,) = session.run(*inputs).outputs
    np.testing.assert_array_equal(found, run_tflite_micro(network.model(), inputs)[0])


@pytest.mark.campaign
@pytest.mark.parametrize("source", sorted(MODELS.glob("*.tflite")), ids=lambda path: path.stem)
def test_a_protected_public_model_equals_its_golden_file(tmp_path, keys, source):
    with np.load(source.with_suffix(".golden.npz")) as file:
        golden = dict(file)
    path = convert_to(tmp_path / "model.tflite", source, *keys.protecting)
    cases = zip(*(golden[key] for key in ("input0", "input1") if key in golden), strict=True)
    with (
        open_device() as device,
        open_session(device, path, layers=True, key=keys.key, trust=keys.pub) as session,
    ):
        assert Feature.ENCRYPTION in session.network.features
        for number, inputs in enumerate(cases):
            inference = session.run(*inputs)
            np.testing.assert_array_equal(inference.outputs[0], golden["output0"][number])
            layers = (inference.layers[index].tobytes() for index in golden["layer_tensor"])
            found = [hashlib.sha256(each).hexdigest() for each in layers]
            assert found == list(golden["layer_sha256"][number])
