"""What a known finding excuses: the failure that it was saved for, and no other that it shows."""

from __future__ import annotations

import re

from ringcheck.fuzz.replaying import play_afresh
from ringcheck.fuzz.target import FuzzTarget
from ringcheck.scenario import Failure, Scenario, Signature

_RULE_IN_VERSION_1 = re.compile(r"Found by the fuzzer: ([\w-]+)  ")


def excused_signature(
    scenario: Scenario, failure: Failure, found_on: FuzzTarget | None
) -> Signature:
    """`failure` is what it gives on the image under test, where a newer bug may come first."""
    recorded = scenario.signature
    if recorded is None and found_on is not None:
        there = play_afresh(found_on, scenario).failure
        recorded = there.signature.portable if there else None
    if recorded is None:
        rule = _RULE_IN_VERSION_1.match(scenario.description)
        is_other = rule is not None and rule[1] != failure.requirement
        return Signature(rule[1]) if rule and is_other else failure.signature
    return failure.signature if failure.signature.portable == recorded else recorded
