"""The fields of any protocol record as a scenario writes them: numbers, and names for numbers."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, IntEnum
from functools import cache
from typing import Any, TypeVar

from ringcheck.scenario import Scope, Step, StepError
from ringcheck.scenario.data import DataFolder
from ringcheck.targets.npu.session import RingSession
from ringcheck.tomlfile import Table, quote, suggestion
from ringcheck_protocol.constants import FIRST_BINDING_HANDLE, MAX_BINDINGS, TENSOR_HANDLE
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.record import Field, Record

Element = int | str
Value = Element | tuple[Element, ...]
Fields = Mapping[str, Value]

FIRST = "@first"
"""After a name, it gives the handle that the object was made with, which a reset makes stale."""
BARE = "@bare"
"""After a name, it gives the object's handle with an epoch of zero."""
SPECIAL_HANDLES = {
    "tensor": TENSOR_HANDLE,
    **{f"binding{index}": FIRST_BINDING_HANDLE + index for index in range(MAX_BINDINGS)},
}

_RANGES: dict[type[Record], dict[str, range]] = {}
_R = TypeVar("_R", bound=Record)


@frozen
class HandleMaker(Step):
    """A step whose name can stand for a handle."""

    action = "context, buffer, queue, token or request"

    def define(self, name: str, scope: Scope) -> None:
        if name in SPECIAL_HANDLES:
            raise StepError("name", f"{quote(name)} already stands for a special handle")
        scope.define(name, self)


@frozen
class CommandMaker(Step):
    """A step whose name can stand for a sequence number."""

    action = "submit"


class FieldTable:
    """The kind of a key that holds `Fields`."""

    def read(self, table: Table, name: str, folder: DataFolder) -> Fields:
        inner = table.table(name)
        return {field: self._value(inner, field) for field in inner}

    def write(self, value: Fields, folder: DataFolder) -> Any:
        return dict(value)

    def _value(self, table: Table, field: str) -> Value:
        value = table.value(field)
        items: list[Any] = value if isinstance(value, list) else [value]
        if any(type(item) not in (int, str) for item in items):
            raise table.error(field, "must be a whole number, a name, or an array of those")
        elements = tuple(item.strip().lower() if isinstance(item, str) else item for item in items)
        return elements if isinstance(value, list) else elements[0]


@frozen
class Code:
    """The kind of a key that holds a member of an enumeration by name, or any number."""

    names: type[IntEnum]
    maximum: int

    def read(self, table: Table, name: str, folder: DataFolder) -> int:
        if isinstance(table.value(name), str):
            return self.names[table.choice(name, self.names.__members__)]
        return table.integer(name, maximum=self.maximum)

    def write(self, value: int, folder: DataFolder) -> int | str:
        return _labels_of(self.names).get(value, value)


def name_of(names: type[IntEnum], value: int) -> str:
    return _labels_of(names).get(value) or f"{names.__name__} {value:#04x}"


def integer_ranges(shape: type[Record]) -> dict[str, range]:
    """The fields that a scenario can set, and what an element of each can hold."""
    if shape not in _RANGES:
        fields = shape.fields.values()
        _RANGES[shape] = {field.name: field.values for field in fields if field.is_integer}
    return _RANGES[shape]


def check_fields(shape: type[Record] | None, fields: Fields, scope: Scope, key: str) -> None:
    """`shape` is None for an unknown opcode or request code."""
    if not fields:
        return
    if shape is None:
        raise StepError(key, "an unknown code has no fields", "hint: give bytes in `trailing`")
    ranges = integer_ranges(shape)
    for name, value in fields.items():
        if name not in ranges:
            cause = f"{shape.__name__} has no field {quote(name)}"
            raise StepError(key, cause, suggestion(name, ranges))
        field = shape.fields[name]
        if type(value) is int and field.count is None and value in ranges[name]:
            continue
        place = f"{key}.{name}"
        if field.count is None and isinstance(value, tuple):
            raise StepError(place, "takes one value, not an array")
        if field.count is not None and not (isinstance(value, tuple) and len(value) <= field.count):
            raise StepError(place, f"takes an array of up to {field.count} values")
        for element in value if isinstance(value, tuple) else (value,):
            if isinstance(element, str):
                _check_name(field, element, scope, place)
            elif not ranges[name].start <= element < ranges[name].stop:
                low, high = ranges[name][0], ranges[name][-1]
                shown = f"{element:,}" if element.bit_length() <= 128 else "so large a number"
                raise StepError(place, f"must be {low:,} to {high:,}, not {shown}")


def build(shape: type[_R], fields: Fields, session: RingSession, **defaults: Any) -> _R:
    """The record that checked fields stand for now."""
    for name, value in fields.items():
        if isinstance(value, int):
            defaults[name] = value
        elif isinstance(value, str):
            defaults[name] = _number(shape.fields[name], value, session)
        else:
            field = shape.fields[name]
            numbers = tuple(_number(field, element, session) for element in value)
            defaults[name] = numbers + (0,) * ((field.count or 0) - len(numbers))
    return shape(**defaults)


def _check_name(field: Field, text: str, scope: Scope, place: str) -> None:
    if field.is_handle:
        if text not in SPECIAL_HANDLES:
            name = text.removesuffix(FIRST if text.endswith(FIRST) else BARE)
            scope.find(place, name, HandleMaker, may_be_freed=True)
    elif field.names is not None:
        members = _members_of(field.names)
        for label in text.split("|"):
            if label.strip().lower() not in members:
                raise StepError(place, f"unknown value {quote(label)}", suggestion(label, members))
    elif field.name == "sequence":
        scope.find(place, text, CommandMaker)
    else:
        raise StepError(place, f"must be a whole number, not {quote(text)}")


def _number(field: Field, element: Element, session: RingSession) -> int:
    if isinstance(element, int):
        return element
    if field.is_handle:
        if element.endswith(FIRST):
            return session.first_handles[element.removesuffix(FIRST)]
        if element.endswith(BARE):
            return session.handle(element.removesuffix(BARE)) & 0xFFFF
        return SPECIAL_HANDLES.get(element) or session.handle(element)
    if field.names is not None:
        bits = 0
        for label in element.split("|"):
            bits |= _members_of(field.names)[label.strip().lower()]
        return bits
    return session.commands[element].submission.sequence


@cache
def _members_of(names: type[Enum]) -> dict[str, int]:
    return {label.lower(): member.value for label, member in names.__members__.items()}


@cache
def _labels_of(names: type[IntEnum]) -> dict[int, str]:
    return {member.value: member.name for member in names}
