"""The registers through which the host and the controller call each other."""

from ringcheck_models.block import Block, BusError, Placement, ResetKind, Soc
from ringcheck_models.events import DoorbellRead, DoorbellWritten, HostInterrupted
from ringcheck_models.register_names import names_by_offset
from ringcheck_protocol.constants import REQUEST_LINE
from ringcheck_protocol.registers import MailboxRegisters as Registers

_SUBMITTED_QUEUES = {Registers.SUBMITTED + 4 * n: n for n in range(Registers.SUBMITTED_COUNT)}
_CONSUMED_QUEUES = {Registers.CONSUMED + 4 * n: n for n in range(Registers.CONSUMED_COUNT)}
_DOORBELL_QUEUES = _SUBMITTED_QUEUES | _CONSUMED_QUEUES
_OFFSETS = (
    Registers.IMAGE_ADDRESS,
    Registers.CONTROL_ADDRESS,
    Registers.BOOT_EPOCH,
    Registers.REQUEST,
    Registers.HOST_INTERRUPT,
    *_DOORBELL_QUEUES,
)


class Mailbox(Block):
    register_names = names_by_offset(Registers)
    faults = ("spurious_doorbell",)

    def __init__(self, soc: Soc, placement: Placement, settings: object) -> None:
        super().__init__(soc, placement, settings)
        self._values = dict.fromkeys(_OFFSETS, 0)

    def read(self, offset: int) -> int:
        value = self._values.get(offset)
        if value is None:
            raise BusError
        if offset in _SUBMITTED_QUEUES:
            self.soc.emit(DoorbellRead(self.soc.now, self.name, _SUBMITTED_QUEUES[offset], value))
        return value

    def write(self, offset: int, value: int) -> None:
        if offset not in self._values:
            raise BusError
        if offset == Registers.REQUEST:
            self.raise_interrupt(REQUEST_LINE)
            return
        self._values[offset] = value
        if offset in _DOORBELL_QUEUES:
            queue = _DOORBELL_QUEUES[offset]
            is_consumed = offset in _CONSUMED_QUEUES
            self.soc.emit(DoorbellWritten(self.soc.now, self.name, queue, value, is_consumed))
            self.raise_interrupt(queue)
        elif offset == Registers.HOST_INTERRUPT:
            if value:
                self.soc.emit(HostInterrupted(self.soc.now, self.name))
            self.soc.set_host_interrupt(value != 0)

    def reset(self, kind: ResetKind) -> None:
        if kind is ResetKind.COLD:
            self._values = dict.fromkeys(_OFFSETS, 0)
            self._values[Registers.HOST_INTERRUPT] = 1
            self.soc.set_host_interrupt(True)

    def inject(self, fault: str, amount: int) -> None:
        for line_offset in range(REQUEST_LINE + 1):
            self.raise_interrupt(line_offset)
