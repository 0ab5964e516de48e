"""The part of a converted file that C reads."""

import json
import zlib

import numpy as np
import pytest

from ringcheck import InputError
from ringcheck.convert.artifact import container
from ringcheck.convert.artifact.conversion import Conversion, ProfileChoice
from ringcheck_protocol.model_file import LoadTable, ModelSeal
from support.c_driver import FOREVER, Result
from support.command_line import assert_refused, ringcheck
from support.manual import ROOT
from support.small_models import split_network
from support.tflite_builder import Network, run_tflite_micro, to_tflite

OLD, NEW = (ROOT / f"fixtures/converted-v{version}.tflite" for version in (1, 2))


def converted(model):
    return Conversion(to_tflite(model), "m", ProfileChoice.on_platform(None, None)).artifact()


def with_table(data, **changes):
    """Under a right CRC and a right seal."""
    end = len(data) - ModelSeal.size_bytes
    start = end - ModelSeal.unpack(data, end).manifest_bytes
    at = start - LoadTable.size_bytes
    old = LoadTable.unpack(data, at)
    new = old.replace(**changes)
    crc = old.crc ^ zlib.crc32(old.pack()[:-4]) ^ zlib.crc32(new.pack()[:-4])  # A CRC is linear.
    return container.sealed(data[:at] + new.replace(crc=crc).pack(), data[start:end])


def test_convert_brings_a_file_of_the_release_to_the_driver(host, tmp_path):
    assert host.file(OLD.read_bytes())[0] == Result.OLD_FORMAT
    ran = ringcheck("convert", OLD, "-o", tmp_path / "new.tflite", "--json")
    assert (ran.status, ran.json["format_version"]) == (0, 2)
    assert host.run(host.model((tmp_path / "new.tflite").read_bytes()), FOREVER) == Result.OK
    old, new = (
        container.parse_artifact(each.read_bytes(), "m") for each in (OLD, tmp_path / "new.tflite")
    )
    assert (old.network(), old.network(True)) == (new.network(), new.network(True))
    for refused in ((NEW,), (OLD, "--profile", "microcontroller")):
        ran = ringcheck("convert", *refused, "-o", tmp_path / "other.tflite")
        assert_refused(ran, "already converted")


def test_every_input_and_output_is_described_and_reached(host):
    network = Network(dtype="int16")
    first, unused, second = (network.input(shape) for shape in ((1, 3, 5, 2), (7,), (1, 1, 5, 2)))
    total = network.add(first, second)
    model = network.model(network.relu(total), total, unused)
    data, inputs = converted(model), network.random_inputs()
    loaded = host.model(data)
    for index, (array, at) in enumerate(zip(inputs, model.inputs, strict=True)):
        tensor, scale = host.tensor(data, "input", index), model.tensors[at].quantization.scales[0]
        assert (tuple(tensor.shape[: tensor.rank]), tensor.size_bytes) == (
            array.shape,
            array.nbytes,
        )
        assert (tensor.kind, tensor.element_bytes, tensor.scale) == (b"i", 2, np.float32(scale))
        assert host.give(loaded, array, index) == Result.OK
    assert host.run(loaded, FOREVER) == Result.OK
    expected = [*run_tflite_micro(model, inputs)[:2], inputs[1]]
    for index, array in enumerate(expected):
        assert host.take(loaded, array, index) == array.ravel().tolist()
    assert host.tensor(NEW.read_bytes(), "output").zero_point == -128


def test_each_file_that_cannot_run_has_its_own_code(host):
    data, source = NEW.read_bytes(), split_network().model()
    weights = LoadTable.unpack(data, data.rindex(b'{"origin"') - 48).constants_offset
    for file, result in (
        (converted(source), Result.NEEDS_CPU),
        (to_tflite(source), Result.NOT_CONVERTED),
        (data[:-1], Result.NOT_CONVERTED),
        (data[:-12] + b"\3" + data[-11:], Result.NEW_FORMAT),
        (data[:weights] + bytes([data[weights] ^ 1]) + data[weights + 1 :], Result.DAMAGED),
        (with_table(data, arena_bytes=255), Result.DAMAGED),
        (with_table(data, abi_major=2), Result.ABI),
        (with_table(data, abi_minor=99), Result.ABI),
    ):
        assert host.file(file)[0] == result
    host.model(with_table(data, features=1 << 30), expect=Result.FEATURE)
    assert host.run(host.model(with_table(data, tensor_bytes=64)), FOREVER) == Result.REFUSED


def test_python_refuses_a_table_that_differs_from_the_manifest():
    data = NEW.read_bytes()
    assert with_table(data) == data
    with pytest.raises(InputError, match=r"m: is a damaged .* load table is not that of"):
        container.parse_artifact(with_table(data, tensor_bytes=64), "m")


@pytest.mark.parametrize(
    "change", [{"scale": 1e300}, {"shape": [1] * 17}, {"shape": [-1]}, {"dtype": "O?"}]
)
def test_a_manifest_that_no_table_can_hold_is_refused(change):
    data = NEW.read_bytes()
    start = data.rindex(b'{"origin"')
    manifest = json.loads(data[start : -ModelSeal.size_bytes])
    manifest["inputs"][0] |= change
    with pytest.raises(InputError, match="m: is a damaged converted model"):
        container.parse_artifact(container.sealed(data[:start], json.dumps(manifest).encode()), "m")
