"""Read-only registers whose values come from the platform's memories and blocks."""

from ringcheck_models.block import Block, BusError, Placement, Soc
from ringcheck_models.data_mover.model import DataMover
from ringcheck_models.engine import find_engines
from ringcheck_models.key_store.model import find_key_store
from ringcheck_models.media_unit import find_units
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.settings import find_memory
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import ChipInfoRegisters as Registers
from ringcheck_protocol.registers import ResetControllerRegisters as Reset


@frozen
class ChipInfoSettings:
    itcm: str = "itcm"
    dtcm: str = "dtcm"
    tensor: str = "tensor"
    ddr: str = "ddr"
    dma: str = "dma"
    core: str = "core"


class ChipInfo(Block):
    register_names = names_by_offset(Registers)
    settings_type = ChipInfoSettings

    def __init__(self, soc: Soc, placement: Placement, settings: ChipInfoSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings

    def connect(self) -> None:
        soc, settings = self.soc, self._settings
        tensor = find_memory(soc, "tensor", settings.tensor)
        ddr = find_memory(soc, "ddr", settings.ddr)
        units = [unit.reset_bit for unit in find_units(soc)]
        channels, key_store = find_engines(soc, "dma", settings.dma), find_key_store(soc)
        decodes = all(isinstance(each, DataMover) and each.settings.decodes for each in channels)
        self._values = {
            Registers.ITCM_BYTES: find_memory(soc, "itcm", settings.itcm).size_bytes,
            Registers.DTCM_BYTES: find_memory(soc, "dtcm", settings.dtcm).size_bytes,
            Registers.TENSOR_BASE: tensor.base,
            Registers.TENSOR_BYTES: tensor.size_bytes,
            Registers.DDR_BASE: ddr.base,
            Registers.DDR_BYTES: ddr.size_bytes,
            Registers.DMA_CHANNELS: len(channels),
            Registers.COMPUTE_CORES: len(find_engines(soc, "core", settings.core)),
            Registers.VISION_UNITS: units.count(Reset.ENGINE_RESET_VISION),
            Registers.AUDIO_UNITS: units.count(Reset.ENGINE_RESET_AUDIO),
            Registers.DECODES: int(decodes),
            Registers.KEY_SLOTS: key_store.slots if key_store else 0,
        }

    def read(self, offset: int) -> int:
        if offset not in self._values:
            raise BusError
        return self._values[offset]

    def write(self, offset: int, value: int) -> None:
        if offset not in self._values:
            raise BusError
