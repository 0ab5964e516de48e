"""Lines, functions and call frame information from DWARF 2 to 5. Damaged parts read as absent."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from ringcheck.machine.debug_records import (
    FrameRule,
    LineRange,
    SourceFunction,
    Symbol,
    printable,
)

_MAX_ORIGIN_HOPS = 8
_ASSEMBLY_LANGUAGE = 0x8001


class Unit:
    """One compilation unit."""

    def __init__(self, unit: Any, names_at_zero: Collection[str]) -> None:
        self._unit = unit
        self._names_at_zero = names_at_zero
        self._top = unit.get_top_DIE().attributes
        self._program = unit.dwarfinfo.line_program_for_CU(unit)
        root = printable(_value(self._top, "DW_AT_comp_dir", ""))
        # Before DWARF 5, folders and files count from 1.
        unnumbered = [""] if self._program["version"] < 5 else []
        folders = unnumbered + [printable(folder) for folder in self._program["include_directory"]]
        self._files = unnumbered + [
            posixpath.normpath(posixpath.join(root, folders[file.dir_index], printable(file.name)))
            for file in self._program["file_entry"]
        ]

    def line_sequences(self) -> Iterator[list[LineRange]]:
        sequence: list[LineRange] = []
        previous = None
        for row in (entry.state for entry in self._program.get_entries() if entry.state):
            if previous and row.address > previous.address:
                file = self._files[previous.file]
                sequence.append(LineRange(previous.address, row.address, file, previous.line))
            previous = None if row.end_sequence else row
            if row.end_sequence and sequence:
                yield sequence
                sequence = []

    def may_start_at_zero(self) -> bool:
        if _value(self._top, "DW_AT_language") == _ASSEMBLY_LANGUAGE:
            return True
        return any(function.covers(0) for function in self.functions)

    @cached_property
    def functions(self) -> list[SourceFunction]:
        """Each copy that the linker kept. One that is inlined comes after those that hold it."""
        functions = []
        is_kept = False
        with suppress(Exception):
            for entry in self._unit.iter_DIEs():
                is_inlined = entry.tag == "DW_TAG_inlined_subroutine"
                if not (is_kept if is_inlined else entry.tag == "DW_TAG_subprogram"):
                    continue
                function = None
                with suppress(Exception):
                    function = self._function(entry, is_inlined)
                if not is_inlined and "DW_AT_declaration" not in entry.attributes:
                    is_kept = function is not None and (
                        not function.covers(0) or function.name in self._names_at_zero
                    )
                if function is not None and is_kept:
                    functions.append(function)
        return functions

    def _function(self, entry: Any, is_inlined: bool) -> SourceFunction | None:
        ranges = tuple((start, end) for start, end in self._ranges(entry) if start < end)
        if not ranges:
            return None
        attributes, origin = dict(entry.attributes), entry
        for _ in range(_MAX_ORIGIN_HOPS):
            links = origin.attributes.keys() & {"DW_AT_abstract_origin", "DW_AT_specification"}
            if not links:
                break
            origin = origin.get_DIE_from_attribute(min(links))
            attributes = origin.attributes | attributes
            if origin.cu.cu_offset != self._unit.cu_offset:
                attributes.pop("DW_AT_decl_file", None)  # Another unit's files have other numbers.
        return SourceFunction(
            printable(attributes["DW_AT_name"].value),
            ranges,
            self._file(attributes, "DW_AT_decl_file"),
            int(_value(attributes, "DW_AT_decl_line", 0)),
            is_inlined,
            self._file(attributes, "DW_AT_call_file"),
            int(_value(attributes, "DW_AT_call_line", 0)),
        )

    def _file(self, attributes: Any, name: str) -> str | None:
        return self._files[attributes[name].value] or None if name in attributes else None

    def _ranges(self, entry: Any) -> Iterator[tuple[int, int]]:
        attributes = entry.attributes
        if "DW_AT_high_pc" in attributes:
            low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
            yield int(low), int(high.value + (0 if "addr" in high.form else low))
        elif "DW_AT_ranges" in attributes:
            base = _value(self._top, "DW_AT_low_pc", 0)
            lists = entry.dwarfinfo.range_lists()
            for item in lists.get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu):
                if hasattr(item, "base_address"):
                    base = item.base_address
                else:
                    origin = 0 if item.is_absolute else base
                    yield origin + item.begin_offset, origin + item.end_offset


def read_lines(elf: Any, symbols: Sequence[Symbol]) -> list[tuple[LineRange, Unit]]:
    """Every range of the code that was linked, with its unit, in order of address."""
    at_zero = [symbol for symbol in symbols if symbol.start == 0]
    sequences: list[tuple[list[LineRange], Unit]] = []
    with suppress(Exception):
        for raw_unit in _dwarf(elf).iter_CUs():
            with suppress(Exception):
                unit = Unit(raw_unit, {symbol.name for symbol in at_zero})
                sequences += [(sequence, unit) for sequence in unit.line_sequences()]
    # The linker leaves discarded functions at address 0, where real code may be as well.
    kept = [
        (lines, unit) for lines, unit in sequences if 0 < lines[0].start < lines[-1].end < 2**32
    ]
    next_start = min((lines[0].start for lines, _ in kept), default=1 << 32)
    true_ends = {symbol.end for symbol in at_zero}
    rivals = [
        (lines, unit)
        for lines, unit in sequences
        if at_zero and lines[-1].end <= next_start and unit.may_start_at_zero()
    ]
    if rivals:
        kept.append(
            max(rivals, key=lambda rival: (rival[0][-1].end in true_ends, rival[0][-1].end))
        )
    entries = ((lines, unit) for sequence, unit in kept for lines in sequence)
    return sorted(entries, key=lambda entry: entry[0].start)


def read_frame_descriptions(elf: Any) -> list[tuple[int, int, Any]]:
    """The start, end and entry of each function in .debug_frame and .eh_frame."""
    found = []
    for table in ("CFI_entries", "EH_CFI_entries"):
        with suppress(Exception):
            for entry in getattr(_dwarf(elf), table)():
                if getattr(entry, "cie", None) is not None:
                    start = entry["initial_location"]
                    found.append((start, start + entry["address_range"], entry))
    return found


def frame_rule(entry: Any, pc: int) -> FrameRule | None:
    """None for a row that needs an expression."""
    row = [row for row in entry.get_decoded().table if row["pc"] <= pc][-1]
    rules = {number: rule for number, rule in row.items() if isinstance(number, int)}
    if row["cfa"].reg is None:
        return None
    return FrameRule(
        int(row["cfa"].reg),
        int(row["cfa"].offset),
        {number: rule.arg for number, rule in rules.items() if rule.type == "OFFSET"},
        frozenset(n for n, rule in rules.items() if rule.type not in ("OFFSET", "SAME_VALUE")),
    )


def _dwarf(elf: Any) -> Any:
    return elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)


def _value(attributes: Any, name: str, default: Any = None) -> Any:
    return attributes[name].value if name in attributes else default
