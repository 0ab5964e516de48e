"""The numbered requirements of the specification."""

import json
from dataclasses import dataclass
from enum import Enum
from functools import cache
from importlib.resources import files

from ringcheck_protocol.constants import Feature


class Owner(Enum):
    HOST = "host"
    DEVICE = "device"


class Level(Enum):
    MUST = "MUST"
    SHOULD = "SHOULD"


@dataclass(frozen=True)
class Requirement:
    id: str
    owner: Owner
    level: Level
    feature: Feature
    """No bit is set for a requirement of the core profile."""
    text: str


@cache
def requirements() -> dict[str, Requirement]:
    """By ID, in the specification's order."""
    rows = json.loads((files("ringcheck_protocol") / "requirements.json").read_bytes())
    return {
        id_: Requirement(
            id_, Owner(owner), Level(level), Feature[feature] if feature else Feature(0), text
        )
        for id_, owner, level, feature, text in rows
    }
