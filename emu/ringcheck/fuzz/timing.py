"""The delays in a case: changing them, and telling whether a failure hangs on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ringcheck.machine.platform import Platform
from ringcheck.scenario import Fault, Run, Step
from ringcheck.scenario.keys import MAX_CYCLES
from ringcheck.scenario.triggers import faults_by_block

Scaler = Callable[[Step, float], Step]

AFTERMATH = Run(20_000_000)
"""A finding ends with the step that failed. With other timing, the failure may come after it."""

_SHAKE_CYCLES = 32
_DISTANCES = (*range(1, 128), *range(128, 1024, 8), *range(1024, 8192, 128))


def delay_of(step: Step) -> int | None:
    """The cycles by which this step places what follows it, or its fault."""
    match step:
        case Run(until=None):
            return step.cycles
        case Run(until=trigger) | Fault(after=trigger) if trigger is not None:
            return trigger.delay_cycles
    return None


def with_delay(step: Step, cycles: int) -> Step:
    cycles = min(cycles, MAX_CYCLES)
    match step:
        case Run(until=trigger) if trigger is not None:
            return Run(
                max(step.cycles, min(2 * cycles, MAX_CYCLES)), replace(trigger, delay_cycles=cycles)
            )
        case Fault(after=trigger) if trigger is not None:
            return replace(step, after=replace(trigger, delay_cycles=cycles))
    return Run(cycles)


def shaken(steps: Sequence[Step], scaled: Scaler, platform: Platform) -> Iterator[list[Step]]:
    """The steps with their timing off by about as much as another build would put it."""
    for index, cycles in _delays(steps).items():
        for other in sorted({cycles // 2, 2 * cycles + _SHAKE_CYCLES} - {cycles}):
            yield with_delay_at(steps, index, other)
    yield from _rescaled(steps, scaled, (1 / 4, 4))
    # To the firmware, slower engines are much the same as its own code made faster.
    engines = [block for block, faults in faults_by_block(platform).items() if "late" in faults]
    if engines and not any(isinstance(step, Fault) for step in steps):
        yield [*steps[:1], *(Fault("late", block, _SHAKE_CYCLES) for block in engines), *steps[1:]]


def retimed(steps: Sequence[Step], scaled: Scaler) -> Iterator[list[Step]]:
    """The steps with one time changed. A delay goes to its neighbours first, then ever further."""
    yield from _rescaled(steps, scaled, (1 / 2, 2, 1 / 4, 4, 1 / 16, 16))
    for distance in _DISTANCES:
        for index, cycles in _delays(steps).items():
            for other in (cycles - distance, cycles + distance):
                if other >= 0:
                    yield with_delay_at(steps, index, other)


def with_delay_at(steps: Sequence[Step], index: int, cycles: int) -> list[Step]:
    return [*steps[:index], with_delay(steps[index], cycles), *steps[index + 1 :]]


def _rescaled(
    steps: Sequence[Step], scaled: Scaler, factors: Sequence[float]
) -> Iterator[list[Step]]:
    for factor in factors:
        for index, step in enumerate(steps):
            if (other := scaled(step, factor)) != step:
                yield [*steps[:index], other, *steps[index + 1 :]]


def _delays(steps: Sequence[Step]) -> dict[int, int]:
    return {i: cycles for i, step in enumerate(steps) if (cycles := delay_of(step)) is not None}
