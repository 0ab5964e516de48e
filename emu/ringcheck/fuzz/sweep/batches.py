"""Splitting a sweep into batches, and running them in other processes."""

from __future__ import annotations

import functools
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from ringcheck.fuzz.sweep.sweeper import Results, Sweeper
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.exhaustion import MEMORY_HINT, OUT_OF_MEMORY

BATCH_POINTS = 32

Points = Mapping[str, Sequence[range]]
"""The instructions to try, by kind."""
Batch = tuple[str, range]

_SAMPLES = 5
_parents_sweeper: Sweeper | None = None  # In a worker process.


def chosen(spans: Sequence[range], within: range, stride: int) -> list[range]:
    """Every `stride`th of the instructions that are in a span and within the range."""
    points, skipped = [], 0
    for span in spans:
        part = range(max(span.start, within.start), min(span.stop, within.stop))
        points.append(part[-skipped % stride :: stride])
        skipped += len(part)
    return list(filter(None, points))


def estimate_seconds(sweeper: Sweeper, points: Points) -> float:
    """Of processor time, from a few points of each kind."""
    seconds = 0.0
    for kind, spans in points.items():
        count = sum(map(len, spans))
        samples = [_nth(spans, (2 * n + 1) * count // (2 * _SAMPLES)) for n in range(_SAMPLES)]
        for instruction in samples:
            sweeper.try_points(kind, [instruction])  # The first at a step also takes its snapshot.
            start = time.process_time()
            sweeper.try_points(kind, [instruction])
            seconds += (time.process_time() - start) * count / _SAMPLES
    return seconds


def sweep_batches(
    sweeper: Sweeper, points: Points, jobs: int
) -> Generator[tuple[Batch, Results], None, None]:
    """In the same order, however many jobs there are. Even one has a process of its own."""
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (sweeper,))
    running: deque[tuple[Batch, Future[Results]]] = deque()
    workers: list[BaseProcess] = []
    try:
        for batch in _batches(points):
            running.append((batch, pool.submit(_try_batch, batch)))
            workers = workers or multiprocessing.active_children()
            if len(running) > 4 * jobs:
                yield running[0][0], running[0][1].result()
                running.popleft()
        while running:
            yield running[0][0], running[0][1].result()
            running.popleft()
    except BrokenProcessPool:
        pool.shutdown()
        # The system kills a process for its memory, and a native library exits for want of it.
        if any(each.exitcode in (-signal.SIGKILL, 1, 2) for each in workers):
            cause = f"a worker was ended, most likely as it was {OUT_OF_MEMORY}"
            raise InputError(cause, MEMORY_HINT) from None
        lost = [batch for batch, future in running if future.exception()][:jobs]
        ranges = (f"--kind {kind} --range {span[0]}:{span[-1]}" for kind, span in lost)
        raise RuntimeError(f"a worker process crashed, in {' or '.join(ranges)}") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _batches(points: Points) -> Iterator[Batch]:
    for kind, spans in points.items():
        for span in spans:
            for start in range(0, len(span), BATCH_POINTS):
                yield kind, span[start : start + BATCH_POINTS]


def _nth(spans: Sequence[range], position: int) -> int:
    for span in spans:
        if position < len(span):
            return span[position]
        position -= len(span)
    raise IndexError(position)


def _start_worker(parents: Sweeper) -> None:
    global _parents_sweeper
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _parents_sweeper = parents


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)


@functools.cache
def _own_sweeper() -> Sweeper:
    """A machine's memory may be shared across a fork, so a worker makes its own.

    It does so in its first batch, from which an error reaches the parent.
    """
    assert _parents_sweeper is not None
    return Sweeper(_parents_sweeper.setup, _parents_sweeper.scenario, _parents_sweeper.faults)


def _try_batch(batch: Batch) -> Results:
    return _own_sweeper().try_points(*batch)
