"""The debug information of several images that share one address space."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from ringcheck.machine.debug_info import DebugInfo
from ringcheck.machine.debug_records import (
    FrameRule,
    LineRange,
    SourceFunction,
    SourceLocation,
    Symbol,
)


class JoinedDebugInfo(DebugInfo):
    """An address belongs to the first image that has code linked there."""

    def __init__(self, parts: Sequence[DebugInfo]) -> None:
        super().__init__(b"")
        self._parts = parts

    def inline_chain(self, pc: int) -> tuple[SourceLocation, ...]:
        return self._owner(pc).inline_chain(pc)

    def symbol_at(self, pc: int) -> Symbol | None:
        return self._owner(pc).symbol_at(pc)

    def code_at(self, address: int, length_bytes: int) -> bytes:
        return self._owner(address).code_at(address, length_bytes)

    def is_unoptimised(self, pc: int) -> bool:
        return self._owner(pc).is_unoptimised(pc)

    def frame_rule(self, pc: int) -> FrameRule | None:
        return self._owner(pc).frame_rule(pc)

    @property
    def has_lines(self) -> bool:
        return any(part.has_lines for part in self._parts)

    def each_line_range(self) -> Iterator[LineRange]:
        return (each for part in self._parts for each in part.each_line_range())

    @cached_property
    def functions(self) -> list[SourceFunction]:
        return [each for part in self._parts for each in part.functions]

    @cached_property
    def symbol_map(self) -> tuple[list[int], list[Symbol | None]]:
        starts = sorted({start for part in self._parts for start in part.symbol_map[0]})
        return starts, list(map(self.symbol_at, starts))

    def _owner(self, address: int) -> DebugInfo:
        return next((part for part in self._parts if part.code_at(address, 1)), self._parts[0])
