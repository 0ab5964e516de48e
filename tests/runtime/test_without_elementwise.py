"""On a firmware without the feature ELEMENTWISE, only the operators that need it leave the NPU."""

from pathlib import Path

import numpy as np
import pytest

from ringcheck import open_device, open_session
from ringcheck.convert.model import Options
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.errors import InputError
from support.command_line import ringcheck
from support.firmware import built_elf
from support.small_models import Sample
from support.tflite_builder import Network

LACKING = (
    ("include/device.h", " | RC_FEATURE_ELEMENTWISE)", ")"),
    *(
        ("include/operations.h", f"OPERATION({name},", f"ABSENT({name},")
        for name in ("MUL", "PRELU", "LOOKUP")
    ),
    ("include/operations.h", "OPERATION(NOP,", "#define ABSENT(...)\nOPERATION(NOP,"),
)


@pytest.fixture
def gated(tmp_path):
    network = Network()
    source = network.input((1, 4, 6, 8))
    features = network.convolution(source, 8)
    gate = network.operator("HARD_SWISH", (features,), network.activation((1, 4, 6, 8)))
    product = network.operator("MUL", (source, gate), network.activation((1, 4, 6, 8)), Options())
    rest = network.operator("SUB", (source, product), network.activation((1, 4, 6, 8)), Options())
    network.rearrange("TRANSPOSE", rest, [(0, 3, 1, 2)], [(1, 8, 4, 6)])
    return Sample(network, tmp_path / "gated.tflite")


def test_a_source_model_falls_back_and_a_converted_one_is_refused(gated, tmp_path):
    assert ringcheck("convert", gated.path, "-o", tmp_path / "out.tflite").status == 0
    with open_device(features=~Feature.ELEMENTWISE) as device:
        with pytest.raises(InputError, match="needs the features ELEMENTWISE"):
            open_session(device, tmp_path / "out.tflite")
        with pytest.warns(RuntimeWarning, match=r"CPU: 1 \(HARD_SWISH\), 2 \(MUL\)$"):
            session = open_session(device, gated.path)
        with session:
            np.testing.assert_array_equal(session.run(gated.input).outputs[0], gated.expected)
            assert session.describe()["operators"][2]["violations"][0]["rule"] == "features"


def test_a_model_converted_for_a_shorter_reference_profile_still_matches_it():
    path = Path(__file__).parents[2] / "fixtures/converted-v1.tflite"
    with open_device() as device:
        open_session(device, path, profile="reference").close()
        with pytest.raises(InputError, match="is converted for profile reference"):
            open_session(device, path, profile="microcontroller")


@pytest.mark.campaign
def test_such_a_firmware_conforms_and_infers(gated, tmp_path):
    image, given, saved = (tmp_path / name for name in ("lacking.elf", "in.npy", "out.npy"))
    image.write_bytes(built_elf(*LACKING))
    report = ringcheck("conform", image, "--only", "BOOT,CMD,COMP,CALL,COUNT", "--json").json
    skipped = {each["id"] for each in report["results"] if each["result"] == "skipped"}
    assert (report["status"], skipped) == ("passed", {"COMP-020", "COMP-021", "COMP-022"})

    np.save(given, gated.input)
    ran = ringcheck(
        "infer", gated.path, "--image", image, "--input", given, "--output", saved, "--json"
    )
    assert (ran.status, ran.json["cpu_operators"]) == (0, 2)
    np.testing.assert_array_equal(np.load(saved), gated.expected)
