"""What triage may know of a protocol. A target can have a subclass as its `triage_guide`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ringcheck.fuzz.target import FuzzTarget
from ringcheck.scenario import Failure, Fault, Step
from ringcheck.tomlfile import MAX_WORD


class TriageGuide:
    def simpler(self, step: Step) -> Iterable[Step]:
        """Plainer forms of a step, the boldest first. None may lead back to it.

        Like a generator's steps, they must never fail on firmware that is right.
        """
        return ()

    def hangs_on_layout(self, failure: Failure) -> bool:
        """Whether it may come and go with where the linker puts code."""
        return False

    def scaled(self, step: Step, factor: float) -> Step:
        """The step with any duration in it, other than a delay, this many times as long."""
        if isinstance(step, Fault) and step.fault.startswith("late"):
            return replace(step, amount=min(int(step.amount * factor), MAX_WORD))
        return step


def guide_of(target: FuzzTarget) -> TriageGuide:
    return getattr(target, "triage_guide", TriageGuide())
