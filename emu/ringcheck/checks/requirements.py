"""The rules that a target's firmware must keep, and one that was broken."""

from dataclasses import dataclass
from enum import Enum, Flag

from ringcheck.scenario.outcome import Failure
from ringcheck.scenario.session import FailureError
from ringcheck.scenario.signature import Signature


class Owner(Enum):
    """Who must keep a requirement. Only the device's are tested."""

    HOST = "host"
    DEVICE = "device"


class Level(Enum):
    """In a conformance run, a missed SHOULD is only a warning."""

    MUST = "MUST"
    SHOULD = "SHOULD"


@dataclass(frozen=True)
class Requirement:
    """One numbered rule of a protocol."""

    id: str
    text: str
    level: Level = Level.MUST
    owner: Owner = Owner.DEVICE
    feature: Flag | None = None
    """What a device must offer for this to apply."""


@dataclass(frozen=True)
class Violation:
    """The first failed check of a run."""

    requirement: str
    """The requirement's ID."""
    text: str
    expected: str
    observed: str
    cycle: int
    instructions: int
    location: str
    """Where the firmware was. For display only: no check depends on it."""
    signature: Signature

    def __str__(self) -> str:
        return (
            f"FAILED {self.requirement}  {self.text}\n"
            f"  expected  {self.expected}\n"
            f"  observed  {self.observed}\n"
            f"  firmware  {self.location}, instruction {self.instructions:,}"
        )


class ViolationError(FailureError):
    """A monitor saw the firmware break a requirement."""

    def __init__(self, violation: Violation) -> None:
        self.violation = violation
        failure = Failure(
            violation.text,
            violation.requirement,
            violation.expected,
            violation.observed,
            instructions=violation.instructions,
            location=violation.location,
            signature=violation.signature,
        )
        super().__init__(failure)
        self.args = (violation,)
