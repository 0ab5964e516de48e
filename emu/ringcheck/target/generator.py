"""What the fuzzer asks of a target, in order to make cases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from random import Random
from types import MappingProxyType
from typing import NamedTuple

from ringcheck.scenario import Step

USUAL_COMMANDS = 6

StepMaker = Callable[[Random], list[Step]]


class StepNumber(NamedTuple):
    """A number in a step."""

    field: Hashable
    """The same for the same field of any step."""
    value: int
    replaced: Callable[[int], Step]
    """The step with another in its place, which it cuts to fit."""


class CaseGenerator(ABC):
    """Makes steps that keep the host's side of the protocol, so that any failure is the device's.

    That must hold in any order, and with any of them left out.
    """

    setup: Sequence[Step] = ()
    """Played once, before the snapshot from which each case starts."""
    rehearsal: Sequence[Step] = ()
    """Played once and undone before the first case, so that mistakes in the target show at once."""
    ending: Sequence[Step] = ()
    """Played last in each case, to check that the device still makes progress."""
    settling: Sequence[Step] = ()
    """Waits for the work in flight. It ends each round of a sequence that is repeated."""
    audit: Sequence[Step] = ()
    """Reads what the device has counted or stored, after long cases and now and then."""
    strategy_weights: Mapping[StepMaker, float] = MappingProxyType({})
    """The parts of `generate`, if it has any. The fuzzer then favours those that find most."""
    repeat_weights: Mapping[StepMaker, float] = MappingProxyType({})
    """The sequences that are worth repeating many times. By default, the strategies."""
    solving_factor: float = 1.0
    """Scales the time spent on comparisons. Raise it if `generate` cannot know the constants."""

    @abstractmethod
    def generate(self, random: Random) -> list[Step]:
        """A few steps that belong together."""

    @abstractmethod
    def mutate(self, step: Step, random: Random) -> Step:
        """A step that differs a little from this one."""

    @abstractmethod
    def is_command(self, step: Step) -> bool:
        """Each case gets at least a few such steps."""

    def varied(self, random: Random) -> "CaseGenerator":
        """One with another set-up, such as the largest or smallest objects. By default, itself."""
        return self

    def case_commands(self, random: Random) -> int:
        """How many of them the next case is to have, at least. One case in ten is long."""
        return USUAL_COMMANDS if random.random() < 0.9 else random.randint(USUAL_COMMANDS, 48)

    def numbers(self, step: Step) -> Iterable[StepNumber]:
        """Those that may take any value. The fuzzer tries what the firmware compares them with."""
        return ()


def draw_steps(weights: Mapping[StepMaker, float], random: Random) -> list[Step]:
    """From one of these, by their weights."""
    return random.choices(list(weights), list(weights.values()))[0](random)
