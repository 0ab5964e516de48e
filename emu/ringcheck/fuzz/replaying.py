"""Playing a finding, perhaps on another build of the firmware than the one that it was found on."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain, islice

from ringcheck.fuzz.runner import Runner
from ringcheck.fuzz.timing import AFTERMATH, retimed
from ringcheck.machine.verilog_keys import VerilogBlock
from ringcheck.scenario import Scenario, check_scenario
from ringcheck.target.bench import RunResult, Setup

MAX_RETIMINGS = 1000


def suited(setup: Setup, scenario: Scenario) -> Scenario:
    """A finding that would pass on this image, changed in its timing alone so that it fails.

    If nothing does that, it is fragile no more.
    """
    if scenario.origin is None or scenario.origin.has_image(setup.image):
        return scenario
    # The search needs snapshots, and so the models. A user's Verilog has none.
    blocks = {name: replace(spec, stand_in=None) for name, spec in setup.platform.blocks.items()}
    if any(spec.block_type is VerilogBlock for spec in blocks.values()):
        return scenario
    platform = replace(setup.platform, blocks=blocks)
    setup = Setup(
        setup.target,
        setup.image,
        platform,
        console_input=setup.console_input,
        sanitize=setup.sanitize,
    )
    check_scenario(scenario, setup.step_set, setup.platform)
    runner, recorded = Runner(setup, scenario.seed), scenario.steps
    if runner.run(recorded).failure is not None:
        return scenario
    others = retimed(recorded, setup.target.scaled_step)
    for steps in chain([recorded], islice(others, MAX_RETIMINGS if scenario.fragile else 0)):
        if runner.run(longer := (*steps, AFTERMATH)).failure is not None:
            return replace(scenario, steps=longer)
    return replace(scenario, fragile=False)


def play_finding(setup: Setup, scenario: Scenario) -> RunResult:
    return setup.play(suited(setup, scenario))
