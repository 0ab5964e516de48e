"""No command is silent for long, or ends in silence."""

import contextlib
import os
import pty
import re
import resource
import subprocess
import sys
import termios
import threading

import pytest

from support.campaigns import FINDING
from support.virt import assemble

HURRIED = """
from ringcheck.cli import main, progress
progress.FIRST_SECONDS = progress.LOG_SECONDS = 0.05
main.main()
"""
CRASHING = """
import ctypes
from ringcheck.cli import main
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck.fuzz.sweep import batches

def crash(*_):
    ctypes.string_at(0)

{victim} = crash
main.main()
"""


@contextlib.contextmanager
def started(folder, *words, stderr=subprocess.PIPE):
    command = [sys.executable, "-c", HURRIED, *map(str, words)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=stderr) as process:
        (patience := threading.Timer(20, process.kill)).start()
        try:
            yield process
        finally:
            patience.cancel()
            process.kill()


def counting(folder):
    return "run", assemble(folder, "1: addi a0, a0, 1\nj 1b"), "--platform", "virt"


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (counting, r"instructions [1-9][\d,]*  cycles "),
        (lambda _: ["conform"], r"[A-Z]+-\d+: requirement \d+ of "),
        (lambda _: ["fuzz"], r"cases [1-9]"),
        (lambda _: ["sweep", FINDING, "--from-step", 1], r"[\d,]+ of [\d,]+ points"),
    ],
    ids=["run", "conform", "fuzz", "sweep"],
)
def test_a_log_gets_plain_lines(tmp_path, words, line):
    with started(tmp_path, *words(tmp_path)) as process:
        assert any(
            re.fullmatch(rf"\d+ s  {line}[ -~]*\n", each.decode()) for each in process.stderr
        )


def test_a_terminal_gets_one_bar_that_is_redrawn(tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with started(tmp_path, "conform", stderr=theirs), open(ours, "rb", buffering=0) as screen:
        os.close(theirs)
        shown = b""
        while shown.count(b"|") < 6:
            shown += screen.read(100)
    assert b"\n" not in shown


def crashed(folder, victim, *words):
    return subprocess.run(
        [sys.executable, "-c", CRASHING.format(victim=victim), *map(str, words)],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
    )


def test_a_native_crash_in_a_run_names_its_caller(tmp_path):
    ran = crashed(tmp_path, "Submit.play", "run")
    assert ran.returncode < 0
    assert re.search(r"Segmentation fault.* in crash\n", ran.stderr, re.S)


def test_a_native_crash_in_a_campaign_of_one_job_leaves_a_report_and_the_case(tmp_path):
    victim = "from ringcheck.targets.npu.steps.objects import WriteCommands as W; W.play"
    ran = crashed(tmp_path, victim, "fuzz", "--seed", 1, "--junit", "out.xml")
    (case,) = tmp_path.glob("fuzz-out/errors/*.toml")
    assert ran.returncode == 3
    assert case.name in ran.stderr
    assert "signal 11" in (tmp_path / "out.xml").read_text()


def test_a_native_crash_in_a_sweep_of_one_job_names_its_points(tmp_path):
    ran = crashed(tmp_path, "batches._try_batch", "sweep", FINDING, "--kind", "reset")
    assert ran.returncode == 3
    assert re.search(r"crashed, in --kind reset --range \d+:\d+", ran.stderr)
