"""Monitors of the controller itself, for any firmware: traps and the stack."""

from __future__ import annotations

from collections.abc import Iterable

from ringcheck.checks.reporter import Crash, Reporter
from ringcheck.machine.events import StackOverflow, Trap, TrapCause
from ringcheck.machine.platform import PAGE_BYTES

_PAGE_FAULTS = (TrapCause.INSTRUCTION_ACCESS_FAULT, TrapCause.LOAD_ACCESS_FAULT)
_ECALLS = (TrapCause.USER_ECALL, TrapCause.MACHINE_ECALL)


class TrapMonitor:
    """The only exceptions are fetches and loads from the pages that are paged in on demand.

    With `allows_ecall`, so are the calls by which an RTOS switches tasks.
    """

    def __init__(
        self,
        reporter: Reporter,
        requirement: str,
        demand_pages: Iterable[int] = (),
        allows_ecall: bool = False,
    ) -> None:
        self._requirement = requirement
        self._allowed_causes = _ECALLS if allows_ecall else ()
        self._demand_pages = frozenset(demand_pages)
        reporter.listen(Trap, self._on_trap, routine_calls=not allows_ecall)

    def _on_trap(self, trap: Trap) -> None:
        if trap.cause in _PAGE_FAULTS and trap.value & -PAGE_BYTES in self._demand_pages:
            return
        if trap.cause in self._allowed_causes:
            return
        expected = "no exception but a page fault" if self._demand_pages else "no exception"
        observed = f"the controller trapped: {trap}"
        kind = TrapCause(trap.cause).name
        raise Crash(self._requirement, expected, observed, trap.pc, field=kind)


class StackMonitor:
    """Once the stack pointer is from `low` to `high`, it stays there."""

    def __init__(self, reporter: Reporter, requirement: str, low: int, high: int) -> None:
        self._requirement = requirement
        self._expected = f"the stack pointer from {low:#010x} to {high:#010x}"
        reporter.machine.limit_stack(low, high)
        reporter.listen(StackOverflow, self._on_overflow)

    def _on_overflow(self, event: StackOverflow) -> None:
        observed = f"it moved to {event.sp:#010x}"
        raise Crash(self._requirement, self._expected, observed, event.pc)
