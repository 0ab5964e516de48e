"""What is not installed is named, with the command that installs it."""

import shlex
import shutil
import sys
import tomllib

import pytest

from ringcheck.debug.gdb import server
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import EXTRAS, install_hint
from support.command_line import assert_refused, ringcheck
from support.extras import NEEDS, lay_out_needs
from support.manual import ROOT

PYTHON = shlex.quote(sys.executable)


def test_the_hints_ask_for_what_the_extras_do():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = project["optional-dependencies"]
    del declared["dev"], declared["rtl"]  # Only the tests import those.
    assert declared == {extra: packages.split() for extra, packages in EXTRAS.items()}


@pytest.mark.parametrize("need", NEEDS, ids=lambda need: need.command)
def test_a_command_names_the_package_that_it_lacks(need, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lay_out_needs(tmp_path)
    for module in {need.module, *(name for name in sys.modules if name.startswith(need.module))}:
        monkeypatch.setitem(sys.modules, module, None)
    package = shlex.join(EXTRAS[need.extra].split())
    assert_refused(ringcheck(*need.command.split()), f"`{PYTHON} -m pip install {package}`")


def test_the_hint_suits_an_environment_without_pip(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert f"`{PYTHON} -m ensurepip && {PYTHON} -m pip install zig" in install_hint("build")
    monkeypatch.setattr(shutil, "which", lambda name: name)
    assert f"`uv pip install --python {PYTHON} zig" in install_hint("build")


def test_a_missing_gdb_is_named(monkeypatch):
    def announce_and_stop(port, announce, warn, bench, work):
        announce(1234, bench)
        raise InputError("no debugger came")

    monkeypatch.setattr(server, "debug_run", announce_and_stop)
    monkeypatch.setenv("PATH", "")
    assert "apt-get install gdb-multiarch" in ringcheck("run", "--gdb", 0).err
