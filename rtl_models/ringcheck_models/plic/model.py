"""Priorities, claims and completions for one hart (RISC-V PLIC specification).

Context 0 is machine mode. Context 1, supervisor mode's, has its registers but drives nothing.
"""

from ringcheck_models.block import CpuInterrupt, InterruptSink, Placement, ResetKind, Soc
from ringcheck_protocol.frozen import frozen

PENDING, ENABLE, THRESHOLD, CLAIM = 0x1000, 0x2000, 0x20_0000, 0x20_0004
_ENABLE_STRIDE, _CONTEXT_STRIDE = 0x80, 0x1000
_CONTEXTS = 2
_LINES = 128
_ALL_LINES = (1 << _LINES) - 2  # There is no line 0.
_PRIORITY_MASK = 7

# The kind of register at each offset, its context, and its line or word.
_LAYOUT = {4 * line: ("PRIORITY", 0, line) for line in range(1, _LINES)}
for _context in range(_CONTEXTS):
    _LAYOUT[THRESHOLD + _context * _CONTEXT_STRIDE] = ("THRESHOLD", _context, 0)
    _LAYOUT[CLAIM + _context * _CONTEXT_STRIDE] = ("CLAIM", _context, 0)
    for _word in range(_LINES // 32):
        _LAYOUT[PENDING + 4 * _word] = ("PENDING", 0, _word)
        _LAYOUT[ENABLE + _context * _ENABLE_STRIDE + 4 * _word] = ("ENABLE", _context, _word)
_RESERVED = ("", 0, 0)


@frozen
class PlicSettings:
    retrigger: bool = True
    """Whether a line that is still high at its completion is pending again, as specified."""


class Plic(InterruptSink):
    size_bytes = 0x40_0000
    settings_type = PlicSettings
    first_line = 1
    line_count = _LINES

    def __init__(self, soc: Soc, placement: Placement, settings: PlicSettings) -> None:
        super().__init__(soc, placement, settings)
        self._retriggers = settings.retrigger
        self._levels = 0
        self._clear()

    def register_name(self, offset: int) -> str | None:
        kind, context, index = _LAYOUT.get(offset, _RESERVED)
        suffix = f"[{index}]" if kind in ("PRIORITY", "PENDING", "ENABLE") else ""
        return f"{'S_' * context}{kind}{suffix}" or None

    def is_steady(self, offset: int) -> bool:
        return True

    def latch(self, line: int) -> None:
        self._edges |= 1 << line
        self._drive()

    def set_level(self, line: int, level: bool) -> None:
        self._levels = self._levels & ~(1 << line) | level << line
        self._drive()

    def reset(self, kind: ResetKind) -> None:
        self._clear()
        self.soc.set_cpu_interrupt(CpuInterrupt.EXTERNAL, False)
        if self._levels:
            # Blocks are reset one by one, and a line that is about to fall must leave no request.
            self._claimed = _ALL_LINES
            self.soc.after(0, self._open_gateways)

    def read(self, offset: int) -> int:
        kind, context, index = _LAYOUT.get(offset, _RESERVED)
        if kind == "CLAIM":
            line = self._best(context)
            self._pending &= ~(1 << line)
            self._claimed |= 1 << line
            if not self._retriggers:
                self._levels &= ~(1 << line)
            self._drive()
            return line
        if kind in ("PENDING", "ENABLE"):
            bits = self._pending if kind == "PENDING" else self._enabled[context]
            return bits >> 32 * index & 0xFFFF_FFFF
        return self._thresholds[context] if kind == "THRESHOLD" else self._priorities[index]

    def write(self, offset: int, value: int) -> None:
        kind, context, index = _LAYOUT.get(offset, _RESERVED)
        if kind == "PRIORITY":
            self._priorities[index] = value & _PRIORITY_MASK
        elif kind == "THRESHOLD":
            self._thresholds[context] = value & _PRIORITY_MASK
        elif kind == "ENABLE":
            others = self._enabled[context] & ~(0xFFFF_FFFF << 32 * index)
            self._enabled[context] = (others | value << 32 * index) & _ALL_LINES
        elif kind == "CLAIM" and self._enabled[context] >> value & 1:
            self._claimed &= ~(1 << value)
        self._drive()

    def _clear(self) -> None:
        self._pending = self._claimed = self._edges = 0
        self._priorities = [0] * _LINES
        self._enabled = [0] * _CONTEXTS
        self._thresholds = [0] * _CONTEXTS

    def _open_gateways(self) -> None:
        self._claimed = 0
        self._drive()

    def _best(self, context: int) -> int:
        """The line to claim, or 0, whatever the threshold. The lowest line wins a tie."""
        ready = self._pending & self._enabled[context]
        best = 0
        for line in range(ready.bit_length()):
            if ready >> line & 1 and self._priorities[line] > self._priorities[best]:
                best = line
        return best

    def _drive(self) -> None:
        """A gateway forwards nothing while its line is claimed, and never takes a request back."""
        self._pending |= (self._levels | self._edges) & ~self._claimed
        self._edges &= self._claimed
        notifies = self._priorities[self._best(0)] > self._thresholds[0]
        self.soc.set_cpu_interrupt(CpuInterrupt.EXTERNAL, notifies)
