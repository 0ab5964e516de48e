import hashlib
import subprocess
import sys

import numpy as np
import pytest

from ringcheck.convert.lowering import lower_model
from ringcheck.convert.profile import load_profile
from ringcheck.convert.sample_network import LABELS, sample_input, sample_model
from support.tflite_builder import run_tflite_micro


@pytest.fixture(scope="module")
def program():
    return lower_model(sample_model(), load_profile())


@pytest.mark.parametrize("label", LABELS)
def test_it_names_the_stripes_without_saturating(run_program, program, label):
    (output,) = run_program(program, [sample_input(label)]).outputs
    assert LABELS[output.argmax()] == label
    assert 100 < output.max() < 127


@pytest.mark.parametrize("label", LABELS)
def test_it_equals_tflite_micro(run_program, program, label):
    inputs = [sample_input(label)]
    expected = run_tflite_micro(sample_model(), inputs)
    np.testing.assert_array_equal(run_program(program, inputs).outputs, expected, strict=True)


@pytest.mark.parametrize("width", [2, 4])
def test_it_names_stripes_that_were_drawn_another_way(run_program, program, width):
    rows, columns = np.indices((16, 16))
    across = {
        "horizontal": rows,
        "vertical": columns,
        "rising diagonal": rows + columns,
        "falling diagonal": rows - columns,
    }
    for label, position in across.items():
        image = (70 * np.sin(position * np.pi / width + 1)).astype(np.int8)
        (output,) = run_program(program, [image.reshape(1, 16, 16, 1)]).outputs
        assert LABELS[output.argmax()] == label


def test_a_fresh_process_without_extras_lowers_it_to_the_same_bytes(program):
    script = """
import hashlib, sys
sys.modules["ai_edge_litert"] = sys.modules["flatbuffers"] = None
from ringcheck.convert.profile import load_profile
from ringcheck.convert.lowering import lower_model
from ringcheck.convert import sample_network
program = lower_model(sample_network.sample_model(), load_profile())
print(hashlib.sha256(repr(program).encode()).hexdigest())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
    assert printed.strip() == hashlib.sha256(repr(program).encode()).hexdigest()
