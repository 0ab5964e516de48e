"""Icarus Verilog, for the tests that need it."""

import os

import pytest

from ringcheck.cosim.simulator import find_simulator
from ringcheck_protocol.errors import InputError


def require_simulator():
    """Without it a test skips, or fails where CI is set."""
    try:
        return find_simulator()
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{error.message}; {'; '.join(error.notes)}")
