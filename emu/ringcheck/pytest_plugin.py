"""The pytest plugin: `device` for the NPU, and `ringcheck_probe` for any target."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

# Pytest loads this for every project beside Ringcheck, so the emulator is imported only on use.
if TYPE_CHECKING:
    from ringcheck.conformance.probe import Probe
    from ringcheck.scenario import Player
    from ringcheck.targets.npu.emulated_device import EmulatedDevice

_SETTINGS = {
    "image": "the firmware that the device fixture boots (default: the reference firmware)",
    "platform": "the chip that it runs on, as a name or a file (default: npu)",
    "target": "for ringcheck_probe: NAME, MODULE:NAME or FILE.py:NAME (default: the platform's)",
    "device_module": "for ringcheck_probe: a module or file of device models",
}
_LOAD = "more images, each as FILE[@ADDRESS]"
_DEVICE: pytest.StashKey[EmulatedDevice] = pytest.StashKey()
_PLAYER: pytest.StashKey[Player] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, meaning in _SETTINGS.items():
        option = f"--ringcheck-{name.replace('_', '-')}"
        parser.getgroup("ringcheck").addoption(option, metavar="F", help=meaning)
        parser.addini(f"ringcheck_{name}", meaning)
    parser.getgroup("ringcheck").addoption(
        "--ringcheck-load", action="append", metavar="FILE[@ADDRESS]", help=_LOAD
    )
    parser.addini("ringcheck_load", _LOAD, type="args")


@pytest.fixture
def device(request: pytest.FixtureRequest) -> EmulatedDevice:
    """A freshly booted device. The test fails if a monitor objects to anything that it does."""
    from ringcheck import RingcheckError, open_device

    image, platform = (_setting(request.config, name) for name in ("image", "platform"))
    try:
        opened = request.node.stash[_DEVICE] = open_device(
            image, platform or "npu", loads=_loads(request.config)
        )
    except RingcheckError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    return opened


@pytest.fixture
def ringcheck_probe(request: pytest.FixtureRequest) -> Probe:
    """What a conformance case gets, on a new chip. The test fails unless the run passes."""
    from ringcheck import Probe, RingcheckError, Settings
    from ringcheck.target.bench import Bench

    image, platform, target, module = (_setting(request.config, name) for name in _SETTINGS)
    modules, loads = [module] if module else [], _loads(request.config)
    try:
        settings = Settings(
            image=image, loads=loads, platform=platform, target=target, device_modules=modules
        )
        bench = Bench(settings.load())
    except RingcheckError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    player = request.node.stash[_PLAYER] = bench.begin()
    return bench.target.conformance_probe(player) or Probe(player)


@pytest.hookimpl(wrapper=True, specname="pytest_runtest_call")
def pytest_runtest_call_with_probe(item: pytest.Item) -> Generator[None, object, object]:
    if (player := item.stash.get(_PLAYER, None)) is None:
        return (yield)
    del item.stash[_PLAYER]
    result = yield
    outcome = player.finish()
    if outcome.failure or outcome.doubts:
        pytest.fail(str(outcome.failure or "\n".join(outcome.doubts)), pytrace=False)
    return result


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


def _given(config: pytest.Config, name: str) -> tuple[Any, Path]:
    """A path is from where pytest was started, or from the configuration file that gives it."""
    given, folder = config.getoption(f"ringcheck_{name}"), config.invocation_params.dir
    if given is None:
        given, folder = config.getini(f"ringcheck_{name}"), (config.inipath or folder).parent
    return given, folder


def _loads(config: pytest.Config) -> list[str]:
    given, folder = _given(config, "load")
    return [str(folder / each) for each in given]


def _setting(config: pytest.Config, name: str) -> str | None:
    given, folder = _given(config, name)
    if not given:
        return None
    file = given.rpartition(":")[0] if name == "target" else given
    return str(folder / given if name == "image" or (folder / file).is_file() else given)
