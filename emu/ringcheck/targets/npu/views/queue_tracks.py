"""The queues' tracks, from the trace ring. Firmware wrote that, so it may hold anything."""

from collections import deque
from typing import NamedTuple

from ringcheck.debug.timeline.items import LOST, Area, Kind, Track
from ringcheck.debug.timeline.routing import Tracker, on
from ringcheck.debug.timeline.trace_writer import TraceWriter
from ringcheck.debug.timeline.words import FREE_CHANNEL, FREE_CORE, OWN_JOB
from ringcheck.targets.npu.driver.notes import Answered, Finished, TraceRead
from ringcheck.targets.npu.driver.trace_events import TraceDecoder, TraceEvent
from ringcheck.targets.npu.engine_kinds import UNITS, engine_of_bit
from ringcheck.text import named
from ringcheck_models.events import ChipReset
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_QUEUES, Status
from ringcheck_protocol.control import FaultCause, RecoveryAction, WaitReason
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.trace import TraceKind

MAX_CUTS = 4_096

_REASONS: dict[int, str] = {
    WaitReason.DMA_CHANNEL: FREE_CHANNEL,
    WaitReason.COMPUTE_CORE: FREE_CORE,
    WaitReason.ENGINE_JOB: OWN_JOB,
    WaitReason.TOKEN: "a token",
    WaitReason.COMPLETION_SLOT: "a completion slot",
    WaitReason.RESUME: "RESUME",
    **{unit.wait_reason: f"the {unit.title}" for unit in UNITS},
}
_JOBS = Track(Area.CONTROLLER, 0, 1, "job starts and ends")
_FAULTS = Track(Area.CONTROLLER, 0, 1, "recorded faults")
_DESCRIPTORS = [Track(Area.QUEUE, queue, 0, "descriptors") for queue in range(MAX_QUEUES)]
_WAITS = [Track(Area.QUEUE, queue, 2, "waits for") for queue in range(MAX_QUEUES)]
_COMPLETIONS = [Track(Area.QUEUE, queue, 3, "completions") for queue in range(MAX_QUEUES)]


class _Cut(NamedTuple):
    """Work ended with no record. Earlier records may still be in the ring."""

    at_ns: int
    queue: int | None
    outcome: str


class Queues(Tracker):
    def __init__(self, writer: TraceWriter) -> None:
        self._writer, self._origin_ns = writer, writer.now_ns  # The chip's reference count is zero.
        self._decoder = TraceDecoder()
        self._cuts: deque[_Cut] = deque(maxlen=MAX_CUTS)
        self._latest_ns = writer.now_ns

    def finish(self) -> None:
        self._apply_cuts(self._writer.now_ns + 1)

    @on(ChipReset)
    def _on_reset(self, _: ChipReset) -> None:
        self._cuts.append(_Cut(self._writer.now_ns, None, "reset"))

    @on(Finished)
    def _on_finished(self, note: Finished) -> None:
        if note.status == Status.DISCARDED and note.queue < MAX_QUEUES:
            self._cuts.append(_Cut(self._writer.now_ns, note.queue, Status.DISCARDED.name))

    @on(Answered)
    def _on_answered(self, note: Answered) -> None:
        if note.request.code == RequestCode.SET_TRACE and not any(note.request.payload):
            self._cuts.append(_Cut(self._writer.now_ns, None, "not traced"))

    @on(TraceRead)
    def _on_records(self, note: TraceRead) -> None:
        events = list(self._decoder.decode(note.data))
        for event, at_ns in zip(events, self._times(events), strict=True):
            self._apply_cuts(at_ns)
            self._latest_ns = at_ns = max(at_ns, self._latest_ns)
            self._draw(event, at_ns)
        if note.lost:  # They came after these records, when the ring was full.
            self._cut(_Cut(self._latest_ns, None, "not traced"))
            self._writer.raise_count(LOST, note.lost)

    def _times(self, events: list[TraceEvent]) -> list[int]:
        """Between a change of the clock or the timer and its sync, an estimate can run ahead."""
        times, limit_ns = [], self._writer.now_ns
        for event in reversed(events):
            times.append(min(self._origin_ns + event.nanoseconds, limit_ns))
            if event.kind == TraceKind.CLOCK_SYNC:
                limit_ns = times[-1]
        return times[::-1]

    def _apply_cuts(self, before_ns: int) -> None:
        while self._cuts and self._cuts[0].at_ns < before_ns:
            self._cut(self._cuts.popleft())

    def _cut(self, cut: _Cut) -> None:
        self._latest_ns = max(self._latest_ns, cut.at_ns)
        for queue in range(MAX_QUEUES) if cut.queue is None else (cut.queue,):
            self._writer.end(_WAITS[queue], self._latest_ns)
            self._writer.end(_DESCRIPTORS[queue], self._latest_ns, outcome=cut.outcome)

    def _draw(self, event: TraceEvent, at_ns: int) -> None:
        writer = self._writer
        _, _, kind, queue, detail, correlation_id, value = event
        if kind == TraceKind.CLOCK_SYNC or kind > TraceKind.FAULT or not kind:
            return
        if queue < MAX_QUEUES:
            writer.end(_WAITS[queue], at_ns)
        if kind == TraceKind.FAULT:
            name = f"{named(FaultCause, detail)}: {named(RecoveryAction, value)}"
            guilty = {"queue": queue} if queue < MAX_QUEUES else {}
            writer.mark(_FAULTS, Kind.FAULT, name, correlation_id or None, at_ns, **guilty)
        elif queue >= MAX_QUEUES:
            return
        elif kind == TraceKind.COMMAND_STARTED:
            track, name = _DESCRIPTORS[queue], named(Opcode, value)
            writer.begin(track, Kind.DESCRIPTOR, name, correlation_id, at_ns, sequence=detail)
        elif kind == TraceKind.COMMAND_ENDED:
            status = named(Status, value)
            writer.end(_DESCRIPTORS[queue], at_ns, outcome=status)
            writer.mark(
                _COMPLETIONS[queue], Kind.COMPLETION, status, correlation_id, at_ns, sequence=detail
            )
        elif kind == TraceKind.JOB_STARTED:
            writer.mark(
                _JOBS, Kind.NOTE, f"start {_engine(detail)}", correlation_id, at_ns, record=value
            )
        elif kind == TraceKind.JOB_ENDED:
            writer.mark(_JOBS, Kind.NOTE, f"collect {_engine(detail)}", correlation_id, at_ns)
        elif detail:
            reason = _REASONS.get(detail, "an unknown reason")
            writer.begin(_WAITS[queue], Kind.WAIT, reason, correlation_id or None, at_ns)


def _engine(bit: int) -> str:
    kind, number = engine_of_bit(bit)
    return kind.block_name(number)
