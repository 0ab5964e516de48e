"""Registers by which the host and the controller interrupt each other."""

from ringcheck_models.block import Placement, ResetKind, Soc
from ringcheck_models.events import HostInterrupted
from ringcheck_models.stub.model import StubRegister
from ringcheck_models.stub.register_block import MappedSettings, RegisterBlock
from ringcheck_protocol.frozen import frozen


@frozen
class DoorbellSettings(MappedSettings):
    rings: tuple[str, ...] = ()
    """A write to one of these sets bit 0 of `pending`."""
    pending: str = ""
    """The controller is interrupted while it is not zero."""
    host_interrupt: str | None = None
    """The host is interrupted while it is not zero."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rings:
            raise ValueError("rings: is missing")


class Doorbell(RegisterBlock):
    settings_type = DoorbellSettings
    faults = ("spurious_doorbell",)

    def __init__(self, soc: Soc, placement: Placement, settings: DoorbellSettings) -> None:
        super().__init__(soc, placement, settings)
        self._keys = settings

    def written(self, register: StubRegister, value: int) -> None:
        role = self._keys.roles.get(register.name)
        if role == "rings":
            self._ring()
        elif role == "pending":
            self.set_interrupt(self[register.name] != 0)
        elif role == "host_interrupt":
            is_raised = self[register.name] != 0
            if value and is_raised:
                self.soc.emit(HostInterrupted(self.soc.now, self.name))
            self.soc.set_host_interrupt(is_raised)

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        """A read may clear what it shows."""
        value = super().read_narrow(offset, size_bytes)
        for register in self._under(offset, size_bytes, False):
            if register.read_to_clear and self._keys.roles.get(register.name) != "rings":
                self.written(register, 0)
        return value

    def inject(self, fault: str, amount: int) -> None:
        self._ring()

    def reset(self, kind: ResetKind) -> None:
        super().reset(kind)
        self.set_interrupt(False)
        if self._keys.host_interrupt:
            self.soc.set_host_interrupt(False)

    def _ring(self) -> None:
        if not (pending := self[self._keys.pending]) & 1:
            self[self._keys.pending] = pending | 1
            self.set_interrupt(True)
