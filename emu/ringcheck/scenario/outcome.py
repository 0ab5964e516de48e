"""How a scenario ended."""

from dataclasses import field, replace
from enum import Enum
from typing import ClassVar, Self

from ringcheck.scenario.signature import Signature
from ringcheck_protocol.frozen import frozen


class Verdict(Enum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"


@frozen
class Failure:
    """How the firmware failed."""

    has_step: ClassVar[bool] = True
    what: str
    requirement: str | None = None
    """The ID of the requirement that was broken, if a monitor names one."""
    expected: str = ""
    observed: str = ""
    step: int | None = None
    """From 1. It is 0 for the start of the device, and None for the checks after the last step."""
    instructions: int | None = None
    location: str | None = None
    """Where the firmware was. It and `instructions` are None on a board."""
    signature: Signature = field(kw_only=True)
    """What grouping and baselines go by. They never read the text."""

    @property
    def heading(self) -> str:
        return f"{self.requirement}  {self.what}" if self.requirement else self.what

    @property
    def step_text(self) -> str:
        names = {0: "the boot", None: "the checks after the last step"}
        return names.get(self.step, str(self.step)) if self.has_step else ""

    def __str__(self) -> str:
        rows = {
            "expected": self.expected,
            "observed": self.observed,
            "step": self.step_text,
            "firmware": self.location and f"{self.location}, instruction {self.instructions:,}",
        }
        lines = (f"  {label:8}  {text}" for label, text in rows.items() if text)
        return "\n".join((f"FAILED {self.heading}", *lines))


@frozen
class SteplessFailure(Failure):
    """Of work that is no scenario, or in which the step is not known."""

    has_step = False


@frozen
class Outcome:
    verdict: Verdict
    failure: Failure | None
    doubts: tuple[str, ...]
    """Why the run did not test all that it was meant to. Any one rules out a pass."""
    account: tuple[str, ...]
    unchecked: tuple[str, ...] = field(default=(), kw_only=True)
    """Each check that was off, or had nothing to check."""

    def doubted(self, doubts: tuple[str, ...]) -> Self:
        """With these reasons not to trust a pass."""
        if self.failure is not None or not doubts:
            return self
        return replace(self, verdict=Verdict.INCONCLUSIVE, doubts=self.doubts + doubts)


def in_both(
    first: tuple[str, ...] | None, second: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """What two sets of runs both left unchecked. None stands for no run."""
    if first is None or second is None:
        return second if first is None else first
    return tuple(each for each in first if each in second)
