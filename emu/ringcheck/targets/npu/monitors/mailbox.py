"""Pairs mailbox requests with their replies, and checks each reply's status."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ringcheck.checks.differences import differences
from ringcheck.checks.read_once import ReadOnce
from ringcheck.checks.reporter import Breach, BrokenDuty
from ringcheck.checks.results import ResultLedger
from ringcheck.targets.npu.monitors.device import DeviceModel, Phase
from ringcheck.targets.npu.monitors.objects import ObjectMonitor
from ringcheck.targets.npu.monitors.states import State, note_meetings
from ringcheck.targets.npu.reference.objects import Refusal
from ringcheck.targets.npu.reference.requests import validate_request
from ringcheck.text import named
from ringcheck_protocol.constants import RESPONSE_CYCLES, Status
from ringcheck_protocol.mailbox import (
    REQUESTS,
    CreateContext,
    MailboxReply,
    MailboxRequest,
    ObjectRequest,
    Request,
    RequestCode,
)

_SEQUENCE_BYTES = MailboxReply.offset_of("epoch")
_RESERVED_OFFSET = MailboxReply.offset_of("reserved0")
_ALL_READ = (1 << MailboxRequest.size_bytes) - 1
_MOST_READINGS = 2
"""One for the write that the device has noticed, and one for a write that is latched behind it."""


class RequestFollower(Protocol):
    """A monitor that follows the valid requests."""

    def begin(self, request: Request | None) -> None:
        """As `ObjectMonitor.begin`."""

    def answered(self, request: Request, reply: MailboxReply) -> None:
        """The status is OK, or else BUSY for a request that can find its object in use."""


class MailboxMonitor:
    def __init__(
        self, device: DeviceModel, objects: ObjectMonitor, services: Sequence[RequestFollower]
    ) -> None:
        self._services = (objects, *services)
        self._device = device
        self._objects = objects
        self._ledger = ResultLedger(device.deadlines, "MBOX-001", RESPONSE_CYCLES)
        self._pending: MailboxRequest | None = None
        self._verdict: Request | Refusal | None = None
        self._is_owed = False
        self._is_read = False
        self._replaced: MailboxRequest | None = None  # Read unasked, then overwritten.
        self._readings_left = 1
        self.loads = ReadOnce(_ALL_READ)
        self._body_fence: int | None = None
        self._answered = 0

    def begin_boot(self) -> None:
        address = self._device.control_field("reply").start
        self._answered = int.from_bytes(self._device.ddr.read(address, _SEQUENCE_BYTES), "little")
        self._objects.begin_boot()
        self._ledger.drop_all()
        self._pending = self._verdict = self._replaced = self._body_fence = None
        self._is_owed = self._is_read = False
        self._readings_left, self.loads = _MOST_READINGS, ReadOnce(_ALL_READ)

    def allow_reading(self) -> None:
        self._readings_left = min(self._readings_left + 1, _MOST_READINGS)

    def on_ring(self) -> None:
        """The host is writing REQUEST."""
        self.allow_reading()
        if self._device.phase is Phase.RUNNING:
            self._take(is_owed=True)

    def on_host_write(self) -> None:
        """The host has written to the request."""
        pending = self._pending
        if pending is None or pending == self._current():
            return
        if self._is_read and (self._is_owed or pending.epoch == self._device.epoch.table.epoch):
            raise BrokenDuty("HOST-003")
        is_owed, self._replaced = self._is_owed, pending if self._is_read else None
        self._ledger.drop_all()
        self._close()
        if is_owed:
            self._take(is_owed)

    def on_read(self, offset: int, size_bytes: int) -> None:
        if not self.loads.take(offset, size_bytes):
            if not self._readings_left:
                observed = f"offset {offset} read again, with no new write to REQUEST"
                raise Breach(
                    "RING-013",
                    "each byte of a request read at most once",
                    observed,
                    field="request",
                )
            self._readings_left -= 1
            self.loads = ReadOnce()
            self.loads.take(offset, size_bytes)
        if not self._is_read and self._device.phase is Phase.RUNNING:
            self._take(is_owed=False)
            self._is_read = self._pending is not None

    def on_reply_store(self, offset: int, size_bytes: int, value: int, fence: int) -> None:
        if self._pending is None:
            self._take(is_owed=False)
        pending, replaced = self._pending, self._replaced
        if pending is None and replaced is None:
            requirement = "MBOX-002" if self._device.phase is Phase.RUNNING else "MBOX-001"
            raise Breach(
                requirement,
                "no reply, since no request is new",
                "a store to the reply",
                field="unasked reply",
            )
        if offset >= _SEQUENCE_BYTES:
            self._body_fence = fence
            return
        address = self._device.control_field("reply").start
        data = self._device.ddr.read(address, MailboxReply.size_bytes)
        reply = MailboxReply.unpack(data)
        if size_bytes < _SEQUENCE_BYTES:
            value = reply.sequence if offset + size_bytes == _SEQUENCE_BYTES else -1
        is_stale = reply.status == Status.STALE_EPOCH
        if replaced is not None and value == replaced.sequence and is_stale:
            if pending is not None and pending.sequence == value:
                self._ledger.drop_all()
                self._close()
            self._replaced, self._answered = None, value
            self._device.publish("reply", "sequence", self._body_fence, fence)
        elif pending is not None and value == pending.sequence:
            self._on_reply(pending, reply, any(data[_RESERVED_OFFSET:]), fence)
        elif value > 0:
            self._ledger.result(value)

    def _current(self) -> MailboxRequest:
        addresses = self._device.control_field("request")
        return MailboxRequest.unpack(self._device.ddr.read(addresses.start, len(addresses)))

    def _take(self, is_owed: bool) -> None:
        device = self._device
        if device.phase is not Phase.RUNNING:
            return
        if self._pending is None:
            message = self._current()
            if message.sequence == self._answered:
                return
            self._pending = message
            verdict = self._verdict = validate_request(device.epoch.table, message)
            if isinstance(verdict, CreateContext):
                device.deadlines.begin_extension(verdict.tensor_bytes)
            for service in self._services:
                service.begin(None if isinstance(verdict, Refusal) else verdict)
        self._is_owed |= is_owed
        description = f"a reply to {named(RequestCode, self._pending.code)}"
        self._ledger.request(self._pending.sequence, description, is_owed)

    def _close(self) -> None:
        self._pending = self._verdict = None
        self._is_owed = self._is_read = False
        self._device.deadlines.end_extension()
        for service in self._services:
            service.begin(None)

    def _on_reply(
        self, message: MailboxRequest, reply: MailboxReply, has_reserved_bits: bool, fence: int
    ) -> None:
        device, verdict = self._device, self._verdict
        assert verdict is not None
        name = named(RequestCode, message.code)
        device.publish("reply", "sequence", self._body_fence, fence)
        self._ledger.result(message.sequence)
        expected, observed = (device.epoch.table.epoch, False), (reply.epoch, has_reserved_bits)
        if observed != expected:
            names = ("epoch", "reserved bits")
            raise differences("MBOX-001", f"the reply to {name}", names, expected, observed)
        device.states.add((State.REPLY, message.code * (message.code in REQUESTS), reply.status))
        if isinstance(verdict, Refusal):
            if not verdict.allows(reply.status):
                raise Breach(
                    verdict.requirement,
                    f"{name}: {verdict}",
                    named(Status, reply.status),
                    field=verdict.at_fault(),
                )
            self._objects.refused(name, reply)
        else:
            if isinstance(verdict, ObjectRequest):
                note_meetings(device, State.REPLY, message.code, reply.status)
            for service in self._services:
                service.answered(verdict, reply)
        self._answered = message.sequence
        self._replaced = self._body_fence = None
        self._close()
