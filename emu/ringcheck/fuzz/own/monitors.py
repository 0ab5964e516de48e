"""The general monitors, as a user's target configures them."""

from __future__ import annotations

from collections.abc import Iterable

from ringcheck.fuzz.own.protocol import OwnProtocol
from ringcheck.fuzz.own.target import Target
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.verify.monitors.cpu import StackMonitor, TrapMonitor
from ringcheck.verify.monitors.dma_ranges import DmaRanges, Window
from ringcheck.verify.monitors.progress import Progress
from ringcheck.verify.monitors.reporter import Reporter
from ringcheck.verify.monitors.reset_writes import ResetWrites
from ringcheck.verify.monitors.results import ResultLedger
from ringcheck.verify.reference.rows import strided
from ringcheck_models.block import DmaEnded, DmaStarted, Event
from ringcheck_models.events import JobEnded, JobStarted
from ringcheck_protocol.jobs import DmaJob, DmaOperation

RULES = {
    "BOOT": "The firmware is ready in time after each reset.",
    "ONE-RESULT": "Each message gets one result, in time.",
    "DMA-RANGE": "DMA stays inside the ranges that the target allows.",
    "RESET-WRITES": "No DMA from before a reset still runs once the firmware is ready.",
    "RESET-CAUSE": "The chip is not reset unless a fault was injected.",
    "STACK": "The stack pointer stays inside the stack.",
    "TRAP": "The controller takes no exception but to page in.",
}


class GeneralMonitors:
    def __init__(self, machine: Machine, protocol: OwnProtocol, target: Target) -> None:
        self._protocol, self._target = protocol, target
        reporter = self.reporter = Reporter(machine)
        self.progress = Progress(reporter)
        result_cycles = protocol.setting(target, "result_cycles")
        self.results = ResultLedger(self.progress, "ONE-RESULT", result_cycles)
        self.reset_writes = ResetWrites("RESET-WRITES")
        paged = protocol.setting(target, "demand_paged")
        pages = (range(span.start & -PAGE_BYTES, span.stop, PAGE_BYTES) for span in paged)
        TrapMonitor(reporter, "TRAP", (page for each in pages for page in each))
        if (stack := protocol.setting(target, "stack")) is not None:
            StackMonitor(reporter, "STACK", stack.start, stack.stop)
        for name in ("dma_reads", "dma_writes"):
            protocol.setting(target, name)
        reporter.listen(DmaStarted, self._on_dma)
        reporter.listen(JobStarted, self._on_built_in_job)
        reporter.listen(DmaEnded, self._on_end)
        reporter.listen(JobEnded, self._on_end)

    def _on_dma(self, event: DmaStarted) -> None:
        self._begin(event, event.reads, event.writes)

    def _on_built_in_job(self, event: JobStarted) -> None:
        job, reads, writes = event.job, [], []
        if isinstance(job, DmaJob) and job.row_bytes and job.rows and job.planes:
            writes.append(_span(job, "destination"))
            reads += [_span(job, "source")] * (job.operation == DmaOperation.COPY)
        self._begin(event, reads, writes)

    def _begin(self, event: Event, reads: Iterable[range], writes: Iterable[range]) -> None:
        self.reset_writes.job_started(event.source, event.cycle)
        for name, spans in (("dma_reads", reads), ("dma_writes", writes)):
            allowed = self._protocol.setting(self._target, name)
            if allowed is not None:
                listed = (f"{each.start:#010x} to {each.stop:#010x}" for each in allowed)
                ranges = DmaRanges(
                    "DMA-RANGE", ", ".join(listed) or "nothing", map(Window, allowed)
                )
                for span in filter(None, spans):
                    ranges.check(span, is_write=name == "dma_writes")

    def _on_end(self, event: Event) -> None:
        self.reset_writes.job_ended(event.source)


def _span(job: DmaJob, side: str) -> range:
    address, row_stride, plane_stride = (
        getattr(job, f"{side}_{name}") for name in ("address", "row_stride", "plane_stride")
    )
    rows = strided(address, row_stride, plane_stride, job.row_bytes, job.rows, job.planes)
    return range(rows.low, rows.high)
