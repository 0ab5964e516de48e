"""The machine timer and software interrupt of one hart (RISC-V ACLINT specification)."""

from dataclasses import dataclass
from types import MappingProxyType

from ringcheck_models.block import Block, CpuInterrupt, Placement, ResetKind, Soc
from ringcheck_models.settings import check_range

MSIP, MTIMECMP, MTIME = 0x0, 0x4000, 0xBFF8
_TICKS = 1 << 64
# Firmware turns the timer off with a far deadline. No run lasts this long.
_HORIZON_CYCLES = 1 << 56


@dataclass(frozen=True)
class ClintSettings:
    cycles_per_tick: int = 100

    def __post_init__(self) -> None:
        check_range("cycles_per_tick", self.cycles_per_tick, 1)


class Clint(Block):
    size_bytes = 0x1_0000
    settings_type = ClintSettings
    register_names = MappingProxyType(
        {
            MSIP: "MSIP",
            MTIMECMP: "MTIMECMP",
            MTIMECMP + 4: "MTIMECMPH",
            MTIME: "MTIME",
            MTIME + 4: "MTIMEH",
        }
    )

    def __init__(self, soc: Soc, placement: Placement, settings: ClintSettings) -> None:
        super().__init__(soc, placement, settings)
        self.cycles_per_tick = settings.cycles_per_tick
        self._software = self._compare = self._offset_ticks = 0
        self._alarm: int | None = None

    def connect(self) -> None:
        self._arm()

    def time(self) -> int:
        return (self.soc.now // self.cycles_per_tick + self._offset_ticks) % _TICKS

    def read(self, offset: int) -> int:
        if offset & ~4 == MTIME:
            return _half(self.time(), offset)
        if offset & ~4 == MTIMECMP:
            return _half(self._compare, offset)
        return self._software if offset == MSIP else 0

    def write(self, offset: int, value: int) -> None:
        if offset == MSIP:
            self._software = value & 1
            self.soc.set_cpu_interrupt(CpuInterrupt.SOFTWARE, bool(self._software))
        elif offset & ~4 == MTIMECMP:
            self._compare = _with_half(self._compare, offset, value)
            self._arm()
        elif offset & ~4 == MTIME:
            self._offset_ticks += _with_half(self.time(), offset, value) - self.time()
            self._arm()

    def is_steady(self, offset: int) -> bool:
        return offset < MTIMECMP

    def reset(self, kind: ResetKind) -> None:
        """MTIMECMP is not reset."""
        self._offset_ticks -= self.time()
        self.write(MSIP, 0)
        self._arm()

    def _arm(self) -> None:
        soc, ticks_left = self.soc, self._compare - self.time()
        soc.set_timebase(self._offset_ticks % _TICKS, self.cycles_per_tick)
        soc.cancel(self._alarm)
        soc.set_cpu_interrupt(CpuInterrupt.TIMER, ticks_left <= 0)
        delay_cycles = ticks_left * self.cycles_per_tick - soc.now % self.cycles_per_tick
        if 0 < delay_cycles < _HORIZON_CYCLES:
            self._alarm = soc.after(delay_cycles, self._arm)


def _half(register: int, offset: int) -> int:
    return register >> 8 * (offset & 4) & 0xFFFF_FFFF


def _with_half(register: int, offset: int, value: int) -> int:
    shift = 8 * (offset & 4)
    return register & ~(0xFFFF_FFFF << shift) | value << shift
