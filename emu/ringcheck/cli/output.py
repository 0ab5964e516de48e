"""Printing. Whatever came from a user's file or from firmware reaches the terminal as text."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from enum import IntEnum
from typing import TextIO

from ringcheck.cli.progress import out_of_the_way
from ringcheck.text import printable, table_lines
from ringcheck_protocol.errors import InputError

_json_stream: ContextVar[TextIO | None] = ContextVar("json_stream")


class ExitStatus(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    OWN_BUG = 3
    INTERRUPTED = 130


def print_lines(*lines: str) -> None:
    _print(sys.stdout, lines)


def print_error(*lines: str) -> None:
    _print(sys.stderr, lines)


def warn(text: str) -> None:
    print_error(f"warning: {text}")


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
    """JSON has no NaN or infinity, so each is null."""
    plain = json.loads(json.dumps(report), parse_constant=lambda _: None)
    _write(_json_stream.get(sys.stdout), json.dumps(plain, indent=2) + "\n")


def flush_output() -> None:
    """Of what others printed, such as click or a user's module."""
    _write(sys.stdout, "")


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_lines(*table_lines([heading, *rows]))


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
