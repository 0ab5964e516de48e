"""Translates the data mover's DDR addresses, by context."""

from ringcheck_models.block import Block, BusError, Memory, Placement, ResetKind, Soc
from ringcheck_models.events import IommuUpdated
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.settings import find_memory
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import IommuRegisters as Registers

_WRITABLE = (Registers.DEVICE_ADDRESS, Registers.PHYSICAL_ADDRESS, Registers.LENGTH_BYTES)
_OFFSETS = (*_WRITABLE, Registers.UPDATE, Registers.FAULTS)


@frozen
class IommuSettings:
    memory: str = "ddr"


class Iommu(Block):
    register_names = names_by_offset(Registers)
    settings_type = IommuSettings

    def __init__(self, soc: Soc, placement: Placement, settings: IommuSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self.cache: Memory | None = None
        """What stands between the channels and `memory`."""
        self._values = dict.fromkeys(_OFFSETS, 0)
        # By context, then by device address, oldest first. Each is the update that made it.
        self._mappings: dict[int, dict[int, IommuUpdated]] = {}

    def connect(self) -> None:
        self.memory = find_memory(self.soc, "memory", self._settings.memory)

    def translate(
        self, context_id: int, address: int, length_bytes: int, writing: bool
    ) -> int | None:
        """The bus address of a span in `memory`, or None, which counts as a refused job."""
        end = address + length_bytes
        if context_id in self._mappings and end <= 1 << 32:
            for start, mapping in reversed(self._mappings[context_id].items()):
                if (
                    start <= address
                    and end <= start + mapping.length_bytes
                    and (mapping.writable if writing else mapping.readable)
                ):
                    physical_address = mapping.physical_address + address - start
                    if self.memory.holds(physical_address, length_bytes):
                        return physical_address
        self._values[Registers.FAULTS] = (self._values[Registers.FAULTS] + 1) & 0xFFFF_FFFF
        return None

    def read(self, offset: int) -> int:
        if offset not in self._values:
            raise BusError
        return self._values[offset]

    def write(self, offset: int, value: int) -> None:
        if offset in _WRITABLE:
            self._values[offset] = value
        elif offset == Registers.UPDATE:
            self._update(value)
        elif offset != Registers.FAULTS:
            raise BusError

    def reset(self, kind: ResetKind) -> None:
        if kind is ResetKind.COLD:
            self._values = dict.fromkeys(_OFFSETS, 0)
            self._mappings = {}

    def _update(self, value: int) -> None:
        update = IommuUpdated(
            self.soc.now,
            self.name,
            context_id=value & Registers.UPDATE_CONTEXT_ID,
            device_address=self._values[Registers.DEVICE_ADDRESS],
            physical_address=self._values[Registers.PHYSICAL_ADDRESS],
            length_bytes=self._values[Registers.LENGTH_BYTES],
            readable=bool(value & Registers.UPDATE_READ),
            writable=bool(value & Registers.UPDATE_WRITE),
        )
        mappings = self._mappings.setdefault(update.context_id, {})
        mappings.pop(update.device_address, None)
        if update.readable or update.writable:
            mappings[update.device_address] = update
        self.soc.emit(update)
