"""What an image's symbols and debug information say."""

import posixpath
from collections.abc import Mapping

from ringcheck_protocol.frozen import frozen


@frozen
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


@frozen
class LineRange:
    start: int
    end: int
    """Exclusive."""
    file: str
    line: int


@frozen
class Symbol:
    """A function, or a label in code. A label with no size reaches to the end of its section."""

    start: int
    end: int
    name: str
    is_sized: bool


@frozen
class SourceFunction:
    """One copy of a function's code."""

    name: str
    ranges: tuple[tuple[int, int], ...]
    file: str | None
    line: int
    is_inlined: bool
    call_file: str | None
    call_line: int

    def covers(self, pc: int) -> bool:
        return any(start <= pc < end for start, end in self.ranges)


@frozen
class FrameRule:
    """One row of call frame information. The frame's address is the caller's stack pointer."""

    base_register: int
    base_offset: int
    saved: Mapping[int, int]
    """By register: its slot's offset from the frame's address."""
    lost: frozenset[int]


def printable(text: str | bytes) -> str:
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)
