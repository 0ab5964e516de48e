"""Follows flipped bits, and checks what the device does about them."""

from __future__ import annotations

from ringcheck.verify.monitors.code import CodeMonitor
from ringcheck.verify.monitors.data import DataMonitor
from ringcheck.verify.monitors.device import Device
from ringcheck.verify.reference.rows import dense
from ringcheck_models.block import ResetKind
from ringcheck_models.events import BitsFlipped, ChipReset, Renewed
from ringcheck_protocol.constants import Feature


class MemoryErrorMonitor:
    def __init__(self, device: Device, data: DataMonitor, code: CodeMonitor) -> None:
        self._device = device
        self._data = data
        self._code = code
        device.reporter.listen(BitsFlipped, self._on_error)
        device.reporter.listen(Renewed, self._on_renewal)
        device.machine.subscribe(ChipReset, self._on_reset)

    def _on_error(self, event: BitsFlipped) -> None:
        device = self._device
        if event.is_correctable:
            return
        if device.tensor.holds(event.address, 1):
            device.spoiled[event.address] = event.cycle
            self._data.accept_change(dense(event.address, 1))
            return
        self._code.slot_spoiled(event.address)
        # Until the first announcement, the capabilities are unknown and all zero.
        if device.epoch.table.capabilities.max_queues and not device.epoch.offers(Feature.ECC):
            device.reporter.pause()

    def _on_renewal(self, event: Renewed) -> None:
        spoiled = self._device.spoiled
        for address in tuple(spoiled):
            if 0 <= address - event.address < event.length_bytes:
                del spoiled[address]

    def _on_reset(self, event: ChipReset) -> None:
        if event.reset_kind is ResetKind.COLD:
            self._device.spoiled.clear()
