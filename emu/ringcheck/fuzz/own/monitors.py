"""The general monitors, as a user's target configures them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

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
from ringcheck_protocol.errors import InputError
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
        self._machine, self._protocol, self._target = machine, protocol, target
        reporter = self.reporter = Reporter(machine)
        self.progress = Progress(reporter)
        self.results = ResultLedger(self.progress, "ONE-RESULT", 0)
        self.reset_writes = ResetWrites("RESET-WRITES")
        self._fixed: dict[str, object] = {}
        self._has_used_stack = self._has_seen_dma = False
        self._missing_windows: frozenset[str] = frozenset()
        reporter.listen(DmaStarted, self._on_dma)
        reporter.listen(JobStarted, self._on_built_in_job)
        reporter.listen(DmaEnded, self._on_dma_end)
        reporter.listen(JobEnded, self._on_built_in_end)

    def configure(self) -> None:
        """Take up the target's stack and paged ranges, which `start` and later methods may set."""
        paged = tuple(self._protocol.setting(self._target, "demand_paged"))
        if self._fix("demand_paged", paged):
            pages = (range(span.start & -PAGE_BYTES, span.stop, PAGE_BYTES) for span in paged)
            TrapMonitor(self.reporter, "TRAP", (page for each in pages for page in each))
        stack = self._protocol.setting(self._target, "stack")
        if self._fix("stack", stack):
            StackMonitor(self.reporter, "STACK", stack.start, stack.stop)
        self._has_used_stack |= self._machine.is_in_stack

    def expect_result(self, key: str, description: str, cycles: int) -> None:
        """Only one result is ever due, so each can have a ledger with its own deadline."""
        self.results = ResultLedger(self.progress, "ONE-RESULT", cycles)
        self.results.request(key, description)

    def unchecked(self) -> Iterator[str]:
        if "stack" not in self._fixed:
            yield "STACK: the target gives no stack"
        elif not (self._has_used_stack or self._machine.is_in_stack):
            yield "STACK: the stack pointer was never in the target's stack"
        for name in ("dma_reads", "dma_writes"):
            if name in self._missing_windows or not self._protocol.gives(self._target, name):
                yield f"DMA-RANGE: the target gives no {name}"
        if not self._has_seen_dma:
            yield "DMA-RANGE: no DMA ran"
        if not self.reset_writes.has_had_survivors:
            yield "RESET-WRITES: no reset came while DMA ran"

    def _fix(self, name: str, value: object) -> bool:
        """Whether this is a setting's first value. Its monitor could not follow a second."""
        first = self._fixed.get(name)
        if first is None and value is not None:
            self._fixed[name] = value
            return True
        if value != first:
            raise InputError(
                f"{self._protocol.place}: {name}: may not change, and went from {first} to {value}",
                "hint: set it in the class, in __init__ or in start",
            )
        return False

    def _on_dma(self, event: DmaStarted) -> None:
        self._has_seen_dma = True
        self._begin(event, event.reads, event.writes, event.transfer)

    def _on_built_in_job(self, event: JobStarted) -> None:
        job, reads, writes = event.job, [], []
        if isinstance(job, DmaJob) and job.row_bytes and job.rows and job.planes:
            writes.append(_span(job, "destination"))
            reads += [_span(job, "source")] * (job.operation == DmaOperation.COPY)
        self._has_seen_dma |= bool(writes)
        self._begin(event, reads, writes)

    def _begin(
        self, event: Event, reads: Iterable[range], writes: Iterable[range], transfer: int = 0
    ) -> None:
        self.reset_writes.job_started(event.source, event.cycle, transfer)
        for name, spans in (("dma_reads", reads), ("dma_writes", writes)):
            allowed = self._protocol.setting(self._target, name)
            if allowed is None:
                self._missing_windows |= {name}
            else:
                listed = (f"{each.start:#010x} to {each.stop:#010x}" for each in allowed)
                ranges = DmaRanges(
                    "DMA-RANGE", ", ".join(listed) or "nothing", map(Window, allowed)
                )
                for span in filter(None, spans):
                    ranges.check(span, is_write=name == "dma_writes")

    def _on_dma_end(self, event: DmaEnded) -> None:
        self.reset_writes.job_ended(event.source, event.transfer)

    def _on_built_in_end(self, event: JobEnded) -> None:
        self.reset_writes.job_ended(event.source)


def _span(job: DmaJob, side: str) -> range:
    address, row_stride, plane_stride = (
        getattr(job, f"{side}_{name}") for name in ("address", "row_stride", "plane_stride")
    )
    rows = strided(address, row_stride, plane_stride, job.row_bytes, job.rows, job.planes)
    return range(rows.low, rows.high)
