"""The layers of a model, found by counting a call's jobs: its records start theirs in order."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice

from ringcheck.convert.program import Layer, Program
from ringcheck.debug.timeline.controller import is_page_fault
from ringcheck.debug.timeline.engines import engine_tracks
from ringcheck.debug.timeline.items import UNFINISHED, Area, Kind, Track
from ringcheck.debug.timeline.routing import Tracker, on
from ringcheck.debug.timeline.stalls import stall_details
from ringcheck.debug.timeline.trace_writer import TraceWriter
from ringcheck.machine.events import Trap
from ringcheck.machine.machine import Machine
from ringcheck.targets.npu.driver.notes import Finished
from ringcheck.targets.npu.runtime.command_records import records_run, starts_a_job
from ringcheck.targets.npu.runtime.notes import ProgramSubmitted, operator_title
from ringcheck.text import named
from ringcheck_models.events import ChipReset, JobEnded, JobOutcome, JobStarted, SlotMapped
from ringcheck_protocol.constants import Status
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.jobs import DmaJob


@dataclass
class _Ended:
    """The jobs of one layer that are over."""

    jobs: int = 0
    cycles: int = 0
    lost: Counter[str] = field(default_factory=Counter)


@dataclass
class _Call:
    note: ProgramSubmitted
    layers: list[tuple[Layer, int]]
    """Those that have jobs, each with how many."""
    starting: int = 0
    """The position of the layer that the next job belongs to."""
    started: int = 0
    """How many of that layer's have started."""
    ended: dict[int, _Ended] = field(default_factory=lambda: defaultdict(_Ended))
    shown: int = -1
    """The position of the layer whose slice is open."""
    phases_ns: Counter[str] = field(default_factory=Counter)

    @property
    def track(self) -> Track:
        return Track(Area.QUEUE, self.note.queue, 1, "layers")

    @property
    def has_shown_layer_ended(self) -> bool:
        shown = self.shown
        return shown < len(self.layers) and self.ended[shown].jobs == self.layers[shown][1]


@frozen
class _Job:
    call: _Call | None
    position: int
    is_compute: bool
    start_cycle: int


class Layers(Tracker):
    """A layer lasts from the end of all earlier layers' jobs to the end of its own."""

    def __init__(self, writer: TraceWriter, machine: Machine) -> None:
        self._writer, self._machine, self._tracks = writer, machine, engine_tracks(machine)
        self._calls: dict[int, _Call] = {}
        """By queue."""
        self._jobs: dict[str, _Job] = {}
        """Of every command, by engine."""
        self._is_paging = False
        self._accounted_ns = writer.now_ns

    @on(JobStarted)
    def _on_start(self, event: JobStarted) -> None:
        if (job := event.job) is None or not job.context_id:
            return
        self._account()
        call, facts = self._calls.get(job.queue), (not isinstance(job, DmaJob), event.cycle)
        if (
            call is None
            or call.note.correlation_id != job.correlation_id
            or call.starting == len(call.layers)
        ):
            self._jobs[event.source] = _Job(None, 0, *facts)
            return
        self._jobs[event.source] = _Job(call, call.starting, *facts)
        layer, jobs = call.layers[call.starting]
        call.started += 1
        if call.started == jobs:
            call.starting, call.started = call.starting + 1, 0
        if call.shown < 0:
            self._show_next(call)
        self._writer.amend(self._tracks[event.source], layer=layer.operator_index)

    @on(JobEnded)
    def _on_end(self, event: JobEnded) -> None:
        self._account()
        job = self._jobs.pop(event.source, None)
        if job is None or (call := job.call) is None:
            return
        if self._calls.get(call.note.queue) is call:
            ended = call.ended[job.position]
            ended.jobs += event.outcome is JobOutcome.DONE  # If not, the call ends in its layer.
            ended.cycles += event.cycle - job.start_cycle
            ended.lost.update(event.stalls._asdict())
            while call.has_shown_layer_ended:
                self._close(call)
                self._show_next(call)

    @on(Trap, SlotMapped, ChipReset)
    def _on_paging(self, event: Trap | SlotMapped | ChipReset) -> None:
        if not isinstance(event, Trap) or is_page_fault(self._machine, event):
            self._account()
            self._is_paging = isinstance(event, Trap)

    def finish(self) -> None:
        self._account()
        for call in self._calls.values():
            self._close(call, outcome=UNFINISHED)

    @on(ProgramSubmitted)
    def _on_program(self, note: ProgramSubmitted) -> None:
        self._calls[note.queue] = _Call(note, _count_jobs(note.program))

    @on(Finished)
    def _on_finished(self, note: Finished) -> None:
        if note.queue in self._calls:
            self._account()
            self._close(self._calls.pop(note.queue), outcome=named(Status, note.status))

    def _show_next(self, call: _Call) -> None:
        call.shown += 1
        call.phases_ns.clear()
        if call.shown < len(call.layers):
            layer, _ = call.layers[call.shown]
            self._writer.begin(
                call.track,
                Kind.LAYER,
                operator_title(layer.operator_index, layer.operator_name),
                call.note.correlation_id,
                layer=layer.operator_index,
                model=call.note.model,
                tensor=layer.output.name,
            )

    def _close(self, call: _Call, **details: str) -> None:
        phases = {f"{phase}_ns": spent for phase, spent in call.phases_ns.items()}
        ended = call.ended[call.shown]
        stalls = stall_details(ended.cycles, ended.lost)
        self._writer.end(call.track, None, **details, **stalls, **phases)

    def _account(self) -> None:
        elapsed_ns, self._accounted_ns = (
            self._writer.now_ns - self._accounted_ns,
            self._writer.now_ns,
        )
        for call in self._calls.values() if elapsed_ns else ():
            call.phases_ns[self._phase(call)] += elapsed_ns

    def _phase(self, call: _Call) -> str:
        """One of `LAYER_PHASES`."""
        kinds = [job.is_compute for job in self._jobs.values() if job.call is call]
        if kinds:
            return "compute" if any(kinds) else "transfer"
        if self._is_paging:
            return "paging"
        return "other_work" if self._jobs else "firmware"


def _count_jobs(program: Program) -> list[tuple[Layer, int]]:
    records = records_run(program.commands)
    counts = (
        (layer, sum(map(starts_a_job, islice(records, layer.end_record - layer.first_record))))
        for layer in program.layers
    )
    return [(layer, jobs) for layer, jobs in counts if jobs]
