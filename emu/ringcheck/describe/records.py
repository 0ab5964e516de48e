"""A C struct or union as a flat list of fields, which may overlap."""

from __future__ import annotations

import contextlib
import functools
import operator
import struct
from collections.abc import Iterable, Iterator, Mapping
from random import Random
from typing import Any, NamedTuple

import construct as c

from ringcheck.describe.shapes import (
    MAX_MESSAGE_BYTES,
    Blob,
    Encoded,
    FieldScope,
    NumberShape,
    Real,
    Shape,
)
from ringcheck.machine.state import Shared
from ringcheck.scenario import StepError
from ringcheck.tomlfile import quote, suggestion

_FLOAT_CODES = {16: "<e", 32: "<f", 64: "<d"}
_FREE_LENGTHS = range(17)


class BitField(NamedTuple):
    low: int
    """In bits from the record's start, as is `width`. A flexible array has a width of 0."""
    width: int
    kind: str
    """One of "unsigned", "signed", "float" and "bytes"."""
    names: Mapping[str, int] = {}

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1 << self.low

    @property
    def limits(self) -> range:
        least = -(1 << self.width - 1) if self.kind == "signed" else 0
        return range(least, least + (1 << self.width))


class CRecord(c.Construct, Shared):  # type: ignore[misc]
    """It is little-endian. A member of a member is `outer_inner`, and an element is `array_0`."""

    def __init__(self, type_name: str, size_bytes: int, fields: Mapping[str, BitField]) -> None:
        super().__init__()
        self.type_name, self.size_bytes, self.fields = type_name, size_bytes, fields
        self.valid: dict[str, Any] = {}
        """The fields that the fuzzer draws, each with its values or lengths, or `...` for any."""

    @functools.cached_property
    def decoding(self) -> tuple[list[tuple[str, int, int]], list[tuple[str, BitField]]]:
        """The shift and mask of each field, and the fields that need more than those."""
        fields = self.fields.items()
        return (
            [(name, each.low, (1 << each.width) - 1) for name, each in fields],
            [(name, each) for name, each in fields if each.kind != "unsigned"],
        )

    def where(self, **valid: Any) -> CRecord:
        """A copy whose fields each have a constant, a range, a list, or `...` for any value."""
        copy = CRecord(self.type_name, self.size_bytes, self.fields)
        copy.decoding = self.decoding
        copy.restrict(self.valid | valid)
        return copy

    def restrict(self, valid: Mapping[str, Any]) -> None:
        for given, values in valid.items():
            name = self.field_name(given)
            field = self.fields[name]
            if values is not ...:
                if isinstance(values, int):
                    values = [values]
                if not isinstance(values, range | list | tuple | set):
                    raise ValueError(f"{name}: must be a number, a range, a list or ...")
                values = values if isinstance(values, range) and values.step > 0 else sorted(values)
                limits = field.limits if field.width else range(MAX_MESSAGE_BYTES)
                if field.width and field.kind in ("float", "bytes"):
                    raise ValueError(f"{name}: is no integer, so it can only be given as ...")
                if not values or values[0] not in limits or values[-1] not in limits:
                    raise ValueError(f"{name}: allows no value, or one that does not fit the field")
            self.valid[name] = values

    def field_name(self, name: object) -> str:
        """Raises ValueError unless the record has it."""
        if not isinstance(name, str) or name.lower() not in self.fields:
            hint = suggestion(str(name), self.fields)
            raise ValueError(f"{self.type_name} has no field {quote(str(name))}; {hint}")
        return name.lower()

    def integer_name(self, name: object) -> str:
        """Raises ValueError unless the record has it, and it is an integer."""
        known = self.field_name(name)
        if self.fields[known].kind not in ("signed", "unsigned"):
            raise ValueError(f"{self.type_name}: {known}: must be an integer, to be used here")
        return known

    def encode(self, values: Mapping[str, Any]) -> bytes:
        """Where fields overlap, the later one wins."""
        whole, rest = 0, b""
        for name, value in values.items():
            low, width, kind, _ = self.fields[name]
            if not width:
                rest = bytes(low // 8) + value
                continue
            if kind == "float":
                value = struct.pack(_FLOAT_CODES[width], value)
            bits = value if isinstance(value, int) else int.from_bytes(value, "little")
            mask = (1 << width) - 1
            whole = whole & ~(mask << low) | (bits & mask) << low
        whole |= int.from_bytes(rest, "little")
        return whole.to_bytes(max(self.size_bytes, len(rest)), "little")

    def invalid_fields(self, values: Mapping[str, Any]) -> Iterator[str]:
        for name, valid in self.valid.items():
            value = len(values[name]) if isinstance(values[name], bytes) else values[name]
            if valid is not ... and value not in valid:
                yield name

    def mask(self, names: Iterable[str]) -> int:
        """The bits of these fields."""
        return functools.reduce(operator.or_, (self.fields[name].mask for name in names), 0)

    def decode(self, data: bytes) -> dict[str, Any]:
        whole, (masks, others) = int.from_bytes(data, "little"), self.decoding
        values: dict[str, Any] = {name: whole >> low & mask for name, low, mask in masks}
        for name, (low, width, kind, _) in others:
            value = values[name]
            if kind == "signed":
                value -= value >> width - 1 << width
            elif kind == "bytes":
                value = data[low // 8 : (low + width) // 8 if width else None]
            else:
                (value,) = struct.unpack(_FLOAT_CODES[width], value.to_bytes(width // 8, "little"))
            values[name] = value
        return values

    def _parse(self, stream: Any, context: Any, path: str) -> Any:
        data = c.stream_read(stream, self.size_bytes, path)
        is_flexible = not all(field.width for field in self.fields.values())
        return c.Container(self.decode(data + (stream.read() if is_flexible else b"")))

    def _build(self, values: Any, stream: Any, context: Any, path: str) -> Any:
        named = {self.field_name(name): each for name, each in values.items() if name != "_io"}
        stream.write(self.encode(named))
        return values

    def _sizeof(self, context: Any, path: str) -> int:
        return self.size_bytes


class _Unbuilt:
    """A record packs its numbers itself."""

    def build(self, number: int) -> bytes:
        return b""


class RecordShape(Shape, Shared):
    """A field that is not drawn is zero, until it is corrupted."""

    def __init__(self, record: CRecord, reserved: frozenset[str] = frozenset()) -> None:
        """The host fills in the `reserved` fields, so they and all that overlaps them are left."""
        self._record = record
        self._parts = {name: self._part(name) for name in record.fields}
        self._defaults = self._values(dict.fromkeys(record.valid), "")
        taken = record.mask(reserved)
        free = [name for name, field in record.fields.items() if not field.mask & taken]
        self._drawn = [name for name, each in record.valid.items() if each is ... or each[1:]]
        if not record.valid and not reserved:
            for name in free:
                self._drawn += [name] * (not record.fields[name].mask & record.mask(self._drawn))
        taken = record.mask((*record.valid, *self._drawn))
        spare = [name for name in free if not record.fields[name].mask & taken]
        self._corrupted = [*self._drawn * 3, *record.valid, *spare]

    def values(self, fields: Any, key: str = "fields") -> dict[str, Any]:
        """From what a scenario holds to what `CRecord.encode` takes."""
        return self._defaults | self._values({} if fields is None else fields, key)

    def encode(self, value: Any, context: Any, key: str) -> Encoded:
        values = self.values(value, key)
        return Encoded(self._record.encode(values), FieldScope(values))

    def draw(self, random: Random, context: Any) -> Any:
        value = {}
        for name in self._drawn:
            if self._record.fields[name].width:
                value[name] = self._parts[name].draw(random, None)
            else:
                lengths = self._record.valid.get(name, ...)
                lengths = _FREE_LENGTHS if lengths is ... else lengths
                length = random.choice((lengths[0], lengths[-1], *random.choices(lengths, k=3)))
                value[name] = random.randbytes(length).hex()
        return value

    def corrupt(self, value: Any, random: Random, context: Any) -> Any:
        value = dict(value or {})
        with contextlib.suppress(IndexError):  # It has no field to change.
            name = random.choice(self._corrupted)
            value[name] = self._parts[name].corrupt(value.get(name), random, None)
        return value

    def _values(self, fields: Any, key: str) -> dict[str, Any]:
        if not isinstance(fields, Mapping):
            raise StepError(key, "must be a table")
        values = {}
        for name, value in fields.items():
            if name not in self._parts:
                raise StepError(key, f"has no field {quote(name)}", suggestion(name, self._parts))
            part = self._parts[name]
            if isinstance(part, NumberShape):
                values[name] = part.number(value, f"{key}.{name}")
            else:
                values[name] = part.encode(value, None, f"{key}.{name}").parsed
        return values

    def _part(self, name: str) -> Shape:
        field, valid = self._record.fields[name], self._record.valid.get(name, ...)
        if field.kind == "bytes":
            least = None if valid is ... else bytes(valid[0])
            return Blob(field.width // 8) if field.width else Blob(None, least)
        if field.kind == "float":
            return Real(c.FormatField(*_FLOAT_CODES[field.width]))
        if valid is ...:
            valid = sorted(set(field.names.values())) or field.limits
        default = 0 if 0 in valid or name not in self._record.valid else valid[0]
        return NumberShape(_Unbuilt(), field.limits, valid, field.names, default=default)
