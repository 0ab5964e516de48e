"""The fuzzing loop of one process. It touches no file, so it can run on any machine."""

from __future__ import annotations

import gc
import math
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from ringcheck.fuzz.corpus import Corpus
from ringcheck.fuzz.dice import Dice
from ringcheck.fuzz.runner import Runner
from ringcheck.scenario import Failure, Outcome, Signature, Step
from ringcheck.scenario.outcome import in_both
from ringcheck.target.bench import Setup
from ringcheck.target.generator import CaseGenerator
from ringcheck.target.hooks import call_hook
from ringcheck.user_modules import blame_users
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.exhaustion import exhaustion_of
from ringcheck_protocol.frozen import frozen

VARIED_PERIOD = 2
"""After the first few, this many usual cases earn one with another set-up or chip."""

_FIRST_VARIED_CASE = 100
_CASES_A_SETUP = 30
_YOUNG_OBJECTS = 20_000

Steps = tuple[Step, ...]


@frozen
class KeptCase:
    """From the corpus on disk, or from another worker."""

    source: str
    steps: Steps
    """Without the set-up and the ending."""


@frozen
class Order:
    """Try the kept cases, then make new ones until either limit."""

    dice_seed: int | str
    """Only a worker's first order sets it."""
    kept: tuple[KeptCase, ...]
    max_cases: int
    max_seconds: float
    wants_executed: bool = False


@frozen
class FailedCase:
    failure: Failure
    steps: Steps
    """All those since the boot."""
    number: int
    """How many new cases of the order had run, this one included."""
    variant: int | None = None
    """The index of the platform's variant that it ran on."""


@frozen
class Breakdown:
    """An error that is not the firmware's."""

    cause: str | InputError
    """A traceback of Ringcheck's, or an error in code that the user supplied."""
    steps: Steps
    """All those since the boot, or none if no case was running."""
    variant: int | None = None

    @classmethod
    def of(cls, error: Exception, steps: Sequence[Step] = ()) -> Breakdown:
        text = "".join(traceback.format_exception(error))
        refusal = error if isinstance(error, InputError) else exhaustion_of(error)
        return cls(refusal or blame_users(error) or text, tuple(steps))


@dataclass
class Report:
    cases: int = 0
    whole_cases: int = 0
    unchecked: tuple[str, ...] | None = None
    """In every case that ran to its end. None if none did."""
    commands: int = 0
    edges: int = 0
    """Like `states` and `executed`, over the worker's whole life."""
    states: int = 0
    executed: list[tuple[int, int]] = field(default_factory=list)
    kept: list[Steps] = field(default_factory=list)
    failed: list[FailedCase] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    breakdown: Breakdown | None = None


class Worker:
    """Boots a device and plays the set-up. If that fails, it has only a `start_failure`."""

    def __init__(self, setup: Setup, seed: int, has_feedback: bool = True) -> None:
        """Without feedback it keeps no case and has fixed weights, for benchmarks."""
        self.runner = Runner(setup, seed)
        self.setup: Steps = ()
        self.ending: Steps = ()
        self.start_failure: FailedCase | None = None
        self._opening_type = type(setup.step_set.opening)
        self._as_seed = partial(call_hook, setup.target, "seed_steps")
        self._corpus: Corpus | None = None
        self._running: Steps = ()
        self._commands = self._varied_turns = 0
        self._seed = seed
        self._has_feedback = has_feedback
        self._chips: list[tuple[int | None, Setup]] = [*enumerate(setup.variants), (None, setup)]
        self._varied: dict[int | None, _VariedWorker | None] = {}
        self._signatures: set[Signature] = set()
        if self._advance(()):
            self._generator: CaseGenerator = call_hook(self.runner.bench.target, "case_generator")
            self.setup, self.ending = tuple(self._generator.setup), tuple(self._generator.ending)
            if self._advance(self.setup) and self._generator.rehearsal:
                self.runner.run(self._generator.rehearsal)
        self._setup_commands = self.runner.bench.session.command_count

    def new_corpus(self, dice_seed: int | str) -> Corpus:
        return Corpus(
            self._generator, self.runner.bench, Dice(dice_seed), has_feedback=self._has_feedback
        )

    def whole(self, steps: Sequence[Step]) -> Steps:
        return (*self.setup, *steps, *self.ending)

    def middle(self, steps: Sequence[Step]) -> Steps:
        """What can still be played of a stored case, whose set-up may be another build's.

        It may be a user's scenario, whose expectations would not survive a mutation.
        """
        rest = [step for step in steps if type(step) is not self._opening_type]
        for step in self.setup:
            if step in rest:
                rest.remove(step)
        if self.ending and tuple(rest[-len(self.ending) :]) == self.ending:
            del rest[-len(self.ending) :]
        return tuple(self.runner.playable(each for step in rest for each in self._as_seed(step)))

    def work(
        self,
        order: Order,
        *,
        before_case: Callable[[Steps], object] = lambda _: None,
    ) -> Report:
        """How the cases are split among orders has no effect on them."""
        report, deadline = Report(), time.monotonic() + order.max_seconds
        try:
            if self._corpus is None:
                self._corpus = self.new_corpus(order.dice_seed)
            corpus = self._corpus
            with _seldom_collecting():
                for case in order.kept:
                    try:
                        self._try(corpus, list(case.steps), report, before_case)
                    except InputError as error:
                        report.warnings.append(f"{case.source}: skipped: {error.message}")
                while report.cases < order.max_cases and report.breakdown is None:
                    if not self._try_varied(corpus, order, report, before_case):
                        self._try_new(corpus, report, before_case)
                    if self._has_new_failure(report) or time.monotonic() >= deadline:
                        break
            report.edges, report.states = corpus.edge_count, corpus.state_count
            if order.wants_executed:
                machines = (
                    each.runner.bench.machine
                    for each in (self, *filter(None, self._varied.values()))
                )
                report.executed = [span for each in machines for span in each.executed_ranges()]
        except Exception as error:
            report.breakdown = Breakdown.of(error, self._running and self.whole(self._running))
        return report

    def _has_new_failure(self, report: Report) -> bool:
        """It ends the order, so that a campaign which stops at a finding stops at that case."""
        count = len(self._signatures)
        self._signatures.update(failed.failure.signature for failed in report.failed)
        return len(self._signatures) > count

    def _try_varied(
        self, corpus: Corpus, order: Order, report: Report, before_case: Callable[[Steps], object]
    ) -> bool:
        """Returns whether a case ran. It is not saved, since it may suit no other set-up."""
        turn = self._varied_turns
        if corpus.usual_cases < _FIRST_VARIED_CASE + turn * VARIED_PERIOD or not self._chips:
            return False
        self._varied_turns += 1
        self._running = ()
        variant, setup = self._chips[turn % len(self._chips)]
        if variant not in self._varied:
            dice = Dice(f"{order.dice_seed} {variant}")
            if variant is None and call_hook(self._generator, "varied", dice) is self._generator:
                self._varied[None] = None
            else:
                self._varied[variant] = _VariedWorker(setup, self._seed, self._has_feedback, dice)
        if (worker := self._varied[variant]) is None:
            return False
        own = worker.work_once(before_case)
        report.cases += own.cases
        report.commands += own.commands
        report.failed += [replace(f, number=report.cases, variant=variant) for f in own.failed]
        report.breakdown = own.breakdown and replace(own.breakdown, variant=variant)
        return bool(own.cases or own.failed or own.breakdown)

    def _try_new(
        self, corpus: Corpus, report: Report, before_case: Callable[[Steps], object]
    ) -> None:
        self._running = ()
        steps = corpus.next_case(self.runner.playable)
        report.cases += 1
        failed_before = len(report.failed)
        if self._try(corpus, steps, report, before_case):
            report.kept.append(tuple(steps))
        report.commands += self._commands
        report.whole_cases += len(report.failed) == failed_before

    def _try(
        self,
        corpus: Corpus,
        steps: list[Step],
        report: Report,
        before_case: Callable[[Steps], object],
    ) -> bool:
        """Returns whether the corpus kept the case."""
        self._running = tuple(steps)
        before_case(self._running)
        outcome = self.runner.run([*steps, *self.ending])
        self._commands = self.runner.bench.session.command_count - self._setup_commands
        if outcome.failure is None:
            report.unchecked = in_both(report.unchecked, outcome.unchecked)
            return corpus.consider(steps)
        corpus.end_case()
        report.failed.append(FailedCase(outcome.failure, self.whole(steps), report.cases))
        return False

    def _advance(self, steps: Steps) -> bool:
        outcome: Outcome | None = self.runner.advance(steps)
        if outcome is None:
            return True
        if outcome.failure is None:
            raise InputError(f"the fuzzer cannot set up this device: {outcome.doubts[0]}")
        self.start_failure = FailedCase(outcome.failure, steps, 0)
        return False


class _VariedWorker(Worker):
    """It changes its set-up every few cases, and leaves the dear kinds of case to the main one."""

    def __init__(self, setup: Setup, seed: int, has_feedback: bool, dice: Dice) -> None:
        super().__init__(setup, seed, has_feedback)
        self._dice = dice
        self._chips = []
        self._cases_left = 0
        self._is_dead = self._has_one_setup = False

    def new_corpus(self, dice_seed: int | str) -> Corpus:
        return Corpus(
            self._generator,
            self.runner.bench,
            self._dice,
            is_thorough=False,
            has_feedback=self._has_feedback,
        )

    def work_once(self, before_case: Callable[[Steps], object]) -> Report:
        """One case, or none if the set-up stops."""
        if self.start_failure is not None:
            was_dead, self._is_dead = self._is_dead, True
            return Report(failed=[self.start_failure] * (not was_dead))
        if not self._cases_left:
            outcome = self._change_setup()
            if outcome is not None:
                failure = outcome.failure
                return Report(failed=[FailedCase(failure, self.setup, 0)] if failure else [])
            self._cases_left = _CASES_A_SETUP
        self._cases_left -= 1
        return self.work(Order(0, (), 1, math.inf), before_case=before_case)

    def _change_setup(self) -> Outcome | None:
        if self._corpus is not None and self._has_one_setup:
            return None
        self.runner.rewind()
        self.runner.advance(())
        usual = call_hook(self.runner.bench.target, "case_generator")
        self._generator, self._corpus = call_hook(usual, "varied", self._dice), None
        self._has_one_setup = self._generator is usual
        self.setup, self.ending = tuple(self._generator.setup), tuple(self._generator.ending)
        outcome = self.runner.advance(self.setup)
        self._setup_commands = self.runner.bench.session.command_count
        return outcome


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Nearly all that a case makes is freed without the garbage collector, if that waits."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
