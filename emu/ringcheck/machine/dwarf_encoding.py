"""How DWARF 2 to 5 encodes numbers, attributes and abbreviations. Damage raises any exception.

pyelftools keeps an object for every attribute and line that it passes, which in a large image takes
tens of seconds and most of a gigabyte. So it only finds the sections, and they are decoded here.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from ringcheck.machine.debug_records import printable
from ringcheck_protocol.frozen import frozen

# The forms of attributes, from DWARF 5's table 7.6. Those above 0x1F00 are GNU's.
FORM_ADDRESS, FORM_STRING, FORM_STRP, FORM_REF_ADDR = 0x01, 0x08, 0x0E, 0x10
FORM_LINE_STRP, FORM_RNGLISTX = 0x1F, 0x23
INDEXED_ADDRESS_FORMS = frozenset({0x1B, 0x29, 0x2A, 0x2B, 0x2C})
INDEXED_STRING_FORMS = frozenset({0x1A, 0x25, 0x26, 0x27, 0x28})
_FORM_SDATA, _FORM_INDIRECT, _FORM_IMPLICIT_CONST = 0x0D, 0x16, 0x21
_LEB128_FORMS = frozenset({0x0F, 0x15, 0x1A, 0x1B, 0x22, 0x23, 0x1F01, 0x1F02})
_OFFSET_FORMS = (FORM_STRP, 0x17, 0x1D, FORM_LINE_STRP, 0x1F20, 0x1F21)
_FORMS_BY_BYTES = {
    0: (0x19,),
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),
    2: (0x05, 0x12, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, 0x13, 0x1C, 0x28, 0x2C),
    8: (0x07, 0x14, 0x20, 0x24),
    16: (0x1E,),
}
_BLOCK_LENGTH_BYTES = {0x0A: 1, 0x03: 2, 0x04: 4, 0x09: 0, 0x18: 0}  # 0 is for a LEB128.
_MAX_LEB128_BITS = 140
_ZDEBUG_HEADER_BYTES = 12
_STRING = re.compile(rb"[^\0]*+\0")

Value = tuple[int, Any]
"""A form, and the number or the bytes that were written in it."""


@frozen
class Sections:
    """The contents of each `.debug_` section of these names. One that is absent is empty."""

    info: memoryview
    abbrev: memoryview
    line: memoryview
    str: memoryview
    line_str: memoryview
    str_offsets: memoryview
    addr: memoryview
    ranges: memoryview
    rnglists: memoryview


def section_contents(elf: Any, data: bytes, name: str) -> memoryview:
    """Of a section of the file `data`. Only one that is compressed is copied."""
    if (section := elf.get_section_by_name(f".z{name[1:]}")) is not None:  # GNU's older form.
        return memoryview(zlib.decompress(section.data()[_ZDEBUG_HEADER_BYTES:]))
    if (section := elf.get_section_by_name(name)) is None:
        return memoryview(b"")
    if section.compressed:
        return memoryview(section.data())
    return memoryview(data)[section["sh_offset"] :][: section["sh_size"]]


class Encoding(NamedTuple):
    version: int
    offset_bytes: int
    address_bytes: int


@cache
def form_sizes(encoding: Encoding) -> Mapping[int, int]:
    """In bytes, for each form that has only one."""
    version, offset_bytes, address_bytes = encoding
    return {
        **{form: size for size, forms in _FORMS_BY_BYTES.items() for form in forms},
        **dict.fromkeys(_OFFSET_FORMS, offset_bytes),
        FORM_ADDRESS: address_bytes,
        FORM_REF_ADDR: offset_bytes if version > 2 else address_bytes,
    }


class Cursor:
    __slots__ = ("at", "data")

    def __init__(self, data: memoryview, at: int) -> None:
        self.data, self.at = data, at

    def number(self, size_bytes: int) -> int:
        start = self.at
        self.at = end = start + size_bytes
        if end > len(self.data):
            raise EOFError
        return int.from_bytes(self.data[start:end], "little")

    def unsigned(self) -> int:
        """A LEB128."""
        byte = self.data[self.at]
        self.at += 1
        value, shift = byte & 0x7F, 7
        while byte > 0x7F:
            if shift > _MAX_LEB128_BITS:
                raise OverflowError
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            shift += 7
        return value

    def signed(self) -> int:
        start, value = self.at, self.unsigned()
        return value - (1 << 7 * (self.at - start)) if self.data[self.at - 1] & 0x40 else value

    def string(self) -> bytes:
        if (match := _STRING.match(self.data, self.at)) is None:
            raise EOFError
        self.at = match.end()
        return match[0][:-1]

    def extent(self) -> tuple[int, int]:
        """From the length that opens a unit or a table: its end, and the size of its offsets."""
        length, offset_bytes = self.number(4), 4
        if length == 0xFFFF_FFFF:
            length, offset_bytes = self.number(8), 8
        return self.at + length, offset_bytes

    def value(self, form: int, sizes: Mapping[int, int]) -> Value:
        if form in sizes:
            return form, self.number(sizes[form])
        if form in _LEB128_FORMS:
            return form, self.unsigned()
        if form == FORM_STRING:
            return form, self.string()
        if form == _FORM_SDATA:
            return form, self.signed()
        if form == _FORM_INDIRECT:
            return self.value(self.unsigned(), sizes)
        length_bytes = _BLOCK_LENGTH_BYTES[form]
        length = self.number(length_bytes) if length_bytes else self.unsigned()
        self.at += length
        return form, self.data[self.at - length : self.at]


def text_of(value: Value, sections: Sections) -> str:
    form, content = value
    if form != FORM_STRING:
        table = {FORM_STRP: sections.str, FORM_LINE_STRP: sections.line_str}[form]
        content = Cursor(table, content).string()
    return printable(content)


class Abbreviation(NamedTuple):
    """The layout of one kind of entry."""

    tag: int
    fields: Sequence[tuple[int, int]]
    """The attribute and the form of each value that an entry holds."""
    constants: Mapping[int, Value]
    size_bytes: int | None
    """None if it varies."""

    def read(self, cursor: Cursor, sizes: Mapping[int, int]) -> dict[int, Value]:
        attributes = dict(self.constants)
        for attribute, form in self.fields:
            attributes[attribute] = cursor.value(form, sizes)
        return attributes


def read_abbreviations(cursor: Cursor, encoding: Encoding) -> Iterator[tuple[int, Abbreviation]]:
    """Each with its code."""
    sizes = form_sizes(encoding)
    while code := cursor.unsigned():
        tag, _has_children = cursor.unsigned(), cursor.number(1)
        fields: list[tuple[int, int]] = []
        constants: dict[int, Value] = {}
        while (field := (cursor.unsigned(), cursor.unsigned())) != (0, 0):
            if field[1] == _FORM_IMPLICIT_CONST:
                constants[field[0]] = field[1], cursor.signed()
            else:
                fields.append(field)
        is_fixed = all(form in sizes for _, form in fields)
        size_bytes = sum(sizes[form] for _, form in fields) if is_fixed else None
        yield code, Abbreviation(tag, fields, constants, size_bytes)
