import contextlib

import numpy as np
import pytest

from ringcheck.convert.lowering import lower_model
from ringcheck.convert.profile import load_profile
from ringcheck.convert.reader import parse_model
from ringcheck.machine.platform import load_platform
from ringcheck.targets.npu.emulated_device import open_device
from ringcheck.targets.npu.runtime.session import Session
from support.races import races_in
from support.random_layers import PROFILE
from support.tflite_builder import run_tflite_micro, to_tflite


@pytest.fixture
def run_program():
    """Runs a program through the rings and the reference firmware, under the monitors."""
    with open_device() as device:

        def run(program, inputs):
            with contextlib.closing(Session(device, program)) as session:
                return session.run(*inputs)

        yield run


@pytest.fixture
def compare(run_program):
    def compare(network, inputs=None, profile=PROFILE, outputs=None, oracle=run_tflite_micro):
        model = network.model(
            *(outputs or (index for each in network.operators for index in each.outputs))
        )
        inputs = inputs or network.random_inputs()
        expected = oracle(model, inputs)
        program = lower_model(parse_model(to_tflite(model)), profile)
        assert program.tensor_bytes <= profile.tensor_bytes
        assert not races_in(program)
        found = run_program(program, inputs).outputs
        for index, ours, theirs in zip(model.outputs, found, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, f"tensor {index}", strict=True)
        return program, expected

    return compare


@pytest.fixture
def open_chip(tmp_path):
    """Gives a device that really has this much tensor TCM and this many cores, and its profile."""

    @contextlib.contextmanager
    def open_chip(tensor_size, cores, monitors=True):
        path = tmp_path / "chip.toml"
        path.write_text(
            'format = "ringcheck-platform"\nversion = 1\nname = "chip"\nextends = "npu"\n'
            f'memories.tensor.size = "{tensor_size}"\nblocks.core.count = {cores}\n'
        )
        with open_device(platform=path, monitors=monitors) as device:
            assert device.capabilities.compute_cores == cores
            yield device, load_profile().fit_platform(load_platform(path))

    return open_chip
