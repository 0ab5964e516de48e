"""The chip's frequency, its throttle, and the two counts that follow from them."""

from collections.abc import Callable
from types import MappingProxyType

from ringcheck_models.block import BusError, Placement, Soc
from ringcheck_models.events import ClockChanged
from ringcheck_models.pace import Cause
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.service import Service, ServiceSettings
from ringcheck_models.settings import check_range
from ringcheck_protocol.constants import MAX_THROTTLE
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import ClockUnitRegisters as Registers

MAX_MHZ = 0xFFFF


@frozen
class ClockUnitSettings(ServiceSettings):
    mhz: int = 800

    def __post_init__(self) -> None:
        check_range("mhz", self.mhz, 1, MAX_MHZ)


class ClockUnit(Service):
    register_names = names_by_offset(Registers)
    settings_type = ClockUnitSettings
    faults = ("set_mhz", "throttle")
    fault_amounts = MappingProxyType(
        {"set_mhz": range(1, MAX_MHZ + 1), "throttle": range(1, MAX_THROTTLE + 1)}
    )

    def __init__(self, soc: Soc, placement: Placement, settings: ClockUnitSettings) -> None:
        super().__init__(soc, placement, settings)
        self.mhz = settings.mhz
        self.throttle = 1
        self.on_change: tuple[Callable[[], None], ...] = ()
        self._changes = 0
        self._changed_at = self._engine_cycles_then = self._picoseconds_then = 0
        self._latched_high = 0

    @property
    def engine_now(self) -> int:
        return self._engine_cycles_then + (self.soc.now - self._changed_at) // self.throttle

    @property
    def nanoseconds(self) -> int:
        return self._picoseconds() // 1000

    def read(self, offset: int) -> int:
        if offset == Registers.ENGINE_NOW:
            return self.engine_now & 0xFFFF_FFFF
        if offset == Registers.MHZ:
            return self.mhz
        if offset == Registers.THROTTLE:
            return self.throttle
        if offset == Registers.REFERENCE_LOW:
            self._latched_high, low = divmod(self.nanoseconds, 1 << 32)
            return low
        if offset == Registers.REFERENCE_HIGH:
            return self._latched_high
        raise BusError

    def write(self, offset: int, value: int) -> None:
        if offset not in self.register_names:
            raise BusError

    def inject(self, fault: str, amount: int) -> None:
        mhz, throttle = (amount, self.throttle) if fault == "set_mhz" else (self.mhz, amount)
        if (mhz, throttle) == (self.mhz, self.throttle):
            return
        self._engine_cycles_then, self._picoseconds_then = self.engine_now, self._picoseconds()
        self._changed_at, self.mhz, self.throttle = self.soc.now, mhz, throttle
        self._changes += 1
        self.soc.emit(ClockChanged(self.soc.now, self.name, mhz, throttle))
        for engine in self._engines:
            engine.slow(Cause.THROTTLING, throttle)
        for action in self.on_change:
            action()
        self.raise_interrupt()

    def counters(self) -> dict[str, int]:
        return {
            "changes": self._changes,
            "nanoseconds": self.nanoseconds,
            "throttled_cycles": self.soc.now - self.engine_now,
        }

    def _picoseconds(self) -> int:
        return self._picoseconds_then + (self.soc.now - self._changed_at) * 1_000_000 // self.mhz
