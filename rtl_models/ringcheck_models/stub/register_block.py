"""A block whose registers come from a file, and of which only some do anything."""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

from ringcheck_models.block import Placement, Soc
from ringcheck_models.plain_register import PlainRegister, WritesSeen
from ringcheck_models.stub.model import Stub, StubRegister, StubSettings
from ringcheck_protocol.frozen import frozen

_HANDLERS = ("on_write_", "on_read_")


@frozen
class MappedSettings(StubSettings):
    """Each string in a subclass's own fields names a register, or an array of them."""

    sharing_fields: ClassVar[tuple[str, ...]] = ()
    """Those whose register may have another meaning too. They are left out of `roles`."""

    def __post_init__(self) -> None:
        _ = self.roles  # It refuses a name that is no register's.

    @cached_property
    def _by_stem(self) -> dict[str, list[StubRegister]]:
        found: dict[str, list[StubRegister]] = {}
        for register in self.registers:
            for name in {register.name.lower(), stem(register)}:
                found.setdefault(name, []).append(register)
        by_last: dict[str, list[str]] = {}
        for name in found:
            by_last.setdefault(name.rpartition(".")[2], []).append(name)
        # A group's name can be left out where that is not ambiguous.
        return {last: found[names[0]] for last, names in by_last.items() if not names[1:]} | found

    @cached_property
    def roles(self) -> dict[str, str]:
        """For each register that a subclass's field names, that field."""
        roles: dict[str, str] = {}
        for field in dataclasses.fields(self)[len(dataclasses.fields(StubSettings)) :]:
            value = getattr(self, field.name)
            if value == "":
                raise ValueError(f"{field.name}: is missing")
            for name in value if isinstance(value, tuple) else [value]:
                for register in self.find(name) if isinstance(name, str) else ():
                    if field.name in self.sharing_fields:
                        continue
                    if roles.setdefault(register.name, field.name) != field.name:
                        raise ValueError(f"{field.name}: {name} is already {roles[register.name]}")
        return roles

    def find(self, name: str) -> list[StubRegister]:
        """The register of this name, or the array's. Letter case does not count."""
        if name.lower() not in self._by_stem:
            nearest = difflib.get_close_matches(name.lower(), self._by_stem, 1, 0)
            hint = f'; hint: did you mean "{nearest[0].upper()}"?' if nearest else ""
            raise ValueError(f'no register is "{name}"{hint}')
        return self._by_stem[name.lower()]


def stem(register: StubRegister) -> str:
    return re.sub(r"\[\d+\]$", "", register.name).lower()


class RegisterBlock(Stub):
    """Define `on_write_NAME(value)` or `on_read_NAME()`. For an array, each also gets the index.

    The first is called after the write has landed, and the second before the read. `self["NAME"]`
    is the hardware's side of a register, which no mask limits.
    """

    settings_type: ClassVar[type] = MappedSettings

    def __init__(self, soc: Soc, placement: Placement, settings: MappedSettings) -> None:
        super().__init__(soc, placement, settings)
        self._map = settings
        self._handlers: dict[tuple[str, str], tuple[str, tuple[int, ...]]] = {}
        for method in dir(type(self)):
            for prefix in (each for each in _HANDLERS if method.startswith(each)):
                for index, register in enumerate(settings.find(method.removeprefix(prefix))):
                    self._handlers[prefix, register.name] = (
                        method,
                        (index,) * register.name.endswith("]"),
                    )

    def __getitem__(self, name: str) -> int:
        register = self._map.find(name)[0]
        return self._value((register.primary or register.name, 0))

    def __setitem__(self, name: str, value: int) -> None:
        for register in self._map.find(name):
            mask = (1 << 8 * register.size_bytes) - 1
            self._store((register.primary or register.name, 0), value & mask)

    def is_steady(self, offset: int) -> bool:
        return not self._handlers

    def plain_register(self, offset: int) -> PlainRegister | None:
        plain = super().plain_register(offset)
        if plain is None or ("on_read_", self._map.plain_words[offset].name) in self._handlers:
            return None
        return dataclasses.replace(plain, writes_seen=WritesSeen.ALL)

    def read(self, offset: int) -> int:
        register = self._map.plain_words.get(offset)
        if register is None or self._handlers:
            return self.read_narrow(offset, 4)
        return self._value((register.name, 0))

    def write(self, offset: int, value: int) -> None:
        register = self._map.plain_words.get(offset)
        if register is None or register.has_write_effects:
            self.write_narrow(offset, 4, value)
        else:
            self._store((register.name, 0), value)
            self.written(register, value)

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        for register in self._under(offset, size_bytes, False) if self._handlers else ():
            self._handle("on_read_", register)
        return super().read_narrow(offset, size_bytes)

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        super().write_narrow(offset, size_bytes, value)
        for register in self._under(offset, size_bytes, True):
            own = value << 8 * (offset - register.offset + size_bytes) >> 8 * size_bytes
            self.written(register, own & (1 << 8 * register.size_bytes) - 1)

    def written(self, register: StubRegister, value: int) -> None:
        """Called after each write."""
        self._handle("on_write_", register, value)

    def _under(self, offset: int, size_bytes: int, is_write: bool) -> Iterable[StubRegister]:
        found = (self._map.register_at(at, is_write) for at in range(offset, offset + size_bytes))
        return {each.name: each for each in found if each}.values()

    def _handle(self, prefix: str, register: StubRegister, *arguments: int) -> None:
        if handler := self._handlers.get((prefix, register.name)):
            getattr(self, handler[0])(*arguments, *handler[1])
