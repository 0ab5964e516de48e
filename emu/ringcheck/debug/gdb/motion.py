"""Step and continue, forward and back, as gdb expects them of a RISC-V target.

There a watchpoint stops before its instruction, in the direction of travel, and gdb steps over it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ringcheck.cpu.bindings import TRACE_ENTRY
from ringcheck.debug.gdb.probes import NO_PROBES, Probes, WatchHit, ebreak_bytes
from ringcheck.debug.gdb.timeline import Halt, Moment, RunEnd, Timeline
from ringcheck.machine.events import TrapCause
from ringcheck.machine.machine import StopReason
from ringcheck.scenario import Outcome
from ringcheck_protocol.frozen import frozen

MAX_HANDLER_INSTRUCTIONS = 1 << 22
"""A step back goes into a handler that began longer ago than this."""

_FIRST_WINDOW_INSTRUCTIONS = 512
_MRET = 0x3020_0073
_INTERRUPT_BIT = 1 << 31
_PAGE_FAULTS = (TrapCause.INSTRUCTION_ACCESS_FAULT, TrapCause.LOAD_ACCESS_FAULT)
_SP = 2


class Stopped(Enum):
    STEPPED = auto()
    BREAKPOINT = auto()
    EBREAK = auto()
    INTERRUPTED = auto()
    FAILED = auto()
    EXITED = auto()
    AT_FIRST_MOMENT = auto()
    AT_LAST_MOMENT = auto()


class AtEbreak(Enum):
    """What `continue` does there. Each value is its word in `monitor ebreak`."""

    TRAP = "trap"
    SKIP = "skip"
    OFF = "off"


@frozen
class _Find:
    moment: Moment
    why: Stopped | WatchHit


_HALTS = {
    Halt.ARRIVED: Stopped.STEPPED,
    Halt.BREAKPOINT: Stopped.BREAKPOINT,
    Halt.EBREAK: Stopped.EBREAK,
    Halt.INTERRUPTED: Stopped.INTERRUPTED,
}


class Motion:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.enters_handlers = False
        """Whether a step stops in the handler of an interrupt or a page fault."""
        self.at_ebreak = AtEbreak.TRAP
        self.is_interrupted: Callable[[], bool] = lambda: False
        self._machine = timeline.machine
        self._culprit: tuple[RunEnd, Moment] | None = None
        self._has_shown_failure = False
        self._shown_ebreak: Moment | None = None
        self._is_restarted = False

    @property
    def outcome(self) -> Outcome | None:
        ending = self.timeline.ending
        return None if ending is None else cast(Outcome, ending.result)

    def restart(self) -> None:
        self.timeline.restart()
        self._has_shown_failure, self._shown_ebreak, self._is_restarted = False, None, True

    def resume(self, probes: Probes) -> Stopped | WatchHit:
        """It leaves the stop that it starts from, but an `ebreak` that a step came to is new."""
        machine = self._machine
        is_shown = self._shown_ebreak == self._exactly_here()
        is_at_breakpoint = machine.pc in probes.breakpoints and not self._is_restarted
        machine.debug.pass_breakpoint(is_shown or is_at_breakpoint)
        if is_shown and self.at_ebreak is AtEbreak.SKIP:
            self._skip_ebreak()
        halt = self.timeline.advance(None, self._with_ebreaks(probes), self.is_interrupted)
        return self._conclude(halt, Stopped.EXITED)

    def step(self, probes: Probes) -> Stopped | WatchHit:
        machine, timeline = self._machine, self.timeline
        while True:
            count, pc, sp = machine.instructions, machine.pc, machine.registers[_SP]
            machine.debug.pass_breakpoint(False)
            watching = Probes(frozenset(), probes.watchpoints, self.at_ebreak is AtEbreak.SKIP)
            halt, entries = self._trace(Moment(count + 1), watching, self.is_interrupted)
            if halt is Halt.EBREAK and machine.pc == pc:
                self._skip_ebreak()
                halt = Halt.ARRIVED
            traps = entries[entries["length"] == 0]
            if len(traps) in (0, len(entries)):
                break
            handler = int(traps[-1]["next_pc"])
            if handler in probes.breakpoints or not self._is_passed_over(traps[0], pc):
                timeline.seek(Moment(count, pc=handler))
                halt = Halt.ARRIVED
                break
            if halt is Halt.ARRIVED:
                halt = self._await_return(pc, sp, probes)
            if halt is not Halt.ARRIVED:
                break
        return self._conclude(halt, Stopped.AT_LAST_MOMENT)

    def resume_back(self, probes: Probes) -> Stopped | WatchHit:
        self._has_shown_failure, self._shown_ebreak = False, None
        found = self._last_find(0, self._exactly_here(), probes)
        self.timeline.seek(Moment(0) if found is None else found.moment)
        return Stopped.AT_FIRST_MOMENT if found is None else found.why

    def step_back(self, probes: Probes) -> Stopped | WatchHit:
        machine, timeline = self._machine, self.timeline
        self._has_shown_failure, self._shown_ebreak = False, None
        origin, pc, sp = self._exactly_here(), machine.pc, machine.registers[_SP]
        count = origin.instructions
        while count > 0:
            timeline.seek(Moment(count - 1))
            halt, entries = self._trace(Moment(count), Probes(watchpoints=probes.watchpoints))
            if machine.pc != pc or not len(entries):  # A trap or a reset has come since.
                return Stopped.STEPPED
            entry = self._trap_before(count, pc, sp) if entries[-1]["bits"] == _MRET else None
            if entry is not None:
                count = entry
                continue
            goal = _Find(Moment(count - 1, pc=int(entries[-1]["pc"])), Stopped.STEPPED)
            if isinstance(halt, WatchHit):
                goal = _Find(Moment(count), halt)
            if count != origin.instructions:
                goal = self._last_find(count, origin, probes) or goal
            timeline.seek(goal.moment)
            return goal.why
        timeline.seek(Moment(0))
        return Stopped.AT_FIRST_MOMENT

    def _exactly_here(self) -> Moment:
        here = self.timeline.here()
        return Moment(here.instructions, pc=here.pc)

    def _with_ebreaks(self, probes: Probes) -> Probes:
        is_over = self._has_shown_failure and self.timeline.ending is not None
        return replace(probes, stops_at_ebreak=self.at_ebreak is not AtEbreak.OFF and not is_over)

    def _skip_ebreak(self) -> None:
        machine = self._machine
        self.timeline.edit(partial(machine.debug.set_pc, machine.pc + ebreak_bytes(machine)))

    def _conclude(self, halt: Halt | WatchHit, after_failure: Stopped) -> Stopped | WatchHit:
        machine, timeline = self._machine, self.timeline
        self._shown_ebreak = self._exactly_here() if halt is Halt.EBREAK else None
        self._is_restarted = False
        if isinstance(halt, WatchHit):
            timeline.seek(Moment(machine.instructions - 1, pc=halt.pc))
            return halt
        if timeline.ending is None and timeline.was_stop_requested and not timeline.answer_host():
            halt = Halt.ENDED
        ending, outcome, count = timeline.ending, self.outcome, machine.instructions
        if ending is None or outcome is None or outcome.failure is None:
            return _HALTS.get(halt, Stopped.EXITED)
        if self._culprit is None or self._culprit[0] is not ending:
            self._culprit, self._has_shown_failure = (ending, self._find_culprit(ending)), False
        culprit = self._culprit[1]
        if not self._has_shown_failure and (halt is Halt.ENDED or count > culprit.instructions):
            timeline.seek(culprit)
            self._has_shown_failure = True
            return Stopped.FAILED
        return _HALTS.get(halt, after_failure)

    def _find_culprit(self, ending: RunEnd) -> Moment:
        """Just before the instruction that ended the run, if one did."""
        timeline, count = self.timeline, ending.moment.instructions
        if ending.reason is StopReason.TRAP_LOOP:
            return Moment(count)
        if ending.reason is not StopReason.REQUESTED:
            return ending.moment
        timeline.seek(Moment(count))
        is_last_call = timeline.here().call_count == ending.moment.call_count
        if count and is_last_call and timeline.was_stop_requested:  # It has retired.
            count -= 1
            timeline.seek(Moment(count))
        _, entries = self._trace(Moment(count + 1))
        if not len(entries):  # Time alone did it.
            return ending.moment
        return Moment(count, pc=int(entries[-1]["pc"]) if entries[-1]["length"] else None)

    def _trace(
        self,
        goal: Moment,
        probes: Probes = NO_PROBES,
        is_interrupted: Callable[[], bool] | None = None,
    ) -> tuple[Halt | WatchHit, NDArray[Any]]:
        batches: list[NDArray[Any]] = [np.zeros(0, TRACE_ENTRY)]
        listener = batches.append
        self._machine.debug.trace(listener)
        try:
            halt = self.timeline.advance(goal, probes, is_interrupted)
        finally:
            self._machine.debug.end_trace(listener)
        return halt, np.concatenate(batches)

    def _is_passed_over(self, trap: Any, pc: int) -> bool:
        """Whether it is one of the traps that the code at `pc` knows nothing of."""
        cause, address = int(trap["bits"]), int(trap["result"])
        windows = self._machine.platform.windows.values()
        is_page_fault = cause in _PAGE_FAULTS and any(each.holds(address, 1) for each in windows)
        is_unseen = is_page_fault or bool(cause & _INTERRUPT_BIT)
        return is_unseen and trap["pc"] == pc and not self.enters_handlers

    def _await_return(self, pc: int, sp: int, probes: Probes) -> Halt | WatchHit:
        """Run until a handler returns to this code in this task. A reset also ends the wait."""
        machine = self._machine
        stops = probes.breakpoints | {machine.platform.boot_address}
        awaiting = self._with_ebreaks(Probes(stops | {pc}, probes.watchpoints))
        while True:
            halt = self.timeline.advance(None, awaiting, self.is_interrupted)
            if halt is not Halt.BREAKPOINT:
                return halt
            if (machine.pc, machine.registers[_SP]) == (pc, sp):
                return Halt.ARRIVED
            if machine.pc in stops:
                return halt

    def _trap_before(self, count: int, pc: int, sp: int) -> int | None:
        """When the handler that returns to `pc` at this count began, if steps pass over it."""
        end, length = count, _FIRST_WINDOW_INSTRUCTIONS
        while not self.enters_handlers and end > max(count - MAX_HANDLER_INSTRUCTIONS, 0):
            start = max(end - length, 0)
            self.timeline.seek(Moment(start))
            _, entries = self._trace(Moment(end))
            is_retired = entries["length"] != 0
            # The handler of an `ecall` returns to the instruction after it.
            is_ours = np.isin(entries["pc"], (pc, pc - 2, pc - 4)) & (entries["sp"] == sp)
            for index in np.flatnonzero(is_ours & ~is_retired)[-1:]:
                is_passed = self._is_passed_over(entries[index], pc)
                return start + int(is_retired[:index].sum()) if is_passed else None
            end, length = start, min(length * 8, MAX_HANDLER_INSTRUCTIONS // 16)
        return None

    def _last_find(self, earliest: int, origin: Moment, probes: Probes) -> _Find | None:
        """The last probe that was met before `origin`. Ever longer stretches are played again."""
        timeline, end, length = self.timeline, origin, _FIRST_WINDOW_INSTRUCTIONS
        while probes != NO_PROBES:
            start, found = Moment(max(end.instructions - length, earliest)), None
            timeline.seek(start)
            while True:
                halt = timeline.advance(end, probes, self.is_interrupted)
                if halt is Halt.INTERRUPTED:
                    return _Find(end, Stopped.INTERRUPTED)
                if isinstance(halt, WatchHit):
                    found = _Find(Moment(self._machine.instructions), halt)
                elif halt is not Halt.BREAKPOINT:
                    break
                elif self._exactly_here() != origin:
                    found = _Find(timeline.here(), Stopped.BREAKPOINT)
            if found is not None or start.instructions == earliest:
                return found
            end, length = start, length * 4
        return None
