"""A line that may have caused a failure, as text and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from ringcheck.machine.debug_records import SourceLocation
from ringcheck.text import labelled
from ringcheck_protocol.frozen import frozen

NO_SYMBOLS = "the image has no symbols, so these are addresses: give the ELF file, built with -g"


@frozen
class Suspect:
    function: str | None
    file: str | None
    line: int | None
    reason: str
    pc: int

    @property
    def place(self) -> str:
        if self.file is not None:
            return str(SourceLocation(self.function, self.file, self.line))
        return f"{self.function} (pc {self.pc:#010x})" if self.function else f"pc {self.pc:#010x}"


def suspect_lines(suspects: Sequence[Suspect]) -> list[str]:
    rows = [f"{each.place}: {each.reason}" for each in suspects]
    has_names = any(each.function for each in suspects)
    return labelled("suspects", rows + [NO_SYMBOLS] * (bool(rows) and not has_names))


def suspects_json(suspects: Sequence[Suspect]) -> list[dict[str, object]]:
    return list(map(asdict, suspects))
