"""The wires from blocks to the interrupt controller and to the core."""

from __future__ import annotations

from ringcheck.cpu.bindings import Hart
from ringcheck_models.block import CpuInterrupt, InterruptSink

_NMI = CpuInterrupt.NMI  # An enum's member is slow to look up.
_NO_SOURCES: frozenset[str] = frozenset()


class Wiring:
    """An input that several sources drive is high while any of them is."""

    shared_attributes = ("_hart",)

    def __init__(self, hart: Hart) -> None:
        self._hart = hart
        self.sink: InterruptSink | None = None
        self._line_sources: dict[int, frozenset[str]] = {}
        self._cpu_sources: dict[int, frozenset[str]] = {}

    def clear(self) -> None:
        """Lower every wire, as a reset of the whole chip does."""
        for line in self._line_sources:
            if self.sink is not None:
                self.sink.set_level(line, False)
        self._line_sources, self._cpu_sources = {}, {}
        self._hart.mip, self._hart.nmi_is_high = 0, False

    def pulse(self, line: int) -> None:
        if self.sink is not None:
            self.sink.latch(line)

    def set_line(self, line: int, level: bool, source: str) -> None:
        if self.sink is not None:
            self.sink.set_level(line, _drive(self._line_sources, line, level, source))

    def set_cpu_interrupt(self, interrupt: CpuInterrupt, level: bool, source: str = "") -> None:
        hart, high = self._hart, self._cpu_sources.get(interrupt, _NO_SOURCES)
        if (source in high) == level:
            return
        is_high = _drive(self._cpu_sources, interrupt, level, source)
        if interrupt == _NMI:
            hart.nmi_has_risen |= is_high and not hart.nmi_is_high
            hart.nmi_is_high = is_high
            return
        hart.mip = hart.mip & ~(1 << interrupt) | is_high << interrupt
        if self.sink is not None and self.sink.is_clic and interrupt < self.sink.line_count:
            self.set_line(interrupt, is_high, "")

    def claim(self, line: int) -> None:
        assert self.sink is not None
        self.sink.claim(line)


def _drive(inputs: dict[int, frozenset[str]], number: int, level: bool, source: str) -> bool:
    high = inputs.get(number, _NO_SOURCES)
    high = inputs[number] = high | {source} if level else high - {source}
    return bool(high)
