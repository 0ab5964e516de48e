"""Playing a failing scenario, and variants of it, within a budget."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from ringcheck.debug.explain.executed import ExecutedInstructions
from ringcheck.fuzz.runner import Runner
from ringcheck.machine.events import WatchedAccesses
from ringcheck.machine.state import Shared
from ringcheck.machine.status import Stop
from ringcheck.scenario import Failure, Run, Scenario, Step, Verdict
from ringcheck.target.bench import Setup
from ringcheck_models.block import Event

MAX_TRACED_INSTRUCTIONS = 1_200_000
"""Of one run. A longer one is traced only for its last cycles."""

_SPARE_INSTRUCTIONS = 4_000_000
_SETTLING_CYCLES = 2_000_000
"""After a change that seems to cure a run, so that one which only stalls it misses a deadline."""
_UNTRACED_SPEED = 20


@dataclass(frozen=True)
class Effort:
    """Counts set the work, so that the result repeats. The time only bounds a slow target."""

    variants: int
    unrelated_cases: int
    interventions: int
    instructions: int
    """Traced ones, for the variants and again for the interventions."""
    processor_seconds: float


class Trials:
    """Every run starts at power-on, so that each has all of its own causes in its trace."""

    def __init__(
        self, setup: Setup, scenario: Scenario, failure: Failure, cycles: int, effort: Effort
    ) -> None:
        """The scenario is known to fail so, after that many cycles."""
        instructions = failure.instructions or 0
        limit = setup.max_instructions or 4 * instructions + _SPARE_INSTRUCTIONS
        self.runner = Runner(replace(setup, observe=None, max_instructions=limit), scenario.seed)
        self.machine = self.runner.bench.machine
        self.steps, self.failure = scenario.steps, failure
        self._cycles, self._effort = cycles, effort
        self._can_wait = Run in setup.step_set.steps
        is_long = instructions > MAX_TRACED_INSTRUCTIONS
        self._first_traced_cycle = max(cycles - MAX_TRACED_INSTRUCTIONS, 0) * is_long
        self._start_seconds = time.process_time()
        self._spent_instructions = 0
        self._actions: list[tuple[int, Callable[[], None]]] = []
        self._batches: list[NDArray[Any]] = []
        self._events: list[tuple[int, str]] = []
        self._room = 0
        self._is_tracing = False
        self.machine.debug.run_instead = self._run

    def has_budget(self, halves: int) -> bool:
        """Whether less than this many halves of the effort have been spent."""
        seconds = time.process_time() - self._start_seconds
        return (
            self._spent_instructions < halves * self._effort.instructions
            and seconds < halves * self._effort.processor_seconds / 2
        )

    def trace_failure(self) -> ExecutedInstructions:
        """It ends at the access at fault, if there is one."""
        self.machine.debug.report_at_once()
        self._play(self.steps, [(self._first_traced_cycle, self._start_trace)])
        self.machine.debug.report_at_once(False)
        return ExecutedInstructions(self._batches, self._events)

    def trace_variant(
        self, steps: Sequence[Step], waits: bool = True
    ) -> tuple[bool, ExecutedInstructions] | None:
        """Whether it failed, and its trace. None unless it passed, or failed in the same way.

        It waits as long as the failing run took, or else idle code would seem to mark a failure.
        """
        steps = [*steps, *self._wait(self._cycles * waits)]
        has_failed = self._play(steps, [(self._first_traced_cycle, self._start_trace)])
        if has_failed is None or not self._batches:
            return None
        return has_failed, ExecutedInstructions(self._batches, self._events)

    def passes_with(self, cycle: int, change: Callable[[], None]) -> bool:
        steps = [*self.steps, *self._wait(self._cycles + _SETTLING_CYCLES)]
        return self._play(steps, [(cycle, change)]) is False

    def _wait(self, cycles: int) -> list[Step]:
        return [Run(cycles)] if self._can_wait and cycles else []

    def _play(
        self, steps: Sequence[Step], actions: list[tuple[int, Callable[[], None]]]
    ) -> bool | None:
        self._actions, self._batches, self._events = actions, [], []
        self._room = MAX_TRACED_INSTRUCTIONS
        try:
            outcome = self.runner.run(steps)
        except Exception:  # Nobody asked for this run, so no target or model has to cope with it.
            return None
        finally:
            self._end_trace()
            self._spent_instructions += MAX_TRACED_INSTRUCTIONS - self._room
            self._spent_instructions += self.machine.instructions // _UNTRACED_SPEED
        if outcome.failure is not None:
            return outcome.failure.signature == self.failure.signature or None
        is_checked = not self.runner.bench.chip.emulated.reporter.broken_duties
        return False if outcome.verdict is Verdict.PASSED and is_checked else None

    def _run(self, cycles: int | None, instructions: int | None, until_interrupt: bool) -> Stop:
        """The actions wait for the host's first run, since a restore would drop them."""
        while self._actions:
            cycle, action = self._actions.pop()
            self.machine.after(max(cycle - self.machine.now, 0), _Outside(action))
        return self.machine.run_directly(cycles, instructions, until_interrupt)

    def _start_trace(self) -> None:
        self._is_tracing = True
        self.machine.debug.trace(self._keep)
        self.machine.subscribe(Event, _Outside(self._note))

    def _end_trace(self) -> None:
        if self._is_tracing:
            self._is_tracing = False
            self.machine.debug.end_trace(self._keep)

    def _keep(self, batch: NDArray[Any]) -> None:
        if self.machine.crash_state is None:
            self._batches.append(batch)
            self._room -= len(batch)
        if self._room <= 0:
            self._end_trace()

    def _note(self, event: Event) -> None:
        if self._is_tracing and not isinstance(event, WatchedAccesses):
            self._events.append((self.machine.now, event.kind))


class _Outside(Shared):
    """A callback that leads no snapshot to its owner."""

    def __init__(self, call: Callable[..., None]) -> None:
        self._call = call

    def __call__(self, *arguments: object) -> None:
        self._call(*arguments)
