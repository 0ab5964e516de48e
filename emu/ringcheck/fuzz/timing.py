"""The delays in a case: changing them, and telling whether a failure hangs on them."""

from __future__ import annotations

from dataclasses import replace

from ringcheck.scenario import Fault, Run, Step


def delay_of(step: Step) -> int | None:
    """The cycles by which this step places what follows it, or its fault."""
    match step:
        case Run(until=None):
            return step.cycles
        case Run(until=trigger) | Fault(after=trigger) if trigger is not None:
            return trigger.delay_cycles
    return None


def with_delay(step: Step, cycles: int) -> Step:
    match step:
        case Run(until=trigger) if trigger is not None:
            return Run(max(step.cycles, 2 * cycles), replace(trigger, delay_cycles=cycles))
        case Fault(after=trigger) if trigger is not None:
            return replace(step, after=replace(trigger, delay_cycles=cycles))
    return Run(cycles)
