import re
from pathlib import Path

import pytest

from support.firmware import built_elf, platform_file

GUIDE = Path(__file__).parents[2] / "docs" / "conformance.md"
NO_FENCE = ("resident/engine.c", "    cpu_fence();\n", "")


@pytest.fixture
def first_test(pytester):
    """The guide's example."""
    (example,) = re.findall(r"```python\n(.*?def test_.*?)```", GUIDE.read_text(), re.DOTALL)
    assert len(example.splitlines()) <= 10
    pytester.makepyfile(example)


def test_the_first_test_passes_on_the_reference(pytester, first_test):
    pytester.runpytest_inprocess().assert_outcomes(passed=1)


def test_a_monitor_fails_the_test_on_the_users_image(pytester, first_test):
    (pytester.path / "my fw.elf").write_bytes(built_elf(NO_FENCE))
    ran = pytester.runpytest_inprocess("--ringcheck-image=my fw.elf")
    ran.assert_outcomes(failed=1)
    ran.stdout.fnmatch_lines(["*FAILED RING-015*", "*firmware log*", "*epoch 1*"])


def test_the_last_checks_fail_the_test_itself(pytester):
    (pytester.path / "fw.elf").write_bytes(built_elf(NO_FENCE))
    pytester.makepyfile("""
        def test_that_never_waits(device):
            context = device.context()
            context.queue().fill(context.buffer(4), 1)
            device.bench.machine.run(100_000)
    """)
    pytester.runpytest_inprocess("--ringcheck-image=fw.elf").assert_outcomes(failed=1)


def test_settings_come_from_the_configuration_file(pytester, monkeypatch):
    platform_file(pytester.path, '[memories.tensor]\nsize = "64K"')
    pytester.makeini("[pytest]\nringcheck_platform = chip.toml")
    monkeypatch.chdir(pytester.mkdir("below"))
    Path("test_size.py").write_text(
        "def test_size(device):\n    assert device.capabilities.tensor_bytes == 65536"
    )
    pytester.runpytest_inprocess().assert_outcomes(passed=1)


def test_a_missing_image_is_named_without_a_traceback(pytester, first_test):
    ran = pytester.runpytest_inprocess("--ringcheck-image=absent.elf")
    ran.assert_outcomes(errors=1)
    ran.stdout.fnmatch_lines(["*absent.elf: cannot read*"])
    ran.stdout.no_fnmatch_line("*files.py*")
