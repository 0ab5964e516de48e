"""Registers and memories that hold values, with no hardware behind them."""

from bisect import bisect_right
from functools import cached_property
from operator import attrgetter
from typing import ClassVar

from ringcheck_models.block import Block, BusError, Placement, ResetKind, Soc
from ringcheck_models.plain_register import WORD_MASK, PlainRegister, WritesSeen, make_cells
from ringcheck_protocol.frozen import frozen

MASKS = (
    *("read_only", "write_only", "write_once", "read_to_clear", "read_to_set"),
    *("write_one_to_clear", "write_one_to_set", "write_one_to_toggle"),
    *("write_zero_to_clear", "write_zero_to_set", "write_zero_to_toggle"),
)
_MODELLED_MASKS = frozenset(MASKS) - {"read_only", "write_one_to_clear"}


@frozen
class StubRegister:
    """A bit that is in none of the masks keeps what is written to it."""

    name: str
    offset: int
    size_bytes: int = 4
    value: int = 0
    read_only: int = 0
    write_only: int = 0
    write_once: int = 0
    read_to_clear: int = 0
    read_to_set: int = 0
    write_one_to_clear: int = 0
    write_one_to_set: int = 0
    write_one_to_toggle: int = 0
    write_zero_to_clear: int = 0
    write_zero_to_set: int = 0
    write_zero_to_toggle: int = 0
    reads_as_one: int = 0
    survives_reset: int = 0
    min_access_bytes: int = 1
    entries: int = 1
    """A memory is many alike, one after another."""
    primary: str = ""
    """The register of which this is an alias. Its `value` and `survives_reset` apply."""
    is_write_side: bool = False
    """Whether it takes the writes at an address where another register takes the reads."""
    fields: tuple[tuple[str, int], ...] = ()
    """Each one's name and mask."""

    @cached_property
    def has_write_effects(self) -> bool:
        return any(getattr(self, mask) for mask in MASKS)

    @cached_property
    def is_plain_word(self) -> bool:
        """Whether a read shows all of it, and changes nothing."""
        return (self.size_bytes, self.entries, self.primary) == (4, 1, "") and not (
            self.write_only or self.reads_as_one or self.read_to_clear or self.read_to_set
        )

    @property
    def end(self) -> int:
        return self.offset + self.size_bytes * self.entries


_OTHER_BYTES = StubRegister("", 0, 1, entries=1 << 32)
_offset_of = attrgetter("offset")


@frozen
class StubSettings:
    registers: tuple[StubRegister, ...] = ()
    others: str = "zero"
    """What the bytes outside every register do: "fault", "zero" or "store"."""

    @cached_property
    def by_name(self) -> dict[str, StubRegister]:
        return {register.name: register for register in (*self.registers, _OTHER_BYTES)}

    @cached_property
    def sides(self) -> tuple[list[StubRegister], ...]:
        """The registers that are not a write side, and those that are, each in order."""
        ordered = sorted(self.registers, key=_offset_of)
        return tuple([r for r in ordered if r.is_write_side == side] for side in (False, True))

    @cached_property
    def plain_words(self) -> dict[int, StubRegister]:
        """By offset."""
        registers = () if self.sides[True] else self.registers
        return {each.offset: each for each in registers if each.is_plain_word}

    @cached_property
    def word_indices(self) -> dict[str, int]:
        """The place of each plain word among a stub's cells."""
        return {each.name: index for index, each in enumerate(self.plain_words.values())}

    def register_at(self, offset: int, is_write: bool = False) -> StubRegister | None:
        for side in (self.sides[is_write], self.sides[not is_write]):
            count = bisect_right(side, offset, key=_offset_of)
            if count and offset < side[count - 1].end:
                return side[count - 1]
        return None


_Cell = tuple[str, int]
"""Where a value is kept: the name of a register that is no alias, and an entry's index."""


class Stub(Block):
    settings_type: ClassVar[type] = StubSettings

    def __init__(self, soc: Soc, placement: Placement, settings: StubSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._words = make_cells(each.value for each in settings.plain_words.values())
        self._changed: dict[_Cell, int] = {}
        self._written_once: dict[_Cell, int] = {}

    def register_name(self, offset: int) -> str | None:
        register = self._settings.register_at(offset)
        if register is None or register.entries == 1:
            return register.name if register else None
        return f"{register.name}[{(offset - register.offset) // register.size_bytes}]"

    def is_steady(self, offset: int) -> bool:
        return True

    def reset(self, kind: ResetKind) -> None:
        self._written_once.clear()
        words = zip(self._settings.plain_words.values(), self._words[:], strict=True)
        changed_words = [(each.name, 0) for each, value in words if value != each.value]
        for cell in (*self._changed, *changed_words):
            register = self._settings.by_name[cell[0]]
            kept = register.survives_reset
            self._store(cell, self._value(cell) & kept | register.value & ~kept)

    def plain_register(self, offset: int) -> PlainRegister | None:
        register = self._settings.plain_words.get(offset)
        if register is None:
            return None
        is_simple = not any(getattr(register, mask) for mask in _MODELLED_MASKS)
        return PlainRegister(
            self._words,
            self._settings.word_indices[register.name],
            writes_seen=WritesSeen.NONE if is_simple else WritesSeen.ALL,
            stored_bits=WORD_MASK & ~register.read_only & ~register.write_one_to_clear,
            cleared_bits=register.write_one_to_clear & ~register.read_only,
        )

    def read(self, offset: int) -> int:
        return self.read_narrow(offset, 4)

    def write(self, offset: int, value: int) -> None:
        self.write_narrow(offset, 4, value)

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        result = 0
        for register, cell, start, lanes in self._touched(offset, size_bytes, is_write=False):
            old = self._value(cell)
            shown = old & ~register.write_only | register.reads_as_one
            result |= _moved(shown & lanes, start - offset)
            if register.read_to_clear or register.read_to_set:
                cleared = old & ~(lanes & register.read_to_clear)
                self._store(cell, cleared | lanes & register.read_to_set)
        return result

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        for register, cell, start, lanes in self._touched(offset, size_bytes, is_write=True):
            lanes &= ~register.read_only
            if register.write_once:
                spent = self._written_once.get(cell, 0)
                self._written_once[cell] = spent | lanes & register.write_once
                lanes &= ~(spent & register.write_once)
            ones = _moved(value, offset - start) & lanes
            self._store(cell, _written(register, self._value(cell), ones, lanes & ~ones))

    def _value(self, cell: _Cell) -> int:
        index = self._settings.word_indices.get(cell[0])
        if index is not None:
            return int(self._words[index])
        return self._changed.get(cell, self._settings.by_name[cell[0]].value)

    def _store(self, cell: _Cell, value: int) -> None:
        index = self._settings.word_indices.get(cell[0])
        if index is None:
            self._changed[cell] = value
        else:
            self._words[index] = value

    def _touched(
        self, offset: int, size_bytes: int, is_write: bool
    ) -> list[tuple[StubRegister, _Cell, int, int]]:
        """Each entry under an access: its register, cell and offset, and the bits covered."""
        settings, touched = self._settings, []
        other = _OTHER_BYTES if settings.others == "store" else None
        at, end = offset, offset + size_bytes
        while at < end:
            count = 1
            if register := settings.register_at(at, is_write) or other:
                if size_bytes < register.min_access_bytes:
                    raise BusError
                entry, byte = divmod(at - register.offset, register.size_bytes)
                if not settings.sides[True]:  # Or another register may take the next byte.
                    count = min(end - at, register.size_bytes - byte)
                cell = register.primary or register.name, entry
                touched.append((register, cell, at - byte, (1 << 8 * count) - 1 << 8 * byte))
            at += count
        if not touched and settings.others == "fault":
            raise BusError
        return touched


def _written(register: StubRegister, old: int, ones: int, zeros: int) -> int:
    effects = (
        (register.write_one_to_set, register.write_zero_to_set),
        (register.write_one_to_toggle, register.write_zero_to_toggle),
        (register.write_one_to_clear, register.write_zero_to_clear),
    )
    plain = ones | zeros
    for on_one, on_zero in effects:
        plain &= ~(on_one | on_zero)
    sets, toggles, clears = (ones & on_one | zeros & on_zero for on_one, on_zero in effects)
    return ((old & ~plain | ones & plain | sets) ^ toggles) & ~clears


def _moved(value: int, up_bytes: int) -> int:
    return value << 8 * up_bytes if up_bytes >= 0 else value >> -8 * up_bytes
