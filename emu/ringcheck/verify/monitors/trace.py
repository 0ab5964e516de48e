"""Checks the trace ring."""

from __future__ import annotations

from ringcheck.verify.monitors.device import Device
from ringcheck.verify.reference.requests import trace_addresses
from ringcheck_protocol.mailbox import MailboxReply, Request, SetTrace


class TraceMonitor:
    def __init__(self, device: Device) -> None:
        self._device = device

    def begin(self, request: Request | None) -> None:
        if isinstance(request, SetTrace) and request.entries:
            self._device.epoch.trace_rings.append(trace_addresses(request))

    def answered(self, request: Request, reply: MailboxReply) -> None:
        if isinstance(request, SetTrace):
            self._device.epoch.trace_rings = [trace_addresses(request)] if request.entries else []
