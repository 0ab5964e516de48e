"""Feeds the coverage, the instruction trace and the profile from the machines of one command."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.debug.cpu_profile import CpuProfile
from ringcheck.debug.instruction_trace import InstructionTrace
from ringcheck.machine.events import CpuRestart, Trap
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.machine.state import Shared
from ringcheck_models.events import SlotMapped

# The core hands over a few entries at each register access, too few for NumPy to pay off.
_BATCH_ENTRIES = 1 << 14


class Recorder(Shared):
    """Attach a machine before its first snapshot. No restore undoes what was recorded."""

    def __init__(self, trace: InstructionTrace | None, profile: CpuProfile | None) -> None:
        self.trace, self.profile = trace, profile
        self._machines: list[Machine] = []
        self._executed: set[tuple[int, int]] = set()
        """By the machines that have been let go."""
        self._traced: list[Machine] = []
        self._pending: list[NDArray[Any]] = []
        self._pending_entries = 0
        self._latest_trap: Trap | None = None

    def attach(self, machine: Machine) -> None:
        self._machines.append(machine)
        if self.trace is not None:
            self.trace.cpu = machine.platform.cpu
        if self._needs_instructions():
            self._traced.append(machine)
            machine.debug.trace(self._on_instructions)
            machine.debug.report_at_once()  # So that the record ends at a violation.
            machine.subscribe(CpuRestart, self._on_reset)
            machine.subscribe(Trap, self._on_trap)
            machine.subscribe(SlotMapped, partial(self._on_page_in, machine))

    def executed_ranges(self) -> list[tuple[int, int]]:
        held = (run for machine in self._machines for run in machine.executed_ranges())
        return sorted(self._executed.union(held))

    def let_go(self) -> None:
        """The machines so far will run no more, and a suite has too many to keep."""
        self._executed.update(self.executed_ranges())
        self._machines, self._traced = [], []

    def flush(self) -> None:
        if not self._pending:
            return
        entries = np.concatenate(self._pending)
        self._pending, self._pending_entries = [], 0
        for consumer in (self.trace, self.profile):
            if consumer is not None:
                consumer.add(entries)
        while self._traced and not self._needs_instructions():
            self._traced.pop().debug.end_trace(self._on_instructions)

    def _needs_instructions(self) -> bool:
        return self.profile is not None or (self.trace is not None and not self.trace.is_full)

    def _on_instructions(self, entries: NDArray[Any]) -> None:
        self._pending.append(entries)
        self._pending_entries += len(entries)
        if self._pending_entries >= _BATCH_ENTRIES:
            self.flush()

    def _on_reset(self, event: CpuRestart) -> None:
        self.flush()
        self._latest_trap = None
        if self.trace is not None:
            self.trace.note_reset(event.cycle)
        if self.profile is not None:
            self.profile.note_reset()

    def _on_trap(self, trap: Trap) -> None:
        self._latest_trap = trap

    def _on_page_in(self, machine: Machine, event: SlotMapped) -> None:
        """It counts against the code that faulted on the page, or else the code that mapped it."""
        trap, pc = self._latest_trap, machine.pc
        if trap is not None and trap.value & -PAGE_BYTES == event.window_address:
            self._latest_trap, pc = None, trap.pc
        if self.profile is not None:
            self.profile.note_page_in(pc)
