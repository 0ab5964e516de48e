"""Checks suspends, resumes and the power gate."""

from __future__ import annotations

from ringcheck.verify.monitors.device import Device
from ringcheck.verify.monitors.execution import take_next
from ringcheck_protocol.constants import Status
from ringcheck_protocol.mailbox import MailboxReply, Request, Resume, Suspend


class PowerMonitor:
    def __init__(self, device: Device) -> None:
        self._device = device

    def begin(self, request: Request | None) -> None:
        epoch = self._device.epoch
        epoch.is_resuming = epoch.table.is_suspended and isinstance(request, Resume)
        if epoch.is_resuming:
            for queue in epoch.queues.values():
                take_next(self._device, queue)

    def answered(self, request: Request, reply: MailboxReply) -> None:
        epoch = self._device.epoch
        if isinstance(request, Suspend) and reply.status == Status.OK:
            epoch.table.is_suspended = True
        elif epoch.is_resuming:
            epoch.table.is_suspended = False
        else:
            return
        for queue in epoch.queues.values():
            queue.begin_turn(self._device.machine.now)
