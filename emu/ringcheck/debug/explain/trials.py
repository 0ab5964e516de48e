"""Playing a failing scenario, and variants of it, within a budget."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ringcheck.debug.explain.executed import ExecutedInstructions
from ringcheck.fuzz.runner import Runner
from ringcheck.machine.events import WatchedAccesses
from ringcheck.machine.state import Shared
from ringcheck.machine.status import Stop, StopReason
from ringcheck.scenario import Failure, Run, Scenario, Step, Verdict
from ringcheck.target.bench import Setup
from ringcheck_models.block import Event
from ringcheck_protocol.frozen import frozen

MAX_TRACED_INSTRUCTIONS = 1_200_000
"""Of one run. A longer one is traced only towards its end."""

_MAX_ENTRIES = MAX_TRACED_INSTRUCTIONS * 5 // 4
"""Traps have entries too."""
_SPARE_INSTRUCTIONS = 4_000_000
_SETTLING_CYCLES = 2_000_000
"""After a change that seems to cure a run, so that one which only stalls it misses a deadline."""
_UNTRACED_SPEED = 20
_MAX_VISITS = 1_000
"""To a breakpoint in one run."""


@frozen
class Effort:
    """Counts set the work, so that the result repeats. The time is only a last bound."""

    variants: int
    unrelated_cases: int
    interventions: int
    lasting_interventions: int
    instructions: int
    """Traced ones, for the variants and again for the interventions."""
    max_seconds: float


class _GivenUp(Exception):
    """A run has gone on for far longer than the failing one."""


class Trials(Shared):
    """Every run starts at power-on, so that each has all of its own causes in its trace."""

    def __init__(self, setup: Setup, scenario: Scenario, failure: Failure, effort: Effort) -> None:
        self._start_seconds = time.monotonic()
        self.runner = Runner(replace(setup, observe=None), scenario.seed)
        self.machine = self.runner.bench.machine
        self.steps, self.failure = scenario.steps, failure
        self.untraced_instructions = max((failure.instructions or 0) - MAX_TRACED_INSTRUCTIONS, 0)
        self.was_hurried = False
        self._effort = effort
        self._can_wait = Run in setup.step_set.steps
        self._max_instructions = 4 * (failure.instructions or 0) + _SPARE_INSTRUCTIONS
        self._last_seconds = math.inf
        self._cycles = self._spent_instructions = 0
        self._trace_from: int | None = None
        self._action: tuple[int, Callable[[], None]] | None = None
        self._at_breakpoint: Callable[[], None] = lambda: None
        self._batches: list[NDArray[Any]] = []
        self._events: list[tuple[int, str]] = []
        self._entry_count = self._visits = 0
        self._is_tracing = False
        self.machine.debug.run_instead = self._run

    def has_budget(self, halves: int) -> bool:
        """Whether less than this many halves of the effort have been spent."""
        seconds = time.monotonic() - self._start_seconds
        if seconds >= halves * self._effort.max_seconds / 2:
            self.was_hurried = True
            return False
        return self._spent_instructions < halves * self._effort.instructions

    def trace_failure(self) -> ExecutedInstructions | None:
        """It ends at the access at fault, if there is one. None if no instruction ran."""
        self.machine.debug.report_at_once()
        traced = self.trace_variant(self.steps)
        self.machine.debug.report_at_once(False)
        self._cycles = self.machine.now
        self._last_seconds = self._start_seconds + self._effort.max_seconds
        return traced[1] if traced is not None and traced[0] else None

    def boots(self) -> bool:
        """If so, the bench is left as the boot left it."""
        return self._play(()) is False

    def trace_variant(
        self, steps: Sequence[Step], waits: bool = True
    ) -> tuple[bool, ExecutedInstructions] | None:
        """Whether it failed, and its trace. None unless it passed, or failed in the same way.

        It waits as long as the failing run took, or else idle code would seem to mark a failure.
        """
        self._trace_from = self.untraced_instructions
        has_failed = self._play([*steps, *self._wait(self._cycles * waits)])
        if has_failed is None or not self._batches:
            return None
        return has_failed, ExecutedInstructions(self._batches, self._events)

    def passes_with(self, change: Callable[[], None], cycle: int, pc: int, lasts: bool) -> bool:
        """The change is made at that cycle. If it `lasts`, then also at each later visit to pc."""

        def begin() -> None:
            if self.machine.pc == pc:
                change()
            if lasts:
                self.machine.debug.set_breakpoints([pc])

        self._action, self._at_breakpoint = (cycle, begin), change
        has_failed = self._play([*self.steps, *self._wait(self._cycles + _SETTLING_CYCLES)])
        if lasts:
            self.machine.debug.set_breakpoints([])
        return has_failed is False

    def _wait(self, cycles: int) -> list[Step]:
        return [Run(cycles)] if self._can_wait and cycles else []

    def _play(self, steps: Sequence[Step]) -> bool | None:
        self._batches, self._events = [], []
        self._entry_count = self._visits = 0
        try:
            outcome = self.runner.run(steps)
        except Exception:  # Nobody asked for this run, so no target or model has to cope with it.
            return None
        finally:
            self._end_trace()
            self._action = self._trace_from = None
            self._spent_instructions += self._entry_count
            self._spent_instructions += self.machine.instructions // _UNTRACED_SPEED
        if outcome.failure is not None:
            return outcome.failure.signature == self.failure.signature or None
        is_checked = not self.runner.bench.chip.emulated.reporter.broken_duties
        return False if outcome.verdict is Verdict.PASSED and is_checked else None

    def _run(self, cycles: int | None, instructions: int | None, until_interrupt: bool) -> Stop:
        """In place of `Machine.run`. What a restore would undo is set up only here."""
        machine = self.machine
        if self._action is not None:
            (cycle, action), self._action = self._action, None
            machine.after(max(cycle - machine.now, 0), action)
        first_cycle = machine.now
        last_count = math.inf if instructions is None else machine.instructions + instructions
        while True:
            if self._trace_from is not None and machine.instructions >= self._trace_from:
                self._start_trace()
            is_overlong = machine.instructions >= self._max_instructions
            if is_overlong or self._visits > _MAX_VISITS or time.monotonic() > self._last_seconds:
                raise _GivenUp
            pause = min(last_count, self._trace_from or self._max_instructions)
            stop = machine.run_directly(
                cycles and cycles - (machine.now - first_cycle),
                int(pause) - machine.instructions,
                until_interrupt,
            )
            if stop.reason is StopReason.BREAKPOINT:
                self._visits += 1
                self._at_breakpoint()
                machine.debug.pass_breakpoint()
            elif stop.reason is not StopReason.INSTRUCTION_LIMIT or pause == last_count:
                return stop

    def _start_trace(self) -> None:
        self._is_tracing, self._trace_from = True, None
        self.machine.debug.trace(self._keep)
        self.machine.subscribe(Event, self._note)

    def _end_trace(self) -> None:
        if self._is_tracing:
            self._is_tracing = False
            self.machine.debug.end_trace(self._keep)

    def _keep(self, batch: NDArray[Any]) -> None:
        if (crash := self.machine.crash_state) is not None:
            # An access to a register is judged before it ends, and so before it is traced.
            batch = batch[(batch["pc"] == crash.pc) & (batch["length"] != 0)][:1]
            self._end_trace()
        if len(batch) and self._entry_count < _MAX_ENTRIES:
            self._batches.append(batch)
            self._entry_count += len(batch)

    def _note(self, event: Event) -> None:
        if self._entry_count < _MAX_ENTRIES and not isinstance(event, WatchedAccesses):
            self._events.append((self.machine.now, getattr(event, "kind", type(event).__name__)))
