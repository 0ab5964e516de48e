"""Registers by which the host and the controller interrupt each other."""

from dataclasses import dataclass

from ringcheck_models.block import Placement, ResetKind, Soc
from ringcheck_models.events import HostInterrupted
from ringcheck_models.stub.model import StubRegister
from ringcheck_models.stub.register_block import MappedSettings, RegisterBlock


@dataclass(frozen=True)
class DoorbellSettings(MappedSettings):
    rings: tuple[str, ...] = ()
    """A write to one of these sets bit 0 of `pending`."""
    pending: str = ""
    """The controller is interrupted while it is not zero."""
    host_interrupt: str | None = None
    """The host is interrupted while it is not zero."""


class Doorbell(RegisterBlock):
    settings_type = DoorbellSettings
    faults = ("spurious_doorbell",)

    def __init__(self, soc: Soc, placement: Placement, settings: DoorbellSettings) -> None:
        super().__init__(soc, placement, settings)
        self._keys = settings

    def written(self, register: StubRegister, value: int) -> None:
        keys = self._keys
        if self.is_among(register, keys.rings):
            self[keys.pending] |= 1
        elif value and self.is_among(register, [keys.host_interrupt]) and self[register.name]:
            self.soc.emit(HostInterrupted(self.soc.now, self.name))
        self._drive()

    def inject(self, fault: str, amount: int) -> None:
        self[self._keys.pending] |= 1
        self._drive()

    def reset(self, kind: ResetKind) -> None:
        super().reset(kind)
        self._drive()

    def _drive(self) -> None:
        self.set_interrupt(self[self._keys.pending] != 0)
        if self._keys.host_interrupt:
            self.soc.set_host_interrupt(self[self._keys.host_interrupt] != 0)
