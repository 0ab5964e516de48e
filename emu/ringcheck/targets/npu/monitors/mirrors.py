"""Checks the fields of the status page that show a register of the SoC."""

from __future__ import annotations

from collections.abc import Iterator

from ringcheck.checks.deadlines import Deadline
from ringcheck.targets.npu.monitors.device import DeviceModel, Phase
from ringcheck_models.block import Event
from ringcheck_protocol.constants import RESPONSE_CYCLES


class Mirror:
    """With a feature, some fields promptly show their registers after an announcement or change."""

    def __init__(
        self,
        device: DeviceModel,
        requirement: str,
        feature: int,
        registers: dict[str, int],
        change: type[Event],
    ) -> None:
        self._device = device
        self._requirement = requirement
        self._feature = feature
        self._registers = registers
        self._change_cycle = 0
        device.reporter.listen(change, self._on_change)
        device.deadlines.add_source(self._deadlines)

    def _on_change(self, event: Event) -> None:
        self._change_cycle = event.cycle

    def _deadlines(self) -> Iterator[Deadline]:
        device = self._device
        if device.phase is not Phase.RUNNING or not device.epoch.offers(self._feature):
            return
        start = max(self._change_cycle, device.epoch.start_cycle)
        for name, address in self._registers.items():
            shown = device.status.field(name)
            if shown != (value := device.read_register(address, absent=shown)):
                expected = f"{name} going from {shown:,} to {value:,}"
                yield Deadline(start, RESPONSE_CYCLES, self._requirement, expected, name)
