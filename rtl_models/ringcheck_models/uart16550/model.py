"""A 16550 that sends to the console at once, and receives only what it loops back."""

from dataclasses import dataclass

from ringcheck_models.block import Block, Placement, ResetKind, Soc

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


@dataclass(frozen=True)
class Uart16550Settings:
    spacing: int = 1
    """Bytes from one register to the next."""

    def __post_init__(self) -> None:
        if self.spacing not in (1, 2, 4):
            raise ValueError(f"spacing is {self.spacing}, not 1, 2 or 4")


class Uart16550(Block):
    settings_type = Uart16550Settings

    def __init__(self, soc: Soc, placement: Placement, settings: Uart16550Settings) -> None:
        super().__init__(soc, placement, settings)
        self._spacing = settings.spacing
        self._clear()

    def register_name(self, offset: int) -> str | None:
        return _NAMES[self._index(offset)]

    def is_steady(self, offset: int) -> bool:
        return self._index(offset) != DATA and not self._received

    def reset(self, kind: ResetKind) -> None:
        self._clear()
        self._drive()

    def read(self, offset: int) -> int:
        index = self._index(offset)
        if index == LSR:
            return _LSR_IDLE | (_LSR_READY if self._received else 0)
        if index <= IER and self._plain[LCR] & _LCR_DIVISOR:
            return self._divisor[index]
        if index == DATA:
            byte = self._received.pop(0) if self._received else 0
            self._drive()
            return byte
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

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        return self.read(offset)

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        self.write(offset, value)

    def _index(self, offset: int) -> int:
        return offset // self._spacing % len(_NAMES)

    def _clear(self) -> None:
        self._plain = {IER: 0, LCR: 0, MCR: _MCR_OUT2, SCR: 0}
        self._divisor = [12, 0]
        self._received: list[int] = []
        self._has_fifos = self._owes_empty = False

    def _send(self, byte: int) -> None:
        if not self._plain[MCR] & _MCR_LOOP:
            self.print(bytes((byte,)))
        elif not self._has_fifos:
            self._received = [byte]
        elif len(self._received) < _FIFO_BYTES:
            self._received.append(byte)
        self._owes_empty = True
        if self._plain[IER]:
            self._drive()

    def _control_fifos(self, value: int) -> None:
        switches = bool(value & _FCR_ENABLE) != self._has_fifos
        self._has_fifos ^= switches
        if switches or value & _FCR_CLEAR_RECEIVED:
            self._received = []
        if switches or value & _FCR_CLEAR_SENT:
            self._owes_empty = True
        self._drive()

    def _cause(self) -> int:
        if self._received and self._plain[IER] & _IER_RECEIVED:
            return _IIR_RECEIVED
        return _IIR_EMPTY if self._owes_empty and self._plain[IER] & _IER_EMPTY else _IIR_NONE

    def _drive(self) -> None:
        self.set_interrupt(self._cause() != _IIR_NONE)
