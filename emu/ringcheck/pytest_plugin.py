"""The pytest plugin: a `device` fixture, booted from the user's image with the monitors on."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

# Pytest loads this for every project beside Ringcheck, so the emulator is imported only on use.
if TYPE_CHECKING:
    from ringcheck.targets.npu.emulated_device import EmulatedDevice

_SETTINGS = {
    "image": "the firmware that the device fixture boots (default: the reference firmware)",
    "platform": "the chip that it runs on, as a name or a file (default: npu)",
}
_DEVICE: pytest.StashKey[EmulatedDevice] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, meaning in _SETTINGS.items():
        parser.getgroup("ringcheck").addoption(f"--ringcheck-{name}", metavar="F", help=meaning)
        parser.addini(f"ringcheck_{name}", meaning)


@pytest.fixture
def device(request: pytest.FixtureRequest) -> EmulatedDevice:
    """A freshly booted device. The test fails if a monitor objects to anything that it does."""
    from ringcheck import RingcheckError, open_device

    image, platform = (_setting(request.config, name) for name in _SETTINGS)
    try:
        opened = request.node.stash[_DEVICE] = open_device(image, platform or "npu")
    except RingcheckError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    return opened


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """The monitors' last checks belong to the test: in a teardown, it would count as passed."""
    if (opened := item.stash.get(_DEVICE, None)) is None:
        return (yield)
    del item.stash[_DEVICE]  # Pytest keeps its items to the end, and a chip is large.
    try:
        result = yield
        opened.close()
    finally:
        item.add_report_section("call", "firmware log", "\n".join(map(ascii, opened.log())))
    if duties := opened.bench.chip.emulated.reporter.broken_duties:
        broken = ", ".join(sorted(duties))
        item.warn(pytest.PytestWarning(f"the test broke {broken}, which switched some checks off"))
    return result


def _setting(config: pytest.Config, name: str) -> str | None:
    """A path is from where pytest was started, or from the configuration file that gives it."""
    given, folder = config.getoption(f"ringcheck_{name}"), config.invocation_params.dir
    if given is None:
        given, folder = config.getini(f"ringcheck_{name}"), (config.inipath or folder).parent
    if not given:
        return None
    return str(folder / given if name == "image" or (folder / given).is_file() else given)
