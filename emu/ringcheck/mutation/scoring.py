"""A run of `mutate`: the survey, handing mutants to workers, and keeping their results."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from ringcheck.files import require_writable
from ringcheck.fuzz.dispatch import LossCount, error_of
from ringcheck.fuzz.folder import CampaignFolder, Warn, case_name
from ringcheck.fuzz.recipe import Recipe
from ringcheck.fuzz.worker import Breakdown
from ringcheck.fuzz.worker_pool import LocalProcesses, Loss, WorkerPool
from ringcheck.machine.image import SourceLocation
from ringcheck.mutation.mutants import ImageCode, Mutant
from ringcheck.mutation.results import StoredResult, checks_digest, load_results, save_results
from ringcheck.mutation.survey import ShowProgress, Survey
from ringcheck.mutation.trial import BOOT, TrialOrder, TrialResult
from ringcheck.scenario import Scenario
from ringcheck.target.bench import Setup
from ringcheck.target.settings import Settings
from ringcheck.text import counted
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

SAVE_SECONDS = 2.0

TrialPool = WorkerPool[TrialOrder, TrialResult | Breakdown]


@frozen(kw_only=True)
class MutationOptions:
    """Each is the option of the same name."""

    out: Path
    mutants: int
    seed: int
    cases: int
    corpus: Sequence[Scenario] = ()
    jobs: int | None = None
    scheduler: str | None = None


@frozen
class TriedMutant:
    mutant: Mutant
    result: TrialResult
    cases: int
    """How many reach it, the boot included."""
    location: SourceLocation


@frozen
class Score:
    tried: tuple[TriedMutant, ...]
    possible: int
    resumed: int
    """How many of the results an earlier run gave."""
    cases: int
    seed: int
    seconds: float
    unchecked: tuple[str, ...]

    @property
    def survivors(self) -> list[TriedMutant]:
        return [each for each in self.tried if each.result.catch is None]

    @property
    def caught(self) -> int:
        return len(self.tried) - len(self.survivors)

    @property
    def percent(self) -> float:
        """Rounded down, so that only a run with no survivor shows 100."""
        return 1000 * self.caught // max(len(self.tried), 1) / 10


class _ResultsFolder(CampaignFolder):
    busy_hint = "hint: give each its own --out"


class MutationRun:
    def __init__(
        self, settings: Settings, options: MutationOptions, show_progress: ShowProgress, warn: Warn
    ) -> None:
        self._start_time = time.monotonic()
        self.setup: Setup = settings.load()
        self._options, self._show_progress, self._warn = options, show_progress, warn
        self._recipe = Recipe.of(settings, self.setup)
        self._code = ImageCode(self.setup)
        self._sample = self._code.sample(options.mutants, options.seed)
        if not self._sample:
            raise InputError(f"{self.setup.image.name}: has no instruction that can be mutated")
        self._survey = Survey(self.setup, self._code, show_progress, warn)
        self._path = options.out / f"mutants-{self.setup.image.sha256[:12]}.toml"
        stored = ((each.seed, case_name(each.steps)) for each in options.corpus)
        cases = (options.seed, options.cases, *stored)
        self._checks = checks_digest(self._recipe, self.setup.target, cases)
        self._results: dict[str, StoredResult] = {}
        self._tried: dict[Mutant, TriedMutant] = {}
        self._resumed = 0

    def run(self) -> None:
        """However it ends, the results so far are saved, and `score` has them."""
        options = self._options
        with _ResultsFolder(options.out) as folder, contextlib.ExitStack() as stack:
            require_writable(self._path)
            self._results = self._earlier_results()
            open_pool = self._pool_opener(folder.lock)
            self._survey.run(options.corpus, options.cases, options.seed)
            stack.callback(save_results, self._path, self._results)
            if waiting := deque(each for each in self._sample if not self._settle(each)):
                self._try_all(stack.enter_context(contextlib.closing(open_pool())), waiting)

    def score(self) -> Score:
        tried = tuple(self._tried[each] for each in self._sample if each in self._tried)
        unchecked = list(self._survey.unchecked)
        if doubtful := sum(bool(each.result.doubts) for each in tried):
            unchecked.append(f"{counted(doubtful, 'survivors')}: a case broke off with no verdict")
        if self.setup.image.loads:
            unchecked.append("the images of --load: they were not mutated")
        return Score(
            tried,
            possible=len(self._code.mutants),
            resumed=self._resumed,
            cases=self._survey.case_count,
            seed=self._options.seed,
            seconds=time.monotonic() - self._start_time,
            unchecked=tuple(unchecked),
        )

    def _earlier_results(self) -> dict[str, StoredResult]:
        try:
            return load_results(self._path)
        except InputError as error:
            hint = "hint: to start afresh, remove that file or give another --out"
            raise InputError(error.message, *error.notes, hint) from None

    def _pool_opener(self, lock: int) -> Callable[[], TrialPool]:
        survey, jobs, address = self._survey, self._options.jobs, self._options.scheduler
        if address is None:
            return lambda: LocalProcesses(self.setup, survey.trials.workers, jobs or 1, lock)
        from ringcheck.fuzz.cluster import Cluster

        def connect() -> TrialPool:
            return Cluster(address, self._recipe, survey.trials.workers, jobs)

        connect().close()  # A wrong address shows now, and not after the survey.
        return connect

    def _settle(self, mutant: Mutant) -> bool:
        """Take its result if that needs no trial, and say whether it did."""
        stored = self._results.get(mutant.name)
        if stored is not None and stored.checks == self._checks:
            self._resumed += 1
            self._record(mutant, stored.result)
        elif not self._survey.cases_reaching(mutant):
            self._record(mutant, TrialResult(None))
        return mutant in self._tried

    def _order(self, mutant: Mutant) -> TrialOrder:
        """The case that caught it under other checks is likely to do so again."""
        cases = [number for number in self._survey.cases_reaching(mutant) if number != BOOT]
        if (stored := self._results.get(mutant.name)) and (catch := stored.result.catch):
            cases.sort(key=lambda number: self._survey.names[number] != catch.case)
        return TrialOrder((mutant.patch,), tuple(cases))

    def _record(self, mutant: Mutant, result: TrialResult) -> None:
        self._results.pop(mutant.name, None)  # So that it is the newest.
        self._results[mutant.name] = StoredResult(self._checks, result)
        cases, location = len(self._survey.cases_reaching(mutant)), self._code.locate(mutant.site)
        self._tried[mutant] = TriedMutant(mutant, result, cases, location)

    def _try_all(self, pool: TrialPool, waiting: deque[Mutant]) -> None:
        busy: dict[int, Mutant] = {}
        losses, saved_time = LossCount(self._warn), time.monotonic()
        while waiting or busy:
            self._show_progress("mutant", len(self._tried), len(self._sample))
            members = pool.members()
            for member in members:
                if waiting and member not in busy:
                    busy[member] = waiting.popleft()
                    pool.send(member, self._order(busy[member]))
            for member, answer in pool.collect():
                mutant = busy.pop(member, None)
                if isinstance(answer, Breakdown):
                    raise error_of(answer, *([f"the mutant was {mutant.name}"] if mutant else []))
                if isinstance(answer, Loss):
                    losses.note_loss(answer, len(members))
                    waiting.extend([mutant] if mutant else [])
                elif mutant is not None:
                    losses.note_answer()
                    self._record(mutant, answer)
                    if time.monotonic() - saved_time >= SAVE_SECONDS:
                        save_results(self._path, self._results)
                        saved_time = time.monotonic()
