"""The machine timer and software interrupt of one hart (RISC-V ACLINT specification)."""

from types import MappingProxyType

from ringcheck_models.block import Block, CpuInterrupt, Placement, ResetKind, Soc
from ringcheck_models.plain_register import WORD_MASK, PlainRegister, WritesSeen, make_cells
from ringcheck_models.settings import check_range
from ringcheck_protocol.frozen import frozen

MSIP, MTIMECMP, MTIME = 0x0, 0x4000, 0xBFF8
_SOFTWARE, _COMPARE, _OFFSET_TICKS = range(3)  # Among the cells.
_TICKS = 1 << 64
_TIMER = CpuInterrupt.TIMER  # An enum's member is slow to look up.
# Firmware turns the timer off with a far deadline. No run lasts this long.
_HORIZON_CYCLES = 1 << 56


@frozen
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
        cells = self._cells = make_cells([0, 0, 0])
        self._words = {MSIP: PlainRegister(cells, _SOFTWARE)}
        for offset, is_high in ((0, False), (4, True)):
            self._words[MTIME + offset] = PlainRegister(
                cells, _OFFSET_TICKS, is_high, self.cycles_per_tick
            )
            self._words[MTIMECMP + offset] = PlainRegister(
                cells, _COMPARE, is_high, writes_seen=WritesSeen.CHANGES
            )
        self._alarm: int | None = None

    def connect(self) -> None:
        self._move_time(0)

    def time(self) -> int:
        return int(self.soc.now // self.cycles_per_tick + self._cells[_OFFSET_TICKS]) % _TICKS

    def plain_register(self, offset: int) -> PlainRegister | None:
        return self._words.get(offset)

    def read(self, offset: int) -> int:
        word = self._words.get(offset)
        return word.read(self.soc.now) if word else 0

    def write(self, offset: int, value: int) -> None:
        cells = self._cells
        if offset & ~4 == MTIMECMP:
            compare = cells[_COMPARE]
            if (changed := _with_half(compare, offset, value)) != compare:
                cells[_COMPARE] = changed
                self._arm()
        elif offset == MSIP:
            cells[_SOFTWARE] = value & 1
            self.soc.set_cpu_interrupt(CpuInterrupt.SOFTWARE, bool(value & 1))
        elif offset & ~4 == MTIME:
            self._move_time(_with_half(self.time(), offset, value) - self.time())

    def is_steady(self, offset: int) -> bool:
        return offset < MTIMECMP

    def reset(self, kind: ResetKind) -> None:
        """MTIMECMP is not reset."""
        self.write(MSIP, 0)
        self._move_time(-self.time())

    def _move_time(self, ticks: int) -> None:
        self._cells[_OFFSET_TICKS] += ticks
        self.soc.set_timebase(self._cells[_OFFSET_TICKS], self.cycles_per_tick)
        self._arm()

    def _arm(self) -> None:
        soc, cells, cycles_per_tick = self.soc, self._cells, self.cycles_per_tick
        ticks, part_cycles = divmod(soc.now, cycles_per_tick)
        ticks_left = cells[_COMPARE] - (ticks + cells[_OFFSET_TICKS]) % _TICKS
        if self._alarm is not None:
            soc.cancel(self._alarm)
        soc.set_cpu_interrupt(_TIMER, ticks_left <= 0)
        delay_cycles = ticks_left * cycles_per_tick - part_cycles
        if 0 < delay_cycles < _HORIZON_CYCLES:
            self._alarm = soc.after(delay_cycles, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self.soc.set_cpu_interrupt(_TIMER, True)


def _with_half(register: int, offset: int, value: int) -> int:
    shift = 8 * (offset & 4)
    return register & ~(WORD_MASK << shift) | value << shift
