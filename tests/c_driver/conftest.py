import pytest

from support.c_driver import Host, Result, build_driver


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("c_driver") / "driver.so")


@pytest.fixture
def host(library):
    host = Host(library)
    assert host.boot() == Result.OK
    yield host
    assert host.finish() == []
