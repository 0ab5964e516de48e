import os

import pytest

from ringcheck.cosim.simulator import find_simulator
from ringcheck_protocol.errors import InputError


@pytest.fixture(scope="session", autouse=True)
def _with_simulator():
    try:
        find_simulator()
    except InputError as error:
        if not os.environ.get("CI"):
            pytest.skip(str(error))
