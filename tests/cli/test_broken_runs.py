"""A run that breaks leaves no earlier report looking current, and in the end no temporary file."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

from support.campaigns import FIXTURES, wait_until
from support.command_line import ringcheck
from support.small_models import Sample, plain_network

RECORDINGS = ["coverage", "instruction-trace", "cpu-profile", "trace", "report"]
COMMANDS = {
    "run": ([], RECORDINGS),
    "conform": (["--only", "CMD-009"], ["junit", *RECORDINGS]),
    "replay": ([FIXTURES / "corpus-v1.toml"], ["junit", *RECORDINGS]),
    "fuzz": (["--cases", 1], ["junit", "sarif", "coverage", "report"]),
}
# A device module that says when it has been reached, and then waits.
PAUSE = "import sys\nprint('paused', flush=True)\nsys.stdin.read()\n"


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    for name in ("work", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / "temporary"


def words_of(name):
    arguments, reports = COMMANDS[name]
    return [name, *map(str, arguments), *(f"--{report}={report}" for report in reports)]


@pytest.fixture(scope="module", params=COMMANDS)
def passed(request, tmp_path_factory):
    """A command, and a folder with the reports of its pass."""
    folder = tmp_path_factory.mktemp("passed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert ringcheck(*words_of(request.param)).status == 0
    return request.param, folder


def assert_withdrawn(name, cause):
    reports = set(COMMANDS[name][1])
    assert reports & set(os.listdir()) == reports & {"junit"}
    if "junit" in reports:
        (case,) = ElementTree.parse("junit").iter("testcase")
        assert cause in case.find("error").get("message")


def start(*words):
    command = [sys.executable, "-m", "ringcheck", *map(str, words)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.mark.parametrize(
    ("options", "error", "status", "cause"),
    [
        ("--platform absent.toml", None, 2, "absent.toml"),
        ("--no-such-option", None, 2, "--no-such-option"),
        ("--platform", None, 2, "requires an argument"),
        ("", KeyboardInterrupt, 130, "interrupted"),
        ("", ZeroDivisionError, 3, "ZeroDivisionError"),
        ("", MemoryError, 2, "out of memory"),
    ],
)
def test_a_broken_run_withdraws_earlier_reports(passed, monkeypatch, options, error, status, cause):
    name, folder = passed
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    if error is not None:
        # Before any recording starts: one that is interrupted is written as far as it got.
        monkeypatch.setattr("ringcheck.machine.image.parse_image", mock.Mock(side_effect=error))
    assert ringcheck(*words_of(name), *options.split()).status == status
    assert_withdrawn(name, cause)


def test_a_kill_leaves_no_earlier_report(passed):
    name, folder = passed
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    Path("pause.py").write_text(PAUSE)
    with start(*words_of(name), "--device-module", "pause.py") as process:
        assert process.stdout.readline() == b"paused\n"
        process.kill()
    assert_withdrawn(name, "has not finished")


def test_one_refused_output_does_not_spare_an_earlier_report():
    assert ringcheck("conform", "--only=CMD-009", "--junit=junit").status == 0
    Path("notes.c").write_text("mine")
    assert ringcheck("conform", "--only=CMD-009", "--junit=junit", "--report=notes.c").status == 2
    assert_withdrawn("conform", "notes.c")


def test_a_broken_inference_leaves_no_earlier_results(monkeypatch):
    np.save("in.npy", Sample(plain_network(), Path("m.tflite")).input)
    words = ("infer", "m.tflite", "--input=in.npy", "--output=out.npy", "--layers=layers.npz")
    assert ringcheck(*words).status == 0
    monkeypatch.setattr("ringcheck.cli.infer.Infer.play", mock.Mock(side_effect=ValueError))
    assert ringcheck(*words).status == 3
    assert sorted(os.listdir()) == ["in.npy", "m.tflite"]


def test_a_later_run_clears_the_half_written_file_of_a_killed_one_and_not_of_a_live_one():
    def hidden():
        return list(Path().glob(".*"))

    with start("run", "--gdb", 0, "--coverage", "first") as process:
        try:
            # The check of the folder makes one too, before the port is announced.
            wait_until(lambda: hidden() and psutil.Process(process.pid).net_connections())
            assert ringcheck("run", "--coverage", "second").status == 0
            assert len(hidden()) == 1
        finally:
            process.kill()
    assert ringcheck("run", "--coverage", "second").status == 0
    assert os.listdir() == ["second"]


@pytest.mark.parametrize(
    "words",
    [
        ("replay", FIXTURES / "bundle-v1.zip", "--device-module", "pause.py"),
        ("build", "-o", "fw.elf", "--cc", "./compiler"),
    ],
    ids=["replay", "build"],
)
def test_any_later_run_clears_the_scratch_folder_of_a_killed_one(temporary, words):
    Path("pause.py").write_text(PAUSE)
    Path("compiler").write_text("#!/bin/sh\nwhile kill -0 $PPID; do sleep 0.1; done\n")
    Path("compiler").chmod(0o755)
    (mine := temporary / "ringcheck-notes.tmp").mkdir()
    with start(*words) as process:
        try:
            wait_until(lambda: list(temporary.glob("*/*")))
            assert ringcheck("inspect", FIXTURES / "platform-v1.toml").status == 0
            assert len(os.listdir(temporary)) == 2
        finally:
            process.kill()
    assert ringcheck("inspect", FIXTURES / "platform-v1.toml").status == 0
    assert list(temporary.iterdir()) == [mine]


def test_init_goes_on_where_a_killed_one_stopped():
    script = """
import os, pathlib, signal
from ringcheck.cli.main import main
pathlib.Path.write_bytes = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()"""
    killed = subprocess.run([sys.executable, "-c", script, "init", "mine"], timeout=60)
    assert (killed.returncode, len(os.listdir("mine"))) == (-signal.SIGKILL, 1)
    assert ringcheck("init", "mine").status == 0
    assert not list(Path("mine").glob(".*.tmp"))
