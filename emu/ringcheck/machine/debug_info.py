"""Functions, source lines and stack frames from an ELF file's symbols and DWARF, read on demand.

Debug data only ever improves a message, so whatever is damaged in it reads as absent.
"""

from __future__ import annotations

import bisect
import heapq
import io
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from ringcheck.machine.cpu_time import OutOfTime, cpu_time_limit
from ringcheck.machine.debug_records import (
    FrameRule,
    LineRange,
    SourceFunction,
    SourceLocation,
    Symbol,
    printable,
)

if TYPE_CHECKING:
    from ringcheck.machine.dwarf import Unit

__all__ = ["DebugInfo", "LineRange", "SourceLocation"]

# Sound data takes a fraction of this. A damaged count can make the parser loop for hours.
PARSE_CPU_SECONDS = 2.0
PARSE_CPU_SECONDS_PER_MIB = 30.0

_T = TypeVar("_T")


class DebugInfo:
    """Of any image: one that is not an ELF file has none."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._chains: dict[int, tuple[SourceLocation, ...]] = {}
        self._has_run_out_of_time = False

    def locate(self, pc: int) -> SourceLocation | None:
        return next(iter(self.inline_chain(pc)), None)

    def inline_chain(self, pc: int) -> tuple[SourceLocation, ...]:
        """The line of an address, then the line of each call that was inlined to put it there."""
        if pc not in self._chains:
            self._chains[pc] = self._look_up(pc)
        return self._chains[pc]

    @cached_property
    def line_ranges(self) -> tuple[LineRange, ...]:
        return tuple(lines for lines, _ in self._lines if lines.line)

    @cached_property
    def functions(self) -> list[SourceFunction]:
        units = dict.fromkeys(unit for _, unit in self._lines)
        return [function for unit in units for function in self._functions_of(unit)]

    def symbol_at(self, pc: int) -> Symbol | None:
        starts, owners = self.symbol_map
        return owners[bisect.bisect_right(starts, pc) - 1]

    @cached_property
    def symbol_map(self) -> tuple[list[int], list[Symbol | None]]:
        """Addresses from 0 upwards, and the symbol that holds the code from each to the next."""
        waiting = sorted(self._symbols, key=lambda symbol: -symbol.start)
        starts = sorted({0, *(edge for each in waiting for edge in (each.start, each.end))})
        begun: list[tuple[bool, int, int, Symbol]] = []
        owners = []
        for address in starts:
            while waiting and waiting[-1].start <= address:
                symbol = waiting.pop()
                heapq.heappush(begun, (not symbol.is_sized, -symbol.start, len(waiting), symbol))
            while begun and begun[0][-1].end <= address:
                heapq.heappop(begun)
            owners.append(begun[0][-1] if begun else None)
        return starts, owners

    def code_at(self, address: int, length_bytes: int) -> bytes:
        """By the address at which it runs, whether or not it is in memory now."""
        for start, code in self._code:
            if 0 <= address - start < len(code):
                return code[address - start : address - start + length_bytes]
        return b""

    def frame_rule(self, pc: int) -> FrameRule | None:
        from ringcheck.machine.dwarf import frame_rule

        symbol = self.symbol_at(pc)
        for start, end, entry in self._frame_descriptions:
            # The entries of discarded functions start at 0 too.
            is_linked = start or (symbol and (symbol.start, symbol.end) == (start, end))
            if start <= pc < end and is_linked:
                return self._parse(lambda: frame_rule(entry, pc), None)  # noqa: B023 (called now)
        return None

    def _look_up(self, pc: int) -> tuple[SourceLocation, ...]:
        symbol = self.symbol_at(pc)
        name = symbol.name if symbol else None
        index = bisect.bisect_right(self._lines, pc, key=lambda entry: entry[0].start) - 1
        if index < 0 or pc >= self._lines[index][0].end:
            return (SourceLocation(name, None, None),) if name else ()
        # Line 0 marks code that the compiler gave no line: the one before it is the best guess.
        while index and not self._lines[index][0].line:
            index -= 1
        lines, unit = self._lines[index]
        address = min(pc, lines.end - 1)
        chain = []
        file: str | None = lines.file
        line = lines.line
        for function in reversed(self._functions_of(unit)):
            if not function.covers(address):
                continue
            if not function.is_inlined:
                name = function.name  # A symbol may carry a suffix such as .constprop.0.
                break
            chain.append(SourceLocation(function.name, file, line))
            file, line = function.call_file, function.call_line
        return (*chain, SourceLocation(name, file, line))

    def _functions_of(self, unit: Unit) -> list[SourceFunction]:
        return self._parse(lambda: unit.functions, [])

    def _parse(self, read: Callable[[], _T], absent: _T) -> _T:
        if self._has_run_out_of_time:
            return absent
        seconds = PARSE_CPU_SECONDS + PARSE_CPU_SECONDS_PER_MIB * len(self._data) / 2**20
        try:
            with cpu_time_limit(seconds):
                return read()
        except (Exception, OutOfTime) as error:
            self._has_run_out_of_time = isinstance(error, OutOfTime)
            return absent

    @cached_property
    def _elf(self) -> Any:
        from elftools.elf.elffile import ELFFile

        return ELFFile(io.BytesIO(self._data))

    @cached_property
    def _code_sections(self) -> dict[int, Any]:
        from elftools.elf.constants import SH_FLAGS

        with suppress(Exception):
            sections = enumerate(self._elf.iter_sections())
            return {n: each for n, each in sections if each["sh_flags"] & SH_FLAGS.SHF_EXECINSTR}
        return {}

    @cached_property
    def _code(self) -> list[tuple[int, bytes]]:
        return [
            (each["sh_addr"], self._data[each["sh_offset"] : each["sh_offset"] + each["sh_size"]])
            for each in self._code_sections.values()
            if each["sh_type"] != "SHT_NOBITS"
        ]

    @cached_property
    def _symbols(self) -> list[Symbol]:
        def read() -> list[Symbol]:
            symbols = []
            for symbol in self._elf.get_section_by_name(".symtab").iter_symbols():
                section = sections.get(symbol["st_shndx"])
                if section is not None and symbol.name[:1] not in ("", "$", "."):
                    start, size = symbol["st_value"], symbol["st_size"]
                    end = start + size if size else section["sh_addr"] + section["sh_size"]
                    symbols.append(Symbol(start, end, printable(symbol.name), size > 0))
            return symbols

        sections = self._code_sections
        return self._parse(read, [])

    @cached_property
    def _lines(self) -> list[tuple[LineRange, Unit]]:
        from ringcheck.machine.dwarf import read_lines

        symbols = self._symbols
        return self._parse(lambda: read_lines(self._elf, symbols), [])

    @cached_property
    def _frame_descriptions(self) -> list[tuple[int, int, Any]]:
        from ringcheck.machine.dwarf import read_frame_descriptions

        return self._parse(lambda: read_frame_descriptions(self._elf), [])
