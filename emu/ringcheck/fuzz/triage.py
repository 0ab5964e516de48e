"""From a failed case to a finding: grouped by cause, minimised, confirmed and saved."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ringcheck.fuzz.runner import Runner
from ringcheck.fuzz.target import FuzzTarget
from ringcheck.scenario import Failure, Player, Scenario, Step, check_scenario, save_scenario
from ringcheck_protocol.errors import InputError

MAX_MINIMISING_RUNS = 300

_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|\d[\d,]*)\b")
_CONSTANT = re.compile(r"\b[A-Z][A-Z0-9_]+\b")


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
    """What two failures share if they are one finding: the rule, and the status that was due."""
    rule = failure.requirement or _NUMBER.sub("N", failure.what)
    return " ".join((rule, *_CONSTANT.findall(failure.expected)[:1]))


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

    def add(
        self, failure: Failure, steps: Sequence[Step], case: int, seconds: float
    ) -> Finding | None:
        """`steps` are all those since the boot. Returns the finding if its cause is new."""
        cause = cause_of(failure)
        if cause in self.findings:
            self.findings[cause].hits += 1
            return None
        steps = steps[: failure.step]
        identity = f"{cause} {self._target.origin} {self._seed}".encode(errors="replace")
        name = f"{failure.requirement or 'failure'}-{hashlib.sha256(identity).hexdigest()[:8]}"
        path = self._folder / f"{name}.toml"
        # Saved before it is minimised too, so that nothing is lost if the process is ended.
        finding = Finding(*self._confirm_and_save(steps, failure, path), path, case, seconds)
        self.findings[cause] = finding
        if len(shorter := self._minimise(list(steps), cause)) < len(steps):
            finding.failure, finding.scenario = self._confirm_and_save(shorter, failure, path)
        return finding

    def _confirm_and_save(
        self, steps: Sequence[Step], expected: Failure, path: Path
    ) -> tuple[Failure, Scenario]:
        target = self._target.scenario_target
        scenario = Scenario(
            target.name,
            tuple(steps or filter(None, [target.opening])),
            f"Found by the fuzzer: {expected.heading}",
            self._seed,
            self._target.origin,
            os.fspath(path),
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

    def _minimise(self, steps: list[Step], cause: str) -> list[Step]:
        """Delete runs of steps, from long runs to single steps, while the failure stays."""
        runner = Runner(self._target, self._seed)
        if not steps or runner.advance(()) is not None:
            return steps
        runs, width = 0, max(len(steps) // 4, 1)
        while True:
            count_before = end = len(steps)
            while end > 0:
                if runs == MAX_MINIMISING_RUNS or self._must_hurry():
                    return steps
                runs += 1
                start = max(end - width, 0)
                shorter = runner.playable(steps[:start] + steps[end:])
                failure = runner.run(shorter).failure
                if failure is not None and cause_of(failure) == cause:
                    steps = shorter[: failure.step]
                end = min(start, len(steps))
            if width == 1 and len(steps) == count_before:
                return steps
            width = max(width // 2, 1)


def _require_usable(folder: Path) -> None:
    """Known before the campaign, and without making the folder."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest}: is not a folder, so findings cannot be saved in it")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: cannot be written, so findings cannot be saved in it")
