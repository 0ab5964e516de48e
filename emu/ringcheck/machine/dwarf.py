"""Lines and functions from DWARF 2 to 5, a unit at a time. Damaged parts read as absent."""

from __future__ import annotations

import bisect
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ringcheck.machine.debug_records import SourceFunction, Symbol
from ringcheck.machine.dwarf_encoding import (
    FORM_ADDRESS,
    FORM_REF_ADDR,
    FORM_RNGLISTX,
    FORM_STRP,
    INDEXED_ADDRESS_FORMS,
    INDEXED_STRING_FORMS,
    Abbreviation,
    Cursor,
    Encoding,
    Sections,
    Value,
    form_sizes,
    read_abbreviations,
    section_contents,
    text_of,
)
from ringcheck.machine.dwarf_frames import FrameDescription, FrameTable
from ringcheck.machine.dwarf_lines import LineSequence, LineTable

_TAG_PARAMETER, _TAG_INLINED, _TAG_SUBPROGRAM, _TAG_VARIABLE = 0x05, 0x1D, 0x2E, 0x34
_NAME, _STMT_LIST, _LOW_PC, _HIGH_PC, _LANGUAGE, _COMP_DIR = 0x03, 0x10, 0x11, 0x12, 0x13, 0x1B
_ABSTRACT_ORIGIN, _DECL_FILE, _DECL_LINE, _DECLARATION = 0x31, 0x3A, 0x3B, 0x3C
_SPECIFICATION, _RANGES, _CALL_FILE, _CALL_LINE = 0x47, 0x55, 0x58, 0x59
_STR_OFFSETS_BASE, _ADDR_BASE, _RNGLISTS_BASE = 0x72, 0x73, 0x74
_LOCATION, _IN_FRAME, _IN_REGISTER = 0x02, 0x91, range(0x50, 0x70)
_BASE_ADDRESSX, _STARTX_ENDX, _STARTX_LENGTH, _OFFSET_PAIR = 1, 2, 3, 4
_BASE_ADDRESS, _START_END, _START_LENGTH = 5, 6, 7
_TYPE_UNITS, _UNITS_WITH_ID = (2, 6), (4, 5)
_ASSEMBLY_LANGUAGE = 0x8001

_MAX_ORIGIN_HOPS = 8
_KEPT_ABBREVIATION_TABLES = 64
_ADDRESS_SPACE = 1 << 32

_Attributes = Mapping[int, Value]


class _Declaration(NamedTuple):
    name: str | None = None
    file: str | None = None
    line: int = 0


class Unit:
    """One compilation unit. Only its header and its first entry are read at once."""

    def __init__(self, dwarf: Dwarf, offset: int) -> None:
        self.offset = offset
        self._dwarf, self._sections = dwarf, dwarf.sections
        cursor = Cursor(dwarf.sections.info, offset)
        self._end, offset_bytes = cursor.extent()
        if (version := cursor.number(2)) >= 5:
            kind, address_bytes = cursor.number(1), cursor.number(1)
            self._abbreviations_offset = cursor.number(offset_bytes)
            cursor.at += 8 + offset_bytes if kind in _TYPE_UNITS else 8 * (kind in _UNITS_WITH_ID)
        else:
            self._abbreviations_offset = cursor.number(offset_bytes)
            address_bytes = cursor.number(1)
        self._encoding = Encoding(version, offset_bytes, address_bytes)
        self._sizes = form_sizes(self._encoding)
        table, wanted = Cursor(dwarf.sections.abbrev, self._abbreviations_offset), cursor.unsigned()
        top = next(a for code, a in read_abbreviations(table, self._encoding) if code == wanted)
        self._top = top.read(cursor, self._sizes)
        self._second_entry = cursor.at
        self._declarations: dict[int, _Declaration] = {}

    def code_ranges(self) -> list[tuple[int, int]]:
        """Where its code may be, which is anywhere if it has lines and does not say."""
        if _STMT_LIST not in self._top:
            return []
        if _HIGH_PC in self._top or _RANGES in self._top:
            with suppress(Exception):
                return [each for each in self._ranges(self._top) if each[1] <= _ADDRESS_SPACE]
        return [(0, _ADDRESS_SPACE)]

    @cached_property
    def sequences(self) -> list[LineSequence]:
        with suppress(Exception):
            return self._line_table.sequences()
        return []

    @cached_property
    def placed_sequences(self) -> list[LineSequence]:
        """The linker leaves discarded code at address 0, or at the end of the address space."""
        return [each for each in self.sequences if 0 < each.start < each.end < _ADDRESS_SPACE]

    @property
    def is_assembly(self) -> bool:
        return bool(self._top.get(_LANGUAGE, (0, 0))[1] == _ASSEMBLY_LANGUAGE)

    def may_start_at_zero(self) -> bool:
        return self.is_assembly or any(function.covers(0) for function in self.functions)

    @cached_property
    def functions(self) -> list[SourceFunction]:
        """Each copy that the linker kept. One that is inlined comes after those that hold it."""
        functions = []
        is_kept, names_at_zero = False, {symbol.name for symbol in self._dwarf.symbols_at_zero}
        with suppress(Exception):
            for tag, attributes in self._entries(_TAG_INLINED, _TAG_SUBPROGRAM):
                is_inlined = tag == _TAG_INLINED
                if is_inlined and not is_kept:
                    continue
                function = None
                with suppress(Exception):
                    function = self._function(attributes, is_inlined)
                if not is_inlined and _DECLARATION not in attributes:
                    is_kept = function is not None and (
                        not function.covers(0) or function.name in names_at_zero
                    )
                if function is not None and is_kept:
                    functions.append(function)
        self._declarations.clear()
        return functions

    @cached_property
    def is_unoptimised(self) -> bool:
        """Such code copies its parameters to the frame, and keeps no variable in a register."""
        has_parameter_in_frame = False
        for tag, attributes in self._entries(_TAG_PARAMETER, _TAG_VARIABLE):
            if _LOCATION in attributes:
                place = attributes[_LOCATION][1]  # A number refers to a list of places.
                if isinstance(place, int) or not place or place[0] in _IN_REGISTER:
                    return False
                has_parameter_in_frame |= tag == _TAG_PARAMETER and place[0] == _IN_FRAME
        return has_parameter_in_frame

    def declaration_at(self, offset: int, hops: int) -> _Declaration:
        if offset not in self._declarations:
            cursor = Cursor(self._sections.info, offset)
            attributes = self._abbreviations()[cursor.unsigned()].read(cursor, self._sizes)
            self._declarations[offset] = self._declaration(attributes, hops)
        return self._declarations[offset]

    @cached_property
    def _line_table(self) -> LineTable:
        root = self._text(self._top[_COMP_DIR]) if _COMP_DIR in self._top else ""
        return LineTable(Cursor(self._sections.line, self._top[_STMT_LIST][1]), root, self._text)

    def _abbreviations(self) -> Mapping[int, Abbreviation]:
        return self._dwarf.abbreviations(self._abbreviations_offset, self._encoding)

    def _entries(self, *tags: int) -> Iterator[tuple[int, _Attributes]]:
        cursor, table = Cursor(self._sections.info, self._second_entry), self._abbreviations()
        while cursor.at < self._end:
            if code := cursor.unsigned():
                layout = table[code]
                if layout.tag in tags:
                    yield layout.tag, layout.read(cursor, self._sizes)
                elif layout.size_bytes is None:
                    layout.read(cursor, self._sizes)
                else:
                    cursor.at += layout.size_bytes

    def _function(self, attributes: _Attributes, is_inlined: bool) -> SourceFunction | None:
        if not (ranges := self._ranges(attributes)):
            return None
        name, file, line = self._declaration(attributes, _MAX_ORIGIN_HOPS)
        if name is None:
            return None
        call = self._file(attributes, _CALL_FILE), _number(attributes, _CALL_LINE)
        return SourceFunction(name, ranges, file, line, is_inlined, *call)

    def _declaration(self, attributes: _Attributes, hops: int) -> _Declaration:
        """What an entry leaves out is in the one that it is a copy or the definition of."""
        origin = _Declaration()
        if hops and (link := attributes.get(_ABSTRACT_ORIGIN) or attributes.get(_SPECIFICATION)):
            form, offset = link
            if form == FORM_REF_ADDR:
                origin = self._dwarf.unit_holding(offset).declaration_at(offset, hops - 1)
            else:
                origin = self.declaration_at(self.offset + offset, hops - 1)
        return _Declaration(
            self._text(attributes[_NAME]) if _NAME in attributes else origin.name,
            self._file(attributes, _DECL_FILE) or origin.file,
            _number(attributes, _DECL_LINE) or origin.line,
        )

    def _file(self, attributes: _Attributes, name: int) -> str | None:
        return self._line_table.paths[attributes[name][1]] or None if name in attributes else None

    def _text(self, value: Value) -> str:
        if value[0] in INDEXED_STRING_FORMS:
            table, size_bytes = self._sections.str_offsets, self._encoding.offset_bytes
            value = FORM_STRP, self._item(table, _STR_OFFSETS_BASE, value[1], size_bytes)
        return text_of(value, self._sections)

    def _address(self, value: Value) -> int:
        form, number = value
        return self._address_item(number) if form in INDEXED_ADDRESS_FORMS else int(number)

    def _address_item(self, index: int) -> int:
        return self._item(self._sections.addr, _ADDR_BASE, index, self._encoding.address_bytes)

    def _item(self, table: memoryview, base: int, index: int, size_bytes: int) -> int:
        return Cursor(table, self._top[base][1] + index * size_bytes).number(size_bytes)

    def _ranges(self, attributes: _Attributes) -> tuple[tuple[int, int], ...]:
        ranges = []
        if high := attributes.get(_HIGH_PC):
            low = self._address(attributes[_LOW_PC])
            is_absolute = high[0] == FORM_ADDRESS or high[0] in INDEXED_ADDRESS_FORMS
            ranges = [(low, self._address(high) + (0 if is_absolute else low))]
        elif _RANGES in attributes:
            base = self._address(self._top.get(_LOW_PC, (FORM_ADDRESS, 0)))
            read = self._range_list if self._encoding.version >= 5 else self._range_pairs
            ranges = list(read(*attributes[_RANGES], base))
        return tuple(each for each in ranges if 0 <= each[0] < each[1])

    def _range_pairs(self, _form: int, offset: int, base: int) -> Iterator[tuple[int, int]]:
        cursor, size_bytes = Cursor(self._sections.ranges, offset), self._encoding.address_bytes
        while (pair := (cursor.number(size_bytes), cursor.number(size_bytes))) != (0, 0):
            if pair[0] == (1 << 8 * size_bytes) - 1:
                base = pair[1]
            else:
                yield base + pair[0], base + pair[1]

    def _range_list(self, form: int, offset: int, base: int) -> Iterator[tuple[int, int]]:
        table, (_, offset_bytes, address_bytes) = self._sections.rnglists, self._encoding
        if form == FORM_RNGLISTX:
            offset = self._item(table, _RNGLISTS_BASE, offset, offset_bytes)
            offset += self._top[_RNGLISTS_BASE][1]
        cursor = Cursor(table, offset)

        def address(kind: int) -> int:
            is_indexed = kind <= _STARTX_LENGTH
            return (
                self._address_item(cursor.unsigned())
                if is_indexed
                else cursor.number(address_bytes)
            )

        while kind := cursor.number(1):
            if kind == _OFFSET_PAIR:
                yield base + cursor.unsigned(), base + cursor.unsigned()
            elif kind in (_BASE_ADDRESSX, _BASE_ADDRESS):
                base = address(kind)
            elif kind in (_STARTX_ENDX, _START_END):
                yield address(kind), address(kind)
            elif kind in (_STARTX_LENGTH, _START_LENGTH):
                yield (start := address(kind)), start + cursor.unsigned()
            else:
                raise ValueError(kind)


class Dwarf:
    """An image's units, by the addresses that each claims."""

    def __init__(self, elf: Any, data: bytes, symbols: Sequence[Symbol]) -> None:
        contents = functools.partial(section_contents, elf, data)
        names = (field.name for field in dataclasses.fields(Sections))
        self.sections = Sections(*(contents(f".debug_{name}") for name in names))
        self.symbols_at_zero = [symbol for symbol in symbols if symbol.start == 0]
        self.abbreviations = functools.lru_cache(_KEPT_ABBREVIATION_TABLES)(self._abbreviations)
        self._frame_tables = [FrameTable(contents(".debug_frame"), 0, False)]
        if (section := elf.get_section_by_name(".eh_frame")) is not None:
            self._frame_tables.append(FrameTable(contents(".eh_frame"), section["sh_addr"], True))

    @cached_property
    def frame_descriptions(self) -> list[FrameDescription]:
        return [each for table in self._frame_tables for each in table.descriptions()]

    @cached_property
    def units(self) -> list[Unit]:
        units, offset = [], 0
        with suppress(EOFError):
            while True:
                end, _ = Cursor(self.sections.info, offset).extent()
                with suppress(Exception):
                    units.append(Unit(self, offset))
                offset = end
        return units

    def unit_holding(self, offset: int) -> Unit:
        return self.units[bisect.bisect_right(self.units, offset, key=lambda u: u.offset) - 1]

    def sequence_at(self, pc: int) -> tuple[LineSequence, Unit] | None:
        """It reads the lines of the units that claim this address, until one has it."""
        claims = self._claims
        holding = claims[(claims["start"] <= pc) & (pc < claims["end"])]
        # A claim from 0 is most often for discarded code, and each of many units may have one.
        is_placed = (holding["start"] > 0) | (holding["end"] == _ADDRESS_SPACE)
        for unit in self._units_of(holding[is_placed][::-1]):
            for sequence in unit.placed_sequences:
                if sequence.start <= pc < sequence.end:
                    return sequence, unit
        at_zero = self._sequence_at_zero if (holding["start"] == 0).any() else None
        return at_zero if at_zero and pc < at_zero[0].end else None

    def linked_sequences(self) -> Iterator[tuple[LineSequence, Unit]]:
        """All of them, reading each unit's lines as it comes to it."""
        for unit in self._units_of(self._claims):
            yield from ((sequence, unit) for sequence in unit.placed_sequences)
        yield from filter(None, [self._sequence_at_zero])

    @cached_property
    def _claims(self) -> Any:
        """In order of address."""
        rows = [(*span, n) for n, unit in enumerate(self.units) for span in unit.code_ranges()]
        return np.sort(np.array(rows, [(name, np.int64) for name in ("start", "end", "unit")]))

    def _units_of(self, claims: Any) -> list[Unit]:
        return [self.units[number] for number in dict.fromkeys(claims["unit"].tolist())]

    @cached_property
    def _sequence_at_zero(self) -> tuple[LineSequence, Unit] | None:
        """Real code may be where the discarded code is. It ends before the next code begins."""
        if not self.symbols_at_zero:
            return None
        claims, true_ends = self._claims, {symbol.end for symbol in self.symbols_at_zero}
        next_start = _ADDRESS_SPACE
        for start, end, number in claims.tolist():
            if start < next_start and (start or end == _ADDRESS_SPACE):
                starts = (each.start for each in self.units[number].placed_sequences)
                next_start = min((next_start, *starts))
        rivals = [
            (end in true_ends, min(end, next_start), number)
            for _, end, number in claims[claims["start"] == 0].tolist()
            # GNU as gives the length that the code had before the linker shortened it.
            if end <= next_start or end == _ADDRESS_SPACE or self.units[number].is_assembly
        ]
        for unit in dict.fromkeys(self.units[each[-1]] for each in sorted(rivals, reverse=True)):
            sequences = [each for each in unit.sequences if each.end <= next_start]
            if sequences and unit.may_start_at_zero():
                return max(sequences, key=lambda each: (each.end in true_ends, each.end)), unit
        return None

    def _abbreviations(self, offset: int, encoding: Encoding) -> Mapping[int, Abbreviation]:
        return dict(read_abbreviations(Cursor(self.sections.abbrev, offset), encoding))


def _number(attributes: _Attributes, name: int) -> int:
    return int(attributes[name][1]) if name in attributes else 0
