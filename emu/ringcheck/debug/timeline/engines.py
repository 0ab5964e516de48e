"""A track for each engine, from the hardware's own events."""

from ringcheck.debug.timeline.items import Area, Kind, Track
from ringcheck.debug.timeline.routing import Tracker, on
from ringcheck.debug.timeline.stalls import STALL_CAUSES, stall_details
from ringcheck.debug.timeline.trace_writer import TraceWriter
from ringcheck.machine.machine import Machine
from ringcheck_models.block import DmaEnded, DmaStarted
from ringcheck_models.events import EngineReset, JobEnded, JobHung, JobStarted
from ringcheck_protocol.jobs import DmaJob
from ringcheck_protocol.registers import CODE_DMA_BASE

_FAULTS = Track(Area.ENGINES, 0, 1_000, "faults")
_LOST = {
    field: Track(Area.ENGINES, 0, 1_001, f"lost to {cause}", "cycles")
    for field, cause in STALL_CAUSES.items()
}


class Engines(Tracker):
    def __init__(self, writer: TraceWriter, machine: Machine) -> None:
        self._writer = writer
        self._start_cycles: dict[str, int] = {}
        self._tracks = engine_tracks(machine)

    @on(JobStarted)
    def _on_start(self, event: JobStarted) -> None:
        job, engine = event.job, event.source
        kind = Kind.TRANSFER if job is None or isinstance(job, DmaJob) else Kind.COMPUTE
        name, correlation_id = "no job record" if job is None else job.title, None
        details: dict[str, int | str] = {}
        if job is not None and job.context_id:
            correlation_id, details["queue"] = job.correlation_id, job.queue
        self._start_cycles[engine] = event.cycle
        self._writer.begin(self._tracks[engine], kind, name, correlation_id, None, **details)

    @on(JobEnded)
    def _on_end(self, event: JobEnded) -> None:
        cycles = event.cycle - self._start_cycles.pop(event.source, event.cycle)
        lost = event.stalls._asdict()
        details = {"outcome": event.outcome.value, **stall_details(cycles, lost)}
        details["written_bytes"] = event.written_bytes
        if event.reason:
            details["reason"] = event.reason
        for cause in filter(lost.get, lost):
            self._writer.raise_count(_LOST[cause], lost[cause])
        self._writer.end(self._tracks[event.source], None, **details)

    @on(JobHung)
    def _on_hang(self, event: JobHung) -> None:
        self._writer.amend(self._tracks[event.source], hung="yes")
        self._mark_fault(event.source, f"{event.source} hangs")

    @on(EngineReset)
    def _on_engine_reset(self, event: EngineReset) -> None:
        if self._writer.opened(self._tracks[event.source]):  # Each boot resets the idle ones too.
            effect = "stays stuck after its reset" if event.stuck else "is reset"
            self._mark_fault(event.source, f"{event.source} {effect}")

    @on(DmaStarted)
    def _on_transfer(self, event: DmaStarted) -> None:
        self._writer.begin(
            self._tracks[event.source],
            Kind.TRANSFER,
            "transfer",
            read_bytes=sum(max(span.stop - span.start, 0) for span in event.reads),
            written_bytes=sum(max(span.stop - span.start, 0) for span in event.writes),
        )

    @on(DmaEnded)
    def _on_transfer_end(self, event: DmaEnded) -> None:
        self._writer.end(self._tracks[event.source])

    def _mark_fault(self, engine: str, name: str) -> None:
        job = self._writer.opened(self._tracks[engine])
        self._writer.mark(_FAULTS, Kind.FAULT, name, job.correlation_id if job else None)


def engine_tracks(machine: Machine) -> dict[str, Track]:
    """The track of each block's jobs, by its name."""
    return {
        name: Track(Area.PAGER, 0, 1, name)
        if block.placement.base == CODE_DMA_BASE and machine.platform.windows
        else Track(Area.ENGINES, 0, position, name)
        for position, (name, block) in enumerate(machine.blocks.items())
    }
