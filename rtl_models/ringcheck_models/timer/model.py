"""A settable view of the chip's clock, and a one-shot alarm."""

from ringcheck_models.block import Block, BusError, CpuInterrupt, Placement, ResetKind, Soc
from ringcheck_models.plain_register import PlainRegister, make_cells
from ringcheck_models.register_names import names_by_offset
from ringcheck_protocol.registers import TimerRegisters as Registers


class Timer(Block):
    register_names = names_by_offset(Registers)
    faults = ("spurious_alarm",)

    def __init__(self, soc: Soc, placement: Placement, settings: object) -> None:
        super().__init__(soc, placement, settings)
        self._offset_cycles = make_cells([0])
        self._alarm: int | None = None

    def plain_register(self, offset: int) -> PlainRegister | None:
        is_now = offset == Registers.NOW
        return PlainRegister(self._offset_cycles, cycles_per_tick=1) if is_now else None

    def read(self, offset: int) -> int:
        if offset == Registers.NOW:
            return int(self.soc.now + self._offset_cycles[0]) & 0xFFFF_FFFF
        if offset == Registers.ALARM:
            return 0
        raise BusError

    def write(self, offset: int, value: int) -> None:
        if offset == Registers.ALARM:
            self._set_alarm(value)
        elif offset == Registers.NOW:
            self._offset_cycles[0] = value - self.soc.now
            self.raise_interrupt()
        else:
            raise BusError

    def reset(self, kind: ResetKind) -> None:
        self._set_alarm(0)

    def inject(self, fault: str, amount: int) -> None:
        self._ring()

    def _set_alarm(self, delay_cycles: int) -> None:
        self.soc.cancel(self._alarm)
        self.soc.set_cpu_interrupt(CpuInterrupt.TIMER, False)
        self._alarm = self.soc.after(delay_cycles, self._ring) if delay_cycles else None

    def _ring(self) -> None:
        self.soc.set_cpu_interrupt(CpuInterrupt.TIMER, True)
