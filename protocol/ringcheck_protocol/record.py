"""Fixed-size memory formats, declared once in construct's terms.

A subclass of `Record` is a frozen dataclass whose fields are construct fields. Its `layout` is the
construct definition; `pack` and `unpack` are derived from that and about ten times as fast.
"""

from __future__ import annotations

import dataclasses
import struct
from enum import Enum
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar, Self, dataclass_transform

import construct
from construct import Int8sl as I8
from construct import Int8ul as U8
from construct import Int16sl as I16
from construct import Int16ul as U16
from construct import Int32sl as I32
from construct import Int32ul as U32
from construct import Int64sl as I64

from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import OnFirstUse, frozen

__all__ = ["I8", "I16", "I32", "I64", "U8", "U16", "U32", "Field", "Record", "reserved", "wire"]


@frozen
class Field:
    """One field of a record, for generators and mutators."""

    name: str
    offset: int
    element: Any
    """A construct integer, `construct.Bytes`, or a Record class."""
    count: int | None
    """The number of elements if the field is an array."""
    doc: str
    names: type[Enum] | None
    """The enumeration that names the field's values or bits."""
    is_handle: bool

    @cached_property
    def is_reserved(self) -> bool:
        return self.name.startswith("reserved")

    @cached_property
    def is_record(self) -> bool:
        return isinstance(self.element, type)

    @cached_property
    def is_integer(self) -> bool:
        return isinstance(self.element, construct.FormatField)

    @cached_property
    def is_signed(self) -> bool:
        return self.is_integer and self.element.fmtstr[1].islower()

    @property
    def subcon(self) -> Any:
        element = self.element.layout if self.is_record else self.element
        return element if self.count is None else construct.Array(self.count, element)

    @cached_property
    def size_bytes(self) -> int:
        return int(self.subcon.sizeof())

    @cached_property
    def element_bytes(self) -> int:
        return self.size_bytes // (self.count or 1)

    @cached_property
    def values(self) -> range:
        """Every value that one element of an integer field can hold."""
        span = 1 << 8 * self.element_bytes
        return range(-span // 2, span // 2) if self.is_signed else range(span)


def wire(
    element: Any,
    doc: str,
    *,
    default: Any = None,
    count: int | None = None,
    names: type[Enum] | None = None,
    handle: bool = False,
) -> Any:
    """Declare a field. Unless given, its default is all zero bytes."""
    if default is None:
        if isinstance(element, type):
            default = element()
        else:
            default = bytes(element.length) if isinstance(element, construct.Bytes) else 0
        if count is not None:
            default = (default,) * count
    return dataclasses.field(
        default=default, metadata={"wire": (element, count, doc, names, handle)}
    )


def reserved(element: Any, *, count: int | None = None, default: Any = None) -> Any:
    return wire(element, "Zero.", count=count, default=default)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=())
class Record:
    """Little-endian, with every field at its natural alignment and no hidden padding."""

    layout: ClassVar[Any]
    fields: ClassVar[dict[str, Field]]
    handle_fields: ClassVar[tuple[str, ...]]
    spec_name: ClassVar[str]
    """In the specification, C and Verilog."""
    size_bytes: ClassVar[int]
    _codec: ClassVar[struct.Struct]
    _values: ClassVar[Any]
    _is_flat: ClassVar[bool]
    _decode: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        cls.spec_name = vars(cls).get("spec_name", cls.__name__)
        cls.__doc__ = cls.__doc__ or cls.__name__
        frozen(cls, kw_only=True)
        cls.fields = {}
        offset = 0
        for declared in dataclasses.fields(cls):  # type: ignore[arg-type]
            field = Field(declared.name, offset, *declared.metadata["wire"])
            assert not field.is_integer or offset % field.element_bytes == 0, field.name
            cls.fields[field.name] = field
            offset += field.size_bytes
        fields = cls.fields.values()
        cls.handle_fields = tuple(field.name for field in fields if field.is_handle)
        cls.size_bytes = offset
        cls._codec = struct.Struct("<" + "".join(_struct_code(field) for field in fields))
        cls._values = attrgetter(*cls.fields) if len(fields) > 1 else None
        cls._is_flat = len(fields) > 1 and all(
            field.count is None and not field.is_record for field in fields
        )
        OnFirstUse(cls, "layout", _layout)
        OnFirstUse(cls, "_decode", _decoder)

    def pack(self) -> bytes:
        try:
            if self._is_flat:
                return self._codec.pack(*self._values(self))
            return self._codec.pack(*self._leaves())
        except struct.error:
            raise InputError(f"{type(self).__name__}: {self._describe_misfit()}") from None

    @classmethod
    def unpack(cls, data: bytes | bytearray | memoryview, offset: int = 0) -> Self:
        """Decode any bytes at all. Fields hold plain integers, whatever enumeration names them."""
        return cls._decode(data, offset)  # type: ignore[no-any-return]

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.__dict__ | changes)

    @classmethod
    def offset_of(cls, name: str) -> int:
        return cls.fields[name].offset

    def _elements(self, field: Field) -> tuple[Any, ...]:
        value = getattr(self, field.name)
        return (value,) if field.count is None else tuple(value)

    def _leaves(self) -> list[Any]:
        leaves: list[Any] = []
        for field in self.fields.values():
            items = self._elements(field)
            leaves += [item.pack() for item in items] if field.is_record else items
        return leaves

    def _describe_misfit(self) -> str:
        for field in self.fields.values():
            items = self._elements(field)
            if len(items) != (field.count or 1):
                return f"{field.name} has {len(items)} elements, not {field.count}"
            for item in items if field.is_integer else ():
                if not hasattr(item, "__index__") or int(item) not in field.values:
                    low, high = field.values[0], field.values[-1]
                    return f"{field.name} is {item!r}, not an integer from {low} to {high}"
        return "a field of bytes holds something else"


def _layout(kind: type[Record]) -> Any:
    return construct.Struct(*(field.name / field.subcon for field in kind.fields.values()))


def _decoder(kind: Any) -> Any:
    """Written out field by field, and with no call of the initialiser."""
    scope: dict[str, Any] = {"_kind": kind, "_new": object.__new__, "_set": object.__setattr__}
    scope["_unpack"] = vars(kind)["_codec"].unpack_from
    decoded, leaf = [], 0
    for name, field in kind.fields.items():
        scope[f"_type_{name}"] = field.element
        items = [f"leaves[{leaf + n}]" for n in range(field.count or 1)]
        leaf += len(items)
        if field.is_record:
            items = [f"_type_{name}.unpack({item})" for item in items]
        value = items[0] if field.count is None else f"({', '.join(items)},)"
        decoded.append(f"{name!r}: {value}")
    source = f"""
def decode(data, offset):
    leaves, record = _unpack(data, offset), _new(_kind)
    _set(record, "__dict__", {{{", ".join(decoded)}}})
    return record
"""
    exec(source, scope)
    return scope["decode"]


def _struct_code(field: Field) -> str:
    code = field.element.fmtstr[1] if field.is_integer else f"{field.element_bytes}s"
    return str(code * (field.count or 1))
