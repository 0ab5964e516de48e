"""Playing a finding, perhaps on another build of the firmware than the one that it was found on."""

from __future__ import annotations

import dataclasses
from itertools import chain, islice

from ringcheck.fuzz.guide import guide_of
from ringcheck.fuzz.runner import Runner
from ringcheck.fuzz.target import FuzzTarget, Rig
from ringcheck.fuzz.timing import AFTERMATH, retimed
from ringcheck.scenario import Outcome, Player, Scenario, check_scenario

MAX_RETIMINGS = 1000


def suited(target: FuzzTarget, scenario: Scenario) -> Scenario:
    """A finding that would pass on this image, changed in its timing alone so that it fails.

    If nothing does that, it is fragile no more. It must have been checked for the platform.
    """
    if scenario.origin is None or scenario.origin.image_sha256 == target.origin.image_sha256:
        return scenario
    runner, recorded = Runner(target, scenario.seed), scenario.steps
    if runner.run(recorded).failure is not None:
        return scenario
    others = retimed(recorded, guide_of(target).scaled)
    for steps in chain([recorded], islice(others, MAX_RETIMINGS if scenario.fragile else 0)):
        if runner.run(longer := (*steps, AFTERMATH)).failure is not None:
            return dataclasses.replace(scenario, steps=longer)
    return dataclasses.replace(scenario, fragile=False)


def play_afresh(target: FuzzTarget, scenario: Scenario, rig: Rig | None = None) -> Outcome:
    """On a new rig: this one, if it is given."""
    rig = rig or target.new_rig(scenario.seed)
    check_scenario(scenario, target.scenario_target, rig.machine.platform)
    player = Player(target.scenario_target, rig.session, scenario.source)
    player.play(suited(target, scenario).steps)
    return player.finish()
