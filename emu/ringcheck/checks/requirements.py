"""The rules that a target's firmware must keep, and one that was broken."""

import json
from dataclasses import replace
from enum import Enum, Flag
from functools import cache
from importlib.resources import files

from ringcheck.scenario.outcome import Failure, SteplessFailure
from ringcheck.scenario.session import FailureError
from ringcheck.scenario.signature import Signature
from ringcheck_protocol.frozen import frozen


class Owner(Enum):
    """Who must keep a requirement. Only the device's are tested."""

    HOST = "host"
    DEVICE = "device"


class Level(Enum):
    """In a conformance run, a missed SHOULD is only a warning."""

    MUST = "MUST"
    SHOULD = "SHOULD"


@frozen
class Requirement:
    """One numbered rule of a protocol."""

    id: str
    text: str
    level: Level = Level.MUST
    owner: Owner = Owner.DEVICE
    feature: Flag | None = None
    """What a device must offer for this to apply."""


@cache
def read_requirements(package: str, features: type[Flag]) -> dict[str, Requirement]:
    """By ID, from the package's requirements.json: rows of ID, owner, level, feature and text."""
    rows = json.loads((files(package) / "requirements.json").read_bytes())
    return {
        id_: Requirement(id_, text, Level(level), Owner(owner), feature and features[feature])
        for id_, owner, level, feature, text in rows
    }


def with_host_verdict(failure: Failure, hostile: Requirement | None, act: str) -> Failure:
    """For `explain` in a session: it says what kind of host can cause the failure.

    After a hostile `act`, whatever goes wrong is one finding, of the requirement for that act.
    """
    if hostile is None:
        return replace(failure, observed=f"{failure.observed}; a conforming host can cause this")
    broken = f" ({failure.requirement})" * (failure.requirement not in (None, hostile.id))
    observed = f"{failure.observed}{broken}; only a hostile host causes this, with {act}"
    signature = Signature(hostile.id, (act,))
    return replace(
        failure, what=hostile.text, requirement=hostile.id, observed=observed, signature=signature
    )


class ViolationError(FailureError):
    """A monitor saw the firmware break a requirement."""

    def __init__(self, violation: Failure) -> None:
        super().__init__(violation)
        self.violation = violation
        self.args = (SteplessFailure(**vars(violation)),)
