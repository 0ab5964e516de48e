"""Restarts the controller, and leaves the other blocks as they are."""

from ringcheck_models.block import Placement, Soc
from ringcheck_models.stub.model import StubRegister
from ringcheck_models.stub.register_block import MappedSettings, RegisterBlock
from ringcheck_protocol.frozen import frozen


@frozen
class ResetLineSettings(MappedSettings):
    request: str = ""
    """A write other than zero restarts the controller."""
    clears: tuple[str, ...] = ()
    """Registers that each restart sets to zero, whether it or a `watchdog` caused that."""


class ResetLine(RegisterBlock):
    settings_type = ResetLineSettings
    faults = ("warm_reset",)

    def __init__(self, soc: Soc, placement: Placement, settings: ResetLineSettings) -> None:
        super().__init__(soc, placement, settings)
        self._keys = settings

    def written(self, register: StubRegister, value: int) -> None:
        role = self._keys.roles.get(register.name)
        if value and role == "request":
            restart_controller(self.soc)

    def inject(self, fault: str, amount: int) -> None:
        restart_controller(self.soc)

    def clear(self) -> None:
        for name in (self._keys.request, *self._keys.clears):
            self[name] = 0


def restart_controller(soc: Soc) -> None:
    for block in soc.blocks.values():
        if isinstance(block, ResetLine):
            block.clear()
    soc.restart_cpu()
