"""A campaign: its limits, its folder, and what becomes of its workers' reports."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NoReturn

from ringcheck.fuzz.baseline import excused_signature
from ringcheck.fuzz.dispatch import Dispatcher, error_of, fuzzing_workers
from ringcheck.fuzz.folder import (
    CORPUS,
    ERRORS,
    FINDINGS,
    CampaignFolder,
    Warn,
    readable_scenarios,
)
from ringcheck.fuzz.history import HistoryWriter, Sample
from ringcheck.fuzz.inputs import Inputs, copy_of, recorded_image, recorded_loads
from ringcheck.fuzz.replaying import play_finding, suited
from ringcheck.fuzz.triage import Finding, Triage
from ringcheck.fuzz.worker import Breakdown, FailedCase, KeptCase, Order, Report, Worker
from ringcheck.fuzz.worker_pool import LocalProcesses, WorkerPool
from ringcheck.scenario import Failure, Scenario, Verdict
from ringcheck.scenario.outcome import in_both
from ringcheck.target.bench import Setup
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

GRACE_SECONDS = 2.0
"""How long past the time limit a finding may still be minimised."""


@frozen
class Summary:
    """The counts are of this run, except `corpus`, which counts the folder's files."""

    seed: int
    cases: int
    commands: int
    edges: int
    states: int
    corpus: int
    seconds: float
    findings: tuple[Finding, ...]
    was_stopped: bool
    resumed: int = 0
    """How many stored cases were played first."""
    known: tuple[Finding, ...] = ()
    """Those of the baseline that still fail."""
    fixed: tuple[Path, ...] = ()
    """The findings of the baseline and of earlier runs that now pass."""
    executed: tuple[tuple[int, int], ...] = ()
    """Ranges of addresses, if they were asked for."""
    undecided: tuple[Finding, ...] = ()
    """Those that are inconclusive on this image, as they fail on the one that they record."""
    whole_cases: int = 0
    """The new cases that ran to their end."""
    unchecked: tuple[str, ...] = ()
    """The checks that were off, or had nothing to check, in every one of them."""

    @property
    def doubt(self) -> str | None:
        """Why a campaign with no findings is no pass."""
        if self.whole_cases:
            return None
        if self.cases:
            return "every case ended at a known failure"
        return "no new case ran" + ", since the device fails before the first" * bool(self.known)

    @property
    def verdict(self) -> Verdict:
        if self.findings:
            return Verdict.FAILED
        return Verdict.INCONCLUSIVE if self.doubt else Verdict.PASSED


class Campaign:
    """It ends at whichever limit comes first.

    With one job and no `max_seconds`, it repeats exactly from a folder with the same contents.
    """

    def __init__(
        self,
        setup: Setup,
        folder: Path,
        *,
        seed: int,
        max_seconds: float | None = None,
        max_cases: int | None = None,
        max_findings: int | None = None,
        on_finding: Callable[[Finding], object] | None = None,
        on_progress: Callable[[Summary], object] | None = None,
        warn: Warn = lambda _: None,
        jobs: int = 1,
        pool: WorkerPool[Order, Report] | None = None,
        baseline: Sequence[Scenario] = (),
        wants_executed: bool = False,
    ) -> None:
        """`pool` takes the place of local `jobs`."""
        self._setup, *self._variants = (
            replace(each, platform_copy=copy_of(each.platform).name)
            for each in (setup, *setup.variants)
        )
        setup = self._setup
        self._folder = CampaignFolder(folder)
        self._seed = seed
        self._max_seconds = math.inf if max_seconds is None else max_seconds
        self._end_seconds = self._max_seconds
        self._max_cases = max_cases
        self._on_finding = on_finding
        self._on_progress = on_progress
        self._warn = warn
        self._jobs = jobs
        self._pool = pool
        self._baseline = baseline
        self._wants_executed = wants_executed
        self._triage = Triage(
            setup, seed, folder / FINDINGS, lambda: self._is_late(GRACE_SECONDS), max_findings
        )
        self._fixed: list[Path] = []
        self._corpus: set[Path] = set()
        self._executed: dict[int, list[tuple[int, int]]] = {}
        self._unchecked: tuple[str, ...] | None = None
        self._unreplayed: list[str] = []
        self._undecided: list[Finding] = []
        self._whole_cases = 0
        self._warnings: set[str] = set()
        self._cases = self._commands = self._edges = self._states = self._resumed = 0
        self._is_stopped = False
        self._stored_chips: set[int | None] = set()
        self._start_time = time.monotonic()

    def chip_of(self, scenario: Scenario) -> Setup:
        """The variant that it was recorded on, or else the main chip."""
        recorded = scenario.origin and Path(scenario.origin.platform).name
        # By the file's name alone, so that a finding still has its chip after an edit.
        for setup in (self._setup, *self._variants):
            if Path(setup.origin.platform).name == recorded:
                return setup
        return self._setup

    def stop(self) -> None:
        """End after the current case. It is safe in a signal handler."""
        self._is_stopped = True

    def run(self) -> Summary:
        self._start_time = time.monotonic()
        with self._folder:
            worker = Worker(self._setup, self._seed)
            history = HistoryWriter(self._folder, self._setup.origin.image_sha256, self._seed)
            self._corpus.update(self._folder.files(CORPUS))
            try:
                self._replay_findings()
                if worker.start_failure is not None:
                    self._note(worker.start_failure, 0)
                elif not self._triage.is_full:
                    with contextlib.closing(self._pool or self._local_pool(worker)) as pool:
                        self._fuzz(worker, pool, history)
            except KeyboardInterrupt:
                history.add(_sample(self.summary()), is_last=True)
                raise
            summary = self.summary()
            history.add(_sample(summary), is_last=True)
        return summary

    def summary(self) -> Summary:
        findings = self._triage.findings
        return Summary(
            seed=self._seed,
            cases=self._cases,
            commands=self._commands,
            edges=self._edges,
            states=self._states,
            corpus=len(self._corpus),
            seconds=self._seconds(),
            findings=tuple(each for each in findings if not each.is_known),
            was_stopped=self._is_stopped,
            resumed=self._resumed,
            known=tuple(each for each in findings if each.is_known),
            fixed=tuple(self._fixed),
            executed=tuple(run for runs in self._executed.values() for run in runs),
            undecided=tuple(self._undecided),
            whole_cases=self._whole_cases,
            unchecked=(*(self._unchecked or ()), *self._unreplayed),
        )

    def _local_pool(self, worker: Worker) -> WorkerPool[Order, Report]:
        start = fuzzing_workers(self._seed)
        return LocalProcesses(self._setup, start, self._jobs, self._folder.lock, worker.whole)

    def _fuzz(
        self, worker: Worker, pool: WorkerPool[Order, Report], history: HistoryWriter
    ) -> None:
        dispatcher = Dispatcher(
            pool,
            self._stored_cases(worker),
            seed=self._seed,
            run_number=history.run_number,
            max_cases=self._max_cases,
            wants_executed=self._wants_executed,
            warn=self._warn,
        )
        reports: list[tuple[int, Report]] = []
        self._keep_half_the_time()
        while True:
            # The next orders go out first, so that the workers run while the files are written.
            if self._is_over() or any(report.breakdown for _, report in reports):
                dispatcher.wind_down()
            else:
                dispatcher.give_orders(self._end_seconds - self._seconds())
            for member, report in reports:
                if not self._triage.is_full:
                    self._take(worker, member, report)
            for _, report in reports:
                if report.breakdown is not None:
                    self._break_off(report.breakdown)
            if not dispatcher.is_busy and (self._is_over() or not dispatcher.has_cases_left):
                if dispatcher.was_unanswered and not self._is_stopped:
                    raise InputError("no worker answered in the time given, so nothing was tested")
                return
            summary = self.summary()
            history.add(_sample(summary))
            if self._on_progress is not None:
                self._on_progress(summary)
            reports = dispatcher.collect()
            if reports and not self._cases:
                self._keep_half_the_time()

    def _keep_half_the_time(self) -> None:
        """For new cases, however long the stored ones have taken."""
        self._end_seconds = max(self._end_seconds, self._seconds() + self._max_seconds / 2)

    def _take(self, worker: Worker, member: int, report: Report) -> None:
        cases_before = self._cases
        self._cases += report.cases
        self._commands += report.commands
        self._whole_cases += report.whole_cases
        self._unchecked = in_both(self._unchecked, report.unchecked)
        # Each worker plays the cases that the others keep, so the largest count is near the union.
        self._edges, self._states = max(self._edges, report.edges), max(self._states, report.states)
        if report.executed:
            self._executed[member] = report.executed
        for warning in report.warnings:
            if warning not in self._warnings:
                self._warnings.add(warning)
                self._warn(warning)
        for failed in report.failed:
            self._note(failed, cases_before + failed.number)
        name = self._setup.step_set.name
        for steps in report.kept:
            scenario = Scenario(name, worker.whole(steps), "Kept by the fuzzer", self._seed)
            self._corpus.add(self._folder.save(CORPUS, scenario))

    def _note(self, failed: FailedCase, case: int) -> None:
        if self._triage.is_full:
            return
        variant = None if failed.variant is None else self._variants[failed.variant]
        for chip in {None, failed.variant} - self._stored_chips:
            Inputs.of(self._chip(chip)).store(self._folder.path / FINDINGS)
            self._stored_chips.add(chip)
        try:
            findings = self._triage.add(
                failed.failure, failed.steps, case, self._seconds(), variant
            )
        except InputError:
            raise
        except Exception as error:
            self._break_off(replace(Breakdown.of(error, failed.steps), variant=failed.variant))
        for finding in findings:
            if self._on_finding is not None:
                self._on_finding(finding)

    def _chip(self, variant: int | None) -> Setup:
        return self._setup if variant is None else self._variants[variant]

    def _stored_cases(self, worker: Worker) -> Iterator[KeptCase]:
        files, target = sorted(self._corpus), self._setup.step_set
        # If time allows only some, other runs play others.
        Random(self._seed).shuffle(files)
        in_time = itertools.takewhile(lambda _: self._seconds() < self._max_seconds / 2, files)
        for scenario in readable_scenarios(in_time, target, self._warn):
            if steps := worker.middle(scenario.steps):
                self._resumed += 1
                yield KeptCase(scenario.source, steps)

    def _replay_findings(self) -> None:
        """Each is played on today's firmware, so one that is fixed excuses nothing."""
        known = {scenario.source: scenario for scenario in self._baseline}
        replayed = [(each, self._replay(each)) for each in known.values()]
        others = []
        for scenario, failure in replayed:
            if failure is not None:
                found_on = self._build_of(scenario)
                path, excused = (
                    Path(scenario.source),
                    excused_signature(scenario, failure, found_on),
                )
                finding = Finding(failure, scenario, path, is_known=True, found_on=found_on)
                self._triage.adopt(finding, excused)
                if scenario.signature is None and found_on is None:
                    gap = "it has no signature or image, so it may excuse a newer bug in its steps"
                    self._unreplayed.append(f"{scenario.source}: {gap}")
                if excused != failure.signature:
                    chip = self.chip_of(scenario)
                    variant = next((i for i, v in enumerate(self._variants) if v is chip), None)
                    others.append(FailedCase(failure, suited(chip, scenario).steps, 0, variant))
        files = [file for file in self._folder.files(FINDINGS) if str(file) not in known]
        for scenario in readable_scenarios(files, self._setup.step_set, self._warn):
            if (failure := self._replay(scenario)) is not None:
                finding = Finding(failure, scenario, Path(scenario.source))
                if self._triage.adopt(finding) and self._on_finding is not None:
                    self._on_finding(finding)
        for failed in others:
            self._note(failed, 0)

    def _replay(self, scenario: Scenario) -> Failure | None:
        try:
            outcome = play_finding(self.chip_of(scenario), scenario)
        except InputError as error:
            self._warn(f"skipped {error.message}")
            return None
        if outcome.verdict is Verdict.PASSED:
            self._fixed.append(Path(scenario.source))
        elif outcome.failure is None:
            self._warn(f"{scenario.source}: is inconclusive on this image: {outcome.doubts[0]}")
            self._unreplayed.append(f"{scenario.source}: it is inconclusive on this image")
            build = self._build_of(scenario)
            if build is not None and (failure := play_finding(build, scenario).failure):
                path, is_known = Path(scenario.source), scenario in self._baseline
                self._undecided.append(
                    Finding(failure, scenario, path, is_known=is_known, found_on=build)
                )
        return outcome.failure

    def _build_of(self, scenario: Scenario) -> Setup | None:
        """The one that it was found on, if that is at hand."""
        if scenario.origin is None:
            return None
        chip = self.chip_of(scenario)
        if scenario.origin.has_image(chip.image):
            return chip
        try:
            image = recorded_image(scenario, self._setup.target)
            return replace(chip, image=replace(image, loads=recorded_loads(scenario)))
        except InputError:
            return None

    def _break_off(self, breakdown: Breakdown) -> NoReturn:
        notes = []
        if breakdown.steps:
            chip = self._chip(breakdown.variant)
            name, origin = chip.step_set.name, chip.origin
            scenario = Scenario(name, breakdown.steps, "Broke off a campaign", self._seed, origin)
            try:
                path = self._folder.save(ERRORS, scenario)
                Inputs.of(chip).store(path.parent)
                notes.append(f"the case is saved as {path}")
            except InputError as error:
                notes.append(f"the case could not be saved: {error.message}")
        raise error_of(breakdown, *notes) from None

    def _seconds(self) -> float:
        return time.monotonic() - self._start_time

    def _is_over(self) -> bool:
        return self._triage.is_full or self._is_late()

    def _is_late(self, grace_seconds: float = 0.0) -> bool:
        return self._is_stopped or self._seconds() >= self._end_seconds + grace_seconds


def _sample(summary: Summary) -> Sample:
    counts = (summary.cases, summary.edges, summary.states, summary.corpus, len(summary.findings))
    return Sample(round(summary.seconds * 1000), *counts)
