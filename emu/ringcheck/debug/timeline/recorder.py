"""Listens to the machines of one command, and lays their runs end to end on one clock."""

from __future__ import annotations

from collections.abc import Sequence

from ringcheck.debug.timeline.controller import MARKS, Controller, Pager, Surroundings
from ringcheck.debug.timeline.engines import Engines
from ringcheck.debug.timeline.host import Host, OtherHost, Shares
from ringcheck.debug.timeline.items import Area, Kind, Sink, Track
from ringcheck.debug.timeline.layers import Layers
from ringcheck.debug.timeline.pen import Pen
from ringcheck.debug.timeline.queues import Queues
from ringcheck.debug.timeline.routing import handlers_of
from ringcheck.machine.machine import Machine
from ringcheck.machine.state import Shared
from ringcheck_models.block import Event
from ringcheck_models.clock_unit.model import ClockUnit

_RUNS = Track(Area.HOST, 0, -1, "runs")


class TimelineRecorder(Shared):
    """Attach a machine before its first snapshot. A restore, or another machine, begins a run."""

    def __init__(self, sinks: Sequence[Sink]) -> None:
        self.machines: list[Machine] = []
        self.end_ns = 0
        """Of the runs that are over."""
        self._sinks = sinks
        self._run: _Run | None = None
        self._runs = self._heard = 0

    def attach(self, machine: Machine) -> None:
        self.machines.append(machine)
        machine.debug.report_at_once()  # Or a run that fails would be played twice.
        ear = _Ear(self, machine, self._heard)
        machine.subscribe(Event, ear.hear)
        self._begin_run(ear)

    def note_failure(self, heading: str) -> None:
        """Of the latest run, which has just ended."""
        if (run := self._run) is not None:
            self._catch_up(run)
            run.pen.mark(MARKS, Kind.FAULT, f"FAILED {heading}")

    def close(self) -> None:
        self._end_run()

    def _hear(self, ear: _Ear, event: Event) -> None:
        run = self._run
        if run is None or run.ear is not ear or ear.heard != self._heard:
            run = self._begin_run(ear)
        ear.heard = self._heard = self._heard + 1
        run.draw(event)

    def _begin_run(self, ear: _Ear) -> _Run:
        self._end_run()
        self._runs += 1
        for sink in self._sinks:
            sink.begin_run()
        run = self._run = _Run(ear, Pen(self._sinks, self.end_ns))
        run.pen.begin(_RUNS, Kind.NOTE, f"run {self._runs}", platform=ear.machine.platform.name)
        return run

    def _end_run(self) -> None:
        if (run := self._run) is not None:
            self._catch_up(run)
            run.finish()
            self._run, self.end_ns = None, run.pen.now_ns

    def _catch_up(self, run: _Run) -> None:
        """Time may have passed since the last event, unless the machine has been restored."""
        if run.ear.heard == self._heard:
            run.read_clock()


class _Ear:
    """Snapshots hold it, unlike the recorder, so its count shows when one has been restored."""

    def __init__(self, recorder: TimelineRecorder, machine: Machine, heard: int) -> None:
        self.heard = heard
        self.machine = machine
        self._recorder = recorder

    def hear(self, event: Event) -> None:
        self._recorder._hear(self, event)


class _Run:
    def __init__(self, ear: _Ear, pen: Pen) -> None:
        self.ear, self.pen = ear, pen
        machine = self._machine = ear.machine
        self._origin_ns = pen.now_ns
        self._position = 0, 0
        self._clock = clock = clock_of(machine)
        layers = Layers(pen)
        self._controller = Controller(pen, machine)
        self._surroundings = Surroundings(pen, clock.mhz if clock else None)
        self._trackers = (
            layers,
            Host(pen) if machine.platform.target == "ring" else OtherHost(pen, machine),
            Shares(pen),
            Queues(pen, self._origin_ns),
            Engines(pen, machine, layers),
            self._controller,
            Pager(pen, machine, layers),
            self._surroundings,
        )
        self._handlers = handlers_of(self._trackers)

    def read_clock(self) -> None:
        machine, clock = self._machine, self._clock
        self._position = machine.now, machine.instructions
        self.pen.now_ns = self._origin_ns + (clock.nanoseconds if clock else machine.now)
        self._controller.sample(*self._position)

    def draw(self, event: Event) -> None:
        handlers = self._handlers.get(type(event))
        if handlers is None:
            is_ours = type(event).__module__.startswith(("ringcheck.", "ringcheck_models."))
            handlers = [] if is_ours else [self._surroundings.on_foreign]
            self._handlers[type(event)] = handlers
        self.read_clock()
        for handler in handlers:
            handler(event)

    def finish(self) -> None:
        self._controller.sample(*self._position, is_last=True)
        for tracker in self._trackers:
            tracker.finish()
        self.pen.end(_RUNS, cycles=self._position[0])
        self.pen.end_all()


def clock_of(machine: Machine) -> ClockUnit | None:
    """On a chip without one, a cycle counts as a nanosecond."""
    return next((each for each in machine.blocks.values() if isinstance(each, ClockUnit)), None)
