"""Follows flipped bits, and checks what the device does about them."""

from __future__ import annotations

from collections.abc import Iterator

from ringcheck.checks.deadlines import Deadline
from ringcheck.checks.reporter import Breach
from ringcheck.targets.npu.monitors.code import CodeMonitor
from ringcheck.targets.npu.monitors.data import DataMonitor
from ringcheck.targets.npu.monitors.device import DeviceModel, Phase, meets
from ringcheck.targets.npu.monitors.mirrors import Mirror
from ringcheck.targets.npu.monitors.states import State
from ringcheck_models.block import ResetKind
from ringcheck_models.events import BitsFlipped, ChipReset, Renewed, Scrubbed
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature
from ringcheck_protocol.mailbox import CreateContext, MailboxReply, Request
from ringcheck_protocol.registers import ECC_BASE, EccUnitRegisters

_SHOWN = {
    "correctable_errors": ECC_BASE + EccUnitRegisters.CORRECTABLE,
    "uncorrectable_errors": ECC_BASE + EccUnitRegisters.UNCORRECTABLE,
}


class MemoryErrorMonitor:
    def __init__(self, device: DeviceModel, data: DataMonitor, code: CodeMonitor) -> None:
        self._device = device
        self._data = data
        self._code = code
        self._corrupted_at_request: dict[int, int | None] = {}
        self._unscrubbed_cycle: int | None = None
        Mirror(device, "ECC-006", Feature.ECC, _SHOWN, BitsFlipped)
        device.reporter.listen(BitsFlipped, self._on_error)
        device.reporter.listen(Scrubbed, self._on_scrub)
        device.reporter.listen(Renewed, self._on_renewal)
        device.machine.subscribe(ChipReset, self._on_reset)
        device.deadlines.add_source(self._deadlines)

    def begin(self, request: Request | None) -> None:
        self._corrupted_at_request = dict(self._device.corrupted)

    def answered(self, request: Request, reply: MailboxReply) -> None:
        if not isinstance(request, CreateContext) or not self._device.epoch.offers(Feature.ECC):
            return
        for address, cycle in self._device.corrupted.items():
            is_in_share = 0 <= address - reply.value < request.tensor_bytes
            if (
                is_in_share
                and cycle is not None
                and cycle == self._corrupted_at_request.get(address)
            ):
                observed = f"{address:#010x} has been corrupted since cycle {cycle:,}"
                raise Breach("ECC-003", "no corrupted byte in a new share", observed)

    def _on_error(self, event: BitsFlipped) -> None:
        device = self._device
        device.states.add((State.BIT_ERROR,))
        if event.is_correctable:
            if self._unscrubbed_cycle is None:
                self._unscrubbed_cycle = event.cycle
        elif device.tensor.holds(event.address, 1):
            device.corrupted[event.address] = event.cycle
            self._data.byte_corrupted(event.address)
        else:
            self._code.slot_corrupted(event.address)
            # Until the first announcement, the capabilities are unknown and all zero.
            if device.epoch.table.capabilities.max_queues and not device.epoch.offers(Feature.ECC):
                device.reporter.pause("a slot was corrupted, and the device has no ECC")

    def _on_scrub(self, event: Scrubbed) -> None:
        self._unscrubbed_cycle = None

    def _deadlines(self) -> Iterator[Deadline]:
        epoch, cycle = self._device.epoch, self._unscrubbed_cycle
        if cycle is not None and self._device.phase is Phase.RUNNING and epoch.offers(Feature.ECC):
            yield Deadline(max(cycle, epoch.start_cycle), RESPONSE_CYCLES, "ECC-005", "a SCRUB")

    def _on_renewal(self, event: Renewed) -> None:
        device, epoch = self._device, self._device.epoch
        renewed = range(event.address, event.address + event.length_bytes)
        dying = epoch.table.objects.get(epoch.requested_handle)
        for context in epoch.contexts.values():
            share, low = context.share, context.share.share_address
            is_live = share.share_bytes and share is not dying
            if is_live and renewed and meets(renewed, low, low + share.share_bytes):
                expected = f"no renewal in the share of context {share.context_id}"
                observed = f"one of {len(renewed):,} bytes at {renewed.start:#010x}"
                raise Breach("ECC-001", expected, observed, field="renewal")
        for address in tuple(device.corrupted):
            if address in renewed:
                del device.corrupted[address]

    def _on_reset(self, event: ChipReset) -> None:
        if event.reset_kind is ResetKind.COLD:
            self._device.corrupted.clear()
            self._unscrubbed_cycle = None
