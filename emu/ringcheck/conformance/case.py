"""What a conformance case is."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from enum import Flag
from importlib import import_module
from typing import Any, ClassVar

from ringcheck_models.block import Event
from ringcheck_protocol.frozen import frozen


@frozen
class Case:
    """One stimulus, and the checks that show whether it met a requirement."""

    requirement_id: str
    name: str
    stimulus: str
    features: Flag | None
    needs_monitors: bool
    play: Callable[[Any], None]


@frozen
class CaseFailed(Event):
    """For timelines: the case that has just ended broke a requirement that is a MUST."""

    kind: ClassVar[str] = ""
    requirement: str


def case(
    requirement_id: str, *, features: Flag | None = None, needs_monitors: bool = False
) -> Callable[[Callable[[Any], None]], Case]:
    """Make a function of a `Probe` a case. Its docstring states the stimulus.

    It is skipped if the device lacks one of the `features` or the requirement's own, and on a board
    if it `needs_monitors`, which see the bus.
    """

    def declare(play: Callable[[Any], None]) -> Case:
        stimulus = " ".join((play.__doc__ or play.__name__).split())
        return Case(requirement_id, play.__name__, stimulus, features, needs_monitors, play)

    return declare


def cases_in(package_name: str) -> list[Case]:
    """Those in every module of a package."""
    names = (each.name for each in pkgutil.iter_modules(import_module(package_name).__path__))
    modules = (import_module(f"{package_name}.{name}") for name in names)
    return [value for each in modules for value in vars(each).values() if isinstance(value, Case)]
