import contextlib

import pytest

from ringcheck.host.runtime import Session
from ringcheck.verify.bench import open_device


@pytest.fixture
def run_program():
    """Runs a program through the rings and the reference firmware, under the monitors."""
    with open_device() as device:

        def run(program, inputs):
            with contextlib.closing(Session(device, program)) as session:
                return session.run(*inputs)

        yield run
