"""Functions and source lines from an ELF file's symbols and DWARF, read on demand.

Debug data only ever improves a message, so whatever is damaged in it reads as absent.
"""

from __future__ import annotations

import bisect
import io
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

_MAX_ORIGIN_HOPS = 8


@dataclass(frozen=True)
class SourceLocation:
    function: str | None
    file: str | None
    """The path as the compiler recorded it."""
    line: int | None

    def __str__(self) -> str:
        if self.file is None:
            return self.function or "?"
        place = f"{posixpath.basename(self.file)}:{self.line}"
        return f"{self.function} ({place})" if self.function else place


@dataclass(frozen=True)
class LineRange:
    start: int
    end: int
    """Exclusive."""
    file: str
    line: int


@dataclass(frozen=True)
class _Symbol:
    start: int
    end: int
    name: str
    is_sized: bool


class DebugInfo:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._locations: dict[int, SourceLocation | None] = {}

    def locate(self, pc: int) -> SourceLocation | None:
        if pc not in self._locations:
            self._locations[pc] = self._look_up(pc)
        return self._locations[pc]

    @cached_property
    def line_ranges(self) -> tuple[LineRange, ...]:
        return tuple(lines for lines, _ in self._lines if lines.line)

    def _look_up(self, pc: int) -> SourceLocation | None:
        holders = [symbol for symbol in self._symbols if symbol.start <= pc < symbol.end]
        symbol = max(holders, key=lambda held: (held.is_sized, held.start), default=None)
        function = symbol.name if symbol else None
        index = bisect.bisect_right(self._lines, pc, key=lambda entry: entry[0].start) - 1
        if index < 0 or pc >= self._lines[index][0].end:
            return SourceLocation(function, None, None) if function else None
        # Line 0 marks code that the compiler gave no line: the one before it is the best guess.
        while index and not self._lines[index][0].line:
            index -= 1
        lines, unit = self._lines[index]
        with suppress(Exception):
            function = _inlined_function(unit, lines.start, symbol) or function
        return SourceLocation(function, lines.file, lines.line)

    @cached_property
    def _elf(self) -> Any:
        from elftools.elf.elffile import ELFFile

        return ELFFile(io.BytesIO(self._data))

    @cached_property
    def _symbols(self) -> list[_Symbol]:
        from elftools.elf.constants import SH_FLAGS

        symbols = []
        with suppress(Exception):
            code_ends = {
                index: section["sh_addr"] + section["sh_size"]
                for index, section in enumerate(self._elf.iter_sections())
                if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
            }
            for symbol in self._elf.get_section_by_name(".symtab").iter_symbols():
                start, size = symbol["st_value"], symbol["st_size"]
                if symbol["st_shndx"] in code_ends and symbol.name[:1] not in ("", "$", "."):
                    end = start + size if size else code_ends[symbol["st_shndx"]]
                    symbols.append(_Symbol(start, end, _printable(symbol.name), size > 0))
        return symbols

    @cached_property
    def _lines(self) -> list[tuple[LineRange, Any]]:
        """Every range with its compilation unit, in order of address."""
        sequences: list[list[tuple[LineRange, Any]]] = []
        with suppress(Exception):
            dwarf = self._elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
            for unit in dwarf.iter_CUs():
                with suppress(Exception):
                    for sequence in _line_sequences(unit):
                        sequences.append([(lines, unit) for lines in sequence])
        # The linker leaves discarded functions at address 0, where real code may be as well.
        kept = [sequence for sequence in sequences if sequence[0][0].start]
        next_start = min((sequence[0][0].start for sequence in kept), default=1 << 32)
        true_ends = {symbol.end for symbol in self._symbols if symbol.start == 0}
        at_zero = [sequence for sequence in sequences if sequence[-1][0].end <= next_start]
        if true_ends and at_zero:
            kept.append(max(at_zero, key=lambda s: (s[-1][0].end in true_ends, s[-1][0].end)))
        return sorted((entry for s in kept for entry in s), key=lambda entry: entry[0].start)


def _printable(text: str | bytes) -> str:
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return "".join(character if character.isprintable() else "?" for character in text)


def _line_sequences(unit: Any) -> Iterator[list[LineRange]]:
    program = unit.dwarfinfo.line_program_for_CU(unit)
    build_folder = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    root = _printable(build_folder.value) if build_folder else ""
    # Before DWARF 5, folders and files count from 1.
    unnumbered = [""] if program["version"] < 5 else []
    folders = unnumbered + [_printable(folder) for folder in program["include_directory"]]
    files = unnumbered + [
        posixpath.normpath(posixpath.join(root, folders[file.dir_index], _printable(file.name)))
        for file in program["file_entry"]
    ]
    sequence: list[LineRange] = []
    previous = None
    for row in (entry.state for entry in program.get_entries() if entry.state):
        if previous and row.address > previous.address:
            file = files[previous.file]
            sequence.append(LineRange(previous.address, row.address, file, previous.line))
        previous = None if row.end_sequence else row
        if row.end_sequence and sequence:
            yield sequence
            sequence = []


def _inlined_function(unit: Any, pc: int, symbol: _Symbol | None) -> str | None:
    """The innermost inlined function at this address: the one that the line belongs to."""
    innermost = None
    in_function = False
    for entry in unit.iter_DIEs():
        if entry.tag == "DW_TAG_subprogram":
            low_pc = entry.attributes.get("DW_AT_low_pc")
            in_function = bool(low_pc and symbol and low_pc.value == symbol.start)
        elif in_function and entry.tag == "DW_TAG_inlined_subroutine" and _covers(entry, pc):
            innermost = entry
    if innermost is None:
        return None
    for _ in range(_MAX_ORIGIN_HOPS):
        if "DW_AT_name" in innermost.attributes:
            return _printable(innermost.attributes["DW_AT_name"].value)
        innermost = innermost.get_DIE_from_attribute("DW_AT_abstract_origin")
    return None


def _covers(entry: Any, pc: int) -> bool:
    attributes = entry.attributes
    if "DW_AT_ranges" not in attributes:
        low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
        return bool(low <= pc < high.value + (0 if "addr" in high.form else low))
    unit_base = entry.cu.get_top_DIE().attributes.get("DW_AT_low_pc")
    base = unit_base.value if unit_base else 0
    range_lists = entry.dwarfinfo.range_lists()
    for item in range_lists.get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu):
        if hasattr(item, "base_address"):
            base = item.base_address
        elif item.begin_offset <= pc - (0 if item.is_absolute else base) < item.end_offset:
            return True
    return False
