"""Points pages of the code window at slots of instruction TCM."""

from ringcheck_models.block import Block, BusError, Placement, ResetKind, Soc
from ringcheck_models.events import SlotMapped, SlotUnmapped
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.settings import find_memory
from ringcheck_protocol.constants import PAGE_BYTES
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import RemapUnitRegisters as Registers

_SLOTS = {Registers.SLOT + 4 * slot: slot for slot in range(Registers.SLOT_COUNT)}


@frozen
class RemapUnitSettings:
    memory: str = "itcm"
    window_base: int = 0x0010_0000
    window_bytes: int = 256 * 1024

    def __post_init__(self) -> None:
        if self.window_base % PAGE_BYTES or self.window_bytes % PAGE_BYTES:
            raise ValueError("window_base and window_bytes must be multiples of the 4K page")


class RemapUnit(Block):
    register_names = names_by_offset(Registers)
    settings_type = RemapUnitSettings

    def __init__(self, soc: Soc, placement: Placement, settings: RemapUnitSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._values = [0] * Registers.SLOT_COUNT
        self._pages: list[int | None] = [None] * Registers.SLOT_COUNT  # What each slot shows.
        self._corrupted: set[int] = set()

    def connect(self) -> None:
        self.memory = find_memory(self.soc, "memory", self._settings.memory)
        first = self._settings.window_base
        try:  # The chip refuses a page that is in no window: better now than in a run.
            for page in range(first, first + self._settings.window_bytes, PAGE_BYTES):
                self.soc.map_window_page(page, None)
        except ValueError as error:
            raise ValueError(f"window_base and window_bytes must fit a window: {error}") from None

    def read(self, offset: int) -> int:
        if offset not in _SLOTS:
            raise BusError
        return self._values[_SLOTS[offset]]

    def write(self, offset: int, value: int) -> None:
        if offset not in _SLOTS:
            raise BusError
        slot = _SLOTS[offset]
        old_page = self._pages[slot]
        self._values[slot] = value & (Registers.SLOT_PAGE | Registers.SLOT_VALID)
        new_page = self._pages[slot] = self._shown_page(slot)
        if slot in self._corrupted:
            self._corrupted.remove(slot)
            if old_page is not None:
                self._route(old_page)
        if old_page == new_page:
            return
        if old_page is not None:
            self._route(old_page)
            self.soc.emit(SlotUnmapped(self.soc.now, self.name, slot, old_page))
        if new_page is not None:
            self._route(new_page)
            self.soc.emit(SlotMapped(self.soc.now, self.name, slot, new_page))

    def reset(self, kind: ResetKind) -> None:
        pages, self._pages = self._pages, [None] * Registers.SLOT_COUNT
        self._values = [0] * Registers.SLOT_COUNT
        self._corrupted.clear()
        for page in pages:
            if page is not None:
                self.soc.map_window_page(page, None)

    def is_in_mapped_slot(self, address: int) -> bool:
        slot = (address - self.memory.base) // PAGE_BYTES
        return 0 <= slot < len(self._pages) and self._pages[slot] is not None

    def corrupt(self, address: int) -> None:
        """The slot at this address shows nothing until its register is next written."""
        slot = (address - self.memory.base) // PAGE_BYTES
        if (page := self._pages[slot]) is not None:
            self._corrupted.add(slot)
            self._route(page)

    def _shown_page(self, slot: int) -> int | None:
        """A slot past the memory's end, or a page outside the window, shows nothing."""
        value = self._values[slot]
        page = value & Registers.SLOT_PAGE
        if (
            value & Registers.SLOT_VALID
            and slot * PAGE_BYTES < self.memory.size_bytes
            and 0 <= page - self._settings.window_base < self._settings.window_bytes
        ):
            return page
        return None

    def _route(self, page: int) -> None:
        """Point the page at the lowest slot that shows it."""
        target = None
        if page in self._pages and (slot := self._pages.index(page)) not in self._corrupted:
            target = self.memory.base + slot * PAGE_BYTES
        self.soc.map_window_page(page, target)
