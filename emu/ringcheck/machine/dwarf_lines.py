"""One compilation unit's line table (DWARF 5, section 6.2). Damage raises any exception."""

from __future__ import annotations

import bisect
import posixpath
from array import array
from collections.abc import Callable, Iterator, Sequence

from ringcheck.machine.debug_records import LineRange, printable
from ringcheck.machine.dwarf_encoding import Cursor, Encoding, Value, form_sizes

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2
_PATH, _FOLDER_INDEX = 1, 2


class LineSequence:
    """The rows of one stretch of code, by rising address. The last only marks its end."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._addresses, self._lines = array("q"), array("q")
        self._files: list[str] = []

    @property
    def start(self) -> int:
        return self._addresses[0]

    @property
    def end(self) -> int:
        return self._addresses[-1]

    def add(self, address: int, file: int, line: int) -> None:
        """Of several rows for one address, the last counts."""
        if self._addresses and address <= self._addresses[-1]:
            self._files[-1], self._lines[-1] = self._paths[file], line
        else:
            self._addresses.append(address)
            self._files.append(self._paths[file])
            self._lines.append(line)

    def ranges(self) -> Iterator[LineRange]:
        """Line 0 marks code that the compiler gave no line, which is left out."""
        rows = zip(self._addresses, self._addresses[1:], self._files, self._lines, strict=False)
        return (LineRange(*row) for row in rows if row[3])

    def range_at(self, pc: int) -> LineRange | None:
        """For code with no line, the one before it is the best guess."""
        for row in reversed(range(bisect.bisect_right(self._addresses, pc))):
            if self._lines[row]:
                start, end = self._addresses[row : row + 2]
                return LineRange(start, end, self._files[row], self._lines[row])
        return None


class LineTable:
    def __init__(self, cursor: Cursor, root: str, text_of: Callable[[Value], str]) -> None:
        self._data = cursor.data
        self._end, offset_bytes = cursor.extent()
        version = cursor.number(2)
        address_bytes = cursor.number(2) & 0xFF if version >= 5 else 4
        self._start = cursor.number(offset_bytes) + cursor.at
        self._instruction_bytes = cursor.number(1)
        cursor.at += 2 if version >= 4 else 1  # Operations in an instruction, and `is_stmt`.
        self._line_base = (cursor.number(1) ^ 0x80) - 0x80
        self._line_range = cursor.number(1)
        self._operand_counts = [0, *(cursor.number(1) for _ in range(cursor.number(1) - 1))]
        if version >= 5:
            encoding = Encoding(version, offset_bytes, address_bytes)
            folders = [text_of(each[_PATH]) for each in _records(cursor, encoding)]
            files = [
                (text_of(each[_PATH]), each.get(_FOLDER_INDEX, (0, 0))[1])
                for each in _records(cursor, encoding)
            ]
        else:
            folders, files = ["", *map(printable, iter(cursor.string, b""))], []
            for name in iter(cursor.string, b""):
                folder, _time, _size = (cursor.unsigned() for _ in range(3))
                files.append((printable(name), folder))
        # Before DWARF 5, folders and files count from 1.
        self.paths = [""] * (version < 5) + [
            posixpath.normpath(posixpath.join(root, folders[folder], name))
            for name, folder in files
        ]

    def sequences(self) -> list[LineSequence]:
        data, cursor = self._data, Cursor(self._data, self._start)
        step, first_special = self._instruction_bytes, len(self._operand_counts)
        found, sequence = [], LineSequence(self.paths)
        address, file, line = 0, 1, 1
        while cursor.at < self._end:
            opcode = data[cursor.at]
            cursor.at += 1
            if opcode >= first_special:
                steps, lines = divmod(opcode - first_special, self._line_range)
                address += steps * step
                line += self._line_base + lines
                sequence.add(address, file, line)
            elif opcode == _COPY:
                sequence.add(address, file, line)
            elif opcode == _FIXED_ADVANCE_PC:
                address += cursor.number(2)
            elif opcode == _ADVANCE_LINE:
                line += cursor.signed()
            elif opcode == _ADVANCE_PC:
                address += cursor.unsigned() * step
            elif opcode == _CONST_ADD_PC:
                address += (255 - first_special) // self._line_range * step
            elif opcode == _SET_FILE:
                file = cursor.unsigned()
            elif opcode != _EXTENDED:
                for _ in range(self._operand_counts[opcode]):
                    cursor.unsigned()
            elif length := cursor.unsigned():
                opcode = cursor.number(1)
                operand = cursor.number(length - 1)
                if opcode == _SET_ADDRESS:
                    address = operand
                elif opcode == _END_SEQUENCE:
                    sequence.add(address, 0, 0)
                    if sequence.start < sequence.end:
                        found.append(sequence)
                    sequence, address, file, line = LineSequence(self.paths), 0, 1, 1
        return found


def _records(cursor: Cursor, encoding: Encoding) -> Iterator[dict[int, Value]]:
    """A table of folders or files, from DWARF 5 on."""
    sizes = form_sizes(encoding)
    fields = [(cursor.unsigned(), cursor.unsigned()) for _ in range(cursor.number(1))]
    for _ in range(cursor.unsigned()):
        yield {kind: cursor.value(form, sizes) for kind, form in fields}
