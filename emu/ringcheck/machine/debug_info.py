"""Functions, source lines and stack frames from an ELF file's symbols and DWARF, read on demand.

Debug data only ever improves a message, so whatever is damaged in it reads as absent.
"""

from __future__ import annotations

import bisect
import heapq
import io
from collections.abc import Callable, Iterator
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
)
from ringcheck.machine.elf import read_symbols

if TYPE_CHECKING:
    from ringcheck.machine.dwarf import Dwarf, Unit
    from ringcheck.machine.dwarf_lines import LineSequence

__all__ = ["DebugInfo", "LineRange", "SourceLocation"]

# Sound data takes a fraction of this. Damaged data can have one table read for hours.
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

    @property
    def has_lines(self) -> bool:
        return self._ask(lambda dwarf: any(dwarf.linked_sequences()), False)

    @cached_property
    def line_ranges(self) -> tuple[LineRange, ...]:
        return tuple(sorted(self.each_line_range(), key=lambda lines: lines.start))

    def each_line_range(self) -> Iterator[LineRange]:
        """As `line_ranges`, which in a large image takes much memory."""
        return (lines for sequence, _ in self._sequences for lines in sequence.ranges())

    @cached_property
    def functions(self) -> list[SourceFunction]:
        units = dict.fromkeys(unit for _, unit in self._sequences)
        return self._parse(lambda: [each for unit in units for each in unit.functions], [])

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

    def is_unoptimised(self, pc: int) -> bool:
        """False if the debug information does not show it."""
        found = self._ask(lambda dwarf: dwarf.sequence_at(pc), None)
        return found is not None and self._parse(lambda: found[1].is_unoptimised, False)

    def frame_rule(self, pc: int) -> FrameRule | None:
        symbol = self.symbol_at(pc)

        def find(dwarf: Dwarf) -> FrameRule | None:
            for each in dwarf.frame_descriptions:
                # The entries of discarded functions start at 0 too.
                is_linked = each.start or (symbol and (symbol.start, symbol.end) == (0, each.end))
                if each.start <= pc < each.end and is_linked:
                    return each.rule_at(pc)
            return None

        return self._ask(find, None)

    def _look_up(self, pc: int) -> tuple[SourceLocation, ...]:
        symbol = self.symbol_at(pc)
        name = symbol.name if symbol else None
        found = self._ask(lambda dwarf: dwarf.sequence_at(pc), None)
        if found is None or (lines := found[0].range_at(pc)) is None:
            return (SourceLocation(name, None, None),) if name else ()
        functions: list[SourceFunction] = self._parse(lambda: found[1].functions, [])
        address = min(pc, lines.end - 1)
        chain = []
        file: str | None = lines.file
        line = lines.line
        for function in reversed(functions):
            if not function.covers(address):
                continue
            if not function.is_inlined:
                name = function.name  # A symbol may carry a suffix such as .constprop.0.
                break
            chain.append(SourceLocation(function.name, file, line))
            file, line = function.call_file, function.call_line
        return (*chain, SourceLocation(name, file, line))

    def _ask(self, question: Callable[[Dwarf], _T], absent: _T) -> _T:
        dwarf = self._dwarf
        return absent if dwarf is None else self._parse(lambda: question(dwarf), absent)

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
    def _sections(self) -> list[Any]:
        with suppress(Exception):
            return list(self._elf.iter_sections())
        return []

    @cached_property
    def _code_sections(self) -> dict[int, Any]:
        from elftools.elf.constants import SH_FLAGS

        sections = enumerate(self._sections)
        return {n: each for n, each in sections if each["sh_flags"] & SH_FLAGS.SHF_EXECINSTR}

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
            for name, start, size, _, section_number in read_symbols(self._sections, self._data):
                if (section := sections.get(section_number)) is not None:
                    end = start + size if size else section["sh_addr"] + section["sh_size"]
                    symbols.append(Symbol(start, end, name, size > 0))
            return symbols

        sections = self._code_sections
        return self._parse(read, [])

    @cached_property
    def _dwarf(self) -> Dwarf | None:
        from ringcheck.machine.dwarf import Dwarf

        symbols = self._symbols
        return self._parse(lambda: Dwarf(self._elf, self._data, symbols), None)

    @cached_property
    def _sequences(self) -> list[tuple[LineSequence, Unit]]:
        found: list[tuple[LineSequence, Unit]]
        found = self._ask(lambda dwarf: list(dwarf.linked_sequences()), [])
        return sorted(found, key=lambda each: each[0].start)
