"""The rules that a target's firmware must keep, and one that was broken."""

from dataclasses import dataclass
from enum import Enum, Flag

from ringcheck.scenario.outcome import Failure, SteplessFailure
from ringcheck.scenario.session import FailureError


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


class ViolationError(FailureError):
    """A monitor saw the firmware break a requirement."""

    def __init__(self, violation: Failure) -> None:
        super().__init__(violation)
        self.violation = violation
        self.args = (SteplessFailure(**vars(violation)),)
