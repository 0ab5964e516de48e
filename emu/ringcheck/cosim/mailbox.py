"""The Verilog mailbox, wired into the machine."""

from types import MappingProxyType

from ringcheck.cosim.link import LinkOperation
from ringcheck.cosim.proxy import Outputs, Proxy
from ringcheck_models.block import ResetKind
from ringcheck_models.events import DoorbellRead, DoorbellWritten, HostInterrupted
from ringcheck_models.mailbox.model import Mailbox
from ringcheck_protocol.constants import REQUEST_LINE
from ringcheck_protocol.registers import MailboxRegisters as Registers

_LINES = range(REQUEST_LINE + 1)
_SUBMITTED = range(Registers.SUBMITTED, Registers.SUBMITTED + 4 * Registers.SUBMITTED_COUNT, 4)
_CONSUMED = range(Registers.CONSUMED, Registers.CONSUMED + 4 * Registers.CONSUMED_COUNT, 4)


class MailboxProxy(Proxy):
    register_names = Mailbox.register_names
    faults = Mailbox.faults
    output_widths = MappingProxyType(
        {"irq": len(_LINES), "host_interrupt": 1, "host_interrupted": 1}
    )

    def note_access(self, operation: LinkOperation, offset: int, value: int) -> None:
        soc = self.soc
        if operation is LinkOperation.READ:
            if offset in _SUBMITTED:
                soc.emit(DoorbellRead(soc.now, self.name, _SUBMITTED.index(offset), value))
        elif offset in _SUBMITTED:
            soc.emit(DoorbellWritten(soc.now, self.name, _SUBMITTED.index(offset), value, False))
        elif offset in _CONSUMED:
            soc.emit(DoorbellWritten(soc.now, self.name, _CONSUMED.index(offset), value, True))

    def note(self, before: Outputs, after: Outputs) -> None:
        if risen := after["irq"] & ~before["irq"]:
            for line in _LINES:
                if risen >> line & 1:
                    self.raise_interrupt(line)
        if after["host_interrupted"] > before["host_interrupted"]:
            self.soc.emit(HostInterrupted(self.soc.now, self.name))
        if after["host_interrupt"] != before["host_interrupt"]:
            self.soc.set_host_interrupt(bool(after["host_interrupt"]))

    def reset(self, kind: ResetKind) -> None:
        if kind is ResetKind.COLD:
            self.command(LinkOperation.PULSE)

    def inject(self, fault: str, amount: int) -> None:
        for line in _LINES:
            self.raise_interrupt(line)
