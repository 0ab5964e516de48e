"""Finding and installing the simulator, on a computer whose PATH has only fake commands."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from ringcheck.cosim import simulator
from ringcheck_protocol.errors import InputError
from support import get_icarus

ROOT = Path(__file__).parents[2]
COPY = shutil.which("cp")
UPDATE, INSTALL = "apt-get update -qq", "apt-get install --yes iverilog"


class Computer:
    def __init__(self, folder):
        self.bin, self.prefix = folder / "bin", folder / "tool cache"
        self.user_id = 1000
        self._log, self._build = folder / "log", folder / "build"
        self._log.touch()
        self.bin.mkdir()
        for name in ("iverilog", "vvp"):
            self.add(name, folder=self._build / "bin")

    def add(self, name, body="", folder=None):
        path = (folder or self.bin) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "{name} $*" >> "{self._log}"\n{body}\n')
        path.chmod(0o755)

    def add_apt(self):
        self.add("apt-get", f'[ "$1" = update ] || {COPY} "{self._build}"/bin/* "{self.bin}"')

    def add_micromamba(self):
        self.add("micromamba", f'{COPY} -R "{self._build}" "$4"')

    @property
    def commands(self):
        return self._log.read_text().splitlines()


@pytest.fixture
def computer(tmp_path, monkeypatch):
    computer = Computer(tmp_path)
    monkeypatch.setenv("PATH", str(computer.bin))
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(simulator, "ICARUS_PREFIX", computer.prefix)
    monkeypatch.setattr(os, "geteuid", lambda: computer.user_id)
    return computer


def test_nothing_is_run_or_said_when_icarus_is_there(computer, capsys):
    for name in ("iverilog", "vvp", "apt-get", "sudo", "micromamba"):
        computer.add(name)
    assert get_icarus.main() == 0
    assert (computer.commands, capsys.readouterr().out) == ([], "")


def test_path_wins_over_the_tool_folder_but_only_with_both_programs(computer):
    computer.add("iverilog")
    for name in ("iverilog", "vvp"):
        computer.add(name, folder=computer.prefix / "bin")
    assert simulator.find_simulator().iverilog == computer.prefix / "bin/iverilog"
    computer.add("vvp")
    assert simulator.find_simulator().iverilog == computer.bin / "iverilog"


def test_root_gets_debians_build(computer, capsys):
    computer.user_id = 0
    computer.add_apt()
    computer.add_micromamba()
    assert get_icarus.main() == 0
    assert computer.commands == [UPDATE, INSTALL]
    assert "installing Debian's build" in capsys.readouterr().out


def test_sudo_without_a_password_gets_debians_build(computer):
    computer.add_apt()
    computer.add("sudo", 'shift; [ "$1" = true ] || "$@"')
    assert get_icarus.main() == 0
    assert computer.commands[-2:] == [f"sudo -n {INSTALL}", INSTALL]
    assert simulator.find_simulator().vvp == computer.bin / "vvp"


@pytest.mark.parametrize("user_id", [0, 1000], ids=["apt fails", "sudo wants a password"])
def test_conda_forges_build_is_the_second_choice(computer, capsys, user_id):
    computer.user_id = user_id
    computer.add("apt-get", "exit 100")
    computer.add("sudo", "exit 1")
    computer.add_micromamba()
    assert get_icarus.main() == 0
    assert computer.commands[:-1] == (["sudo -n true"] if user_id else [UPDATE, INSTALL])
    assert "installing conda-forge's build" in capsys.readouterr().out
    assert simulator.find_simulator().vvp == computer.prefix / "bin/vvp"


@pytest.mark.parametrize(
    ("programs", "command"),
    [
        (("apt-get", "sudo"), f"sudo {INSTALL}"),
        (("brew",), "brew install icarus-verilog"),
        (
            ("apt-get", "micromamba"),
            "micromamba create --yes --prefix {} "
            "--override-channels --channel conda-forge iverilog",
        ),
    ],
)
def test_where_it_cannot_it_gives_the_command(computer, capsys, monkeypatch, programs, command):
    for name in programs:
        computer.add(name, "exit 1")
    hint = f"hint: run `{command.format(shlex.quote(str(computer.prefix)))}`"
    with pytest.raises(InputError, match="Icarus Verilog is not installed") as raised:
        simulator.find_simulator()
    assert raised.value.notes == (hint,)
    assert get_icarus.main() == 0
    assert f"{hint}\nThe RTL tests will be skipped." in capsys.readouterr().out
    monkeypatch.setenv("CI", "true")
    assert get_icarus.main() == 1


@pytest.mark.parametrize(("ci", "outcome"), [("", {"skipped": 1}), ("true", {"errors": 1})])
def test_rtl_tests_skip_with_the_command_but_never_in_ci(
    pytester, computer, monkeypatch, ci, outcome
):
    computer.add("brew")
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest((ROOT / "tests/rtl/conftest.py").read_text())
    pytester.makepyfile("def test_bench(run_bench): pass")
    result = pytester.runpytest_inprocess("-rs")
    result.assert_outcomes(**outcome)
    assert "brew install icarus-verilog" in result.stdout.str()


@pytest.mark.parametrize(("target", "gets_it"), [("test", True), ("run", False)])
def test_make_test_gets_icarus_and_make_run_does_not(target, gets_it):
    plan = subprocess.run(["make", "-n", target], cwd=ROOT, capture_output=True, check=True)
    assert (b"get_icarus.py" in plan.stdout) == gets_it
