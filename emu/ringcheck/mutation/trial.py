"""Playing cases on one image until one objects. It touches no file, so it can run anywhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ringcheck.conformance.case import Case
from ringcheck.conformance.runner import ConformanceRun
from ringcheck.fuzz.runner import Runner
from ringcheck.fuzz.worker import Breakdown, Steps
from ringcheck.fuzz.worker_pool import NoteCase, StartWorker
from ringcheck.machine.image import Segment
from ringcheck.mutation.mutants import patched_setup
from ringcheck.scenario import Failure, Inconclusive, Outcome, Signature
from ringcheck.target.bench import Setup
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.exhaustion import exhaustion_of
from ringcheck_protocol.frozen import frozen

BOOT = 0
"""The number of the case that only brings the device up."""

_MAX_RUNNERS = 4


@frozen
class CorpusCase:
    name: str
    seed: int
    setup: Steps
    """Cases that have the same are played from one snapshot."""
    steps: Steps


@frozen
class Catch:
    case: str
    rule: str
    """The requirement that was broken, or else the kind of failure."""


@frozen
class TrialOrder:
    patches: tuple[Segment, ...]
    cases: tuple[int, ...]
    """In the order in which to try them."""


@frozen
class TrialResult:
    catch: Catch | None
    doubts: tuple[str, ...] = ()
    """For each case that broke off with no verdict, the cause."""


@frozen
class _Prepared:
    seed: int
    setup: Steps
    runner: Runner
    stopped: Outcome | None
    """If the set-up did not get to its end."""


class CasePlayer:
    """The cases have numbers: `BOOT`, then the conformance suite's, and then the corpus's."""

    def __init__(self, setup: Setup, corpus: Sequence[CorpusCase]) -> None:
        self._setup = setup
        self._conformance = ConformanceRun(setup)
        suite = [case for cases in self._conformance.suite.cases.values() for case in cases]
        self.cases: list[Case | CorpusCase | None] = [None, *suite, *corpus]
        self._runners: list[_Prepared] = []

    def name(self, number: int) -> str:
        if (case := self.cases[number]) is None:
            return "the boot"
        return f"{case.requirement_id} {case.name}" if isinstance(case, Case) else case.name

    def objection(self, number: int) -> Failure | None:
        """`BOOT` must come first. `Inconclusive` is raised if the suite skips the case."""
        if not isinstance(case := self.cases[number], CorpusCase):
            return self._conformance.objection(case)
        prepared = self._prepared_for(case)
        return (prepared.stopped or prepared.runner.run(case.steps)).failure

    def forget_chips(self) -> None:
        """The next case gets a new chip, on which no code has run."""
        self._conformance.forget_chips()
        self._runners.clear()

    def _prepared_for(self, case: CorpusCase) -> _Prepared:
        for each in self._runners:
            if (each.seed, each.setup) == (case.seed, case.setup):
                return each
        runner = Runner(self._setup, case.seed)
        prepared = _Prepared(case.seed, case.setup, runner, runner.advance(case.setup))
        self._runners = [prepared, *self._runners[: _MAX_RUNNERS - 1]]
        return prepared


@frozen
class TrialRunner:
    """Tries any mutant of a setup. Each worker gets a copy."""

    corpus: tuple[CorpusCase, ...]
    excused: frozenset[Signature]
    """The image itself can fail in these ways, so they say nothing about a mutant."""

    @property
    def workers(self) -> StartWorker[TrialOrder, TrialResult | Breakdown]:
        return self._start

    def run(self, setup: Setup, order: TrialOrder) -> TrialResult:
        player, doubts = CasePlayer(patched_setup(setup, order.patches), self.corpus), []
        for number in (BOOT, *order.cases):
            try:
                failure = player.objection(number)
            except Inconclusive:
                continue
            except Exception as error:  # The host's code may not expect what a mutant does.
                if exhaustion_of(error):
                    raise
                cause = error.message if isinstance(error, InputError) else repr(error)
                doubts.append(f"{player.name(number)}: {cause}")
                player.forget_chips()
                continue
            if failure is not None and failure.signature not in self.excused:
                rule = failure.requirement or failure.signature.rule
                return TrialResult(Catch(player.name(number), rule))
        return TrialResult(None, tuple(doubts))

    def _start(self, setup: Setup, _: NoteCase) -> Callable[[TrialOrder], TrialResult | Breakdown]:
        def work(order: TrialOrder) -> TrialResult | Breakdown:
            try:
                return self.run(setup, order)
            except Exception as error:
                return Breakdown.of(error)

        return work
