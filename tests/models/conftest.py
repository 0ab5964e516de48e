import pytest

from support.bench_soc import BenchSoc


@pytest.fixture
def soc():
    return BenchSoc()
