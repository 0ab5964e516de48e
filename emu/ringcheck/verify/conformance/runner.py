"""Running the cases, and giving each requirement one verdict."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase

from ringcheck.host.notes import CaseFailed
from ringcheck.machine.machine import Machine
from ringcheck.machine.scene import Scene, keep_scene
from ringcheck.scenario import Failure, Inconclusive, Scenario
from ringcheck.scenario.player import explained
from ringcheck.tomlfile import quote, suggestion
from ringcheck.verify.conformance.case import Case, cases_by_requirement
from ringcheck.verify.conformance.probe import Probe
from ringcheck.verify.conformance.rigs import Rig
from ringcheck.verify.device_state import DeviceState
from ringcheck.verify.ring_target import RING_TARGET
from ringcheck.verify.ring_target.device_steps import Boot
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.requirements import Level, Requirement, requirements

BRING_UP = "BOOT-001"


class Grade(Enum):
    PASSED = "passed"
    FAILED = "failed"
    WARNING = "warning"
    """A SHOULD was missed."""
    SKIPPED = "skipped"
    """The device does not offer it, or the transport cannot show it."""
    UNTESTED = "untested"
    """Another failure kept a case from reaching it."""


@dataclass(frozen=True)
class Breach:
    """The first failure that was seen of one requirement."""

    failure: Failure
    case: Case | None
    """None if it came in the bring-up. A monitor can object in another requirement's case."""
    stimulus: Scenario
    log: tuple[str, ...]
    scene: Scene | None
    """None on a board."""
    device: DeviceState


@dataclass(frozen=True)
class Finding:
    requirement: Requirement
    grade: Grade
    cases_passed: int
    reason: str = ""
    """Why a case was skipped or did not reach its check."""
    breach: Breach | None = None


def select(patterns: Sequence[str]) -> list[str]:
    """The device requirements that match an ID, an area such as EPOCH, or a wildcard pattern."""
    known = list(cases_by_requirement())
    chosen: set[str] = set()
    for given in (part.strip() for pattern in patterns for part in pattern.split(",")):
        pattern = given.upper()
        matches = {
            id_ for id_ in known if fnmatchcase(id_, pattern) or id_.startswith(f"{pattern}-")
        }
        if not matches and pattern in requirements():
            raise InputError(f"--only: {pattern} is a duty of the host, not of the device")
        if not matches:
            raise InputError(
                f"--only: no requirement is {quote(given)}", suggestion(pattern, known)
            )
        chosen |= matches
    return [id_ for id_ in known if id_ in chosen or not patterns]


class Run:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._breaches: dict[str, Breach] = {}
        self._offered = Feature(0)
        self._latest_machine: Machine | None = None

    def findings(
        self, chosen: Sequence[str], on_progress: Callable[[str], object] | None = None
    ) -> list[Finding]:
        """For the chosen requirements, and any other that a monitor saw broken on the way."""
        is_up = self._bring_up()
        own = {}
        for id_ in chosen:
            if on_progress is not None:
                on_progress(id_)
            untested = Finding(requirements()[id_], Grade.UNTESTED, 0, "the bring-up failed")
            own[id_] = self._examine(id_) if is_up else untested
        for id_, breach in self._breaches.items():
            requirement = requirements()[id_]
            grade = Grade.FAILED if requirement.level is Level.MUST else Grade.WARNING
            own[id_] = Finding(
                requirement, grade, own[id_].cases_passed if id_ in own else 0, "", breach
            )
        return [own[id_] for id_ in requirements() if id_ in own]

    def _bring_up(self) -> bool:
        def boot(probe: Probe) -> None:
            probe.play(Boot())
            self._offered = probe.session.device.features

        first = self._attempt(boot, None, self._rig.has_monitors)
        if first is None:
            return True
        self._record(first.failure.requirement or BRING_UP, first)
        # A monitor's objection need not keep the device from working.
        return first.failure.requirement is not None and self._attempt(boot, None, False) is None

    def _examine(self, id_: str) -> Finding:
        results = [self._try_case(case) for case in cases_by_requirement()[id_]]
        passed = sum(grade is Grade.PASSED for grade, _ in results)
        reasons = dict(reversed(results))
        if Grade.UNTESTED in reasons or not results:
            grade, reason = Grade.UNTESTED, reasons.get(Grade.UNTESTED, "it has no case")
        else:
            grade, reason = (
                Grade.PASSED if passed else Grade.SKIPPED,
                reasons.get(Grade.SKIPPED, ""),
            )
        return Finding(requirements()[id_], grade, passed, reason)

    def _try_case(self, case: Case) -> tuple[Grade, str]:
        own_id = case.requirement.id
        if missing := case.features & ~self._offered:
            return Grade.SKIPPED, f"the device does not offer {missing.name}"
        if case.needs_monitors and not self._rig.has_monitors:
            return Grade.SKIPPED, "the transport shows no bus traffic"
        try:
            breach = self._attempt(case.play, case, self._rig.has_monitors)
            other_id = breach and breach.failure.requirement
            if breach and other_id and other_id != own_id:
                self._record(other_id, breach)
                # Without the monitors, the case may still get as far as its own check.
                if case.needs_monitors or self._attempt(case.play, case, False) is not None:
                    return Grade.UNTESTED, f"its case broke {other_id} first"
                return Grade.PASSED, ""
        except Inconclusive as obstacle:
            return Grade.SKIPPED, str(obstacle)
        except _SetUpFailed as obstacle:
            return Grade.UNTESTED, f"its case could not be set up: {obstacle}"
        if breach is None:
            return Grade.PASSED, ""
        self._record(own_id, breach)
        return Grade.FAILED, ""

    def _attempt(
        self, play: Callable[[Probe], None], case: Case | None, monitors: bool
    ) -> Breach | None:
        session = self._rig.session(monitors)
        probe, self._latest_machine = Probe(session), session.machine
        try:
            failure = explained(session, lambda: play(probe))
        finally:
            probe.undo_lasting_faults()
        if failure is None or failure.requirement is None:
            # A monitor's verdict says more than the symptom at which the case gave up.
            failure = explained(session, self._rig.check) or failure
        explained(session, session.drain_trace)  # So that --trace shows how the case ended.
        if failure is None:
            if doubts := session.doubts():
                raise Inconclusive(doubts[0])
            return None
        if case is not None and failure.requirement is None and probe.is_setting_up:
            cause = ": ".join(filter(None, (failure.what, failure.observed)))
            raise _SetUpFailed(
                cause if failure.what else f"expected {failure.expected}, not {failure.observed}"
            )
        stimulus = Scenario(RING_TARGET.name, tuple(probe.steps), case.stimulus if case else "")
        failure = dataclasses.replace(failure, step=len(probe.steps))
        scene = keep_scene(session.machine) if session.machine else None
        if session.machine and scene and scene.is_late:
            # As in `stopping_exactly`: once more, so as to stop at the access at fault.
            session.machine.debug.report_at_once()
            try:
                return self._attempt(play, case, monitors)
            finally:
                session.machine.debug.report_at_once(False)
        log = tuple(session.raw.log())
        return Breach(failure, case, stimulus, log, scene, session.device_state())

    def _record(self, id_: str, breach: Breach) -> None:
        failure, machine = breach.failure, self._latest_machine
        if machine is not None and requirements()[id_].level is Level.MUST:
            machine.emit(CaseFailed(machine.now, "host", id_))
        if failure.requirement is None:
            expected = failure.expected or "the case to run to its end"
            observed = ": ".join(filter(None, (failure.what, failure.observed)))
            failure = dataclasses.replace(
                failure,
                what=requirements()[id_].text,
                requirement=id_,
                expected=expected if breach.case else "an announcement, and an answer to HELLO",
                observed=observed,
                signature=dataclasses.replace(failure.signature, rule=id_),
            )
        self._breaches.setdefault(id_, dataclasses.replace(breach, failure=failure))


class _SetUpFailed(Exception):
    pass
