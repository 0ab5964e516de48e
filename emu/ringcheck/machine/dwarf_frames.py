"""Call frame information, in .debug_frame and .eh_frame. An entry is decoded when it is needed."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.dwarf.callframe import CallFrameInfo
from elftools.dwarf.structs import DWARFStructs

from ringcheck.machine.debug_records import FrameRule

# Its length, a pointer to its common entry (CIE), and the start and length of its code.
_ENTRY_START = struct.Struct("<IIII")
_MASK = 0xFFFF_FFFF


class FrameTable(NamedTuple):
    data: memoryview
    address: int
    is_eh_frame: bool
    """If so, its pointers count from where they lie."""

    def descriptions(self) -> Iterator[FrameDescription]:
        at = 0
        while at + _ENTRY_START.size <= len(self.data):
            length, common, start, size = _ENTRY_START.unpack_from(self.data, at)
            if length and common != (0 if self.is_eh_frame else _MASK):
                if self.is_eh_frame:
                    common, start = at + 4 - common, (self.address + at + 8 + start) & _MASK
                yield FrameDescription(start, start + size, self, at, common)
            at += 4 + length

    def entry_at(self, offset: int) -> bytes:
        length_bytes = 4 + _ENTRY_START.unpack_from(self.data, offset)[0]
        return bytes(self.data[offset : offset + length_bytes])


class FrameDescription(NamedTuple):
    """Where one function's entry is."""

    start: int
    end: int
    table: FrameTable
    offset: int
    common_offset: int

    def rule_at(self, pc: int) -> FrameRule | None:
        """None for a row that needs an expression. Damage raises any exception."""
        row = [row for row in self._decoded().table if row["pc"] <= pc][-1]
        rules = {number: rule for number, rule in row.items() if isinstance(number, int)}
        if row["cfa"].reg is None:
            return None
        return FrameRule(
            int(row["cfa"].reg),
            int(row["cfa"].offset),
            {number: rule.arg for number, rule in rules.items() if rule.type == "OFFSET"},
            frozenset(n for n, rule in rules.items() if rule.type not in ("OFFSET", "SAME_VALUE")),
        )

    def _decoded(self) -> Any:
        """pyelftools reads only whole tables, so it gets one of this entry and its common one."""
        table = self.table
        common, own = table.entry_at(self.common_offset), table.entry_at(self.offset)
        pointer = len(common) + 4 if table.is_eh_frame else 0
        data = common + own[:4] + pointer.to_bytes(4, "little") + own[8:]
        address = table.address + self.offset - len(common)
        structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=4)
        frames = CallFrameInfo(io.BytesIO(data), len(data), address, structs, table.is_eh_frame)
        entry: Any = frames.get_entries()[1]
        return entry.get_decoded()
