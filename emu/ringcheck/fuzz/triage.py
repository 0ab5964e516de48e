"""From a failed case to a finding: grouped by cause, minimised, confirmed and saved."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ringcheck.fuzz.folder import remove_case, remove_unused_data
from ringcheck.fuzz.guide import guide_of
from ringcheck.fuzz.minimise import Minimiser
from ringcheck.fuzz.runner import Runner
from ringcheck.fuzz.target import FuzzTarget
from ringcheck.scenario import Failure, Player, Scenario, Step, check_scenario, save_scenario
from ringcheck_protocol.errors import InputError

_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|\d[\d,]*)\b")
_STATUS_DUE = re.compile(r"(?:^|: )([A-Z][A-Z0-9_]+)\b")
_MISSED_BOUND = re.compile(r"(?:.*: )?(.+) within [\d,]+ cycles of cycle")


@dataclass
class Finding:
    failure: Failure
    scenario: Scenario
    path: Path
    case: int
    """The number of the first case that failed this way; zero for the boot or the set-up."""
    seconds: float
    """When that case ended."""
    hits: int = 1


def cause_of(failure: Failure) -> str:
    """What two failures share if they are one finding: the rule, and the status that was due.

    Firmware that has stopped breaks whichever rule has the nearest bound. Such failures go by what
    was awaited, and by what the controller was doing.
    """
    if missed := _MISSED_BOUND.match(failure.expected):
        return _NUMBER.sub("N", f"awaiting {missed[1]}, {failure.observed.rpartition('; ')[2]}")
    rule = failure.requirement or _NUMBER.sub("N", failure.what)
    return " ".join((rule, *_status_due(failure)))


class Triage:
    def __init__(
        self, target: FuzzTarget, seed: int, folder: Path, must_hurry: Callable[[], bool]
    ) -> None:
        _require_usable(folder)
        self.findings: dict[str, Finding] = {}
        self._target = target
        self._seed = seed
        self._folder = folder
        self._must_hurry = must_hurry
        self._guide = guide_of(target)
        self._by_trigger: dict[tuple[str, ...], Finding] = {}
        self._by_other_symptom: dict[str, Finding] = {}

    def add(
        self, failure: Failure, steps: Sequence[Step], case: int, seconds: float
    ) -> Finding | None:
        """`steps` are all those since the boot. Returns the finding if its cause is new."""
        cause = cause_of(failure)
        if known := self.findings.get(cause) or self._by_other_symptom.get(cause):
            known.hits += 1
            return None
        steps = steps[: failure.step]
        identity = f"{cause} {self._target.origin} {self._seed}".encode(errors="replace")
        name = f"{failure.requirement or 'failure'}-{hashlib.sha256(identity).hexdigest()[:8]}"
        path = self._folder / f"{name}.toml"
        # Saved before it is minimised too, so that nothing is lost if the process is ended.
        finding = Finding(*self._confirm_and_save(steps, True, failure, path), path, case, seconds)
        self.findings[cause] = finding
        steps, is_fragile = self._minimised(steps, failure)
        # Two symptoms that the same few steps bring about have one cause.
        known = self._by_trigger.setdefault(self._trigger_of(steps, failure), finding)
        if known is not finding:
            self._by_other_symptom[cause] = known
            known.hits += 1
            del self.findings[cause]
            remove_case(path)
            return None
        finding.failure, finding.scenario = self._confirm_and_save(steps, is_fragile, failure, path)
        remove_unused_data(path, steps)
        return finding

    def adopt(self, finding: Finding) -> bool:
        """Count later failures towards one that is saved already, unless its cause is taken."""
        if self.findings.setdefault(cause_of(finding.failure), finding) is not finding:
            return False
        trigger = self._trigger_of(finding.scenario.steps, finding.failure)
        self._by_trigger.setdefault(trigger, finding)
        return True

    def _trigger_of(self, steps: Sequence[Step], failure: Failure) -> tuple[str, ...]:
        return (*sorted(map(self._guide.kind_of, steps)), *_status_due(failure))

    def _confirm_and_save(
        self, steps: Sequence[Step], is_fragile: bool, expected: Failure, path: Path
    ) -> tuple[Failure, Scenario]:
        target = self._target.scenario_target
        scenario = Scenario(
            target.name,
            tuple(steps or filter(None, [target.opening])),
            f"Found by the fuzzer: {expected.heading}",
            self._seed,
            self._target.origin,
            os.fspath(path),
            is_fragile,
        )
        rig = self._target.new_rig(self._seed)
        check_scenario(scenario, target, rig.machine.platform)
        player = Player(target, rig.session)
        player.play(scenario.steps)
        failure = player.finish().failure
        if failure is None or cause_of(failure) != cause_of(expected):
            raise RuntimeError(f"a failure did not repeat on a new machine:\n{expected}")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self._folder}: cannot make it: {error.strerror}") from None
        save_scenario(scenario, path)
        return failure, scenario

    def _minimised(self, steps: Sequence[Step], found: Failure) -> tuple[Sequence[Step], bool]:
        """The shorter steps, and whether they are fragile."""
        runner = Runner(self._target, self._seed)
        if not steps or runner.advance(()) is not None:
            return steps, False

        def is_same(failure: Failure) -> bool:
            return failure.requirement == found.requirement and cause_of(failure) == cause_of(found)

        minimiser = Minimiser(runner, steps, is_same, self._guide, self._must_hurry)
        minimiser.minimise()
        return minimiser.steps, self._guide.hangs_on_layout(found) or minimiser.is_a_race()


def _status_due(failure: Failure) -> list[str]:
    return _STATUS_DUE.findall(failure.expected)[:1]


def _require_usable(folder: Path) -> None:
    """Known before the campaign, and without making the folder."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest}: is not a folder, so findings cannot be saved in it")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: cannot be written, so findings cannot be saved in it")
