"""What a known finding excuses: the failure that it was saved for, and no other that it shows."""

from __future__ import annotations

import re

from ringcheck.fuzz.replaying import play_finding
from ringcheck.scenario import Failure, Scenario, Signature
from ringcheck.target.bench import Setup

_RULE_IN_VERSION_1 = re.compile(r"Found by the fuzzer: ([\w-]+)  ")


def excused_signature(scenario: Scenario, failure: Failure, found_on: Setup | None) -> Signature:
    """`failure` is what it gives on the image under test, where a newer bug may come first."""
    recorded = scenario.signature
    # The monitors of the version that saved it may have filed its failure under another rule.
    if recorded != failure.signature.portable and found_on is not None:
        there = play_finding(found_on, scenario).failure
        recorded = there.signature.portable if there else recorded
    if recorded is None:
        rule = _RULE_IN_VERSION_1.match(scenario.description)
        is_other = rule is not None and rule[1] != failure.requirement
        # Of several wrong fields, any may be a newer bug's.
        is_unsure = is_other or len(failure.signature.fields) > 1
        return Signature(rule[1] if rule else "") if is_unsure else failure.signature
    return failure.signature if failure.signature.portable == recorded else recorded
