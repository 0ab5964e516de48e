import contextlib

import pytest

from ringcheck.convert.profile import load_profile
from ringcheck.machine.platform import load_platform
from ringcheck.targets.npu.emulated_device import open_device
from ringcheck.targets.npu.runtime.session import Session


@pytest.fixture
def run_program():
    """Runs a program through the rings and the reference firmware, under the monitors."""
    with open_device() as device:

        def run(program, inputs):
            with contextlib.closing(Session(device, program)) as session:
                return session.run(*inputs)

        yield run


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
