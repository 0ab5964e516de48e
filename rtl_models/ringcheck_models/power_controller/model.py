"""Gates the engines and tensor TCM, and punishes steps that are out of order as silicon would."""

from random import Random
from types import MappingProxyType

from ringcheck_models.block import BusError, Placement, ResetKind, Soc
from ringcheck_models.events import PowerChanged
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.service import AnyEngine, Service, ServiceSettings
from ringcheck_models.settings import check_range, find_memory
from ringcheck_protocol.constants import POWER_UP_CYCLES
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import PowerControllerRegisters as Registers

_RETAIN, _ISOLATE, _OFF = Registers.CONTROL_RETAIN, Registers.CONTROL_ISOLATE, Registers.CONTROL_OFF


@frozen
class PowerControllerSettings(ServiceSettings):
    memory: str = "tensor"
    power_up_cycles: int = 2000

    def __post_init__(self) -> None:
        check_range("power_up_cycles", self.power_up_cycles, 1, POWER_UP_CYCLES)


class PowerController(Service):
    register_names = names_by_offset(Registers)
    settings_type = PowerControllerSettings
    faults = ("slow_supply",)
    fault_amounts = MappingProxyType({"slow_supply": range(1, POWER_UP_CYCLES + 1)})

    def __init__(self, soc: Soc, placement: Placement, settings: PowerControllerSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._power_up_cycles = settings.power_up_cycles
        self._control = 0
        self._is_good = True
        self._ticket: int | None = None
        self._off_since = self._off_cycles = self._power_downs = self._scrambles = 0

    def connect(self) -> None:
        super().connect()
        self._memory = find_memory(self.soc, "memory", self._settings.memory)
        for engine in self._engines:
            engine.on_start += (self._hang_if_gated,)

    def read(self, offset: int) -> int:
        if offset == Registers.CONTROL:
            return self._control
        if offset == Registers.STATUS:
            return Registers.STATUS_GOOD if self._is_good else 0
        raise BusError

    def write(self, offset: int, value: int) -> None:
        if offset == Registers.CONTROL:
            self._set_control(value & (_RETAIN | _ISOLATE | _OFF))
        elif offset != Registers.STATUS:
            raise BusError

    def reset(self, kind: ResetKind) -> None:
        if kind is ResetKind.COLD:
            self.soc.cancel(self._ticket)
            self._off_cycles = self._cycles_off()
            self._control, self._is_good = 0, True

    def inject(self, fault: str, amount: int) -> None:
        self._power_up_cycles = amount

    def counters(self) -> dict[str, int]:
        return {
            "power_downs": self._power_downs,
            "off_cycles": self._cycles_off(),
            "scrambles": self._scrambles,
        }

    def _cycles_off(self) -> int:
        return self._off_cycles + (self.soc.now - self._off_since if self._control & _OFF else 0)

    def _set_control(self, control: int) -> None:
        self.soc.emit(PowerChanged(self.soc.now, self.name, control, self._is_good))
        risen, fallen = control & ~self._control, self._control & ~control
        self._off_cycles, self._off_since = self._cycles_off(), self.soc.now
        self._control = control
        if risen & _OFF:
            self._power_downs += 1
            self.soc.cancel(self._ticket)
            self._set_good(False)
        elif fallen & _OFF:
            self._ticket = self.soc.after(self._power_up_cycles, self._settle)
        for engine in self._engines:
            self._hang_if_gated(engine)
        if (risen & _OFF or fallen & _RETAIN) and not (control & _RETAIN or self._is_good):
            self._scrambles += 1
            noise = Random(self.soc.now).randbytes(self._memory.size_bytes)
            self._memory.write(self._memory.base, noise)

    def _settle(self) -> None:
        self._set_good(True)

    def _set_good(self, is_good: bool) -> None:
        if is_good != self._is_good:
            self._is_good = is_good
            self.soc.emit(PowerChanged(self.soc.now, self.name, self._control, is_good))

    def _hang_if_gated(self, engine: AnyEngine) -> None:
        if (self._control & (_ISOLATE | _OFF) or not self._is_good) and engine.is_working:
            engine.inject("hang", 0)
