"""What the engine needs of a protocol."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass
from random import Random
from typing import Protocol

from ringcheck.machine.image import Image
from ringcheck.machine.machine import Machine
from ringcheck.scenario import Origin, Session, Step, Target


@dataclass(frozen=True)
class Rig:
    """A new machine with its monitors, not yet booted."""

    machine: Machine
    session: Session
    states: Callable[[], Set[Hashable]]
    """The protocol states that the monitors have seen."""
    command_count: Callable[[], int]
    """How many commands the session has sent."""


class Generator(Protocol):
    """Makes steps that keep the host's side of the protocol, so that any failure is the device's.

    That must hold in any order, and with any of them left out.
    """

    @property
    def setup(self) -> Sequence[Step]:
        """Played once, before the snapshot from which each case starts."""

    @property
    def ending(self) -> Sequence[Step]:
        """Played last in each case, to check that the device still makes progress."""

    def generate(self, random: Random) -> list[Step]:
        """A few steps that belong together."""

    def mutate(self, step: Step, random: Random) -> Step: ...

    def is_command(self, step: Step) -> bool: ...


class FuzzTarget(Protocol):
    @property
    def scenario_target(self) -> Target: ...

    @property
    def origin(self) -> Origin: ...

    def with_image(self, image: Image) -> FuzzTarget:
        """The same protocol and chip, with another build of the firmware."""

    def new_rig(self, seed: int) -> Rig: ...

    def generator(self, booted: Rig) -> Generator:
        """One that suits what this device offers."""
