"""A scenario's undisturbed run: when each instruction comes, and how to play on from near it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck.machine.events import FaultInjected
from ringcheck.machine.state import Shared
from ringcheck.scenario import Fault, Outcome, Run, Scenario, Step, Trigger
from ringcheck.scenario.triggers import event_kinds
from ringcheck.target.bench import Bench, Setup
from ringcheck_models.block import Event
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

MAX_INSTRUCTIONS = 50_000_000

Faults = Sequence[tuple[str, str]]
"""Each is a block and one of its faults."""


class _Anchor(NamedTuple):
    first_cycle: int
    """Of the first instruction that comes after it."""
    step_index: int = 0
    cycle: int = 0
    kind: str = ""
    """Empty for a point that no earlier event's fault would outlive."""
    source: str = ""
    ordinal: int = 0
    """Among the events of its kind and source in its step, from 1."""


@frozen
class Trial:
    outcome: Outcome
    doubt: str | None
    """Why it did not test its instruction, if it did not."""


class Course(Shared):
    """Instructions are numbered by how many were retired before them, as in failure reports."""

    def __init__(self, setup: Setup, scenario: Scenario) -> None:
        self.steps = scenario.steps
        bench = Bench(setup)
        machine = self._machine = bench.machine
        self._bench, self._player = bench, bench.begin(scenario.seed, scenario.source)
        self._source = scenario.source
        self._fired: list[tuple[int, str, str]] = []
        machine.subscribe(FaultInjected, self._note_fault)
        self._start = self._latest = machine.snapshot(self._bench, self._player)
        self._latest_index = 0
        self.first_instructions: list[int] = []
        """Of each step, and of the end."""
        self._first_cycles: list[int] = []
        self._anchors: list[_Anchor] = []
        self._cycles: NDArray[np.uint64] = np.zeros(0, np.uint64)
        self._first_traced = 0
        self.outcome = self._survey(type(setup.step_set.opening), setup.target.progress_step_type)

    def disturbed(self, instruction: int, faults: Faults) -> tuple[int, list[Step]]:
        """The index of a step, and what to put before it for the faults to strike here."""
        cycle = int(self._cycles[instruction - self._first_traced])
        position = bisect_right(self._anchors, cycle, key=lambda anchor: anchor.first_cycle)
        anchor = self._anchors[position - 1]
        if anchor.kind:
            trigger = Trigger(anchor.kind, anchor.source, anchor.ordinal, cycle - anchor.cycle)
            return anchor.step_index, [Fault(name, block, after=trigger) for block, name in faults]
        # With no event yet, the host has done nothing in this step but wait.
        index = bisect_right(self.first_instructions, instruction) - 1
        wait = Run(cycle - self._first_cycles[index])
        return index, [wait, *(Fault(name, block) for block, name in faults)]

    def try_at(self, instruction: int, faults: Faults) -> Trial:
        index, inserted = self.disturbed(instruction, faults)
        self._go_to(index)
        self._fired.clear()
        player = self._player
        player.play((*inserted, *self.steps[index:]))
        was_cut_short, outcome = player.has_stopped, player.finish()
        if was_cut_short and outcome.failure is None:
            return Trial(outcome, outcome.doubts[0])
        has_fired = all((instruction, *each) in self._fired for each in faults)
        return Trial(outcome, None if has_fired else "the fault did not come at its instruction")

    def _go_to(self, index: int) -> None:
        """Sweeps go forward, so one snapshot is kept besides the first."""
        latest, done = self._latest, self._latest_index
        if index < done:
            latest, done = self._start, 0
        self._machine.restore(latest)
        if index != done:
            self._player.play(self.steps[done:index])
            latest = self._machine.snapshot(self._bench, self._player)
        self._latest, self._latest_index = latest, index

    def _survey(self, opening_type: type, progress_type: type[Step]) -> Outcome:
        machine, player, kinds = self._machine, self._player, event_kinds()
        batches: list[NDArray[np.uint64]] = [self._cycles]
        counts: dict[tuple[str, str], int] = {}

        def note_instructions(entries: NDArray[Any]) -> None:
            batches.append(entries["cycle"][entries["length"] > 0].copy())
            if machine.instructions > MAX_INSTRUCTIONS:
                raise InputError(
                    f"{self._source}: runs past the limit of {MAX_INSTRUCTIONS:,} instructions"
                )

        def note_event(event: Event) -> None:
            if event.kind in kinds:
                name = (event.kind, event.source)
                counts[name] = counts.get(name, 0) + 1
                # Any but the host's may come from the instruction of its own cycle.
                first_cycle = event.cycle + (event.source != "host")
                if self._anchors[-1].first_cycle <= first_cycle:
                    index = len(self._first_cycles) - 1
                    anchor = _Anchor(first_cycle, index, event.cycle, *name, counts[name])
                    self._anchors.append(anchor)

        if type(self.steps[0]) is not opening_type:
            player.open()
        self._first_traced = machine.instructions
        self._anchors.append(_Anchor(0))
        machine.subscribe(Event, note_event)
        machine.debug.trace(note_instructions)
        for step in self.steps:
            self.first_instructions.append(machine.instructions)
            self._first_cycles.append(machine.now)
            counts.clear()
            player.play([step])
            if isinstance(step, opening_type | progress_type):
                while self._anchors[-1].first_cycle > machine.now:
                    self._anchors.pop()
                self._anchors.append(_Anchor(machine.now))
        self.first_instructions.append(machine.instructions)
        machine.debug.end_trace(note_instructions)
        self._cycles = np.concatenate(batches)
        return player.finish()

    def _note_fault(self, event: FaultInjected) -> None:
        self._fired.append((self._machine.instructions, event.source, event.fault))
