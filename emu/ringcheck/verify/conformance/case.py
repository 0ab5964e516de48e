"""What a conformance case is, and the list of all of them."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from ringcheck.verify.conformance import cases
from ringcheck.verify.conformance.probe import Probe
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.requirements import Owner, Requirement, requirements


@dataclass(frozen=True)
class Case:
    requirement: Requirement
    name: str
    stimulus: str
    features: Feature
    """Those that it needs, the requirement's own included."""
    needs_monitors: bool
    """Whether only bus traffic can show the requirement to be met."""
    play: Callable[[Probe], None]


def case(
    requirement_id: str, *, features: Feature | None = None, needs_monitors: bool = False
) -> Callable[[Callable[[Probe], None]], Case]:
    """Make a function a case. Its docstring states the stimulus."""

    def declare(play: Callable[[Probe], None]) -> Case:
        requirement = requirements()[requirement_id]
        assert requirement.owner is Owner.DEVICE, f"{requirement_id} is the host's"
        assert play.__doc__, f"{play.__name__} does not state its stimulus"
        stimulus = " ".join(play.__doc__.split())
        needed = requirement.feature | (features or Feature(0))
        return Case(requirement, play.__name__, stimulus, needed, needs_monitors, play)

    return declare


@cache
def cases_by_requirement() -> dict[str, tuple[Case, ...]]:
    """Every device requirement, in the specification's order, even one with no case."""
    found = [
        value
        for module in pkgutil.iter_modules(cases.__path__)
        for value in vars(import_module(f"{cases.__name__}.{module.name}")).values()
        if isinstance(value, Case)
    ]
    return {
        requirement.id: tuple(each for each in found if each.requirement is requirement)
        for requirement in requirements().values()
        if requirement.owner is Owner.DEVICE
    }
