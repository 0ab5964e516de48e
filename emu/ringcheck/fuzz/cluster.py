"""A campaign's workers on dask.distributed: one in each of the cluster's worker processes."""

from __future__ import annotations

import contextlib
import itertools
import logging
import pickle
import queue
import re
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Generic

from ringcheck.files import scratch_folder
from ringcheck.fuzz.recipe import FOLDER_PREFIX, Recipe
from ringcheck.fuzz.worker import Breakdown
from ringcheck.fuzz.worker_pool import AnswerT, Loss, OrderT, StartWorker
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint

CONNECT_SECONDS = 3.0
NO_WORKER_SECONDS = 30.0

_ROLL_CALL_SECONDS = 1.0
_ADDRESS = re.compile(r"(?:(?:tcp|tls|ws|wss)://)?(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})")


@dataclass
class _Remote:
    address: str
    station: Any
    """A future. Dask keeps its result on the worker, until the client goes, however it goes."""
    answer: Any = None


class Cluster(Generic[OrderT, AnswerT]):
    """Workers may join and leave while it runs. `max_jobs` of None uses them all."""

    order_seconds = 1.0

    def __init__(
        self,
        address: str,
        recipe: Recipe,
        start: StartWorker[OrderT, AnswerT],
        max_jobs: int | None,
    ) -> None:
        self._place = f"--scheduler {address}"
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                f"{self._place}: needs dask.distributed",
                install_hint("distributed"),
            ) from None
        # Dask would take no address as a wish for a cluster of its own, and hangs on a bad one.
        if not (match := _ADDRESS.fullmatch(address)) or not 0 < int(match[1]) < 1 << 16:
            raise InputError(f"{self._place}: is not an address such as tcp://HOST:8786")
        for name in ("distributed.client", "distributed.batched"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._brief = (metadata.version("ringcheck"), pickle.dumps(recipe), pickle.dumps(start))
        self._max_jobs = max_jobs
        self._remotes: dict[int, _Remote] = {}
        self._numbers = itertools.count()
        self._wake_ups: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._addresses: list[str] = []
        self._roll_call_time = -_ROLL_CALL_SECONDS
        self._manned_time = time.monotonic()
        with self._talking("cannot be reached"):
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)

    def members(self) -> list[int]:
        self._call_roll()
        taken = {remote.address for remote in self._remotes.values()}
        for address in self._addresses:
            if address not in taken and len(self._remotes) != self._max_jobs:
                station = self._submit(address, _Station, *self._brief)
                self._remotes[next(self._numbers)] = _Remote(address, station)
        if self._remotes:
            self._manned_time = time.monotonic()
        elif time.monotonic() - self._manned_time > NO_WORKER_SECONDS:
            raise InputError(
                f"{self._place}: has had no worker for {NO_WORKER_SECONDS:g} seconds",
                "hint: start some with dask worker ADDRESS --nthreads 1 --nworkers auto",
            )
        return list(self._remotes)

    def send(self, member: int, order: OrderT) -> None:
        # As bytes, since the steps' classes may be in a module that only the station has.
        remote = self._remotes[member]
        remote.answer = self._submit(remote.address, _work, remote.station, pickle.dumps(order))
        remote.answer.add_done_callback(self._wake_ups.put)

    def collect(self) -> list[tuple[int, AnswerT | Breakdown | Loss]]:
        with contextlib.suppress(queue.Empty):
            self._wake_ups.get(timeout=_ROLL_CALL_SECONDS / 4)
        self._call_roll()
        answers = []
        for member, remote in list(self._remotes.items()):
            if (answer := self._answer_of(remote)) is not None:
                answers.append((member, answer))
                remote.answer = None
            if isinstance(answer, Loss):
                del self._remotes[member]
                self._roll_call_time = -_ROLL_CALL_SECONDS
        return answers

    def close(self) -> None:
        self._remotes.clear()
        with contextlib.suppress(Exception):
            self._client.close(timeout=CONNECT_SECONDS)

    def _answer_of(self, remote: _Remote) -> AnswerT | Breakdown | Loss | None:
        from distributed import KilledWorker

        loss = Loss(f"worker {remote.address} has gone")
        if remote.address not in self._addresses:
            return loss
        if remote.answer is None or not remote.answer.done():
            return None
        try:
            data = remote.answer.result(timeout=CONNECT_SECONDS)
        except ImportError as error:
            raise InputError(
                f"{self._place}: worker {remote.address} cannot run Ringcheck: {error}",
                "hint: on every machine, run `pip install '.[distributed]'` in a checkout",
            ) from None
        except (KilledWorker, OSError, futures.CancelledError):
            return loss
        return loss if data is None else pickle.loads(data)

    def _call_roll(self) -> None:
        if time.monotonic() - self._roll_call_time >= _ROLL_CALL_SECONDS:
            with self._talking("was lost"):
                client = self._client
                threads = client.sync(client.scheduler.ncores, callback_timeout=CONNECT_SECONDS * 3)
            self._addresses, self._roll_call_time = sorted(threads), time.monotonic()

    def _submit(self, address: str, *call: object) -> Any:
        with self._talking("was lost"):
            return self._client.submit(*call, workers=[address], pure=False)

    @contextlib.contextmanager
    def _talking(self, what: str) -> Iterator[None]:
        """Dask has no one type of error for a bad address or a connection that has closed."""
        try:
            yield
        except Exception as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise InputError(f"{self._place}: {what}: {cause}") from None


class _Station:
    """What one worker process keeps between orders."""

    def __init__(self, version: str, recipe: bytes, start: bytes) -> None:
        self.work: Callable[[Any], object] | None = None
        self.breakdown: Breakdown | None = None
        try:
            if version != (own := metadata.version("ringcheck")):
                raise InputError(f"a worker has Ringcheck {own}, and this is {version}")
            stack = contextlib.ExitStack()
            folder = stack.enter_context(scratch_folder()) / FOLDER_PREFIX
            weakref.finalize(self, stack.close)
            setup = pickle.loads(recipe).make(folder)  # First, for the modules that `start` needs.
            self.work = pickle.loads(start)(setup, lambda _: None)
        except InputError as error:
            self.breakdown = Breakdown.of(InputError(f"on a worker: {error.message}", *error.notes))
        except Exception as error:
            self.breakdown = Breakdown.of(error)

    def __getstate__(self) -> dict[str, None]:
        """A machine cannot be moved. If Dask spills a station, the campaign makes another."""
        return {"work": None, "breakdown": None}


def _work(station: _Station, order: bytes) -> bytes | None:
    if station.breakdown is not None:
        return pickle.dumps(station.breakdown)
    if station.work is None:
        return None
    return pickle.dumps(station.work(pickle.loads(order)))
