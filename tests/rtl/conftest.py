import itertools

import pytest

from support import rtl_runner
from support.simulator import require_simulator


@pytest.fixture(scope="session")
def simulator():
    return require_simulator()


@pytest.fixture
def run_bench(simulator, tmp_path):
    """`run_bench("rtl.mailbox_bench", "mailbox").assert_passed()`: see `support.rtl_runner`."""
    folders = (tmp_path / f"run{number}" for number in itertools.count())
    return lambda *names, **options: rtl_runner.run_bench(next(folders), *names, **options)
