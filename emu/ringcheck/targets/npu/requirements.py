"""The numbered requirements of the specification."""

import json
from functools import cache
from importlib.resources import files

from ringcheck.checks.requirements import Level, Owner, Requirement
from ringcheck_protocol.constants import Feature


@cache
def requirements() -> dict[str, Requirement]:
    """By ID, in the specification's order."""
    rows = json.loads((files("ringcheck_protocol") / "requirements.json").read_bytes())
    return {
        id_: Requirement(id_, text, Level(level), Owner(owner), feature and Feature[feature])
        for id_, owner, level, feature, text in rows
    }
