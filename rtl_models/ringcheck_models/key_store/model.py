"""Slots that the host's keys enter, and that only the data mover reads."""

from ringcheck_models.block import Block, BusError, Placement, ResetKind, Soc
from ringcheck_models.events import KeyCommitted, KeyErased
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.settings import check_range
from ringcheck_protocol.constants import KEY_BYTES, MAX_KEY_SLOTS
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import KeyStoreRegisters as Registers


@frozen
class KeyStoreSettings:
    slots: int = 4

    def __post_init__(self) -> None:
        check_range("slots", self.slots, 1, MAX_KEY_SLOTS)


class KeyStore(Block):
    register_names = names_by_offset(Registers)
    settings_type = KeyStoreSettings
    secret_offsets = range(Registers.KEY, Registers.KEY + KEY_BYTES, 4)

    def __init__(self, soc: Soc, placement: Placement, settings: KeyStoreSettings) -> None:
        super().__init__(soc, placement, settings)
        self.slots = settings.slots
        self._next_key = bytes(KEY_BYTES)
        self._keys: dict[int, bytes] = {}

    def key_in(self, slot: int) -> bytes | None:
        return self._keys.get(slot)

    def read(self, offset: int) -> int:
        if offset == Registers.LOADED:
            return sum(1 << slot for slot in self._keys)
        if offset in (Registers.COMMIT, Registers.ERASE) or offset in self.secret_offsets:
            return 0
        raise BusError

    def write(self, offset: int, value: int) -> None:
        if offset in self.secret_offsets:
            key, start = self._next_key, offset - Registers.KEY
            self._next_key = key[:start] + value.to_bytes(4, "little") + key[start + 4 :]
        elif offset == Registers.COMMIT and value < self.slots:
            self._keys[value], self._next_key = self._next_key, bytes(KEY_BYTES)
            self.soc.emit(KeyCommitted(self.soc.now, self.name, value))
        elif offset == Registers.ERASE:
            for slot in sorted(slot for slot in self._keys if value >> slot & 1):
                del self._keys[slot]
                self.soc.emit(KeyErased(self.soc.now, self.name, slot))
        elif offset != Registers.LOADED:
            raise BusError

    def reset(self, kind: ResetKind) -> None:
        self._next_key = bytes(KEY_BYTES)
        if kind is ResetKind.COLD:
            self._keys = {}


def find_key_store(soc: Soc) -> KeyStore | None:
    """By its type, since a chip need have none."""
    stores = [block for block in soc.blocks.values() if isinstance(block, KeyStore)]
    if len(stores) > 1:
        raise ValueError("the chip may have only one key store")
    return stores[0] if stores else None
