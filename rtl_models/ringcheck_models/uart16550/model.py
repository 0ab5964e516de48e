"""A 16550 that sends to the console at once, and receives the console's input."""

from ringcheck_models.block import Block, Placement, ResetKind, Soc
from ringcheck_models.console_input import ConsoleInput
from ringcheck_protocol.frozen import frozen

DATA, IER, IIR, LCR, MCR, LSR, MSR, SCR = range(8)
_NAMES = ("RBR/THR", "IER", "IIR/FCR", "LCR", "MCR", "LSR", "MSR", "SCR")
_IER_RECEIVED, _IER_EMPTY = 0x01, 0x02
_IIR_NONE, _IIR_EMPTY, _IIR_RECEIVED, _IIR_FIFOS = 0x01, 0x02, 0x04, 0xC0
_FCR_ENABLE, _FCR_CLEAR_RECEIVED, _FCR_CLEAR_SENT = 0x01, 0x02, 0x04
_LCR_DIVISOR = 0x80
_MCR_OUT2, _MCR_LOOP = 0x08, 0x10
_LSR_READY, _LSR_IDLE = 0x01, 0x60
_MSR_CONNECTED = 0xB0
_FIFO_BYTES = 16
_POLLING_READS = 16
"""After so many reads in a row that found nothing, a loop is taken not to be sending."""


@frozen
class Uart16550Settings:
    spacing: int = 1
    """Bytes from one register to the next."""
    takes_input: bool = True
    """The console's input goes to the first UART that takes it."""
    cycles_per_byte: int = 0
    """From a reset, or the reading of a byte of input, until the next byte arrives."""

    def __post_init__(self) -> None:
        if self.spacing not in (1, 2, 4):
            raise ValueError(f"spacing is {self.spacing}, not 1, 2 or 4")


class Uart16550(Block):
    """A byte of input stays in the stream until it is read, so no overrun or reset can lose it."""

    settings_type = Uart16550Settings

    def __init__(self, soc: Soc, placement: Placement, settings: Uart16550Settings) -> None:
        super().__init__(soc, placement, settings)
        self._spacing = settings.spacing
        self.takes_input = settings.takes_input
        self._cycles_per_byte = settings.cycles_per_byte
        self._input = ConsoleInput()
        self._arrival: int | None = None
        self._has_byte_arrived = False
        self._clear()

    def connect(self) -> None:
        uarts = (each for each in self.soc.blocks.values() if isinstance(each, Uart16550))
        if next((each for each in uarts if each.takes_input), None) is self:
            self._input = self.soc.console_input
            self._input.on_end(self._drive_if_enabled)
            self._await_byte()

    def register_name(self, offset: int) -> str | None:
        return _NAMES[self._index(offset)]

    def is_steady(self, offset: int) -> bool:
        if self._received or self._arrival is not None:
            return False
        is_only_polled = self._empty_reads > _POLLING_READS and not self._is_input_ready
        return self._index(offset) != DATA or is_only_polled

    def reset(self, kind: ResetKind) -> None:
        self._clear()
        self._drive()
        self._await_byte()

    def read(self, offset: int) -> int:
        index = self._index(offset)
        if index == LSR:
            return _LSR_IDLE | (_LSR_READY if self._received or self._is_input_ready else 0)
        if index <= IER and self._plain[LCR] & _LCR_DIVISOR:
            return self._divisor[index]
        if index == DATA:
            return self._receive()
        if index == IIR:
            cause = self._cause()
            if cause == _IIR_EMPTY:
                self._owes_empty = False
                self._drive()
            return cause | (_IIR_FIFOS if self._has_fifos else 0)
        if index == MSR:
            control = self._plain[MCR]
            looped = (control & 0x0C) << 4 | (control & 0x02) << 3 | (control & 0x01) << 5
            return looped if control & _MCR_LOOP else _MSR_CONNECTED
        return self._plain[index]

    def write(self, offset: int, value: int) -> None:
        index, value = self._index(offset), value & 0xFF
        if index <= IER and self._plain[LCR] & _LCR_DIVISOR:
            self._divisor[index] = value
        elif index == DATA:
            self._send(value)
        elif index == IER:
            if (value ^ self._plain[IER]) & _IER_EMPTY:
                self._owes_empty = bool(value & _IER_EMPTY)
            self._plain[IER] = value & 0x0F
            self._drive()
        elif index == IIR:
            self._control_fifos(value)
        elif index in self._plain:
            self._plain[index] = value & 0x1F if index == MCR else value
            self._drive_if_enabled()

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        return self.read(offset)

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        self.write(offset, value)

    @property
    def _is_input_ready(self) -> bool:
        is_connected = not self._plain[MCR] & _MCR_LOOP
        return self._has_byte_arrived and is_connected and self._input.remaining_bytes > 0

    def _receive(self) -> int:
        if self._received:
            byte, self._empty_reads = self._received.pop(0), 0
            self._drive()
        elif self._is_input_ready:
            (byte,), self._empty_reads = self._input.take(1), 0
            self._await_byte()
        else:
            byte = 0
            self._empty_reads += 1
        return byte

    def _await_byte(self) -> None:
        """The interrupt falls in between, for a controller that acts on its edges."""
        self.soc.cancel(self._arrival)
        self._arrival, self._has_byte_arrived = None, False
        self._drive_if_enabled()
        if not self._cycles_per_byte:
            self._arrive()
        elif self._input.remaining_bytes:
            self._arrival = self.soc.after(self._cycles_per_byte, self._arrive)

    def _arrive(self) -> None:
        self._arrival, self._has_byte_arrived = None, True
        self._drive_if_enabled()

    def _index(self, offset: int) -> int:
        return offset // self._spacing % len(_NAMES)

    def _clear(self) -> None:
        self._plain = {IER: 0, LCR: 0, MCR: _MCR_OUT2, SCR: 0}
        self._divisor = [12, 0]
        self._received: list[int] = []
        self._has_fifos = self._owes_empty = False
        self._empty_reads = 0

    def _send(self, byte: int) -> None:
        self._empty_reads = 0
        if not self._plain[MCR] & _MCR_LOOP:
            self.print(bytes((byte,)))
        elif not self._has_fifos:
            self._received = [byte]
        elif len(self._received) < _FIFO_BYTES:
            self._received.append(byte)
        self._owes_empty = True
        self._drive_if_enabled()

    def _control_fifos(self, value: int) -> None:
        switches = bool(value & _FCR_ENABLE) != self._has_fifos
        self._has_fifos ^= switches
        if switches or value & _FCR_CLEAR_RECEIVED:
            self._received = []
        if switches or value & _FCR_CLEAR_SENT:
            self._owes_empty = True
        self._drive()

    def _cause(self) -> int:
        if self._plain[IER] & _IER_RECEIVED and (self._received or self._is_input_ready):
            return _IIR_RECEIVED
        return _IIR_EMPTY if self._owes_empty and self._plain[IER] & _IER_EMPTY else _IIR_NONE

    def _drive_if_enabled(self) -> None:
        if self._plain[IER]:
            self._drive()

    def _drive(self) -> None:
        self.set_interrupt(self._cause() != _IIR_NONE)
