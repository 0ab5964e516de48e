"""The fuzzing loop."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ringcheck.fuzz.corpus import Corpus
from ringcheck.fuzz.dice import Dice
from ringcheck.fuzz.runner import Runner
from ringcheck.fuzz.target import FuzzTarget
from ringcheck.fuzz.triage import Finding, Triage
from ringcheck.scenario import Outcome, Step
from ringcheck_protocol.errors import InputError

GRACE_SECONDS = 2.0
"""How long past the time limit a finding may still be minimised."""

_YOUNG_OBJECTS = 20_000


@dataclass(frozen=True)
class Summary:
    seed: int
    cases: int
    commands: int
    edges: int
    states: int
    corpus: int
    seconds: float
    findings: tuple[Finding, ...]
    was_stopped: bool


class Campaign:
    """It ends at whichever limit comes first. Without `max_seconds` it repeats exactly."""

    def __init__(
        self,
        target: FuzzTarget,
        folder: Path,
        *,
        seed: int,
        max_seconds: float | None = None,
        max_cases: int | None = None,
        on_finding: Callable[[Finding], object] | None = None,
    ) -> None:
        self._target = target
        self._seed = seed
        self._max_seconds = max_seconds
        self._max_cases = max_cases
        self._on_finding = on_finding
        self._triage = Triage(target, seed, folder, lambda: self._is_over(GRACE_SECONDS))
        self._corpus: Corpus | None = None
        self._cases = self._commands = 0
        self._is_stopped = False
        self._start_time = time.monotonic()

    def stop(self) -> None:
        """End after the current case. It is safe in a signal handler."""
        self._is_stopped = True

    def run(self) -> Summary:
        self._start_time = time.monotonic()
        runner = Runner(self._target, self._seed)
        if self._prepare(runner, []):
            generator = self._target.generator(runner.rig)
            setup = list(generator.setup)
            if self._prepare(runner, setup):
                corpus = self._corpus = Corpus(generator, runner.rig, Dice(self._seed))
                with _seldom_collecting():
                    self._fuzz(runner, corpus, setup, list(generator.ending))
        return self.summary()

    def summary(self) -> Summary:
        corpus = self._corpus
        return Summary(
            seed=self._seed,
            cases=self._cases,
            commands=self._commands,
            edges=0 if corpus is None else corpus.edge_count,
            states=0 if corpus is None else corpus.state_count,
            corpus=0 if corpus is None else len(corpus),
            seconds=self._seconds(),
            findings=tuple(self._triage.findings.values()),
            was_stopped=self._is_stopped,
        )

    def _prepare(self, runner: Runner, steps: list[Step]) -> bool:
        outcome = runner.advance(steps)
        if outcome is not None and outcome.failure is None:
            raise InputError(f"the fuzzer cannot set up this device: {outcome.doubts[0]}")
        if outcome is not None:
            self._note(outcome, steps)
        return outcome is None

    def _fuzz(self, runner: Runner, corpus: Corpus, setup: list[Step], ending: list[Step]) -> None:
        setup_commands = runner.rig.command_count()
        while self._cases != self._max_cases and not self._is_over():
            steps = corpus.next_case(runner.playable)
            outcome = runner.run(steps + ending)
            self._cases += 1
            self._commands += runner.rig.command_count() - setup_commands
            if outcome.failure is None:
                corpus.consider(steps)
            else:
                self._note(outcome, setup + steps + ending)

    def _note(self, outcome: Outcome, steps: list[Step]) -> None:
        assert outcome.failure is not None
        finding = self._triage.add(outcome.failure, steps, self._cases, self._seconds())
        if finding is not None and self._on_finding is not None:
            self._on_finding(finding)

    def _seconds(self) -> float:
        return time.monotonic() - self._start_time

    def _is_over(self, grace_seconds: float = 0.0) -> bool:
        limit = self._max_seconds
        return self._is_stopped or (limit is not None and self._seconds() >= limit + grace_seconds)


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Nearly all that a case makes is freed without the garbage collector, if that waits."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
