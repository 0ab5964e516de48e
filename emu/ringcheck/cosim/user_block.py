"""A user's own Verilog block, wired into the machine."""

from types import MappingProxyType

from ringcheck.cosim.link import Link, LinkOperation
from ringcheck.cosim.proxy import Outputs, Proxy
from ringcheck.machine.verilog_keys import VerilogSettings
from ringcheck_models.block import BusError, Placement, ResetKind, Soc


class UserBlockProxy(Proxy):
    output_widths = MappingProxyType({"irq": 1})
    offset_limit = 1 << 32

    def __init__(
        self, link: Link, number: int, soc: Soc, placement: Placement, settings: VerilogSettings
    ) -> None:
        super().__init__(link, number, soc, placement, settings)
        self._settings = settings

    def connect(self) -> None:
        self.soc.after(0, self.visit)

    def port_name(self, signal: str) -> str:
        return self._settings.ports.get(signal, signal)

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        lanes = _lanes(offset, size_bytes)
        return self.access(LinkOperation.READ, offset & ~3, 0, lanes) >> 8 * (offset & 3)

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        if "wstrb" not in self._settings.ports:
            raise BusError
        placed = (value & (1 << 8 * size_bytes) - 1) << 8 * (offset & 3)
        self.access(LinkOperation.WRITE, offset & ~3, placed, _lanes(offset, size_bytes))

    def note(self, before: Outputs, after: Outputs) -> None:
        if not self._settings.pulses:
            self.set_interrupt(bool(after["irq"]))
        elif after["irq"] > before["irq"]:
            self.raise_interrupt()

    def next_visit_cycle(self) -> int | None:
        """On a fixed grid, so that no access puts off the sight of an interrupt."""
        period_cycles = self._settings.sync_cycles
        return (self.soc.now // period_cycles + 1) * period_cycles if self.is_active else None

    def reset(self, kind: ResetKind) -> None:
        if kind is ResetKind.COLD:
            self.command(LinkOperation.RESET)


def _lanes(offset: int, size_bytes: int) -> int:
    return (1 << size_bytes) - 1 << (offset & 3)
