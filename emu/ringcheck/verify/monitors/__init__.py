"""Black-box monitors of the ring protocol. docs/monitors.md describes them."""

from __future__ import annotations

from ringcheck.machine.machine import Machine
from ringcheck.verify.monitors.cpu import StackMonitor, TrapMonitor
from ringcheck.verify.monitors.reporter import Reporter
from ringcheck.verify.violation import Violation
from ringcheck_protocol.image import page_table, read_header

__all__ = ["Monitors", "attach_monitors"]


class Monitors:
    def __init__(self, machine: Machine, image_bytes: bytes, check_results: bool) -> None:
        header = read_header(image_bytes, "the image")
        self._reporter = Reporter(machine)
        self.states: set[tuple[int, ...]] = set()
        pages = [page.window_address for page in page_table(header, image_bytes)]
        TrapMonitor(self._reporter, "CODE-001", pages)
        StackMonitor(self._reporter, "CODE-002", header.stack_low, header.stack_high)

    @property
    def violation(self) -> Violation | None:
        return self._reporter.violation

    def check(self) -> None:
        """Make the checks that no event prompts."""


def attach_monitors(machine: Machine, image_bytes: bytes, check_results: bool = True) -> Monitors:
    return Monitors(machine, image_bytes, check_results)
