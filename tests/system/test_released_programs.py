"""The Python examples of the first release's manual, which must run as they are."""

import importlib
import runpy
import shutil

import pytest

import ringcheck
from ringcheck.target.bench import Bench
from support.manual import ROOT

PROGRAMS = ROOT / "fixtures" / "programs-0.1.0"
NAMES = {
    "ringcheck": (
        "Block Buffer BusError CheckFailed Context DeviceError EmulatedDevice Feature Inference"
        " InputError InterruptSink Job Permission Queue Result RingcheckError Session Status"
        " StatusError Submission Target Token ViolationError open_device open_session"
    ),
    "ringcheck.machine.state": "Shared",
    "ringcheck_protocol.commands": "Copy encode_commands",
    "ringcheck_protocol.constants": "TENSOR_HANDLE",
    "ringcheck_protocol.control": "StatusPage",
    "ringcheck_protocol.rings": "Descriptor",
}


@pytest.mark.parametrize("name", ["open_device.py", "submit.py", "open_session.py"])
def test_a_program_runs(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    runpy.run_path(str(PROGRAMS / name))


def test_a_test_with_the_device_fixture_passes(pytester):
    shutil.copy(PROGRAMS / "test_device.py", pytester.path)
    pytester.runpytest_subprocess(timeout=120).assert_outcomes(passed=1)


def test_a_device_model_works(tmp_path):
    (chip := tmp_path / "chip.toml").write_text(
        'format = "ringcheck-platform"\nversion = 1\nextends = "npu"\n'
        'blocks.alarm = { type = "countdown", base = 0x2000_0000, cycles_per_count = 10 }'
    )
    settings = ringcheck.Settings(platform=chip, device_modules=[str(PROGRAMS / "countdown.py")])
    device = ringcheck.EmulatedDevice(Bench(settings.load()))
    device.bench.chip.write_register(0x2000_0000, 5)
    device.run(50)
    assert device.bench.chip.read_register(0x2000_0004) == 1


@pytest.mark.parametrize("module", NAMES)
def test_every_name_that_the_manual_showed_is_there(module):
    assert [
        n for n in NAMES[module].split() if not hasattr(importlib.import_module(module), n)
    ] == []
