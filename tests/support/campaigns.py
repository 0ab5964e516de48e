"""A firmware that the fuzzer breaks at once, and campaigns in processes of their own."""

import contextlib
import functools
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest

from ringcheck.debug.explain import explanation
from ringcheck.fuzz.worker import Worker
from support.command_line import Ran, ringcheck
from support.firmware import built_elf

FIXTURES = Path(__file__).parents[2] / "fixtures"
FINDING = FIXTURES / "finding-v1.toml"
"""It fails with `NO_SPAN_CHECK`."""
NO_SPAN_CHECK = ("paged/command/transfer.c", " || end > side->memory.length_bytes", "")
PATIENCE_SECONDS = 120


def broken_image(folder, edit=NO_SPAN_CHECK):
    path = Path(folder, "broken.elf")
    path.write_bytes(built_elf(edit))
    return path


def seed_with_failing_case(folder="fuzz-out"):
    """So that a campaign on the broken image has a finding at once, whatever it generates."""
    Path(folder, "corpus").mkdir(parents=True)
    shutil.copy(FINDING, Path(folder, "corpus"))


def fuzz(*arguments, cases, seed=1):
    """It looks for no suspects, which takes longer than these campaigns. test_explain.py does."""
    with mock.patch.object(explanation, "MAX_BRIEF_SEARCHES", 0):
        return ringcheck("fuzz", *arguments, "--cases", cases, "--seed", seed, "--json")


def repeat(finding, *more):
    """Run the command that was printed with a finding."""
    return ringcheck(*shlex.split(finding["repeat"])[1:], *more)


def stored(folder, part):
    """The bytes of each scenario in that part of a campaign's folder."""
    return {path.name: path.read_bytes() for path in Path(folder, part).glob("[!.]*.toml")}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Running:
    def __init__(self, process):
        self.process = process
        self.workers = functools.partial(psutil.Process(process.pid).children, recursive=True)

    def finish(self):
        out, err = self.process.communicate(timeout=PATIENCE_SECONDS)
        return Ran(self.process.returncode, out, err)


@contextlib.contextmanager
def running(*arguments, stderr=subprocess.PIPE):
    """`ringcheck fuzz`, as the leader of a process group, as a shell would start it."""
    command = [sys.executable, "-m", "ringcheck", "fuzz", *map(str, arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": stderr}
    with subprocess.Popen(command, text=True, process_group=0, **streams) as process:
        try:
            yield Running(process)
        finally:
            process.kill()


def first_failure(target, max_cases, first_steps=()):
    worker = Worker(target, 1)
    corpus = worker.new_corpus(1)
    for number in range(max_cases):
        is_given = first_steps and number == 0
        steps = list(first_steps) if is_given else corpus.next_case(worker.runner.playable)
        if failure := worker.runner.run([*steps, *worker.ending]).failure:
            return failure, worker.whole(steps)
        corpus.consider(steps)
    pytest.fail(f"nothing failed in {max_cases} cases")
