"""From a failed case to a finding: grouped by signature, minimised, confirmed and saved."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ringcheck.fuzz.folder import remove_case, save_case
from ringcheck.fuzz.minimise import Minimiser
from ringcheck.fuzz.runner import Runner
from ringcheck.fuzz.timing import AFTERMATH
from ringcheck.scenario import Failure, Scenario, Signature, Step
from ringcheck.target.bench import Bench, Setup
from ringcheck_protocol.errors import InputError

_Failing = tuple[Failure, Sequence[Step]]


@dataclass
class Finding:
    failure: Failure
    scenario: Scenario
    path: Path
    case: int = 0
    """The number of the first case that failed this way; zero for the boot or the set-up."""
    seconds: float = 0.0
    """When that case ended."""
    hits: int = 1
    is_known: bool = False
    """Whether it is in the baseline."""
    found_on: Setup | None = None
    """The build that a known finding records, if that is at hand."""
    symptoms: list[Signature] = field(default_factory=list)
    """The other signatures that were traced to a known finding."""


class Triage:
    def __init__(
        self,
        setup: Setup,
        seed: int,
        folder: Path,
        must_hurry: Callable[[], bool],
        max_findings: int | None = None,
    ) -> None:
        _require_usable(folder)
        self.findings: list[Finding] = []
        self._setup = setup
        self._seed = seed
        self._folder = folder
        self._must_hurry = must_hurry
        self._by_part: dict[Signature, Finding] = {}
        self._by_symptom: dict[Signature, Finding] = {}
        self._symptom_counts = Counter[Signature]()
        self._max_findings = max_findings

    @property
    def is_full(self) -> bool:
        count = sum(not finding.is_known for finding in self.findings)
        return self._max_findings is not None and count >= self._max_findings

    def add(
        self,
        failure: Failure,
        steps: Sequence[Step],
        case: int,
        seconds: float,
        variant: Setup | None = None,
    ) -> list[Finding]:
        """`steps` are all those since the boot. Returns the findings that are new.

        A failure on a `variant` of the chip is saved for that chip only if it needs it.
        """
        signature = failure.signature
        if earlier := self._finding_for(signature) or self._trusted_cause_of(signature):
            earlier.hits += 1
            return []
        steps, setup = steps[: failure.step], variant or self._setup
        if variant is not None and (usual := self._on_main_chip(steps, signature)):
            (failure, steps), setup, variant = usual, self._setup, None
        identity = f"{signature} {setup.origin} {self._seed}".encode(errors="replace")
        name = f"{failure.requirement or 'failure'}-{hashlib.sha256(identity).hexdigest()[:8]}"
        # Saved before it is minimised too, so that nothing is lost if the process is ended.
        draft = self._confirm_and_save(setup, steps, True, failure, self._folder / f"{name}.toml")
        try:
            steps, is_fragile, lesser, plainer = self._minimised(setup, steps, failure)
            known = self._known_cause(setup, signature, steps, lesser)
        except KeyboardInterrupt:
            self.adopt(draft)
            raise
        if known is not None:
            remove_case(draft.path)
            known.hits += 1
            known.symptoms += [signature] * (signature not in known.symptoms)
            self._by_symptom[signature] = known
            return []
        if plainer is not None:
            remove_case(draft.path)
            found = self.add(*plainer, case, seconds, variant)
            if cause := self._finding_for(plainer[0].signature):
                self._by_symptom[signature] = cause
            return found
        finding = self._confirm_and_save(setup, steps, is_fragile, failure, draft.path)
        finding.case, finding.seconds = case, seconds
        self.adopt(finding)
        # A simpler failure is the easier one to debug, and the one that other symptoms lead to.
        is_new = not any(self._finding_for(other.signature) for other, _ in lesser)
        if lesser and is_new and not self.is_full:
            return [finding, *self.add(*lesser[0], case, seconds, variant)]
        return [finding]

    def adopt(self, finding: Finding, signature: Signature | None = None) -> bool:
        """Count later failures towards a saved finding, unless its signature is taken."""
        new_parts = (signature or finding.failure.signature).parts - self._by_part.keys()
        self._by_part.update(dict.fromkeys(new_parts, finding))
        self.findings += [finding] * bool(new_parts)
        return bool(new_parts)

    def _on_main_chip(self, steps: Sequence[Step], signature: Signature) -> _Failing | None:
        runner = Runner(self._setup, self._seed)
        steps = runner.playable(steps)
        failure = runner.run(steps).failure
        return (
            (failure, steps[: failure.step]) if failure and failure.signature == signature else None
        )

    def _finding_for(self, signature: Signature) -> Finding | None:
        """None if any field at fault is new."""
        if not signature.parts <= self._by_part.keys():
            return None
        return self._by_part[replace(signature, fields=signature.fields[:1])]

    def _trusted_cause_of(self, signature: Signature) -> Finding | None:
        """Another bug may have the same symptom, so it is traced again each time it doubles."""
        self._symptom_counts[signature] += 1
        is_due = self._symptom_counts[signature].bit_count() == 1 and not self._must_hurry()
        return None if is_due else self._by_symptom.get(signature)

    def _known_cause(
        self, setup: Setup, signature: Signature, steps: Sequence[Step], lesser: list[_Failing]
    ) -> Finding | None:
        """The known finding of which this failure is another symptom.

        The steps must hold that finding's own trigger, and must fail this way on the build that
        it was found on, so that a bug which came later is never excused.
        """
        for other, _ in lesser:
            known = self._finding_for(other.signature)
            if known is None or known.found_on is None:
                continue
            if known.found_on.origin.has_image(self._setup.image):
                return known
            there = (
                Runner(replace(setup, image=known.found_on.image), self._seed)
                .run([*steps, AFTERMATH])
                .failure
            )
            if there is not None and there.signature == signature:
                return known
        return None

    def _confirm_and_save(
        self, setup: Setup, steps: Sequence[Step], is_fragile: bool, expected: Failure, path: Path
    ) -> Finding:
        scenario = Scenario(
            self._setup.step_set.name,
            tuple(steps or [self._setup.step_set.opening]),
            f"Found by the fuzzer: {expected.heading}",
            self._seed,
            setup.origin,
            os.fspath(path),
            is_fragile,
            expected.signature.portable,
        )
        failure = Bench(setup).play(scenario).failure
        if failure is None or failure.signature != expected.signature:
            raise RuntimeError(f"a failure did not repeat on a new machine:\n{expected}")
        path = save_case(scenario, path)
        return Finding(failure, replace(scenario, source=os.fspath(path)), path)

    def _minimised(
        self, setup: Setup, steps: Sequence[Step], found: Failure
    ) -> tuple[Sequence[Step], bool, list[_Failing], _Failing | None]:
        """The shorter steps, whether they are fragile, and what may be the same bug's failures.

        Last comes the failure to file in place of this one, if this one's rule is not the cause.
        """
        runner, signature = Runner(setup, self._seed), found.signature
        if not steps or runner.advance(()) is not None:
            return steps, False, [], None
        minimiser = Minimiser(
            runner, steps, lambda other: other.signature == signature, self._must_hurry
        )
        minimiser.minimise()
        is_fragile = self._setup.target.depends_on_layout(found) or minimiser.is_a_race()
        failing: list[_Failing] = list(minimiser.lesser_failures())
        lesser = [each for each in failing if signature.may_share_a_cause(each[0].signature)]
        tamer = (each for each in failing if _hostility(each[1]) < _hostility(minimiser.steps))
        plainer = next((each for each in tamer if each[0].signature != signature), None)
        return minimiser.steps, is_fragile, lesser, plainer or minimiser.plainer_stall(signature)


def _hostility(steps: Sequence[Step]) -> int:
    return sum(step.is_hostile for step in steps)


def _require_usable(folder: Path) -> None:
    """Known before the campaign, and without making the folder."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest}: is not a folder, so findings cannot be saved in it")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest}: cannot be written, so findings cannot be saved in it")
