"""Black-box monitors of the ring protocol. docs/monitors.md describes them."""

from __future__ import annotations

from functools import partial
from typing import Any

from ringcheck.checks.cpu import StackMonitor, TrapMonitor
from ringcheck.checks.reporter import Reporter
from ringcheck.checks.reset_writes import ResetWrites
from ringcheck.targets.npu.monitors.code import CodeMonitor
from ringcheck.targets.npu.monitors.completions import CompletionMonitor
from ringcheck.targets.npu.monitors.data import DataMonitor
from ringcheck.targets.npu.monitors.device import DeviceModel
from ringcheck.targets.npu.monitors.doorbells import DoorbellMonitor
from ringcheck.targets.npu.monitors.duties import HostMonitor
from ringcheck.targets.npu.monitors.jobs import JobMonitor
from ringcheck.targets.npu.monitors.keys import KeyMonitor
from ringcheck.targets.npu.monitors.lifecycle import LifecycleMonitor
from ringcheck.targets.npu.monitors.liveness import LivenessMonitor
from ringcheck.targets.npu.monitors.mailbox import MailboxMonitor
from ringcheck.targets.npu.monitors.memory_errors import MemoryErrorMonitor
from ringcheck.targets.npu.monitors.objects import ObjectMonitor
from ringcheck.targets.npu.monitors.power import PowerMonitor
from ringcheck.targets.npu.monitors.states import State
from ringcheck.targets.npu.monitors.trace import TraceMonitor
from ringcheck.targets.npu.monitors.traffic import TrafficMonitor
from ringcheck_protocol.image import page_table, read_header

_NOTHING_TO_CHECK = {
    State.COMPLETION: "commands: none completed",
    State.JOB_END: "engine jobs: none ended",
    State.FAULT: "faults: none was recorded",
    State.RESET: "recovery: the running device was never reset",
    State.TRACE: "the trace: it was never on",
    State.POWER: "power gating: the device was never suspended",
    State.BIT_ERROR: "memory errors: none was injected",
}


def attach_monitors(reporter: Reporter, image_bytes: bytes, check_results: bool) -> None:
    """Call on a fresh machine, before the host loads this packed image."""
    header = read_header(image_bytes, "the image")
    pages = [page.window_address for page in page_table(header, image_bytes)]
    TrapMonitor(reporter, "CODE-001", pages)
    StackMonitor(reporter, "CODE-002", header.stack_low, header.stack_high)

    device = DeviceModel(reporter, header)
    data = DataMonitor(device, check_results)
    code = CodeMonitor(device, image_bytes)
    reset_writes = ResetWrites("EPOCH-006")
    objects = ObjectMonitor(device, data, DoorbellMonitor(device))
    trace = TraceMonitor(device)
    keys = KeyMonitor(device)
    services = (PowerMonitor(device, data), MemoryErrorMonitor(device, data, code), trace, keys)
    mailbox = MailboxMonitor(device, objects, services)
    lifecycle = LifecycleMonitor(device, data, code, mailbox, reset_writes, trace.events, keys)
    JobMonitor(device, data, code, reset_writes, trace.events)
    HostMonitor(device, data, code, objects, mailbox, lifecycle, trace)
    TrafficMonitor(device, data, CompletionMonitor(device, trace.events), mailbox, lifecycle, trace)
    LivenessMonitor(device)
    trace.follow_resets()
    keys.follow_jobs()
    reporter.check_at_end(data.check, code.check, device.deadlines.check, trace.events.report_held)
    reporter.list_idle(partial(_idle_checks, reporter.states))


def _idle_checks(states: set[Any]) -> list[str]:
    kinds = {state[0] for state in states if isinstance(state, tuple)}
    return [text for kind, text in _NOTHING_TO_CHECK.items() if kind not in kinds]
