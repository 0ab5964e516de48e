import hashlib
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringcheck import Feature, InputError, StatusError, open_device, open_session
from ringcheck.convert.artifact import container, npu_operator
from ringcheck.convert.artifact.container import parse_artifact
from ringcheck.convert.artifact.conversion import Conversion, ProfileChoice
from ringcheck.convert.reader import parse_model
from ringcheck.convert.sample_network import LABELS, sample_input
from support.command_line import assert_refused, ringcheck
from support.small_models import Sample, split_network
from support.tflite_builder import Network

FIXTURE = Path(__file__).parents[2] / "fixtures/converted-v1.tflite"

pytestmark = pytest.mark.filterwarnings("ignore:.*run on the CPU")


def converted(sample):
    return Conversion(
        sample.path.read_bytes(), "m", ProfileChoice.on_platform(None, None)
    ).artifact()


def taken_apart(data):
    end = len(data) - container.SEAL.size
    start = end - container.SEAL.unpack(data[end:])[0]
    return data[:start], data[start:end]


def with_description(data, edit):
    """As another converter would write it: with right hashes. The text may not grow."""
    flatbuffer, manifest = taken_apart(data)
    at = flatbuffer.index(npu_operator.MAGIC)
    magic, version, length, _ = npu_operator.HEADER.unpack_from(flatbuffer, at)
    start = at + npu_operator.HEADER.size
    description = json.loads(flatbuffer[start : start + length])
    description["layers_program"] = None  # To make room.
    edit(description)
    text = json.dumps(description, separators=(",", ":")).encode().ljust(length)
    header = npu_operator.HEADER.pack(magic, version, length, hashlib.sha256(text).digest())
    return container.sealed(
        flatbuffer[:at] + header + text + flatbuffer[start + length :], manifest, version=1
    )


def assert_refused_unallocated(device, tmp_path, data, cause):
    (tmp_path / "bad.tflite").write_bytes(data)
    before = device.bench.chip.transport.now
    with pytest.raises(InputError, match=cause):
        open_session(device, tmp_path / "bad.tflite")
    assert (device.contexts, device.bench.chip.transport.now) == ({}, before)


def test_the_stored_sample_runs_without_litert():
    program = f"""
import sys
sys.modules["ai_edge_litert"] = sys.modules["flatbuffers"] = None
import ringcheck
from ringcheck.convert.sample_network import sample_input
with ringcheck.open_device() as device:
    session = ringcheck.open_session(device, {str(FIXTURE)!r})
    print(session.run(sample_input("vertical")).outputs[0].argmax())
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=100)
    assert (ran.stderr, int(ran.stdout)) == (b"", LABELS.index("vertical"))


def test_litert_parses_it_and_each_npu_partition_is_one_operator(split):
    from ai_edge_litert.interpreter import Interpreter

    data = converted(split)
    (source,) = Interpreter(model_content=data).get_input_details()
    assert (source["name"], tuple(source["shape"])) == ("t0", split.input.shape)
    model = parse_model(data)
    names = [operator.name for operator in model.operators]
    assert names == ["CUSTOM:RINGCHECK_NPU", "ELU", "CUSTOM:RINGCHECK_NPU"]
    assert not any(tensor.data for tensor in model.tensors)


def test_the_bytes_depend_on_the_model_alone(plain, tmp_path, monkeypatch):
    (tmp_path / "copy.tflite").write_bytes(plain.path.read_bytes())
    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    command = [sys.executable, "-m", "ringcheck", "convert", "copy.tflite", "-o", "out.tflite"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=100)
    assert (tmp_path / "out.tflite").read_bytes() == converted(plain)


def test_a_program_comes_back_as_it_was(plain):
    conversion = Conversion(plain.path.read_bytes(), "m", ProfileChoice.on_platform(None, None))
    artifact = parse_artifact(conversion.artifact(), "m")
    for keep_layers in (False, True):
        assert artifact.network(keep_layers) == conversion.network(keep_layers)
    assert artifact.origin.source_sha256 == hashlib.sha256(plain.path.read_bytes()).hexdigest()


def test_cpu_operators_keep_their_constants(device, tmp_path):
    network = split_network()
    source = network.operators[-1].outputs[0]
    floor, raised = network.constant(network.random_bytes((4,))), network.activation((1, 8, 8, 4))
    for index in (floor, raised):
        network.change_tensor(index, quantization=network.tensors[source].quantization)
    network.operator("MAXIMUM", (source, floor), raised)
    sample = Sample(network, tmp_path / "m.tflite")
    (tmp_path / "out.tflite").write_bytes(converted(sample))
    with open_session(device, tmp_path / "out.tflite", layers=True) as session:
        inference = session.run(sample.input)
    assert_array_equal(inference.outputs[0], sample.expected, strict=True)
    assert (inference.cpu_operators, len(inference.layers)) == (2, 4)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda it: it.update(abi_major=2), "for ABI 2.0, and this driver speaks ABI 1.0"),
        (lambda it: it.update(abi_minor=9), "for ABI 1.9"),
        (lambda it: it["program"].update(tensor_bytes=1 << 20), "another chip.*1,048,576.*262,144"),
        (lambda it: it["program"].update(features=1 << 30), "features that this driver lacks"),
        (lambda it: it["program"]["commands"].update(sha256="0"), "commands.*wrong hash"),
        (lambda it: it["program"]["constants"].update(offset=0), "weights.*wrong hash"),
        (lambda it: it["program"].update(arena_bytes=1), "outside the arena"),
        (lambda it: it["origin"].update(profile="other"), "another source model or profile"),
    ],
)
def test_it_is_refused_before_anything_is_allocated(device, tmp_path, edit, cause):
    data = with_description(FIXTURE.read_bytes(), edit)
    assert_refused_unallocated(device, tmp_path, data, cause)


def test_a_missing_feature_or_a_later_format_is_refused(tmp_path):
    data = FIXTURE.read_bytes()
    with open_device(features=~Feature.COMPUTE) as device:
        assert_refused_unallocated(device, tmp_path, data, "needs the features COMPUTE")
        later = data[:-12] + (3).to_bytes(4, "little") + data[-8:]
        assert_refused_unallocated(device, tmp_path, later, "of format 3; Ringcheck reads up to 2")


def test_a_full_tensor_memory_is_refused(device):
    device.context(device.capabilities.tensor_bytes - 64)
    with pytest.raises(InputError, match="and 64 are left"):
        open_session(device, FIXTURE)


def test_any_damage_is_refused(device, split, tmp_path):
    data, dice = converted(split), random.Random(6)
    flips = [*range(48), *range(len(data) - 64, len(data)), *dice.sample(range(len(data)), 150)]
    damaged = [data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in flips]
    for at in dice.sample(range(len(data)), 60):
        damaged += [data[:at], data[:at] + data[at + 16 :], data[:at] + b"\r" + data[at:]]
    for each in (*damaged, data + b"\n", taken_apart(data)[0]):
        assert_refused_unallocated(device, tmp_path, each, "bad.tflite")


def scramble(value, dice):
    """Change one value, somewhere in a JSON document."""
    while True:
        key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if not (isinstance(value[key], dict | list) and value[key] and dice.random() < 0.9):
            value[key] = dice.choice([None, -1, 0, 1, 7, 1 << 40, 1 << 70, "", "O", [], {}, 0.5])
            return
        value = value[key]


def test_nonsense_under_right_hashes_is_refused_or_runs(tmp_path):
    data, dice, refusals = FIXTURE.read_bytes(), random.Random(6), 0
    flatbuffer, manifest = taken_apart(data)
    with open_device(monitors=False) as device:
        for case in range(200):
            if case % 2:
                changed = with_description(data, lambda it: scramble(it["program"], dice))
            else:
                scramble(document := json.loads(manifest), dice)
                changed = container.sealed(flatbuffer, json.dumps(document).encode(), version=1)
            (tmp_path / "m.tflite").write_bytes(changed)
            try:
                with open_session(device, tmp_path / "m.tflite") as session:
                    json.dumps(session.describe())
                    session.run(sample_input())
            except (InputError, StatusError):
                refusals += 1
            for context in list(device.contexts.values()):
                context.close()
    assert 100 < refusals < 200


def test_a_damaged_flatbuffer_under_a_right_seal_is_refused_or_loads(split):
    flatbuffer, manifest = taken_apart(converted(split))
    spans = [each["npu"] for each in json.loads(manifest)["partitions"] if each["npu"]]
    hashed = {at for s in spans for at in range(s["offset"], s["offset"] + s["length_bytes"])}
    dice, refusals = random.Random(6), 0
    for at in dice.sample(sorted(set(range(len(flatbuffer))) - hashed), 150):
        changed = flatbuffer[:at] + bytes([dice.randrange(256)]) + flatbuffer[at + 1 :]
        try:
            parse_artifact(container.sealed(changed, manifest), "m").network(keep_layers=True)
        except InputError:
            refusals += 1
    assert refusals > 30


def test_a_model_that_kills_litert_is_refused(tmp_path):
    network = Network()
    first = network.convolution(network.input((1, 4, 4, 4)), 4)
    # LiteRT 2.4 divides by the output's scale, and aborts.
    network.operator("SQUARED_DIFFERENCE", (first, first), network.activation((1, 4, 4, 4), 0.0))
    sample = Sample(network, tmp_path / "m.tflite")
    np.save(tmp_path / "in.npy", sample.input)
    assert_refused(
        ringcheck("infer", sample.path, "--input", tmp_path / "in.npy"),
        "operator 1 (SQUARED_DIFFERENCE)",
    )
