"""Black-box monitors of the ring protocol. docs/monitors.md describes them."""

from __future__ import annotations

from ringcheck.machine.machine import Machine
from ringcheck.verify.monitors.code import CodeMonitor
from ringcheck.verify.monitors.completions import CompletionMonitor
from ringcheck.verify.monitors.cpu import StackMonitor, TrapMonitor
from ringcheck.verify.monitors.data import DataMonitor
from ringcheck.verify.monitors.device import Device
from ringcheck.verify.monitors.doorbells import DoorbellMonitor
from ringcheck.verify.monitors.duties import HostMonitor
from ringcheck.verify.monitors.jobs import JobMonitor
from ringcheck.verify.monitors.lifecycle import LifecycleMonitor
from ringcheck.verify.monitors.liveness import LivenessMonitor
from ringcheck.verify.monitors.mailbox import MailboxMonitor
from ringcheck.verify.monitors.memory_errors import MemoryErrorMonitor
from ringcheck.verify.monitors.objects import ObjectMonitor
from ringcheck.verify.monitors.power import PowerMonitor
from ringcheck.verify.monitors.reporter import Reporter
from ringcheck.verify.monitors.reset_writes import ResetWrites
from ringcheck.verify.monitors.states import State
from ringcheck.verify.monitors.trace import TraceMonitor
from ringcheck.verify.monitors.traffic import TrafficMonitor
from ringcheck.verify.violation import Violation
from ringcheck_protocol.image import page_table, read_header

__all__ = ["NO_MONITORS", "Monitors", "attach_monitors"]

NO_MONITORS = "all that only monitors see: none was attached"
_NOTHING_TO_CHECK = {
    State.COMPLETION: "commands: none completed",
    State.JOB_END: "engine jobs: none ended",
    State.FAULT: "faults: none was recorded",
    State.RESET: "recovery: the running device was never reset",
    State.TRACE: "the trace: it was never on",
    State.POWER: "power gating: the device was never suspended",
    State.BIT_ERROR: "memory errors: none was injected",
}


class Monitors:
    def __init__(self, machine: Machine, image_bytes: bytes, check_results: bool) -> None:
        header = read_header(image_bytes, "the image")
        reporter = self._reporter = Reporter(machine)
        pages = [page.window_address for page in page_table(header, image_bytes)]
        TrapMonitor(reporter, "CODE-001", pages)
        StackMonitor(reporter, "CODE-002", header.stack_low, header.stack_high)

        device = self._device = Device(reporter, header)
        data = self._data = DataMonitor(device, check_results)
        code = self._code = CodeMonitor(device, image_bytes)
        reset_writes = ResetWrites("EPOCH-006")
        objects = ObjectMonitor(device, data, DoorbellMonitor(device))
        trace = self._trace = TraceMonitor(device)
        services = (PowerMonitor(device, data), MemoryErrorMonitor(device, data, code), trace)
        mailbox = MailboxMonitor(device, objects, services)
        lifecycle = LifecycleMonitor(device, data, code, mailbox, reset_writes, trace.events)
        JobMonitor(device, data, code, reset_writes, trace.events)
        HostMonitor(device, data, code, objects, mailbox, lifecycle, trace)
        TrafficMonitor(
            device, data, CompletionMonitor(device, trace.events), mailbox, lifecycle, trace
        )
        LivenessMonitor(device)
        trace.follow_resets()

    @property
    def violation(self) -> Violation | None:
        """The first one. Nothing is checked after it."""
        return self._reporter.violation

    @property
    def states(self) -> set[tuple[int, ...]]:
        """The protocol states seen so far, as feedback for a fuzzer."""
        return self._device.states

    @property
    def broken_duties(self) -> set[str]:
        """The IDs of the host's duties whose breaking has switched some checks off."""
        return self._reporter.broken_duties

    def unchecked(self) -> tuple[str, ...]:
        """Each check that has been off, or has had nothing to check."""
        kinds = {state[0] for state in self.states}
        duties = sorted(self.broken_duties)
        return (
            *self._reporter.off,
            *(f"some of the device's work: the host broke its duty {duty}" for duty in duties),
            *(text for kind, text in _NOTHING_TO_CHECK.items() if kind not in kinds),
        )

    def check(self) -> None:
        """Make the checks that no event prompts. Call it at the end of a run."""
        progress, events = self._device.progress, self._trace.events
        for check in (self._data.check, self._code.check, progress.check, events.report_held):
            self._reporter.run(check)


def attach_monitors(machine: Machine, image_bytes: bytes, check_results: bool = True) -> Monitors:
    """Call on a fresh machine, before the host loads this packed image."""
    return Monitors(machine, image_bytes, check_results)
