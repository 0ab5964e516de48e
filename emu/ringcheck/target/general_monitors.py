"""The general monitors, as a target configures them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ringcheck.checks.cpu import StackMonitor, TrapMonitor
from ringcheck.checks.dma_ranges import DmaRanges, DmaWindow
from ringcheck.checks.requirements import Requirement
from ringcheck.checks.reset_writes import ResetWrites
from ringcheck.checks.transfers import Transfers
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.target.declaration import declaration_of
from ringcheck_models.block import DmaEnded, DmaStarted
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.target.interface import Target

GENERAL_RULES = (
    Requirement("BOOT", "The firmware is ready in time after each reset."),
    Requirement("ONE-RESULT", "Each message gets one result, in time."),
    Requirement("RESULTS", "The target's own check accepts each result."),
    Requirement("DMA-RANGE", "DMA stays inside the ranges that the target allows."),
    Requirement(
        "RESET-WRITES", "No DMA from before a reset still runs once the firmware is ready."
    ),
    Requirement("RESET-CAUSE", "The chip is not reset unless a fault was injected."),
    Requirement("STACK", "The stack pointer stays inside the stack."),
    Requirement("TRAP", "The controller takes no exception but to page in."),
)


class GeneralMonitors:
    def __init__(self, target: Target) -> None:
        reporter = self.reporter = target.chip.emulated.reporter
        self._machine, self._target = reporter.machine, target
        self._declaration = declaration_of(type(target))
        self.reset_writes = ResetWrites("RESET-WRITES")
        self._fixed: dict[str, object] = {}
        self._has_used_stack = self._has_seen_dma = False
        self._missing_windows: frozenset[str] = frozenset()
        Transfers(reporter, self._on_dma, self._on_dma_end)

    def configure(self) -> None:
        """Take up the target's stack and paged ranges, which `start` and later methods may set."""
        paged = tuple(self._declaration.setting(self._target, "demand_paged"))
        if self._fix("demand_paged", paged):
            pages = (range(span.start & -PAGE_BYTES, span.stop, PAGE_BYTES) for span in paged)
            TrapMonitor(self.reporter, "TRAP", (page for each in pages for page in each))
        stack = self._declaration.setting(self._target, "stack")
        if self._fix("stack", stack):
            StackMonitor(self.reporter, "STACK", stack.start, stack.stop)
        self._has_used_stack |= self._machine.is_in_stack

    def unchecked(self, granted: str = "") -> Iterator[str]:
        """`granted` names any memory in which another monitor confines DMA."""
        if "stack" not in self._fixed:
            yield "STACK: the target gives no stack"
        elif not (self._has_used_stack or self._machine.is_in_stack):
            yield "STACK: the stack pointer was never in the target's stack"
        for name in ("dma_reads", "dma_writes"):
            is_given = self._declaration.gives(self._target, name)
            if self._has_seen_dma and (name in self._missing_windows or not is_given):
                rest = f", so only DMA in {granted} is checked" * bool(granted)
                yield f"DMA-RANGE: the target gives no {name}{rest}"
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
            cause = f"may not change, and went from {first} to {value}"
            raise InputError(
                f"{self._declaration.place}: {name}: {cause}",
                "hint: set it in the class, in __init__ or in start",
            )
        return False

    def _on_dma(self, event: DmaStarted) -> None:
        self._has_seen_dma |= bool(event.transfer or event.writes)
        self.reset_writes.job_started(event.source, event.cycle, event.transfer)
        for name, spans in (("dma_reads", event.reads), ("dma_writes", event.writes)):
            allowed = self._declaration.setting(self._target, name)
            if allowed is None:
                self._missing_windows |= {name}
            else:
                listed = (f"{each.start:#010x} to {each.stop:#010x}" for each in allowed)
                ranges = DmaRanges(
                    "DMA-RANGE", ", ".join(listed) or "nothing", map(DmaWindow, allowed)
                )
                for span in filter(None, spans):
                    ranges.check(span, is_write=name == "dma_writes")

    def _on_dma_end(self, event: DmaEnded) -> None:
        self.reset_writes.job_ended(event.source, event.transfer)
