import pytest

from support.simulator import require_simulator


@pytest.fixture(scope="session", autouse=True)
def _with_simulator():
    require_simulator()
