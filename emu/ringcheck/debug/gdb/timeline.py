"""A run that can be taken to any of its moments, by restoring a snapshot and playing on."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto

from ringcheck.debug.gdb.checkpoints import Checkpoint, Checkpoints
from ringcheck.debug.gdb.host_thread import BetweenRounds, HostThread, Pause, RunCall, WorkDone
from ringcheck.debug.gdb.output import OutputPosition
from ringcheck.debug.gdb.probes import (
    NO_PROBES,
    ProbeFitter,
    Probes,
    Watched,
    WatchHit,
    ebreak_bytes,
)
from ringcheck.machine.machine import Machine, Stop, StopReason
from ringcheck_protocol.frozen import frozen

CHUNK_SECONDS = 0.02
"""How long the chip runs between looks at the debugger, and at least between checkpoints."""
WORK_PER_SNAPSHOT = 8
NEAR_INSTRUCTIONS = 1024
"""A seek leaves a checkpoint this far before its goal, for the steps back that tend to follow."""


@frozen
class Moment:
    """The first time that all of these hold. Sleep, the host and traps retire no instruction."""

    instructions: int
    cycle: int = 0
    call_count: int = 0
    pc: int | None = None


class Halt(Enum):
    ARRIVED = auto()
    BREAKPOINT = auto()
    EBREAK = auto()
    INTERRUPTED = auto()
    ENDED = auto()


@frozen
class RunEnd:
    result: object
    moment: Moment
    reason: StopReason | None
    """Why the last call of `run` returned."""


class _Pace:
    """A number of instructions or cycles that takes about `CHUNK_SECONDS`."""

    def __init__(self, most: int) -> None:
        self.count = 1 << 14
        self._most = most

    def adapt(self, seconds: float, used: int) -> None:
        if seconds > 2 * CHUNK_SECONDS:
            self.count = max(min(self.count, used) // 2, 1 << 10)
        elif used >= self.count and seconds < CHUNK_SECONDS / 2:
            self.count = min(self.count * 2, self._most)


class Timeline:
    """Takes over `machine.run` until it is closed. `work` may be called any number of times."""

    def __init__(
        self,
        machine: Machine,
        work: Callable[[], object],
        output: OutputPosition,
        host_state: object = None,
    ) -> None:
        self.machine = machine
        self.ending: RunEnd | None = None
        """Known once the run has been to its end."""
        self.has_gone_back = False
        self._output = output
        self._host_state = host_state
        self._host = HostThread(machine, work)
        self._fitter = ProbeFitter(machine)
        machine.debug.run_instead = self._host.run
        # Where a batch of accesses ends would depend on where the debugger stops.
        self._reported_at_once = machine.debug.reports_at_once
        machine.debug.report_at_once()
        self._call: RunCall | None = None
        self._call_count = 0
        self._first_moment = Moment(0)
        self._call_result: Stop | Exception | None = None  # Kept from the host until it must know.
        self._is_at_breakpoint = False
        self._edits: list[tuple[Moment, Callable[[], object]]] = []
        self._edit_count = 0
        self._instruction_pace, self._cycle_pace = _Pace(1 << 24), _Pace(1 << 40)
        self._snapshot_seconds = 0.0
        self._unsaved_seconds = {RunCall: 0.0, BetweenRounds: 0.0}
        self._checkpoints = Checkpoints(self._checkpoint(None))

    def begin(self) -> None:
        """Go to the first moment, at which the host has loaded the image."""
        self._follow(self._host.start())
        self._first_moment = self.here()

    def restart(self) -> None:
        """Go to the first moment of a new run, which has none of this one's changes or output."""
        has_begun = self.is_edited or self.here() != self._first_moment
        self._edits.clear()
        self._checkpoints.keep(lambda _: False)
        if has_begun or self.ending is not None:
            self.ending = None
            self._restore(self._checkpoints.start)
        self._output.furthest = self._output.current

    def here(self) -> Moment:
        machine = self.machine
        pc = machine.pc if self._is_at_breakpoint else None
        return Moment(machine.instructions, machine.now, self._call_count, pc)

    @property
    def was_stop_requested(self) -> bool:
        """Whether a monitor or a block has ended the current call."""
        result = self._call_result
        return isinstance(result, Stop) and result.reason is StopReason.REQUESTED

    @property
    def is_edited(self) -> bool:
        return bool(self._edits)

    def advance(
        self,
        goal: Moment | None,
        probes: Probes = NO_PROBES,
        is_interrupted: Callable[[], bool] | None = None,
    ) -> Halt | WatchHit:
        """Go forward. A watchpoint halts after its instruction, and a breakpoint before."""
        while True:
            if goal is not None and self._has_reached(goal):
                return Halt.ARRIVED
            if self._call is None or self._call_result is not None:
                if not self.answer_host():
                    return Halt.ENDED
            elif (halt := self._run_chunk(self._call, goal, probes)) is not None:
                return halt
            if is_interrupted is not None and is_interrupted():
                return Halt.INTERRUPTED

    def seek(self, goal: Moment) -> None:
        machine, checkpoint = self.machine, self._checkpoints.before(goal.instructions)
        is_on_the_way = checkpoint.instructions <= machine.instructions < goal.instructions
        if self._call is None or not is_on_the_way:
            self._restore(checkpoint)
        if goal.instructions - machine.instructions > 2 * NEAR_INSTRUCTIONS:
            self.advance(Moment(goal.instructions - NEAR_INSTRUCTIONS))
        # The checkpoint must be in the goal's own call, to be of use without the host.
        saved = checkpoint.place is self._call and checkpoint.instructions == machine.instructions
        while machine.instructions < goal.instructions - 1:
            if not saved and self._call is not None:
                self._save(self._call)
            call, count, saved = self._call, machine.instructions, False
            goes_on = self.advance(
                goal,
                is_interrupted=lambda: self._call is not call and machine.instructions > count,  # noqa: B023
            )
            if goes_on is not Halt.INTERRUPTED:
                break
        self.advance(goal)

    def edit(self, change: Callable[[], object]) -> None:
        """Make a change that is part of the run from now on, and forget the old future."""
        now = self.here()
        del self._edits[self._edit_count :]
        self._edits.append((now, change))
        self._checkpoints.keep(lambda each: each.instructions < now.instructions)
        self._output.furthest = self._output.current
        self.ending = None
        self._redo_edits()

    def answer_host(self) -> bool:
        """Return from the call that has ended, and wait for the next. False if there is none."""
        ending, result, moment = self.ending, self._call_result, self.here()
        if self._call is None or (ending and self._call_count >= ending.moment.call_count):
            return False
        self._fitter.remove_watchpoints()
        pause = self._follow(self._host.resume(result))
        if isinstance(pause, WorkDone):
            reason = result.reason if isinstance(result, Stop) else None
            self.ending = RunEnd(pause.result, moment, reason)
        return self._call is not None

    def finish(self) -> object:
        """Play to the end, and return what `work` does."""
        if self._call is not None:
            self.ending = None
            self.advance(None)
        assert self.ending is not None
        return self.ending.result

    def return_to_start(self) -> None:
        """Put the machine back as it was before `work`."""
        self._host.end()
        self._load(self._checkpoints.start)

    def close(self) -> None:
        self._host.end()
        self._fitter.fit(NO_PROBES)
        self.machine.debug.report_at_once(self._reported_at_once)
        self.machine.debug.run_instead = None

    def _follow(self, pause: Pause) -> Pause:
        """Let the host go on to its next call."""
        while isinstance(pause, BetweenRounds):
            if self._is_snapshot_due(BetweenRounds):
                self._save(pause)
            pause = self._host.resume()
        self._call = pause if isinstance(pause, RunCall) else None
        self._call_count += self._call is not None
        self._call_result = None
        self._checkpoints.keep(
            lambda each: (
                isinstance(each.place, BetweenRounds) and self._host.can_return_to(each.place)
            )
        )
        if self._call is not None:
            self._note_result(self._call, self._attempt(0, 0, self._call))
            self._redo_edits()
        elif isinstance(pause, WorkDone) and self._call_count == 0:
            self.ending = RunEnd(pause.result, self.here(), None)
        return pause

    def _has_reached(self, goal: Moment) -> bool:
        machine = self.machine
        if machine.instructions != goal.instructions:
            return machine.instructions > goal.instructions
        is_due = machine.now >= goal.cycle and self._call_count >= goal.call_count
        return is_due and goal.pc in (None, machine.pc)

    def _redo_edits(self) -> None:
        edits = self._edits
        while self._edit_count < len(edits) and self._has_reached(edits[self._edit_count][0]):
            edits[self._edit_count][1]()
            self._edit_count += 1

    def _run_chunk(
        self, call: RunCall, goal: Moment | None, probes: Probes
    ) -> Halt | WatchHit | None:
        machine = self.machine
        first_count, first_cycle = machine.instructions, machine.now
        counts = [first_count + self._instruction_pace.count]
        cycles = []
        if call.end_instructions is not None:
            counts.append(call.end_instructions)
        if call.end_cycle is not None:  # Without one, a limit would turn idleness into cycles.
            cycles += [call.end_cycle, first_cycle + self._cycle_pace.count]
        breakpoints = probes.breakpoints
        next_edit = [moment for moment, _ in self._edits[self._edit_count :][:1]]
        for moment in filter(None, (goal, *next_edit)):
            counts.append(max(moment.instructions, first_count + 1))
            if moment.instructions > first_count:
                continue
            if moment.cycle > first_cycle:
                cycles.append(moment.cycle)
            elif moment.pc is not None:
                breakpoints |= {moment.pc}
        self._fitter.fit(replace(probes, breakpoints=breakpoints))

        halt: Halt | WatchHit | None = None
        started = time.perf_counter()
        try:
            max_cycles = min(cycles) - first_cycle if cycles else None
            result = self._attempt(max_cycles, min(counts) - first_count, call)
        except Watched as watched:
            halt, result = watched.hit, self._attempt(0, 0, call)
        self._is_at_breakpoint = isinstance(result, Stop) and result.reason is StopReason.BREAKPOINT
        if self._is_at_breakpoint:
            if machine.pc in probes.breakpoints:
                halt = Halt.BREAKPOINT
            elif probes.stops_at_ebreak and ebreak_bytes(machine):
                halt = Halt.EBREAK
            machine.debug.pass_breakpoint()
            result = self._attempt(0, 0, call)
        self._note_result(call, result)
        stopped_pc = machine.pc
        self._redo_edits()
        if halt is Halt.EBREAK and machine.pc != stopped_pc:  # It was skipped the first time.
            halt = None

        seconds = time.perf_counter() - started
        self._instruction_pace.adapt(seconds, machine.instructions - first_count)
        self._cycle_pace.adapt(seconds, machine.now - first_cycle)
        for kind in self._unsaved_seconds:
            self._unsaved_seconds[kind] += seconds
        if self._is_snapshot_due(RunCall):
            self._save(call)
        return halt

    def _attempt(self, cycles: int | None, instructions: int, call: RunCall) -> Stop | Exception:
        """With no instructions allowed, this only runs the actions that are due."""
        try:
            return self.machine.run_directly(cycles, instructions, call.until_host_interrupt)
        except Exception as error:
            return error

    def _note_result(self, call: RunCall, result: Stop | Exception) -> None:
        """Keep it, unless it comes of a limit that the host did not set."""
        if isinstance(result, Stop):
            reached, end = result.cycle, call.end_cycle
            if result.reason is StopReason.INSTRUCTION_LIMIT:
                reached, end = result.instructions, call.end_instructions
            if result.reason in (StopReason.INSTRUCTION_LIMIT, StopReason.CYCLE_LIMIT):
                if end is None or reached < end:
                    return
            elif result.reason is StopReason.TRAP_LOOP and end is not None and reached < end:
                return
        self._call_result = result

    def _is_snapshot_due(self, kind: type[RunCall | BetweenRounds]) -> bool:
        interval = max(CHUNK_SECONDS, WORK_PER_SNAPSHOT * self._snapshot_seconds)
        return self._unsaved_seconds[kind] >= interval

    def _save(self, place: RunCall | BetweenRounds) -> None:
        started = time.perf_counter()
        self._checkpoints.add(self._checkpoint(place))
        self._snapshot_seconds = time.perf_counter() - started
        self._unsaved_seconds[type(place)] = self._unsaved_seconds[RunCall] = 0

    def _checkpoint(self, place: RunCall | BetweenRounds | None) -> Checkpoint:
        self._fitter.remove_watchpoints()
        roots = [place.state] if isinstance(place, BetweenRounds) else []
        if place is None:
            roots.append(self._host_state)
        return Checkpoint(
            self.machine.snapshot(*roots),
            self.machine.instructions,
            place,
            self._call_count,
            self._call_result,
            self._edit_count,
            self._output.current,
        )

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.has_gone_back = True
        if checkpoint.place is None:
            self.return_to_start()
            self.begin()
        elif isinstance(checkpoint.place, BetweenRounds):
            self._host.return_to(checkpoint.place)
            self._load(checkpoint)
            self._follow(self._host.resume())
        else:
            self._load(checkpoint)

    def _load(self, checkpoint: Checkpoint) -> None:
        self._fitter.remove_watchpoints()
        self.machine.restore(checkpoint.snapshot)
        self.machine.debug.pass_breakpoint(False)
        self._is_at_breakpoint = False
        self._call_count, self._call_result = checkpoint.call_count, checkpoint.call_result
        self._edit_count = checkpoint.edit_count
        self._output.current = checkpoint.output_position
        self._unsaved_seconds = dict.fromkeys(self._unsaved_seconds, 0.0)
