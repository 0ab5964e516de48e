"""Running the cases, and giving each requirement one verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, Flag

from ringcheck.checks.requirements import Level, Requirement
from ringcheck.conformance.case import Case, CaseFailed
from ringcheck.conformance.probe import Probe
from ringcheck.conformance.suite import Suite
from ringcheck.machine.machine import Snapshot
from ringcheck.machine.user_members import refuse_verdict
from ringcheck.scenario import Failure, Inconclusive, Outcome, Scenario, Verdict
from ringcheck.target.bench import Bench, RunResult, Setup
from ringcheck.target.transport import NO_MONITORS
from ringcheck_protocol.frozen import frozen

SHOWN_IDS = 24


class Grade(Enum):
    PASSED = "passed"
    FAILED = "failed"
    WARNING = "warning"
    """A SHOULD was missed."""
    SKIPPED = "skipped"
    """The device does not offer it, or the transport cannot show it."""
    UNTESTED = "untested"
    """Another failure kept a case from reaching it."""


@frozen
class CaseFailure:
    """The first failure that was seen of one requirement."""

    failure: Failure
    case: Case | None
    """None if it came in the bring-up. A monitor can object in another requirement's case."""
    stimulus: Scenario
    result: RunResult


@frozen
class RequirementResult:
    requirement: Requirement
    grade: Grade
    cases_passed: int
    reason: str = ""
    """Why a case was skipped or did not reach its check."""
    breach: CaseFailure | None = None


class ConformanceRun:
    def __init__(self, setup: Setup) -> None:
        self.suite = Suite(setup.target)
        self._setup = setup
        self._has_monitors = setup.monitors and setup.board is None
        self._benches: dict[bool, tuple[Bench, Snapshot]] = {}
        self._breaches: dict[str, CaseFailure] = {}
        self._offered: Flag | None = None

    def results(
        self, chosen: Sequence[str], on_progress: Callable[[str], object] | None = None
    ) -> list[RequirementResult]:
        """For the chosen requirements, and any other that a monitor saw broken on the way."""
        is_up, known = self._bring_up(), self.suite.requirements
        own = {}
        for id_ in chosen:
            if on_progress is not None:
                on_progress(id_)
            untested = RequirementResult(known[id_], Grade.UNTESTED, 0, "the bring-up failed")
            own[id_] = self._examine(id_) if is_up else untested
        for id_, breach in self._breaches.items():
            grade = Grade.FAILED if known[id_].level is Level.MUST else Grade.WARNING
            passed = own[id_].cases_passed if id_ in own else 0
            own[id_] = RequirementResult(known[id_], grade, passed, "", breach)
        return [own[id_] for id_ in known if id_ in own]

    def unchecked(self, results: Sequence[RequirementResult], chosen: Sequence[str]) -> list[str]:
        gaps: dict[str, list[str]] = {}
        for result in results:
            if result.grade in (Grade.SKIPPED, Grade.UNTESTED):
                gaps.setdefault(result.reason, []).append(result.requirement.id)
        if left_out := [id_ for id_ in self.suite.cases if id_ not in chosen]:
            gaps["--only leaves them out"] = left_out
        return [NO_MONITORS] * (not self._has_monitors) + [
            f"{' '.join(ids) if len(ids) <= SHOWN_IDS else f'{len(ids)} requirements'}: {reason}"
            for reason, ids in gaps.items()
        ]

    def objection(self, case: Case | None) -> Failure | None:
        """Try one case, or with None the bring-up, which must come first.

        The result is whatever would keep a whole run from passing, with no search for the
        requirement to blame. `Inconclusive` is raised if the case is skipped.
        """
        if case is not None and (reason := self._reason_to_skip(case)):
            raise Inconclusive(reason)
        play = case.play if case else self._boot
        probe, outcome = self._play(play, self._has_monitors)
        if (failure := outcome.failure) is None or (case and probe.is_setting_up):
            return failure
        own_id = case.requirement_id if case else self._setup.target.boot_requirement
        id_ = failure.requirement or own_id
        known = self.suite.requirements.get(id_)
        if known is not None and known.level is not Level.MUST:
            return None
        return replace(failure, requirement=id_)

    def _boot(self, probe: Probe) -> None:
        probe.play(self._setup.step_set.opening)
        self._offered = self._bench.target.offered_features()

    def _bring_up(self) -> bool:
        boot = self._boot
        first = self._attempt(boot, None, self._has_monitors)
        if first is None:
            return True
        self._record(first.failure.requirement or self._setup.target.boot_requirement, first)
        # A monitor's objection need not keep the device from working.
        return first.failure.requirement is not None and self._attempt(boot, None, False) is None

    def _examine(self, id_: str) -> RequirementResult:
        results = [self._try_case(case) for case in self.suite.cases[id_]]
        passed = sum(grade is Grade.PASSED for grade, _ in results)
        reasons = dict(reversed(results))
        if Grade.UNTESTED in reasons or not results:
            grade, reason = Grade.UNTESTED, reasons.get(Grade.UNTESTED, "it has no case")
        else:
            grade, reason = (
                Grade.PASSED if passed else Grade.SKIPPED,
                reasons.get(Grade.SKIPPED, ""),
            )
        return RequirementResult(self.suite.requirements[id_], grade, passed, reason)

    def _reason_to_skip(self, case: Case) -> str | None:
        needed, own = case.features, self.suite.requirements[case.requirement_id].feature
        needed = needed | own if needed and own else needed or own
        if missing := needed & ~self._offered if needed and self._offered else needed:
            return f"the device does not offer {missing.name}"
        if case.needs_monitors and not self._has_monitors:
            return "the transport shows no bus traffic"
        return None

    def _try_case(self, case: Case) -> tuple[Grade, str]:
        own_id = case.requirement_id
        if reason := self._reason_to_skip(case):
            return Grade.SKIPPED, reason
        try:
            breach = self._attempt(case.play, case, self._has_monitors)
            other_id = breach and breach.failure.requirement
            if breach and other_id and other_id != own_id:
                self._record(other_id, breach)
                # Without the monitors, the case may still get as far as its own check.
                breach = breach if case.needs_monitors else self._attempt(case.play, case, False)
                if breach is not None and breach.failure.requirement != own_id:
                    return Grade.UNTESTED, f"its case broke {other_id} first"
        except Inconclusive as obstacle:
            return Grade.SKIPPED, str(obstacle)
        except _SetUpFailed as obstacle:
            return Grade.UNTESTED, f"its case could not be set up: {obstacle}"
        if breach is None:
            return Grade.PASSED, ""
        self._record(own_id, breach)
        return Grade.FAILED, ""

    def _play(self, play: Callable[[Probe], object], monitors: bool) -> tuple[Probe, Outcome]:
        bench = self._bench = self._powered_up(monitors)
        player = bench.begin()
        probe = bench.target.conformance_probe(player) or Probe(player)
        try:
            player.attempt(lambda: refuse_verdict(play, play(probe)))
        finally:
            probe.undo_lasting_faults()
        outcome = player.finish()
        if outcome.failure is None:
            bench.session.flush()  # So that --trace shows how the case ended.
            if outcome.doubts:
                raise Inconclusive(player.obstacle or outcome.doubts[0])
        return probe, outcome

    def _attempt(
        self, play: Callable[[Probe], object], case: Case | None, monitors: bool
    ) -> CaseFailure | None:
        probe, outcome = self._play(play, monitors)
        if (failure := outcome.failure) is None:
            return None
        bench = self._bench
        result = bench.result(outcome)
        if case is not None and failure.requirement is None and probe.is_setting_up:
            cause = ": ".join(filter(None, (failure.what, failure.observed)))
            raise _SetUpFailed(
                cause if failure.what else f"expected {failure.expected}, not {failure.observed}"
            )
        if result.crash_state is not None and result.crash_state.is_late:
            # As in `Setup.play`: once more, so as to stop at the access at fault.
            bench.machine.debug.report_at_once()
            try:
                return self._attempt(play, case, monitors)
            finally:
                bench.machine.debug.report_at_once(False)
        name, description = self._setup.step_set.name, case.stimulus if case else ""
        stimulus = Scenario(name, tuple(probe.steps), description, origin=self._setup.origin)
        return CaseFailure(replace(failure, step=len(probe.steps)), case, stimulus, result)

    def forget_chips(self) -> None:
        """The next case gets a new chip, on which no code has run."""
        self._benches.clear()

    def _powered_up(self, monitors: bool) -> Bench:
        """A board's session resets it, and the emulator has a snapshot."""
        if self._setup.board is not None:
            return Bench(self._setup)
        if monitors not in self._benches:
            bench = Bench(replace(self._setup, monitors=monitors))
            self._benches[monitors] = bench, bench.machine.snapshot(bench)
        bench, powered_up = self._benches[monitors]
        bench.machine.restore(powered_up)
        return bench

    def _record(self, id_: str, breach: CaseFailure) -> None:
        failure, machine = breach.failure, self._bench.chip.machine
        requirement = self.suite.requirements.setdefault(id_, Requirement(id_, failure.what))
        if machine is not None and requirement.level is Level.MUST:
            machine.emit(CaseFailed(machine.now, "host", id_))
        if failure.requirement is None:
            expected = failure.expected or "the case to run to its end"
            failure = replace(
                failure,
                what=requirement.text,
                requirement=id_,
                expected=expected if breach.case else "the device to come up",
                observed=": ".join(filter(None, (failure.what, failure.observed))),
                signature=replace(failure.signature, rule=id_),
            )
        result = replace(breach.result, failure=failure)
        self._breaches.setdefault(id_, replace(breach, failure=failure, result=result))


def verdict_of(results: Sequence[RequirementResult]) -> Verdict:
    grades = {result.grade for result in results}
    if Grade.FAILED in grades:
        return Verdict.FAILED
    is_untested = Grade.UNTESTED in grades or grades <= {Grade.SKIPPED}
    return Verdict.INCONCLUSIVE if is_untested else Verdict.PASSED


class _SetUpFailed(Exception):
    pass
