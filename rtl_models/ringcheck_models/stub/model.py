"""Registers that hold values and do nothing else, at any width of access."""

from dataclasses import dataclass
from functools import cached_property

from ringcheck_models.block import Block, BusError, Placement, ResetKind, Soc

MASKS = ("read_only", "write_only", "write_one_to_clear", "write_one_to_set", "read_to_clear")


@dataclass(frozen=True)
class StubRegister:
    """A bit that is in none of the masks keeps what is written to it."""

    name: str
    offset: int
    size_bytes: int = 4
    value: int = 0
    read_only: int = 0
    write_only: int = 0
    write_one_to_clear: int = 0
    write_one_to_set: int = 0
    read_to_clear: int = 0


@dataclass(frozen=True)
class StubSettings:
    registers: tuple[StubRegister, ...] = ()
    others: str = "zero"
    """What the bytes outside every register do: "fault", "zero" or "store"."""

    @cached_property
    def by_byte(self) -> dict[int, StubRegister]:
        return {r.offset + byte: r for r in self.registers for byte in range(r.size_bytes)}


class Stub(Block):
    settings_type = StubSettings

    def __init__(self, soc: Soc, placement: Placement, settings: StubSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._changed: dict[int, int] = {}  # By each register's offset.

    def register_name(self, offset: int) -> str | None:
        register = self._settings.by_byte.get(offset)
        return register.name if register else None

    def is_steady(self, offset: int) -> bool:
        return True

    def reset(self, kind: ResetKind) -> None:
        self._changed.clear()

    def read(self, offset: int) -> int:
        return self.read_narrow(offset, 4)

    def write(self, offset: int, value: int) -> None:
        self.write_narrow(offset, 4, value)

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        result = 0
        for register, lanes in self._touched(offset, size_bytes):
            old = self._changed.get(register.offset, register.value)
            result |= _moved(old & lanes & ~register.write_only, register.offset - offset)
            if register.read_to_clear:
                self._changed[register.offset] = old & ~(lanes & register.read_to_clear)
        return result

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        for register, lanes in self._touched(offset, size_bytes):
            old = self._changed.get(register.offset, register.value)
            lanes &= ~register.read_only
            ones = _moved(value, offset - register.offset) & lanes
            plain = lanes & ~register.write_one_to_clear & ~register.write_one_to_set
            new = old & ~plain | ones
            self._changed[register.offset] = new & ~(ones & register.write_one_to_clear)

    def _touched(self, offset: int, size_bytes: int) -> list[tuple[StubRegister, int]]:
        """The registers under an access, each with the mask of its bits that the access covers."""
        settings, touched = self._settings, []
        at, end = offset, offset + size_bytes
        while at < end:
            register = settings.by_byte.get(at)
            if register is None and settings.others == "store":
                register = StubRegister("", at, 1)
            stop = min(end, register.offset + register.size_bytes) if register else at + 1
            if register is not None:
                touched.append((register, (1 << 8 * (stop - at)) - 1 << 8 * (at - register.offset)))
            at = stop
        if not touched and settings.others == "fault":
            raise BusError
        return touched


def _moved(value: int, up_bytes: int) -> int:
    return value << 8 * up_bytes if up_bytes >= 0 else value >> -8 * up_bytes
