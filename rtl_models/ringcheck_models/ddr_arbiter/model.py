"""Shares DDR's bandwidth between the channels and the rest of the SoC, by priority."""

from types import MappingProxyType

from ringcheck_models.block import BusError, Placement, ResetKind, Soc
from ringcheck_models.clock_unit.model import ClockUnit
from ringcheck_models.events import TrafficChanged
from ringcheck_models.pace import Cause
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.service import AnyEngine, Service, ServiceSettings
from ringcheck_models.settings import check_range, find_block, find_memory
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import DdrArbiterRegisters as Registers

ABOVE_EVERY_CHANNEL = Registers.PRIORITY_RANK + 1

_CHANNELS = {Registers.PRIORITY + 4 * each: each for each in range(Registers.PRIORITY_COUNT)}
_KEPT_FOR_LOWER = 1 / 16
"""Of what is left at each priority, so that nobody starves."""


@frozen
class DdrArbiterSettings(ServiceSettings):
    memory: str = "ddr"
    clock: str = "clock"
    megabytes_per_second: int = 12_800

    def __post_init__(self) -> None:
        check_range("megabytes_per_second", self.megabytes_per_second, 1)


class DdrArbiter(Service):
    register_names = names_by_offset(Registers)
    settings_type = DdrArbiterSettings
    faults = ("traffic", "traffic_priority")
    fault_amounts = MappingProxyType(
        {"traffic": range(101), "traffic_priority": range(ABOVE_EVERY_CHANNEL + 1)}
    )

    def __init__(self, soc: Soc, placement: Placement, settings: DdrArbiterSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._ranks = [0] * Registers.PRIORITY_COUNT
        self._percent, self._traffic_rank = 0, ABOVE_EVERY_CHANNEL
        self._demands: dict[AnyEngine, tuple[int, float]] = {}  # A rank, and bytes a cycle.
        self._delayed: set[AnyEngine] = set()
        self._jobs = self._delayed_jobs = 0

    def connect(self) -> None:
        super().connect()
        self._memory = find_memory(self.soc, "memory", self._settings.memory)
        self._clock = find_block(self.soc, "clock", self._settings.clock, ClockUnit)
        self._clock.on_change += (self._share_out,)
        for channel in self._channels:
            channel.on_start += (self._admit,)
            channel.on_stop += (self._dismiss,)

    def read(self, offset: int) -> int:
        if offset not in _CHANNELS:
            raise BusError
        return self._ranks[_CHANNELS[offset]]

    def write(self, offset: int, value: int) -> None:
        if offset not in _CHANNELS:
            raise BusError
        self._ranks[_CHANNELS[offset]] = value & Registers.PRIORITY_RANK

    def reset(self, kind: ResetKind) -> None:
        self._ranks = [0] * Registers.PRIORITY_COUNT

    def inject(self, fault: str, amount: int) -> None:
        if fault == "traffic":
            self._percent = amount
        else:
            self._traffic_rank = amount
        self.soc.emit(TrafficChanged(self.soc.now, self.name, self._percent, self._traffic_rank))
        self._share_out()

    def counters(self) -> dict[str, int]:
        return {"jobs": self._jobs, "delayed_jobs": self._delayed_jobs}

    def _admit(self, channel: AnyEngine) -> None:
        footprint = channel.footprint()
        moved_bytes = footprint.mapped_bytes
        for side in footprint.reads + footprint.writes:
            if self._memory.holds(side.address, 1):
                moved_bytes += side.total_bytes
        if moved_bytes:
            rank = self._ranks[channel.placement.index]
            self._demands[channel] = (rank, moved_bytes / footprint.cycles)
            self._jobs += 1
            self._share_out()

    def _dismiss(self, channel: AnyEngine) -> None:
        if self._demands.pop(channel, None) is not None and self._delayed:
            self._delayed.discard(channel)
            channel.slow(Cause.DDR_TRAFFIC, 1)
            self._share_out()

    def _share_out(self) -> None:
        left = self._settings.megabytes_per_second / self._clock.mhz  # Bytes a cycle.
        wanted = {self._traffic_rank: left * self._percent / 100} if self._percent else {}
        for rank, rate in self._demands.values():
            wanted[rank] = wanted.get(rank, 0) + rate
        is_enough = sum(wanted.values()) <= left
        if is_enough and not self._delayed:
            return
        factors, lowest = {}, min(wanted, default=0)
        for rank in sorted(wanted, reverse=True):
            offered = left if is_enough or rank == lowest else left * (1 - _KEPT_FOR_LOWER)
            factors[rank] = max(wanted[rank] / offered, 1)
            left -= min(wanted[rank], offered)
        for channel, (rank, _) in self._demands.items():
            channel.slow(Cause.DDR_TRAFFIC, factors[rank])
            if factors[rank] > 1 and channel not in self._delayed:
                self._delayed.add(channel)
                self._delayed_jobs += 1
