"""The cases on the unchanged image: that each passes, what it executes, and what it costs."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ringcheck.fuzz.dispatch import error_of
from ringcheck.fuzz.folder import Warn
from ringcheck.fuzz.worker import Order, Worker
from ringcheck.mutation.mutants import ImageCode, Mutant
from ringcheck.mutation.trial import BOOT, CasePlayer, CorpusCase, TrialOrder, TrialRunner
from ringcheck.scenario import Failure, Inconclusive, Scenario, Signature, check_scenario
from ringcheck.target.bench import Bench, Setup
from ringcheck.text import counted
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

ShowProgress = Callable[[str, int, int], object]

_CASE_COST = 20_000
"""What a case costs besides its instructions, in instructions."""
_NEARBY_SITES = 48
_CASES_PER_ORDER = 100


@frozen
class _Reach:
    number: int
    sites: int
    """A bit for each of the code's sites."""
    cost: int


class Survey:
    """It refuses an image that fails a case, or whose mutants would all fail for their bytes."""

    def __init__(
        self, setup: Setup, code: ImageCode, show_progress: ShowProgress, warn: Warn
    ) -> None:
        self._setup, self._code, self._show_progress, self._warn = setup, code, show_progress, warn
        self._addresses = [site.address for site in code.sites]
        self._reaches: list[_Reach] = []
        self.trials = TrialRunner((), frozenset())
        self.names: list[str] = []
        """Of the cases, by number."""
        self.unchecked: list[str] = []

    def run(self, stored: Sequence[Scenario], fuzz_cases: int, seed: int) -> None:
        self._measure(())
        suite_size = len(self.names)
        self.trials = self._gather(stored, fuzz_cases, seed)
        self._measure(self.trials.corpus, suite_size)
        self._reaches.sort(key=lambda reach: reach.cost)
        self._try_harmless_change()

    @property
    def case_count(self) -> int:
        """Of those that ran, without the boot."""
        return sum(reach.number != BOOT for reach in self._reaches)

    def cases_reaching(self, mutant: Mutant) -> list[int]:
        """Cheap ones come first, but not many that took the same paths near the mutant."""
        position = bisect_left(self._addresses, mutant.site.address)
        needed = self._sites_in(mutant.site.address, mutant.site.address + 1)
        needed |= self._sites_in(mutant.telling_address, mutant.telling_address + 1)
        nearby = (1 << 2 * _NEARBY_SITES) - 1 << max(position - _NEARBY_SITES, 0)
        alike: Counter[int] = Counter()
        ranked = []
        for reach in self._reaches:
            if reach.sites & needed == needed:
                alike[reach.sites & nearby] += 1
                ranked.append((reach.cost * alike[reach.sites & nearby], reach.number))
        return [number for _, number in sorted(ranked)]

    def _sites_in(self, start: int, end: int) -> int:
        return (1 << bisect_left(self._addresses, end)) - (1 << bisect_left(self._addresses, start))

    def _measure(self, corpus: Sequence[CorpusCase], first: int = BOOT) -> None:
        benches: list[Bench] = []
        player = CasePlayer(replace(self._setup, observe=benches.append), corpus)
        self.names = list(map(player.name, range(len(player.cases))))
        skipped: dict[str, int] = Counter()
        for number in range(first, len(player.cases)):
            self._show_progress("the unchanged image: case", number, len(player.cases))
            player.forget_chips()
            benches.clear()
            try:
                failure = player.objection(number)
            except Inconclusive as obstacle:
                skipped[str(obstacle)] += 1
                if not benches:
                    continue
                failure = None  # It may yet object to a mutant, before it gets that far.
            if failure is not None:
                raise self._refusal(self.names[number], failure)
            machine = benches[-1].machine
            sites = sum(self._sites_in(*each) for each in machine.executed_ranges())
            self._reaches.append(_Reach(number, sites, machine.instructions + _CASE_COST))
        self.unchecked += (f"{counted(n, 'cases')} skipped: {why}" for why, n in skipped.items())

    def _refusal(self, case_name: str, failure: Failure) -> InputError:
        return InputError(
            f"{self._setup.image.name}: already fails {case_name}, so every mutant would too",
            *(line.strip() for line in str(failure).split("\n")),
            "hint: fix that first; ringcheck conform and ringcheck replay explain a failure",
        )

    def _gather(self, stored: Sequence[Scenario], fuzz_cases: int, seed: int) -> TrialRunner:
        if not stored and not fuzz_cases:
            self.unchecked.append("a corpus: only the conformance suite was run")
            return self.trials
        worker = Worker(self._setup, seed)
        if worker.start_failure is not None:
            raise self._refusal("the fuzzer's set-up", worker.start_failure.failure)
        corpus = []
        for scenario in stored:
            check_scenario(scenario, self._setup.step_set, self._setup.platform)
            steps, shared = scenario.steps, worker.setup
            boots_again = type(self._setup.step_set.opening) in map(type, steps[len(shared) :])
            if steps[: len(shared)] != shared or boots_again:
                shared = ()
            corpus.append(CorpusCase(scenario.source, scenario.seed, shared, steps[len(shared) :]))
        failures: dict[Signature, Failure] = {}
        for done in range(0, fuzz_cases, _CASES_PER_ORDER):
            self._show_progress("fuzzing for a corpus: case", done, fuzz_cases)
            report = worker.work(
                Order(seed, (), min(fuzz_cases - done, _CASES_PER_ORDER), math.inf)
            )
            if report.breakdown is not None:
                raise error_of(report.breakdown)
            failures |= {each.failure.signature: each.failure for each in report.failed}
            for steps in report.kept:
                name = f"generated case {len(corpus) - len(stored) + 1}"
                corpus.append(CorpusCase(name, seed, worker.setup, (*steps, *worker.ending)))
        for failure in failures.values():
            self._warn(f"the fuzzer found a bug in the unchanged image: {failure.heading}")
            self.unchecked.append(f"failures like the unchanged image's own: {failure.heading}")
        return TrialRunner(tuple(corpus), frozenset(failures))

    def _try_harmless_change(self) -> None:
        """With enough of the cases to execute all that any of them does."""
        self._show_progress("a harmless change: case", 0, 1)
        if not (patches := self._code.harmless_patches()):
            self.unchecked.append("whether a checksum rejects mutants: no harmless change exists")
            return
        cases, covered = [], 0
        for reach in self._reaches:
            if reach.sites & ~covered:
                cases.append(reach.number)
                covered |= reach.sites
        result = self.trials.run(self._setup, TrialOrder(tuple(patches), tuple(cases)))
        if (
            causes := (f"{result.catch.case}: {result.catch.rule}",)
            if result.catch
            else result.doubts
        ):
            raise InputError(
                f"{self._setup.image.name}: fails when its bytes change and its behaviour does"
                f" not, so mutants would be caught for nothing: {causes[0]}",
                "hint: if it has a checksum, define repair_checksums in its target",
            )
