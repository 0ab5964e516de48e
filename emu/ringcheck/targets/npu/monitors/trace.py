"""Follows SET_TRACE, and hands each record of a live ring to the checks of its time and fields."""

from __future__ import annotations

from struct import Struct

from ringcheck.checks.differences import differences
from ringcheck.checks.reporter import BrokenDuty
from ringcheck.machine.access_log import WORD_BYTES, AccessFields
from ringcheck.targets.npu.monitors.device import DeviceModel, meets
from ringcheck.targets.npu.monitors.states import State
from ringcheck.targets.npu.monitors.trace_events import EventCheck
from ringcheck.targets.npu.monitors.trace_ring import (
    CONSUMED_OFFSET,
    LOST_OFFSET,
    RECORD_BYTES,
    WRITTEN_OFFSET,
    RecordRing,
)
from ringcheck.targets.npu.monitors.trace_times import TimeCheck
from ringcheck.targets.npu.reference.requests import trace_addresses
from ringcheck_models.events import ChipReset
from ringcheck_protocol.mailbox import MailboxReply, Request, SetTrace
from ringcheck_protocol.trace import (
    TRACE_MAGIC,
    TRACE_VERSION,
    ClockSync,
    TraceHeader,
    TraceKind,
    TraceRecord,
)

_RECORD = Struct("<" + "".join(field.element.fmtstr[1] for field in TraceRecord.fields.values()))
_CLOCK_SYNC = int(TraceKind.CLOCK_SYNC)


class TraceMonitor:
    def __init__(self, device: DeviceModel) -> None:
        self._device = device
        self.events = EventCheck(device)
        self._times = TimeCheck(device)
        self._no_ring = RecordRing(range(0), TraceHeader())
        self._live = self._requested = self._no_ring
        self.ring = self._no_ring
        """Whichever of the two took the latest store."""

    def follow_resets(self) -> None:
        """Call last, so that the other monitors judge a reset before its ring is forgotten."""
        self._device.machine.subscribe(ChipReset, self._on_reset)

    def begin(self, request: Request | None) -> None:
        device, self._requested = self._device, self._no_ring
        self.events.is_stopping = isinstance(request, SetTrace) and not request.entries
        if isinstance(request, SetTrace) and request.entries:
            addresses = trace_addresses(request)
            if addresses == self._live.addresses:
                self._requested = self._live
            else:
                device.require_room(addresses)
                self._requested = RecordRing(addresses, self._header_at(addresses.start))
            self._times.requested(self._requested)
        rings = (self._live, self._requested)
        device.epoch.trace_rings = [ring.addresses for ring in rings if ring.addresses]
        self.ring = self._live

    def answered(self, request: Request, reply: MailboxReply) -> None:
        if not isinstance(request, SetTrace):
            return
        if request.entries:
            self._device.states.add((State.TRACE,))
            header = self._header_at(request.address)
            expected, observed = (TRACE_MAGIC, TRACE_VERSION), (header.magic, header.version)
            if observed != expected:
                names = ("magic", "version")
                raise differences("TRACE-001", "the trace header", names, expected, observed)
        self._live = self._requested
        ring = self._live if request.entries else None
        self._times.switch(ring)
        self.events.switch(ring)

    def on_host_write(self, low: int, high: int) -> None:
        for ring in (self._live, self._requested):
            if meets(ring.addresses, low, high):
                address = ring.addresses.start + CONSUMED_OFFSET
                if low < address or high > address + WORD_BYTES:
                    raise BrokenDuty("HOST-002")
                ring.set_consumed(int.from_bytes(self._device.ddr.read(address, 4), "little"))

    def take_store(self, access: AccessFields) -> bool:
        """False if the store is in no live ring."""
        address, size, value, _, fence, pc = access
        ring = self._live if address in self._live.addresses else self._requested
        if address not in ring.addresses:
            return False
        self.ring, offset = ring, address - ring.addresses.start
        if 0 <= address - ring.slot_address <= RECORD_BYTES - size:
            ring.slot_fence = fence
        elif (offset, size) == (WRITTEN_OFFSET, WORD_BYTES):
            self.on_written(value, fence, pc)
        elif (offset, size) == (LOST_OFFSET, WORD_BYTES):
            if ring.drop(value):
                self.events.on_loss()
        elif offset + size > WRITTEN_OFFSET:
            raise ring.misplaced(address, size)
        return True

    def on_written(self, value: int, fence: int, pc: int) -> None:
        ring = self.ring
        address = ring.publish(value, fence)
        if address is None:
            return
        data = self._device.ddr.read(address, RECORD_BYTES)
        fields = _RECORD.unpack(data)
        if fields[1] == _CLOCK_SYNC:
            self._times.on_sync(ring, ClockSync.unpack(data))
        else:
            self._times.on_record(ring, fields[0])
            self.events.on_record(fields, pc)

    def _header_at(self, address: int) -> TraceHeader:
        return TraceHeader.unpack(self._device.ddr.read(address, TraceHeader.size_bytes))

    def _on_reset(self, event: ChipReset) -> None:
        self.ring = self._live = self._requested = self._no_ring
        self._times.reset()
        self.events.reset()
