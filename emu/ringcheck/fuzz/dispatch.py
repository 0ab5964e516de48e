"""Dividing a campaign's cases among its workers, and passing kept cases from each to the others."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ringcheck.fuzz.folder import Warn
from ringcheck.fuzz.worker import Breakdown, KeptCase, Order, Report, Worker
from ringcheck.fuzz.worker_pool import Loss, NoteCase, StartWorker, WorkerPool
from ringcheck.target.bench import Setup
from ringcheck_protocol.errors import InputError

MAX_LOSSES_IN_A_ROW = 10
PATIENCE_SECONDS = 10.0
"""How long the last orders are waited for, once no more are given."""

_MAX_NEW_CASES = 1000
_MAX_KEPT_CASES = 32


class InternalError(Exception):
    """Ringcheck failed while it ran a case."""


def error_of(breakdown: Breakdown, *notes: str) -> InputError | InternalError:
    """What to raise for a worker that broke down."""
    if isinstance(breakdown.cause, InputError):
        return InputError(breakdown.cause.message, *breakdown.cause.notes, *notes)
    return InternalError("\n".join((breakdown.cause.rstrip(), *notes)))


def fuzzing_workers(seed: int) -> StartWorker[Order, Report]:
    return partial(_start_worker, seed)


def _start_worker(seed: int, setup: Setup, note: NoteCase) -> Callable[[Order], Report]:
    return partial(Worker(setup, seed).work, before_case=note)


class LossCount:
    """Warns of each worker that is lost, and ends a campaign whose workers never answer."""

    def __init__(self, warn: Warn) -> None:
        self._warn = warn
        self._in_a_row = 0

    def note_answer(self) -> None:
        self._in_a_row = 0

    def note_loss(self, loss: Loss, worker_count: int) -> None:
        self._in_a_row += 1
        if self._in_a_row >= MAX_LOSSES_IN_A_ROW + worker_count:
            raise InputError(f"workers keep ending before they answer; the last: {loss.cause}")
        self._warn(f"{loss.cause}; the campaign goes on")


@dataclass
class _Member:
    position: int = 0
    """In the list of kept cases: it has been sent all those before."""
    order: Order | None = None


class Dispatcher:
    def __init__(
        self,
        pool: WorkerPool[Order, Report],
        stored: Iterator[KeptCase],
        *,
        seed: int,
        run_number: int,
        max_cases: int | None,
        wants_executed: bool,
        warn: Warn,
    ) -> None:
        self._pool = pool
        self._stored = stored
        self._seed = seed
        self._run_number = run_number
        self._unassigned_cases = max_cases
        self._wants_executed = wants_executed
        self._warn = warn
        self._members: dict[int, _Member] = {}
        self._kept: list[tuple[int | None, KeptCase]] = []
        """Each after the worker that made it."""
        self._losses = LossCount(warn)
        self._has_asked = self._has_had_answer = False
        self._given_up_time: float | None = None

    @property
    def is_busy(self) -> bool:
        return any(member.order is not None for member in self._members.values())

    @property
    def has_cases_left(self) -> bool:
        return self._unassigned_cases != 0

    @property
    def was_unanswered(self) -> bool:
        """Whether there was work to give, and no worker ever did any."""
        return self._has_asked and not self._has_had_answer

    def give_orders(self, max_seconds: float) -> None:
        self._has_asked = True
        self._members = {n: self._members.get(n) or _Member() for n in self._pool.members()}
        idle = [number for number, member in self._members.items() if member.order is None]
        for index, number in enumerate(idle):
            if not self.has_cases_left:
                break
            member = self._members[number]
            kept = self._unseen(number, member)
            cases = 0 if len(kept) == _MAX_KEPT_CASES else self._assign(len(idle) - index)
            # A later run must not repeat the cases of an earlier one with the same seed.
            is_first = (self._run_number, number) == (1, 0)
            dice_seed = self._seed if is_first else f"{self._seed} {self._run_number} {number}"
            seconds = min(max_seconds, self._pool.order_seconds)
            member.order = Order(dice_seed, kept, cases, seconds, self._wants_executed)
            self._pool.send(number, member.order)

    def wind_down(self) -> None:
        """Call it in place of `give_orders`. It gives up on workers that do not answer."""
        self._given_up_time = self._given_up_time or time.monotonic() + PATIENCE_SECONDS
        if self.is_busy and time.monotonic() > self._given_up_time:
            self._warn("a worker did not answer, so its last cases are not counted")
            self._members.clear()

    def collect(self) -> list[tuple[int, Report]]:
        reports = []
        for number, answer in self._pool.collect():
            member = self._members.setdefault(number, _Member())
            order, member.order = member.order, None
            if order is not None and self._unassigned_cases is not None:
                done = answer.cases if isinstance(answer, Report) else 0
                self._unassigned_cases += order.max_cases - done
            if isinstance(answer, Loss):
                self._losses.note_loss(answer, len(self._members))
                continue
            if isinstance(answer, Breakdown):
                answer = Report(breakdown=answer)
            self._has_had_answer = True
            self._losses.note_answer()
            self._kept += [(number, KeptCase("a shared case", steps)) for steps in answer.kept]
            reports.append((number, answer))
        return reports

    def _assign(self, idle_count: int) -> int:
        if self._unassigned_cases is None:
            return _MAX_NEW_CASES
        cases = min(-(-self._unassigned_cases // idle_count), _MAX_NEW_CASES)
        self._unassigned_cases -= cases
        return cases

    def _unseen(self, number: int, member: _Member) -> tuple[KeptCase, ...]:
        """Stored cases are read as they are needed, so that a large corpus holds up no limit."""
        cases: list[KeptCase] = []
        while len(cases) < _MAX_KEPT_CASES:
            if member.position == len(self._kept):
                if (stored := next(self._stored, None)) is None:
                    break
                self._kept.append((None, stored))
            maker, case = self._kept[member.position]
            member.position += 1
            if maker != number:
                cases.append(case)
        return tuple(cases)
