"""The registers of the two caches in front of DDR, and whether hardware keeps them right."""

from ringcheck_models.block import Block, BusError, Placement, ResetKind, Soc
from ringcheck_models.cache_unit.channel_cache import LINE_BYTES, ChannelCache
from ringcheck_models.cache_unit.host_cache import HostCache
from ringcheck_models.iommu.model import Iommu
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.settings import check_range, find_block, find_memory
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import CacheUnitRegisters as Registers


@frozen
class CacheUnitSettings:
    memory: str = "ddr"
    iommu: str = "iommu"
    coherent: bool = True
    channel_bytes: int = 64 * 1024

    def __post_init__(self) -> None:
        check_range("channel_bytes", self.channel_bytes, LINE_BYTES, 1 << 20)


class CacheUnit(Block):
    register_names = names_by_offset(Registers)
    settings_type = CacheUnitSettings
    faults = ("non_coherent", "coherent")

    def __init__(self, soc: Soc, placement: Placement, settings: CacheUnitSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._is_coherent = self._will_be_coherent = settings.coherent
        self._host_address = self._invalidations = 0
        memory = find_memory(soc, "memory", settings.memory)
        self._channels = ChannelCache(memory, settings.channel_bytes)
        self.host = HostCache(soc, memory)

    def connect(self) -> None:
        self._iommu = find_block(self.soc, "iommu", self._settings.iommu, Iommu)
        self._set_mode()

    def read(self, offset: int) -> int:
        if offset == Registers.COHERENT:
            return int(self._is_coherent)
        if offset == Registers.HOST_ADDRESS:
            return self._host_address
        if offset in self.register_names:
            return 0
        raise BusError

    def write(self, offset: int, value: int) -> None:
        if offset == Registers.INVALIDATE:
            self._invalidations += 1
            self._channels.empty()
        elif offset == Registers.HOST_ADDRESS:
            self._host_address = value
        elif offset == Registers.HOST_CLEAN_BYTES:
            self.host.clean(self._host_address, value)
        elif offset == Registers.HOST_INVALIDATE_BYTES:
            self.host.invalidate(self._host_address, value)
        elif offset in (Registers.HOST_CACHED_BYTES, Registers.HOST_UNCACHED_BYTES):
            self.host.set_cacheable(
                self._host_address, value, offset == Registers.HOST_CACHED_BYTES
            )
        elif offset != Registers.COHERENT:
            raise BusError

    def reset(self, kind: ResetKind) -> None:
        if kind is ResetKind.COLD:
            self._host_address = 0
            self._channels.empty()
        if self._is_coherent != self._will_be_coherent:
            self._is_coherent = self._will_be_coherent
            self._set_mode()

    def inject(self, fault: str, amount: int) -> None:
        self._will_be_coherent = fault == "coherent"

    def counters(self) -> dict[str, int]:
        return {
            "invalidations": self._invalidations,
            "stale_channel_reads": self._channels.stale_reads,
            "stale_host_reads": self.host.stale_reads,
            "cleaned_bytes": self.host.cleaned_bytes,
        }

    def _set_mode(self) -> None:
        self._channels.empty()
        self._iommu.cache = None if self._is_coherent else self._channels
        self.host.set_coherent(self._is_coherent)
