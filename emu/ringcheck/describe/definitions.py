"""Reads construct definitions, and gives the shapes that they describe."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import construct as c

from ringcheck.describe.commands import Command
from ringcheck.describe.records import CRecord, RecordShape
from ringcheck.describe.shapes import (
    Blob,
    ChoiceShape,
    Derived,
    Encoded,
    Group,
    Items,
    NumberShape,
    Real,
    Shape,
    Wrapped,
    evaluate,
)
from ringcheck_protocol.errors import InputError

_MOST_TRIED = 1 << 16
_FIELD_NAME = re.compile(r"[A-Za-z0-9_]+")


def shape_of(definition: Any, place: str) -> Shape:
    """`place` is what an error calls it."""
    for kinds, read in _READERS:
        if isinstance(definition, kinds):
            return read(definition, place)
    raise InputError(
        f"{place}: Ringcheck cannot generate a {type(definition).__name__}",
        "hint: Bytes or GreedyBytes can stand for it",
    )


def _inner(definition: Any, place: str) -> Shape:
    return shape_of(definition.subcon, place)


def _whole_number(field: Any, bits: int, is_signed: bool) -> NumberShape:
    low = -(1 << bits - 1) if is_signed else 0
    limits = range(low, low + (1 << bits))
    return NumberShape(field, limits, limits, {})


def _formatted(field: Any, place: str) -> Shape:
    code = field.fmtstr[-1]
    return Real(field) if code in "efd" else _whole_number(field, 8 * field.length, code.islower())


def _integer(field: Any, place: str) -> Shape:
    if not isinstance(field.length, int) or field.length < 1:
        raise InputError(f"{place}: an integer needs a fixed width")
    bits = field.length * (8 if isinstance(field, c.BytesInteger) else 1)
    return _whole_number(field, bits, field.signed)


def _restricted(
    definition: Any, place: str, allowed: Callable[[NumberShape], Sequence[int]], **more: Any
) -> Shape:
    number = _inner(definition, place)
    if not isinstance(number, NumberShape):
        raise InputError(f"{place}: a {type(definition).__name__} must be of an integer")
    valid = allowed(number)
    if not valid or valid[0] not in number.limits or valid[-1] not in number.limits:
        raise InputError(f"{place}: allows no value, or one that does not fit the field")
    default = 0 if 0 in valid or more.get("is_flags") else valid[0]
    return replace(number, valid=valid, default=default, **more)


def _enum(definition: Any, place: str) -> Shape:
    is_flags = isinstance(definition, c.FlagsEnum)
    given = definition.flags if is_flags else definition.encmapping
    names = {str(name): int(number) for name, number in given.items()}
    valid = sorted(set(names.values()))
    return _restricted(definition, place, lambda _: valid, names=names, is_flags=is_flags)


def _validator(definition: Any, place: str) -> Shape:
    def allowed(number: NumberShape) -> Sequence[int]:
        listed = _one_of(definition)
        if isinstance(listed, range):
            return listed if listed.step > 0 else listed[::-1]
        if listed is not None:
            numbers = (number.names.get(each, each) for each in listed)
            return sorted({int(each) for each in numbers if isinstance(each, int)})
        if number.limits.stop - number.limits.start > _MOST_TRIED or number.names:
            return number.valid  # Drawing goes on until the whole message parses.
        try:
            return [each for each in number.valid if definition._validate(each, None, "")]
        except Exception:  # It looks at other fields.
            return number.valid

    inner = _inner(definition, place)
    is_plain = isinstance(inner, NumberShape) and not inner.is_flags
    return _restricted(definition, place, allowed) if is_plain else inner


def _one_of(validator: Any) -> Any:
    """The values of a `OneOf`, which construct keeps only in a closure."""
    if not inspect.isfunction(validator._validate):
        return None
    test = inspect.getclosurevars(validator._validate).nonlocals.get("validator")
    is_one_of = getattr(test, "__qualname__", "").startswith("OneOf.")
    return inspect.getclosurevars(test).nonlocals["valids"] if test and is_one_of else None


def _constant(definition: Any, place: str) -> Shape:
    if isinstance(definition.value, int):
        return _restricted(definition, place, lambda _: [definition.value])
    data = definition.build(None)
    return Blob(len(data), data)


def _with_default(definition: Any, place: str) -> Shape:
    inner = _inner(definition, place)
    if isinstance(inner, NumberShape) and isinstance(definition.value, int):
        return replace(inner, default=definition.value)
    return inner


def _struct(definition: Any, place: str) -> Shape:
    members: list[tuple[str | None, Shape]] = []
    for member in definition.subcons:
        name = member.name
        taken = [other.lower() for other, _ in members if other]
        if name and (not _FIELD_NAME.fullmatch(name) or name.lower() in taken):
            raise InputError(
                f"{place}: the field {name!r} needs a name of its own, in letters, digits and _"
            )
        members.append((name, shape_of(member, f"{place}.{name}" if name else place)))
    return Group(tuple(members))


def _prefixed_array(definition: Any, place: str) -> Shape:
    if [member.name for member in definition.subcons] != ["count", "items"]:
        raise InputError(f"{place}: Ringcheck cannot generate a FocusedSeq", "hint: use a Struct")
    return _Counted(_struct(definition, place))


class _Counted(Shape):
    """A PrefixedArray: a list, or else a table with `items` and a `count` that differs."""

    def __init__(self, group: Shape) -> None:
        self._group = group

    def encode(self, value: Any, context: Any, key: str) -> Any:
        data, parsed = self._group.encode(self._table(value), context, key)
        return Encoded(data, parsed["items"])

    def draw(self, random: Any, context: Any) -> Any:
        return self._group.draw(random, context).get("items")

    def corrupt(self, value: Any, random: Any, context: Any) -> Any:
        table = self._group.corrupt(self._table(value), random, context)
        return table if "count" in table else table.get("items")

    def _table(self, value: Any) -> Any:
        return {"items": value} if isinstance(value, list) else value


def _switch(definition: Any, place: str) -> Shape:
    cases = {key: shape_of(case, f"{place}[{key}]") for key, case in definition.cases.items()}
    return ChoiceShape(definition.keyfunc, cases, shape_of(definition.default, place))


def _condition(definition: Any, place: str) -> Shape:
    return ChoiceShape(
        lambda context: bool(evaluate(definition.condfunc, context, "")),
        {True: shape_of(definition.thensubcon, place)},
        shape_of(definition.elsesubcon, place),
    )


def _padded(definition: Any, place: str) -> Shape:
    pattern = getattr(definition, "pattern", b"\0")

    def pad(data: bytes, context: Any) -> bytes:
        if isinstance(definition, c.Aligned):
            return data + pattern * (-len(data) % int(evaluate(definition.modulus, context, "")))
        length = evaluate(definition.length, context, "")
        return data.ljust(length, pattern)[:length]

    return Wrapped(_inner(definition, place), pad)


def _prefixed(definition: Any, place: str) -> Shape:
    field = definition.lengthfield
    own_bytes = field.sizeof() if definition.includelength else 0
    return Wrapped(
        _inner(definition, place), lambda data, _: field.build(len(data) + own_bytes) + data
    )


def _transformed(definition: Any, place: str) -> Shape:
    convert = getattr(definition, "encodefunc", None) or definition.encoder
    return Wrapped(_inner(definition, place), lambda data, _: convert(data))


_READERS: tuple[tuple[Any, Callable[[Any, str], Shape]], ...] = (
    ((c.Renamed, c.Hex, c.HexDump), _inner),
    (c.Struct, _struct),
    (Command, lambda each, _: each.shape),
    (CRecord, lambda each, _: RecordShape(each)),
    (c.FormatField, _formatted),
    ((c.BytesInteger, c.BitsInteger), _integer),
    (type(c.Flag), lambda *_: NumberShape(c.Byte, range(2), range(2), {})),
    ((c.Enum, c.FlagsEnum), _enum),
    (c.Validator, _validator),
    (c.Const, _constant),
    (c.Default, _with_default),
    (c.Rebuild, lambda each, place: Derived(_inner(each, place), each.func)),
    (c.Bytes, lambda each, _: Blob(each.length)),
    (type(c.GreedyBytes), lambda *_: Blob(None)),
    (c.Array, lambda each, place: Items(_inner(each, place), each.count)),
    (c.GreedyRange, lambda each, place: Items(_inner(each, place), None)),
    (c.FocusedSeq, _prefixed_array),
    (c.Switch, _switch),
    (c.IfThenElse, _condition),
    ((c.Padded, c.FixedSized, c.Aligned), _padded),
    (c.Prefixed, _prefixed),
    ((c.Transformed, c.Restreamed), _transformed),
    ((type(c.Pass), type(c.Terminated), c.Check), lambda *_: Blob(0, b"")),
)
