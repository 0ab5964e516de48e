"""The parts of a message: how each is encoded, drawn at random, and corrupted.

A value is what a scenario file holds: numbers, names, hexadecimal, lists and tables. Unlike
construct, a shape encodes a value that its definition forbids.
"""

from __future__ import annotations

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from random import Random
from typing import Any, NamedTuple

from construct import ConstructError, EnumIntegerString, FormatField

from ringcheck.scenario import StepError
from ringcheck.tomlfile import quote, suggestion
from ringcheck_protocol.frozen import frozen

MAX_MESSAGE_BYTES = 1 << 16

_FREE_LENGTHS = (0, 1, 1, 2, 3, 4, 7, 8, 16)
_MODES = {"_parsing": False, "_building": True, "_sizing": False}

Length = int | Callable[[Any], int] | None
"""Fixed, worked out from other fields, or free."""


class Encoded(NamedTuple):
    data: bytes
    parsed: Any
    """As construct would give it to an expression such as `this.count`."""


class FieldScope(dict[str, Any]):
    """The fields so far, as expressions see them. A `Container` takes far longer to make."""

    def __missing__(self, name: str) -> Any:
        if name == "_root":
            return self if self["_"] is None else self["_"]["_root"]
        return _MODES[name]

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def evaluate(expression: Any, context: Any, key: str) -> Any:
    try:
        return expression(context) if callable(expression) else expression
    except Exception as error:
        raise StepError(key, f"its definition raises {type(error).__name__}: {error}") from None


class Shape(ABC):
    @abstractmethod
    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        """None stands for the default. Raises StepError, with `key` as the value's place."""

    @abstractmethod
    def draw(self, random: Random, context: Any) -> Any:
        """A valid value, or None for the default."""

    @abstractmethod
    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        """The value with one part changed: to just outside what is valid, if it has limits."""


@frozen
class NumberShape(Shape):
    field: Any
    """The construct that builds it."""
    limits: range
    valid: Sequence[int]
    """In rising order. With `is_flags`, any sum of these."""
    names: Mapping[str, int]
    is_flags: bool = False
    default: int = 0

    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        is_plain = type(value) is int and value in self.limits
        number = value if is_plain else self.number(value, key)
        parsed: Any = number
        if self.is_flags:
            parsed = FieldScope({name: number & bit == bit for name, bit in self.names.items()})
        elif number in self._labels:
            parsed = EnumIntegerString.new(number, self._labels[number])
        return tuple.__new__(Encoded, (self._build(number), parsed))

    def draw(self, random: Random, context: Any) -> Any:
        if self.is_flags:
            return "|".join(name for name in self.names if random.random() < 0.5) or 0
        valid, count = self.valid, self._valid_count
        # Small distances from either end are far more telling than an even spread.
        distance = random.randrange(min(1 << random.randint(0, count.bit_length()), count))
        number = valid[-1 - distance if random.random() < 0.3 else distance]
        if count > 16 and random.random() < 0.3:
            round_number = random.choice((0, 1, 1, 1, -1)) << random.randrange(count.bit_length())
            round_number += random.randint(-1, 1)
            number = round_number if round_number in valid else number
        return self._labels.get(number, number)

    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        number, limits, valid = self._number(value, ""), self.limits, self.valid
        bit = 1 << random.randrange(_count(limits).bit_length() - 1)
        if self.is_flags:
            bits = (1 << index for index in range(limits[-1].bit_length()))
            unknown = [each for each in bits if not any(each & known for known in valid)]
            return number | random.choice(unknown) if unknown else number ^ bit
        near = (valid[0] - 1, valid[-1] + 1, number - 1, number + 1)
        far = (limits[0], limits[-1], number ^ bit, valid[-1] + bit)
        for group in (near, far) if random.random() < 0.7 else (far, near):
            if outside := [each for each in group if each in limits and each not in valid]:
                return random.choice(outside)
        return random.choice([each for each in (*near, *far) if each in limits])

    def number(self, value: Any, key: str) -> int:
        number = self._number(value, key)
        if number not in self.limits:
            raise StepError(key, f"must be {self.limits[0]:,} to {self.limits[-1]:,}")
        return number

    def _number(self, value: Any, key: str) -> int:
        if value is None:
            return self.default
        if isinstance(value, int):
            return int(value)
        if not isinstance(value, str) or not self.names:
            raise StepError(key, "must be a whole number" + " or a name" * bool(self.names))
        folded, number = self._folded_names, 0
        for name in value.split("|") if self.is_flags else [value]:
            if name.strip().lower() not in folded:
                raise StepError(key, f"unknown value {quote(name)}", suggestion(name, folded))
            number |= folded[name.strip().lower()]
        return number

    @cached_property
    def _build(self) -> Any:
        field = self.field
        return struct.Struct(field.fmtstr).pack if type(field) is FormatField else field.build

    @cached_property
    def _labels(self) -> dict[int, str]:
        """The first name of each number."""
        return {number: name for name, number in reversed(list(self.names.items()))}

    @cached_property
    def _folded_names(self) -> dict[str, int]:
        return {name.lower(): number for name, number in self.names.items()}

    @cached_property
    def _valid_count(self) -> int:
        return _count(self.valid)


@frozen
class Real(Shape):
    field: Any

    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        try:
            return Encoded(self.field.build(value or 0.0), value or 0.0)
        except ConstructError:
            raise StepError(key, "must be a number that fits the field") from None

    def draw(self, random: Random, context: Any) -> Any:
        return random.randint(-255, 255) * 2.0 ** random.randint(-8, 7)

    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        return random.choice((math.inf, -math.inf, math.nan, 0.0))


@frozen
class Blob(Shape):
    length: Length
    constant: bytes | None = None
    """The only valid value, as of a magic number or padding."""

    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        if value is None:
            data = self.constant or bytes(_length(self.length, context, key))
            return Encoded(data, data)
        try:
            data = bytes.fromhex(value)
        except (TypeError, ValueError):
            raise StepError(key, 'must be hexadecimal, as in "00 ff"') from None
        if isinstance(self.length, int):
            if len(data) > self.length:
                raise StepError(key, f"is {len(data):,} bytes, and the field has {self.length:,}")
            data = data.ljust(self.length, b"\0")
        return Encoded(data, data)

    def draw(self, random: Random, context: Any) -> Any:
        if self.constant is not None:
            return None
        return random.randbytes(_drawn_length(self.length, random, context)).hex()

    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        data = bytearray(self.encode(value, context, "").data)
        if not isinstance(self.length, int) and (not data or random.random() < 0.6):
            return (data[:-1] if data and random.random() < 0.5 else data + b"\xff").hex()
        if data:
            data[random.randrange(len(data))] ^= 1 << random.randrange(8)
        return data.hex()


@frozen
class Items(Shape):
    item: Shape
    length: Length

    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        if value is None:
            value = [None] * _length(self.length, context, key)
        if not isinstance(value, list):
            raise StepError(key, "must be an array")
        if isinstance(self.length, int):
            if len(value) > self.length:
                raise StepError(key, f"has {len(value):,} items, and the field {self.length:,}")
            value = value + [None] * (self.length - len(value))
        parts = [self.item.encode(each, context, f"{key}[{n}]") for n, each in enumerate(value, 1)]
        return Encoded(b"".join(part.data for part in parts), [part.parsed for part in parts])

    def draw(self, random: Random, context: Any) -> Any:
        count = _drawn_length(self.length, random, context)
        items = [self.item.draw(random, context) for _ in range(count)]
        return None if None in items else items

    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        items = list(value or ())
        if items and (isinstance(self.length, int) or random.random() < 0.6):
            index = random.randrange(len(items))
            items[index] = self.item.corrupt(items[index], random, context)
        elif items and random.random() < 0.5:
            items.pop()
        else:
            items.append(self.item.draw(random, context))
        return value if None in items else items


@frozen
class Derived(Shape):
    """A count or checksum. It follows from other fields, unless it is given."""

    inner: Shape
    expression: Any

    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        if value is None:
            value = evaluate(self.expression, context, key)
        return self.inner.encode(value.hex() if isinstance(value, bytes) else value, context, key)

    def draw(self, random: Random, context: Any) -> Any:
        return None

    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        right = self.encode(value, context, "").parsed
        if isinstance(right, int) and random.random() < 0.6:
            return right + (1 if right == 0 else random.choice((-1, 1)))
        return self.inner.corrupt(
            right.hex() if isinstance(right, bytes) else right, random, context
        )


@frozen
class ChoiceShape(Shape):
    selector: Any
    cases: Mapping[Any, Shape]
    otherwise: Shape

    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        return self._case(context, key).encode(value, context, key)

    def draw(self, random: Random, context: Any) -> Any:
        return self._case(context, "").draw(random, context)

    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        return self._case(context, "").corrupt(value, random, context)

    def _case(self, context: Any, key: str) -> Shape:
        return self.cases.get(evaluate(self.selector, context, key), self.otherwise)


@frozen
class Wrapped(Shape):
    """Bytes that are then packed from bits, swapped, padded or given a length."""

    inner: Shape
    wrap: Callable[[bytes, Any], bytes]

    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        data, parsed = self.inner.encode(value, context, key)
        return Encoded(evaluate(lambda scope: self.wrap(data, scope), context, key), parsed)

    def draw(self, random: Random, context: Any) -> Any:
        return self.inner.draw(random, context)

    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        return self.inner.corrupt(value, random, context)


class _GroupMember(NamedTuple):
    number: int
    name: str | None
    key: str | None
    shape: Shape
    is_sized: bool
    """Whether a count may follow from it."""


@frozen
class Group(Shape):
    members: tuple[tuple[str | None, Shape], ...]

    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        value = {} if value is None else value
        if not isinstance(value, dict):
            raise StepError(key, "must be a table")
        for name in value:
            if name not in self._keys:
                raise StepError(key, f"has no field {quote(name)}", suggestion(name, self._keys))
        inner, order = FieldScope(_=context), self._members
        parts = [b""] * len(order)
        if self._derived:  # Unless they are given, they follow from the others.
            order = sorted(
                order, key=lambda each: type(each.shape) is Derived and each.key not in value
            )
        for index, name, own_key, shape, is_sized in order:
            for count_name in self._derived if is_sized else ():
                inner.setdefault(count_name or "", 0)  # An array that is left out is then empty.
            place = f"{key}.{own_key}" if name else key
            parts[index], parsed = shape.encode(value.get(own_key), inner, place)
            if name:
                inner[name] = parsed
        return tuple.__new__(Encoded, (b"".join(parts), inner))

    def draw(self, random: Random, context: Any) -> Any:
        inner, value = FieldScope(_=context), {}
        for name, shape in self.members:
            if name and type(shape) is Derived:
                inner[name] = _drawn_count(shape.inner, random, inner)
            elif name:
                value[name.lower()] = drawn = shape.draw(random, inner)
                inner[name] = shape.encode(drawn, inner, "").parsed
        return {name: each for name, each in value.items() if each is not None}

    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        named = [(name, shape) for name, shape in self.members if name]
        if not named:
            return value
        inner, value = self.encode(value, context, "").parsed, dict(value or {})
        index = random.randrange(len(named))
        name, shape = named[index]
        value[name.lower()] = corrupted = shape.corrupt(value.get(name.lower()), random, inner)
        inner[name] = shape.encode(corrupted, inner, "").parsed
        for name, shape in named[index + 1 :]:
            try:
                shape.encode(value.get(name.lower()), inner, "")
            except StepError:  # The corrupted field now selects another case for this one.
                value[name.lower()] = shape.draw(random, inner)
        return {name: each for name, each in value.items() if each is not None}

    @cached_property
    def _members(self) -> list[_GroupMember]:
        return [
            _GroupMember(index, name, name and name.lower(), shape, isinstance(shape, Items | Blob))
            for index, (name, shape) in enumerate(self.members)
        ]

    @cached_property
    def _keys(self) -> list[str]:
        return [name.lower() for name, _ in self.members if name]

    @cached_property
    def _derived(self) -> list[str | None]:
        return [name for name, shape in self.members if isinstance(shape, Derived)]


def _drawn_count(shape: Shape, random: Random, context: Any) -> Any:
    """A stand-in for a derived field, in case it is the length of something later."""
    if (
        isinstance(shape, NumberShape)
        and shape.valid
        and 0 <= shape.valid[0] <= shape.valid[-1] < 256
    ):
        return shape.encode(shape.draw(random, context), context, "").parsed
    return random.choice(_FREE_LENGTHS)


def _count(numbers: Sequence[int]) -> int:
    """`len` refuses a range of 64 bits."""
    return numbers.index(numbers[-1]) + 1 if isinstance(numbers, range) else len(numbers)


def _length(length: Length, context: Any, key: str) -> int:
    count = evaluate(length or 0, context, key)
    if not isinstance(count, int) or not 0 <= count <= MAX_MESSAGE_BYTES:
        raise StepError(key, f"would have a length of {count}; the limit is {MAX_MESSAGE_BYTES:,}")
    return count


def _drawn_length(length: Length, random: Random, context: Any) -> int:
    return random.choice(_FREE_LENGTHS) if length is None else _length(length, context, "")
