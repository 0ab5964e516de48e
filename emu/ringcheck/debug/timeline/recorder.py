"""Listens to the machines of one command, and lays their runs end to end on one clock."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from ringcheck.conformance.case import CaseFailed
from ringcheck.debug.timeline.commands import CommandTracks
from ringcheck.debug.timeline.controller import (
    MARKS,
    Controller,
    Pager,
    RegisterWrites,
    Surroundings,
)
from ringcheck.debug.timeline.engines import Engines
from ringcheck.debug.timeline.items import Area, Kind, Sink, Track
from ringcheck.debug.timeline.routing import handlers_of
from ringcheck.debug.timeline.trace_writer import TraceWriter
from ringcheck.machine.machine import Machine
from ringcheck.machine.state import Shared
from ringcheck.target.hooks import call_hook
from ringcheck.target.interface import Target
from ringcheck_models.block import Event
from ringcheck_models.clock_unit.model import ClockUnit

_RUNS = Track(Area.HOST, 0, -1, "runs")


class TimelineRecorder(Shared):
    """Attach a machine before its first snapshot. A restore, or another machine, begins a run."""

    def __init__(self, sinks: Sequence[Sink]) -> None:
        # These are of the runs that are over.
        self.end_ns = self.cycles = self.instructions = 0
        self.counters: dict[str, Counter[str]] = defaultdict(Counter)
        self.platforms: list[str] = []
        self.has_clock = True
        self._sinks = sinks
        self._run: _Run | None = None
        self._runs = 0
        self._has_marked_cases = False

    def attach(self, machine: Machine, target: type[Target]) -> None:
        if machine.platform.name not in self.platforms:
            self.platforms.append(machine.platform.name)
        self.has_clock &= clock_of(machine) is not None
        machine.debug.report_at_once()  # Or a run that fails would be played twice.
        machine.subscribe(Event, partial(self._hear, machine, target))
        machine.debug.before_restore.append(self._on_restore)
        self._begin_run(machine, target)

    def conclude(self, failure_heading: str | None) -> None:
        """The latest run has just ended. Conformance cases have marked their own failures."""
        if self._run is not None and failure_heading and not self._has_marked_cases:
            self._run.mark_failure(failure_heading)
        self._has_marked_cases = False
        self._end_run()

    def close(self) -> None:
        self._end_run()

    def _end_run(self) -> None:
        if (run := self._run) is not None:
            run.finish()
            self._run, self.end_ns = None, run.writer.now_ns
            self.cycles += run.machine.now
            self.instructions += run.machine.instructions
            for block, counts in run.machine.counters().items():
                self.counters[block].update(counts)

    def _on_restore(self) -> None:
        if self._run is not None and self._run.has_events:
            self._end_run()

    def _hear(self, machine: Machine, target: type[Target], event: Event) -> None:
        run = self._run
        if run is None or run.machine is not machine:
            run = self._begin_run(machine, target)
        if isinstance(event, CaseFailed):
            self._has_marked_cases = True
            run.mark_failure(event.requirement)
        run.draw(event)

    def _begin_run(self, machine: Machine, target: type[Target]) -> _Run:
        self._end_run()
        self._runs += 1
        for sink in self._sinks:
            sink.begin_run()
        run = self._run = _Run(machine, target, TraceWriter(self._sinks, self.end_ns))
        run.writer.begin(_RUNS, Kind.NOTE, f"run {self._runs}", platform=machine.platform.name)
        return run


class _Run:
    def __init__(self, machine: Machine, target: type[Target], writer: TraceWriter) -> None:
        self.machine, self.writer = machine, writer
        self.has_events = False
        self._origin_ns = writer.now_ns
        self._position = 0, 0
        self._clock = clock = clock_of(machine)
        self._controller = Controller(writer, machine)
        self._surroundings = Surroundings(writer, clock.mhz if clock else None)
        self._trackers = (
            Engines(writer, machine),
            self._controller,
            Pager(writer, machine),
            self._surroundings,
            *(
                call_hook(target, "timeline_trackers", writer, machine)
                or [RegisterWrites(writer, machine), CommandTracks(writer)]
            ),
        )
        self._handlers = handlers_of(self._trackers)

    def read_clock(self) -> None:
        machine, clock = self.machine, self._clock
        self._position = machine.now, machine.instructions
        self.writer.now_ns = self._origin_ns + (clock.nanoseconds if clock else machine.now)
        self._controller.sample(*self._position)

    def mark_failure(self, heading: str) -> None:
        self.read_clock()
        self.writer.mark(MARKS, Kind.FAULT, f"FAILED {heading}")

    def draw(self, event: Event) -> None:
        self.has_events = True
        handlers = self._handlers.get(type(event))
        if handlers is None:
            is_ours = type(event).__module__.startswith(("ringcheck.", "ringcheck_models."))
            handlers = [] if is_ours else [self._surroundings.on_foreign]
            self._handlers[type(event)] = handlers
        self.read_clock()
        for handler in handlers:
            handler(event)

    def finish(self) -> None:
        self.read_clock()
        self._controller.sample(*self._position, is_last=True)
        for tracker in self._trackers:
            tracker.finish()
        self.writer.end(_RUNS, cycles=self._position[0])
        self.writer.end_all()


def clock_of(machine: Machine) -> ClockUnit | None:
    """On a chip without one, a cycle counts as a nanosecond."""
    return next((each for each in machine.blocks.values() if isinstance(each, ClockUnit)), None)
