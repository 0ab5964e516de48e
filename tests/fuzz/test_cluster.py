"""Campaigns on a real Dask scheduler and two workers, which cannot see the client's files."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from ringcheck.fuzz import cluster, dispatch
from support import confined
from support.campaigns import (
    FIXTURES,
    broken_image,
    fuzz,
    repeat,
    seed_with_failing_case,
    stored,
    wait_until,
)
from support.command_line import assert_refused, ringcheck

LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
CHIP = """
format = "ringcheck-platform"
version = 1
extends = "npu"

[blocks.spare]
type = "spare"
base = 0x2000_0000
"""
DEVICES = """
from ringcheck import Block
from spare_size import SIZE_BYTES

class Spare(Block):
    size_bytes = SIZE_BYTES

DEVICES = {"spare": Spare}
"""


@dataclass(frozen=True)
class Dask:
    address: str
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]


@pytest.fixture(autouse=True)
def client_folder(tmp_path, monkeypatch):
    folder = tmp_path / "client"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def dask(tmp_path, client_folder):
    with contextlib.ExitStack() as stack:

        def start(name, module, *arguments):
            folder = tmp_path / name
            folder.mkdir()
            command = [sys.executable, "-P", confined.__file__, client_folder, module, *arguments]
            process = subprocess.Popen(
                [*command, *LOOPBACK, "--scheduler-file", tmp_path / "scheduler.json"],
                cwd=folder,
                env={**os.environ, "TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1"},
                stderr=stack.enter_context(open(folder / "log", "w")),
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "distributed.cli.dask_scheduler", "--port", "0")
        options = ("distributed.cli.dask_worker", "--nthreads", "1", "--no-nanny")
        workers = [start(name, *options) for name in "ab"]
        wait_until(lambda: all("Registered" in (tmp_path / n / "log").read_text() for n in "ab"))
        address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
        yield Dask(address, scheduler, workers)


def after_first_report(monkeypatch, action):
    collect, actions = dispatch.Dispatcher.collect, [action]

    def patched(self):
        reports = collect(self)
        if reports and actions:
            actions.pop()()
        return reports

    monkeypatch.setattr(dispatch.Dispatcher, "collect", patched)


@pytest.mark.campaign
def test_campaigns_run_on_a_cluster_while_it_lasts(dask, tmp_path, monkeypatch):
    """One test, since a cluster takes seconds to start."""
    monkeypatch.setattr(dispatch, "_MAX_NEW_CASES", 5)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("chip.toml").write_text(CHIP)
    Path("spare_devices.py").write_text(DEVICES)
    Path("spare_size.py").write_text("SIZE_BYTES = 4")
    chip = ("--platform", Path("chip.toml").absolute(), "--device-module", "spare_devices.py")
    scheduler = ("--scheduler", dask.address)

    def stations():
        return list(tmp_path.glob("[ab]/ringcheck-*.tmp"))

    used = []
    seed_with_failing_case()
    with monkeypatch.context() as patch:
        after_first_report(patch, lambda: used.append(wait_until(lambda: len(stations()) == 2)))
        ran = fuzz(broken_image(Path.cwd()), *chip, *scheduler, cases=30)
    assert (ran.status, ran.err, used) == (1, "", [True])
    assert (ran.json["cases"], ran.json["corpus"]) == (30, len(stored("fuzz-out", "corpus")))
    assert repeat(ran.json["findings"][0]).status == 1
    wait_until(lambda: not stations())

    with monkeypatch.context() as patch:
        after_first_report(patch, dask.workers[0].kill)
        ran = fuzz(*scheduler, "--out", "second", cases=30)
    assert (ran.status, ran.json["cases"]) == (0, 30)
    assert "has gone; the campaign goes on" in ran.err

    with monkeypatch.context() as patch:
        after_first_report(patch, dask.scheduler.kill)
        patch.setattr(cluster, "CONNECT_SECONDS", 1)
        assert_refused(fuzz(*scheduler, "--out", "third", cases=10_000), "was lost")
    assert stored("third", "corpus")


@pytest.mark.campaign
def test_a_target_of_ones_own_runs_on_a_cluster_and_no_worker_is_no_pass(dask, monkeypatch):
    shutil.copytree(FIXTURES.parent / "examples" / "jobbox", ".", dirs_exist_ok=True)
    subprocess.run(["make", "--always-make", f"PYTHON={sys.executable}"], check=True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    chip = ("--platform=chip.toml", "--device-module=devices.py", "--target=jobbox.py:Jobbox")
    for out in ("first", "second"):
        ran = fuzz("jobbox.elf", *chip, "--scheduler", dask.address, "--out", out, cases=1000)
        assert (ran.status, ran.json["cases"]) == (1, 1000)
        assert repeat(ran.json["findings"][0]).status == 1
    mutate = ("mutate", "jobbox.elf", *chip, "--mutants=12", "--cases=30", "--json")
    remote = ringcheck(*mutate, "--scheduler", dask.address, "--out=remote").json
    local = ringcheck(*mutate).json
    assert {**remote, "seconds": 0} == {**local, "seconds": 0}
    assert 0 < local["caught"] < 12

    for worker in dask.workers:
        worker.kill()
        worker.wait()
    assert_refused(fuzz("--scheduler", dask.address, "--time", 3, cases=1), "no worker answered")
    monkeypatch.setattr(cluster, "NO_WORKER_SECONDS", 1)
    assert_refused(fuzz("--scheduler", dask.address, cases=1), "has had no worker")


def test_an_unreachable_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert_refused(fuzz("--scheduler", address, cases=1), address, "cannot be reached")
    assert not Path("fuzz-out").exists()


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:99999", "ftp://127.0.0.1:1"])
def test_a_malformed_address_is_refused(address):
    assert_refused(fuzz("--scheduler", address, cases=1), "is not an address")


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert_refused(fuzz("--scheduler", "unused", cases=1), "pip install 'distributed>=")
