"""A countdown that interrupts or restarts the controller."""

from ringcheck_models.block import Placement, ResetKind, Soc
from ringcheck_models.reset_line.model import restart_controller
from ringcheck_models.stub.model import StubRegister
from ringcheck_models.stub.register_block import MappedSettings, RegisterBlock
from ringcheck_protocol.frozen import frozen


@frozen
class WatchdogSettings(MappedSettings):
    load: str = ""
    """A write starts a countdown of so many ticks. Zero stops it."""
    expired: str | None = None
    """It reads 1 from the end of a countdown to the next write to `load`."""
    cycles_per_tick: int = 1
    restarts: bool = False


class Watchdog(RegisterBlock):
    settings_type = WatchdogSettings

    def __init__(self, soc: Soc, placement: Placement, settings: WatchdogSettings) -> None:
        super().__init__(soc, placement, settings)
        self._keys = settings
        self._ticket: int | None = None

    def written(self, register: StubRegister, value: int) -> None:
        role = self._keys.roles.get(register.name)
        if role == "load":
            self._show(False)
            if value:
                self._ticket = self.soc.after(value * self._keys.cycles_per_tick, self._expire)

    def reset(self, kind: ResetKind) -> None:
        super().reset(kind)
        self._show(False)

    def _expire(self) -> None:
        self._show(True)
        if self._keys.restarts:
            restart_controller(self.soc)

    def _show(self, has_expired: bool) -> None:
        self.soc.cancel(self._ticket)
        self.set_interrupt(has_expired and not self._keys.restarts)
        if self._keys.expired:
            self[self._keys.expired] = has_expired
