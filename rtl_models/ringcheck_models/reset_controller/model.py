"""Engine, warm and cold resets, and the watchdog."""

from dataclasses import dataclass
from typing import Any

from ringcheck_models.block import Block, BusError, Placement, ResetKind, Soc
from ringcheck_models.engine import Engine, find_engines
from ringcheck_models.events import ChipReset, ControllerReleased, WatchdogBarked
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.settings import find_memory
from ringcheck_protocol.control import ResetCause
from ringcheck_protocol.registers import ResetControllerRegisters as Registers


@dataclass(frozen=True)
class ResetControllerSettings:
    keeps: tuple[str, ...] = ("ddr",)
    """The memories that a cold reset leaves alone."""
    dma: str = "dma"
    """This and the next two name entries of the platform file, or are empty for none."""
    core: str = "core"
    code_dma: str = "code_dma"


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
        soc, settings = self.soc, self._settings
        kept = [find_memory(soc, "keeps", name).name for name in settings.keeps]
        self._cleared = tuple(memory for name, memory in soc.memories.items() if name not in kept)
        self._engine_bits = (
            *self._assign_bits("dma", settings.dma, Registers.ENGINE_RESET_DMA),
            *self._assign_bits("core", settings.core, Registers.ENGINE_RESET_CORE),
            *self._assign_bits("code_dma", settings.code_dma, Registers.ENGINE_RESET_CODE_DMA),
        )

    def _assign_bits(self, key: str, entry: str, field: int) -> list[tuple[int, Engine[Any]]]:
        """Each engine's bit of ENGINE_RESET."""
        engines = find_engines(self.soc, key, entry, field.bit_count()) if entry else []
        lowest_bit = field & -field
        return [(lowest_bit << engine.placement.index, engine) for engine in engines]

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
            for bit, engine in self._engine_bits:
                if value & bit:
                    engine.reset_engine()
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

    def inject(self, fault: str, cycles: int) -> None:
        self._request(Registers.REQUEST_COLD if fault == "cold_reset" else Registers.REQUEST_WARM)

    def _request(self, bits: int) -> None:
        if bits & Registers.REQUEST_COLD:
            self._reset_cold()
        elif bits & Registers.REQUEST_WARM:
            self._reset_warm(ResetCause.WARM_REQUEST)
        elif bits & Registers.REQUEST_RELEASE and self._held:
            self._held = False
            self.soc.emit(ControllerReleased(self.soc.now, self.name))
            self.soc.restart_cpu()

    def _reset_warm(self, cause: ResetCause) -> None:
        if self._held:
            return  # The boot after a release must still see that its cause is COLD.
        self.soc.emit(ChipReset(self.soc.now, self.name, ResetKind.WARM, cause))
        self._cause = cause
        for block in self.soc.blocks.values():
            block.reset(ResetKind.WARM)
        self.soc.restart_cpu()

    def _reset_cold(self) -> None:
        self.soc.emit(ChipReset(self.soc.now, self.name, ResetKind.COLD, ResetCause.COLD))
        self._cause = ResetCause.COLD
        self._held = True
        self.soc.hold_cpu()
        # Engines go first: the bytes that they have earned need the IOMMU and their sources.
        blocks = self.soc.blocks.values()
        for block in blocks:
            if isinstance(block, Engine):
                block.reset(ResetKind.COLD)
        for memory in self._cleared:
            memory.clear()
        for block in blocks:
            if not isinstance(block, Engine):
                block.reset(ResetKind.COLD)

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
