"""Printing. Whatever came from a user's file or from firmware reaches the terminal as text."""

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TextIO, cast

import click

from ringcheck.cli.progress import out_of_the_way
from ringcheck_protocol.errors import InputError

DEVICE_MODULES = "ringcheck.device_modules"
TARGET = "ringcheck.target"
RTL_BLOCKS = "ringcheck.rtl_blocks"

_json_stream: ContextVar[TextIO | None] = ContextVar("json_stream")


class ExitStatus(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    OWN_BUG = 3
    INTERRUPTED = 130


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def print_lines(*lines: str) -> None:
    _print(sys.stdout, lines)


def print_error(*lines: str) -> None:
    _print(sys.stderr, lines)


def write_error(text: str) -> None:
    """Text of our own, with its control characters."""
    _write(sys.stderr, text)


@contextlib.contextmanager
def json_alone() -> Iterator[None]:
    """Whatever else is printed, as by a user's device or transport, goes to standard error."""
    token = _json_stream.set(sys.stdout)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _json_stream.reset(token)


def print_json(report: Mapping[str, object]) -> None:
    _write(_json_stream.get(sys.stdout), json.dumps(report, indent=2, allow_nan=False) + "\n")


def flush_output() -> None:
    """Of what others printed, such as click or a user's module."""
    _write(sys.stdout, "")


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of integers are aligned to the right."""
    body = list(rows)
    cells = [list(heading)]
    cells += [[f"{v:,}" if isinstance(v, int) else printable(str(v)) for v in row] for row in body]
    for column in range(len(heading)):
        width = max(len(row[column]) for row in cells)
        is_numeric = bool(body) and isinstance(body[0][column], int)
        for row in cells:
            row[column] = row[column].rjust(width) if is_numeric else row[column].ljust(width)
    print_lines(*("  " + "  ".join(row).rstrip() for row in cells))


def of_this_command(key: str) -> Any:
    """What an option has left in the running command's `meta`, or None."""
    context = click.get_current_context(silent=True)
    return context.meta.get(key) if context else None


def device_modules() -> tuple[str, ...]:
    """Those that this command was given."""
    return tuple(of_this_command(DEVICE_MODULES) or ())


def target_reference() -> str | None:
    """The `--target` that this command was given."""
    return cast("str | None", of_this_command(TARGET))


def rtl_blocks() -> str | None:
    """The `--rtl` that this command was given."""
    return cast("str | None", of_this_command(RTL_BLOCKS))


def python_files() -> list[str]:
    """Where `--device-module` and `--target` find the user's code, which no output may replace."""
    target_module = (target_reference() or "").rpartition(":")[0]
    return [
        name if name.endswith(".py") else f"{name.replace('.', '/')}.py"
        for name in filter(None, (*device_modules(), target_module))
    ]


def command_line(*words: object, **options: object) -> str:
    """A command to paste into a shell. Words and options that are None are left out."""
    parts = ["ringcheck", *(str(word) for word in words if word is not None)]
    if "platform" in options:
        options["device_module"] = device_modules()
        options["target"] = target_reference()
        options["rtl"] = rtl_blocks()
    for name, given in options.items():
        for value in given if isinstance(given, tuple) else (given,):
            flag = "--" + name.replace("_", "-")
            if value is True:
                parts.append(flag)
            elif value is not None and value is not False:
                parts += [flag, str(value)]
    return shlex.join(parts)


def _print(stream: TextIO | None, lines: Iterable[str]) -> None:
    _write(stream, "".join(printable(line) + "\n" for line in lines))


def _write(stream: TextIO | None, text: str) -> None:
    """A reader that has gone is no error: the command goes on, and its status is its verdict."""
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        with out_of_the_way():
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # Or Python would try again as it exits.
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is _json_stream.get(sys.stdout) and not isinstance(error, BrokenPipeError):
            raise InputError(f"standard output: cannot write: {error.strerror}") from None
