"""Laying out text. Whatever came from a user's file or from firmware stays text."""

import shlex
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache


def printable(text: str) -> str:
    """One line, with control characters and bidirectional overrides spelled out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def counted(count: int, plural: str) -> str:
    """As in "1 page-in" and "2 page-ins"."""
    return f"{count:,} {plural.replace('_', '-').removesuffix('s' * (count == 1))}"


def named(names: type[IntEnum], value: int) -> str:
    """The name of a value, or else its number, since firmware may send any."""
    return _names(names).get(value) or f"{value:#x}"


def labelled(label: str, rows: Sequence[str]) -> list[str]:
    """Rows of a failure's report. The first has the label."""
    return [f"  {'' if number else label:8}  {row}" for number, row in enumerate(rows)]


def table_lines(rows: Iterable[Sequence[object]], indent: str = "  ") -> list[str]:
    """The rows in columns. Those of integers are aligned to the right."""
    body = list(rows)
    cells = [[f"{v:,}" if isinstance(v, int) else printable(str(v)) for v in row] for row in body]
    for column, last in enumerate(body[-1] if body else ()):
        width = max(len(row[column]) for row in cells)
        for row in cells:
            row[column] = (str.rjust if isinstance(last, int) else str.ljust)(row[column], width)
    return [indent + "  ".join(row).rstrip() for row in cells]


def as_argument(path: object) -> str:
    """A path that no command could take for an option."""
    return "./" * str(path).startswith("-") + str(path)


def command_line(*words: object, **options: object) -> str:
    """A command to paste into a shell. Words and options that are None are left out."""
    parts = ["ringcheck", *(str(word) for word in words if word is not None)]
    for name, given in options.items():
        for value in given if isinstance(given, tuple) else (given,):
            flag = "--" + name.replace("_", "-")
            if value is True:
                parts.append(flag)
            elif value is not None and value is not False:
                parts += [flag, str(value)]
    return shlex.join(parts)


@cache
def _names(names: type[IntEnum]) -> dict[int, str]:
    return {member.value: member.name for member in names}
