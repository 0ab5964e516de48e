"""Latches pulses, follows levels, and drives the machine external interrupt."""

from ringcheck_models.block import BusError, CpuInterrupt, InterruptSink, Placement, ResetKind, Soc
from ringcheck_models.register_names import names_by_offset
from ringcheck_protocol.registers import InterruptControllerRegisters as Registers


class InterruptController(InterruptSink):
    register_names = names_by_offset(Registers)

    def __init__(self, soc: Soc, placement: Placement, settings: object) -> None:
        super().__init__(soc, placement, settings)
        self._pending = 0
        self._enabled = 0
        self._high_lines = 0
        self._level = False

    def latch(self, line: int) -> None:
        if line < self.line_count:
            self._pending |= 1 << line
            self._drive()

    def set_level(self, line: int, level: bool) -> None:
        if line < self.line_count:
            self._high_lines = self._high_lines & ~(1 << line) | level << line
            self._drive()

    def read(self, offset: int) -> int:
        if offset == Registers.PENDING:
            return self._pending | self._high_lines
        if offset == Registers.ENABLE:
            return self._enabled
        raise BusError

    def write(self, offset: int, value: int) -> None:
        if offset == Registers.PENDING:
            self._pending &= ~value
        elif offset == Registers.ENABLE:
            self._enabled = value
        else:
            raise BusError
        self._drive()

    def reset(self, kind: ResetKind) -> None:
        self._pending = self._enabled = 0
        self._drive()

    def _drive(self) -> None:
        level = (self._pending | self._high_lines) & self._enabled != 0
        if level != self._level:
            self._level = level
            self.soc.set_cpu_interrupt(CpuInterrupt.EXTERNAL, level)
