"""Engine, warm and cold resets, and the watchdog."""

from ringcheck_models.block import Block, BusError, Placement, ResetKind, Soc
from ringcheck_models.events import WatchdogBarked
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.reset_controller.tree import ResetControllerSettings, ResetTree
from ringcheck_protocol.control import ResetCause
from ringcheck_protocol.registers import ResetControllerRegisters as Registers


class ResetController(Block):
    register_names = names_by_offset(Registers)
    settings_type = ResetControllerSettings
    faults = ("warm_reset", "cold_reset")

    def __init__(self, soc: Soc, placement: Placement, settings: ResetControllerSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._cause = ResetCause.COLD
        self._held = True
        self._bark_cycles = self._bite_cycles = 0
        self._bark_ticket: int | None = None
        self._bite_ticket: int | None = None

    def connect(self) -> None:
        self._tree = ResetTree(self.soc, self.name, self._settings)

    def read(self, offset: int) -> int:
        if offset == Registers.STATUS:
            return int(self._cause) | (Registers.STATUS_HELD if self._held else 0)
        if offset == Registers.BARK_CYCLES:
            return self._bark_cycles
        if offset == Registers.BITE_CYCLES:
            return self._bite_cycles
        if offset in (Registers.REQUEST, Registers.ENGINE_RESET, Registers.FEED):
            return 0
        raise BusError

    def write(self, offset: int, value: int) -> None:
        if offset == Registers.FEED:
            self._feed()
        elif offset == Registers.REQUEST:
            self._request(value)
        elif offset == Registers.ENGINE_RESET:
            self._tree.reset_engines(value)
        elif offset == Registers.BARK_CYCLES:
            self._bark_cycles = value
            if not value:
                self.soc.cancel(self._bark_ticket)
        elif offset == Registers.BITE_CYCLES:
            self._bite_cycles = value
            if not value:
                self.soc.cancel(self._bite_ticket)
        elif offset != Registers.STATUS:
            raise BusError

    def reset(self, kind: ResetKind) -> None:
        self._bark_cycles = self._bite_cycles = 0
        self._feed()

    def inject(self, fault: str, amount: int) -> None:
        self._request(Registers.REQUEST_COLD if fault == "cold_reset" else Registers.REQUEST_WARM)

    def _request(self, bits: int) -> None:
        if bits & Registers.REQUEST_COLD:
            self._reset_cold()
        elif bits & Registers.REQUEST_WARM:
            self._reset_warm(ResetCause.WARM_REQUEST)
        elif bits & Registers.REQUEST_RELEASE and self._held:
            self._held = False
            self._tree.release()

    def _reset_warm(self, cause: ResetCause) -> None:
        if self._held:
            return  # The boot after a release must still see that its cause is COLD.
        self._cause = cause
        self._tree.reset_warm(cause)

    def _reset_cold(self) -> None:
        self._cause = ResetCause.COLD
        self._held = True
        self._tree.reset_cold()

    def _feed(self) -> None:
        soc = self.soc
        soc.cancel(self._bark_ticket)
        soc.cancel(self._bite_ticket)
        self._bark_ticket = soc.after(self._bark_cycles, self._bark) if self._bark_cycles else None
        self._bite_ticket = soc.after(self._bite_cycles, self._bite) if self._bite_cycles else None

    def _bark(self) -> None:
        self.soc.emit(WatchdogBarked(self.soc.now, self.name))
        self.raise_interrupt()

    def _bite(self) -> None:
        self._reset_warm(ResetCause.WATCHDOG)
