"""How a step's fields stand in a file. Reading and writing both follow from one declaration."""

from __future__ import annotations

import dataclasses
from dataclasses import MISSING
from enum import Enum, Flag
from typing import Any, Protocol, TypeVar

from ringcheck.scenario.data import DataFolder
from ringcheck.tomlfile import MAX_WORD, Table, quote, suggestion
from ringcheck_protocol.frozen import frozen

MAX_CYCLES = 1 << 32

_T = TypeVar("_T")


class KeyKind(Protocol):
    def read(self, table: Table, name: str, folder: DataFolder) -> Any: ...

    def write(self, value: Any, folder: DataFolder) -> Any: ...


def key(kind: KeyKind, default: Any = MISSING) -> Any:
    """Declare a field. One with no default is required."""
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata={"kind": kind})
    return dataclasses.field(default=default, metadata={"kind": kind})


def read_keys(shape: type[_T], table: Table, folder: DataFolder) -> _T:
    """The caller finishes the table."""
    fields = dataclasses.fields(shape)  # type: ignore[arg-type]
    # All are asked for first, so that only an unknown key is offered as a misspelling.
    present = {field.name for field in fields if field.name in table}
    return shape(
        **{
            field.name: field.metadata["kind"].read(table, field.name, folder)
            for field in fields
            if field.name in present or _default(field) is MISSING
        }
    )


def write_keys(item: Any, folder: DataFolder) -> dict[str, Any]:
    """Every field that differs from its default."""
    keys: dict[str, Any] = {}
    for field in dataclasses.fields(item):
        value, kind = getattr(item, field.name), field.metadata["kind"]
        if value != _default(field):
            written = kind.write(value, folder)
            keys |= written if isinstance(kind, Inline) else {field.name: written}
    return keys


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


class _Plain:
    def write(self, value: Any, folder: DataFolder) -> Any:
        return value


@frozen
class Integer(_Plain):
    minimum: int = 0
    maximum: int = MAX_WORD

    def read(self, table: Table, name: str, folder: DataFolder) -> int:
        return table.integer(name, minimum=self.minimum, maximum=self.maximum)


class Size(Integer):
    def read(self, table: Table, name: str, folder: DataFolder) -> int:
        return table.size(name, minimum=self.minimum, maximum=self.maximum)


class Boolean(_Plain):
    def read(self, table: Table, name: str, folder: DataFolder) -> bool:
        return table.boolean(name)


class Text(_Plain):
    def read(self, table: Table, name: str, folder: DataFolder) -> str:
        return table.string(name)


class Name(_Plain):
    """Letter case and surrounding spaces do not count."""

    def read(self, table: Table, name: str, folder: DataFolder) -> str:
        return table.string(name).strip().lower()


class NameOrNumber(_Plain):
    def read(self, table: Table, name: str, folder: DataFolder) -> str | int:
        is_name = isinstance(table.value(name), str)
        return Name().read(table, name, folder) if is_name else table.integer(name)


@frozen
class Choice(_Plain):
    choices: tuple[str, ...]

    def read(self, table: Table, name: str, folder: DataFolder) -> str:
        return table.choice(name, self.choices)


@frozen
class Member:
    """One member of an enumeration, by name."""

    names: type[Enum]

    def read(self, table: Table, name: str, folder: DataFolder) -> Enum:
        return self.names[table.choice(name, self.names.__members__)]

    def write(self, value: Enum, folder: DataFolder) -> str:
        return value.name


@frozen
class Flags:
    """An array of the names of bits."""

    names: type[Flag]

    def read(self, table: Table, name: str, folder: DataFolder) -> Flag:
        bits = {label.lower(): bit for label, bit in self.names.__members__.items()}
        value = self.names(0)
        for label in table.strings(name):
            if label.strip().lower() not in bits:
                raise table.error(name, f"unknown value {quote(label)}", suggestion(label, bits))
            value |= bits[label.strip().lower()]
        return value

    def write(self, value: Flag, folder: DataFolder) -> list[str]:
        return [label for label, bit in self.names.__members__.items() if bit & value]


class FieldValues(_Plain):
    """A table of a message's fields, which its layout checks later."""

    def read(self, table: Table, name: str, folder: DataFolder) -> Any:
        table.table(name)
        return table.value(name)


class Data:
    def read(self, table: Table, name: str, folder: DataFolder) -> bytes:
        return folder.read(table, name)

    def write(self, value: bytes, folder: DataFolder) -> object:
        return folder.write(value)


@frozen
class Nested:
    """A table that holds another dataclass."""

    shape: type

    def read(self, table: Table, name: str, folder: DataFolder) -> Any:
        return self._read_whole(table.table(name), folder)

    def write(self, value: Any, folder: DataFolder) -> Any:
        return write_keys(value, folder)

    def _read_whole(self, table: Table, folder: DataFolder) -> Any:
        item: Any = read_keys(self.shape, table, folder)
        table.finish()
        return item


class Inline(Nested):
    """Another dataclass, whose keys stand among those of its holder."""

    def read(self, table: Table, name: str, folder: DataFolder) -> Any:
        if name in table:
            raise table.error(name, "unknown key")
        return read_keys(self.shape, table, folder)


class Array(Nested):
    def read(self, table: Table, name: str, folder: DataFolder) -> Any:
        table.value(name)
        return tuple(self._read_whole(item, folder) for item in table.tables(name))

    def write(self, value: Any, folder: DataFolder) -> Any:
        return [write_keys(item, folder) for item in value]
