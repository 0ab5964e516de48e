"""Where a campaign's workers run. Even one has its own process, which native code may crash."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import multiprocessing
import os
import pickle
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Generic, Protocol, TypeVar

from ringcheck.fuzz.worker import Breakdown, Steps
from ringcheck.target.bench import Setup
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
_CASE_BYTES = 4 << 20

OrderT = TypeVar("OrderT", contravariant=True)
AnswerT = TypeVar("AnswerT")

NoteCase = Callable[[Steps], object]
StartWorker = Callable[[Setup, NoteCase], Callable[[OrderT], AnswerT]]
"""Called once in each worker, to make the function that answers its orders. It can be pickled.

The worker may note each case before it plays it, so that a crash can be put down to that case.
"""


@frozen
class Loss:
    """A worker has gone, and its order with it."""

    cause: str


class WorkerPool(Protocol[OrderT, AnswerT]):
    """Each worker has a number that is never used again, and at most one order at a time."""

    order_seconds: float
    """Long enough to hide the cost of a message, and short enough to stop soon."""

    def members(self) -> list[int]:
        """Those that are there now. Ones that were lost are replaced if that is possible."""

    def send(self, member: int, order: OrderT) -> None: ...

    def collect(self) -> list[tuple[int, AnswerT | Breakdown | Loss]]:
        """The answers that come within a moment."""

    def close(self) -> None: ...


@frozen
class _Child:
    process: BaseProcess
    pipe: Connection
    latest_case: mmap.mmap
    """Shared, so that it outlives a crash in native code."""


class LocalProcesses(Generic[OrderT, AnswerT]):
    """Forked, so any target will do. A child ends when its pipe does, however the parent ended."""

    order_seconds = 0.25

    def __init__(
        self,
        setup: Setup,
        start: StartWorker[OrderT, AnswerT],
        jobs: int,
        lock: int,
        whole: Callable[[Steps], Steps] = tuple,
    ) -> None:
        """No child may keep the descriptor `lock` open. `whole` completes a noted case."""
        self._setup = setup
        self._start = start
        self._jobs = jobs
        self._whole = whole
        self._lock = lock
        self._children: dict[int, _Child] = {}
        self._numbers = itertools.count()

    def members(self) -> list[int]:
        while len(self._children) < self._jobs:
            try:
                self._start_child()
            except OSError as error:
                raise InputError(f"--jobs {self._jobs}: cannot start a worker: {error}") from None
        return list(self._children)

    def send(self, member: int, order: OrderT) -> None:
        with contextlib.suppress(OSError):  # `collect` finds that it has gone.
            self._children[member].pipe.send(order)

    def collect(self) -> list[tuple[int, AnswerT | Breakdown | Loss]]:
        ready = wait([child.pipe for child in self._children.values()], self.order_seconds)
        members = [member for member, child in self._children.items() if child.pipe in ready]
        return [(member, self._receive(member)) for member in members]

    def close(self) -> None:
        while self._children:
            _end(self._children.popitem()[1])

    def _receive(self, member: int) -> AnswerT | Breakdown | Loss:
        child = self._children[member]
        with contextlib.suppress(EOFError, OSError):
            answer: AnswerT | Breakdown = child.pipe.recv()
            return answer
        child.process.join(1)
        _end(self._children.pop(member))
        code = child.process.exitcode or 0
        how = (
            f"by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with status {code}"
        )
        cause = f"worker process {child.process.pid} ended {how}"
        if code < 0 and -code not in _CRASHES:
            return Loss(cause)
        steps: Steps = ()
        with contextlib.suppress(Exception):  # It may have ended while it wrote them.
            steps = self._whole(pickle.loads(child.latest_case[:]))
        return Breakdown(cause, steps)

    def _start_child(self) -> None:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        latest_case = mmap.mmap(-1, _CASE_BYTES)
        process = context.Process(target=self._serve, args=(theirs, ours, latest_case), daemon=True)
        # Until the child has put its own handlers in place of the campaign's.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        try:
            process.start()
            self._children[next(self._numbers)] = _Child(process, ours, latest_case)
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _serve(self, pipe: Connection, other_end: Connection, latest_case: mmap.mmap) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM))
        os.close(self._lock)
        for end in (other_end, *(child.pipe for child in self._children.values())):
            end.close()

        def note(steps: Steps) -> None:
            data = pickle.dumps(steps)[:_CASE_BYTES]
            latest_case[: len(data)] = data

        try:
            work = self._start(self._setup, note)
        except Exception as error:
            pipe.recv()
            pipe.send(Breakdown.of(error))
            return
        with contextlib.suppress(EOFError, OSError):
            while True:
                answer = work(pipe.recv())
                print(end="", flush=True)  # What the user's code printed, since a child is killed.
                pipe.send(answer)


def _end(child: _Child) -> None:
    """A worker holds nothing that needs saving."""
    child.pipe.close()
    child.process.kill()
    child.process.join()
