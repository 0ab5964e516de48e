"""Local workers, and the faults that a campaign must survive."""

import os
import pty
import resource
import signal
from pathlib import Path

import psutil
import pytest

from ringcheck.fuzz import dispatch
from ringcheck.fuzz.corpus import Corpus
from ringcheck.fuzz.worker import Worker
from ringcheck.targets.npu.steps.objects import WriteCommands
from support.campaigns import (
    broken_image,
    fuzz,
    has_ended,
    running,
    seed_with_failing_case,
    stored,
    wait_until,
)
from support.command_line import assert_refused, ringcheck


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_workers(monkeypatch, owner, name, action):
    """Do this before the method, in the processes that are forked from this one."""
    parent, method = os.getpid(), getattr(owner, name)

    def patched(*arguments, **options):
        if os.getpid() != parent:
            action(*arguments)
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, patched)


def test_two_jobs_divide_the_cases_and_share_what_they_keep(monkeypatch):
    def note(_, order):
        with open(f"worker-{os.getpid()}", "a") as file:
            file.write("x" * len(order.kept))

    in_workers(monkeypatch, Worker, "work", note)
    monkeypatch.setattr(dispatch, "_MAX_NEW_CASES", 5)
    children = psutil.Process().children()
    report = fuzz("--jobs", 2, "--coverage", "c.info", cases=31).json
    assert (report["status"], report["cases"]) == ("passed", 31)
    assert report["corpus"] == len(stored("fuzz-out", "corpus")) > 10
    assert report["lines_run"] > report["lines"] / 2
    assert [bool(path.read_text()) for path in Path().glob("worker-*")] == [True, True]
    assert psutil.Process().children() == children


def test_a_killed_worker_is_replaced_and_its_cases_are_run(monkeypatch):
    def die_once(*_):
        try:
            Path("died").touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    in_workers(monkeypatch, Corpus, "next_case", die_once)
    ran = fuzz("--jobs", 2, cases=20)
    assert (ran.status, ran.json["cases"]) == (0, 20)
    assert "ended by signal 9" in ran.err


def test_workers_that_always_die_end_the_campaign(monkeypatch):
    in_workers(monkeypatch, Worker, "__init__", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    assert_refused(fuzz("--jobs", 2, cases=40), "workers keep ending")


def crash(*_):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGSEGV)


@pytest.mark.parametrize(
    ("jobs", "fault", "cause"),
    [
        (1, None, "ZeroDivisionError"),
        (2, None, "ZeroDivisionError"),
        (1, crash, "signal 11"),
        (2, crash, "signal 11"),
    ],
)
def test_our_own_failure_is_no_finding_and_its_case_is_saved(monkeypatch, jobs, fault, cause):
    monkeypatch.setattr(WriteCommands, "play", fault or (lambda *_: 1 // 0))
    ran = fuzz("--jobs", jobs, cases=500)
    (path,) = Path("fuzz-out/errors").glob("*.toml")
    assert (ran.status, ran.json["status"], stored("fuzz-out", "findings")) == (3, "error", {})
    assert cause in ran.err
    assert f"saved as {path}" in ran.err
    monkeypatch.setattr(WriteCommands, "play", lambda *_: 1 // 0)
    assert ringcheck("replay", path).status == 3


def press_ctrl_c(pid):
    os.killpg(pid, signal.SIGINT)


def fill_the_disk(pid):
    """From now on the system cuts each of its writes short, and then refuses it."""
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (50, 50))


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (press_ctrl_c, 1, "(interrupted)"),
        (lambda pid: os.kill(pid, signal.SIGKILL), -signal.SIGKILL, ""),
        (fill_the_disk, 2, "cannot write"),
    ],
    ids=["ctrl-c", "sigkill", "full-disk"],
)
def test_a_fault_loses_nothing_and_leaves_no_process(fault, status, message):
    image = broken_image(".")
    seed_with_failing_case()
    with running(image, "--jobs", 2, "--seed", 1, "--time", 300) as campaign:
        findings = wait_until(lambda: stored("fuzz-out", "findings"))
        wait_until(lambda: len(stored("fuzz-out", "corpus")) > 3)
        corpus = stored("fuzz-out", "corpus")
        workers = campaign.workers()
        fault(campaign.process.pid)
        ran = campaign.finish()
    assert (ran.status, len(workers)) == (status, 2)
    assert message in ran.out + ran.err
    assert "Traceback" not in ran.err
    wait_until(lambda: all(map(has_ended, workers)))

    again = fuzz(image, cases=1)
    assert (again.status, again.err) == (1, "")
    assert {Path(each["scenario"]).name for each in again.json["findings"]} >= findings.keys()
    assert stored("fuzz-out", "corpus").items() >= corpus.items()
    assert again.json["resumed"] >= len(corpus)
    assert not list(Path("fuzz-out").rglob("*.tmp"))


def test_a_terminal_gets_a_live_line_and_sigterm_ends_with_the_reports():
    ours, theirs = pty.openpty()
    started = running("--time", 300, "--junit", "j.xml", stderr=theirs)
    with open(ours, "rb", buffering=0) as terminal, started as campaign:
        os.close(theirs)
        shown = b""
        while shown.count(b"corpus") < 2:
            shown += terminal.read(1000)
        campaign.process.terminate()
        ran = campaign.finish()
    assert (shown.count(b"\r") >= 2, b"\n" in shown) == (True, False)
    assert (ran.status, "No findings (interrupted)." in ran.out) == (130, True)
    assert 'errors="1"' in Path("j.xml").read_text()
