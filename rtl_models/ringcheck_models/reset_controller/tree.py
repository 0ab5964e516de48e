"""What each reset does to the rest of the chip, whether the model or its twin decides on it."""

from typing import Any

from ringcheck_models.base_engine import BaseEngine
from ringcheck_models.block import ResetKind, Soc
from ringcheck_models.engine import find_engines
from ringcheck_models.events import ChipReset, ControllerReleased
from ringcheck_models.media_unit import find_units
from ringcheck_models.settings import find_memory
from ringcheck_protocol.control import ResetCause
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import ResetControllerRegisters as Registers


@frozen
class ResetControllerSettings:
    keeps: tuple[str, ...] = ("ddr",)
    """The memories that a cold reset leaves alone."""
    dma: str = "dma"
    """This and the next two name entries of the platform file, or are empty for none."""
    core: str = "core"
    code_dma: str = "code_dma"


class ResetTree:
    def __init__(self, soc: Soc, source: str, settings: ResetControllerSettings) -> None:
        self._soc = soc
        self._source = source
        kept = [find_memory(soc, "keeps", name).name for name in settings.keeps]
        self._cleared = tuple(memory for name, memory in soc.memories.items() if name not in kept)
        self._engine_bits = (
            *self._assign_bits("dma", settings.dma, Registers.ENGINE_RESET_DMA),
            *self._assign_bits("core", settings.core, Registers.ENGINE_RESET_CORE),
            *self._assign_bits("code_dma", settings.code_dma, Registers.ENGINE_RESET_CODE_DMA),
            *((unit.reset_bit, unit) for unit in find_units(soc)),
        )

    def _assign_bits(self, key: str, entry: str, field: int) -> list[tuple[int, BaseEngine[Any]]]:
        """Each engine's bit of ENGINE_RESET."""
        engines = find_engines(self._soc, key, entry, field.bit_count()) if entry else []
        lowest_bit = field & -field
        return [(lowest_bit << engine.placement.index, engine) for engine in engines]

    def reset_engines(self, bits: int) -> None:
        for bit, engine in self._engine_bits:
            if bits & bit:
                engine.reset_engine()

    def release(self) -> None:
        self._soc.emit(ControllerReleased(self._soc.now, self._source))
        self._soc.restart_cpu()

    def reset_warm(self, cause: ResetCause) -> None:
        soc = self._soc
        soc.emit(ChipReset(soc.now, self._source, ResetKind.WARM, cause))
        for block in soc.blocks.values():
            block.reset(ResetKind.WARM)
        soc.restart_cpu()

    def reset_cold(self) -> None:
        soc = self._soc
        soc.emit(ChipReset(soc.now, self._source, ResetKind.COLD, ResetCause.COLD))
        soc.hold_cpu()
        # Engines go first: the bytes that they have earned need the IOMMU and their sources.
        blocks = soc.blocks.values()
        for block in blocks:
            if isinstance(block, BaseEngine):
                block.reset(ResetKind.COLD)
        for memory in self._cleared:
            memory.clear()
        for block in blocks:
            if not isinstance(block, BaseEngine):
                block.reset(ResetKind.COLD)
