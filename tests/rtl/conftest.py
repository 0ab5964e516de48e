import itertools
import os

import pytest

from ringcheck.cosim.simulator import find_simulator
from ringcheck_protocol.errors import InputError
from support import rtl_runner


@pytest.fixture(scope="session")
def simulator():
    """Icarus Verilog. Without it a test skips, or fails where CI is set."""
    try:
        return find_simulator()
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{error.message}; {'; '.join(error.notes)}")


@pytest.fixture
def run_bench(simulator, tmp_path):
    """`run_bench("rtl.mailbox_bench", "mailbox").assert_passed()`: see `support.rtl_runner`."""
    folders = (tmp_path / f"run{number}" for number in itertools.count())
    return lambda *names, **options: rtl_runner.run_bench(next(folders), *names, **options)
