"""Keeps a stretch of the run that is played again from printing again."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO, Any, cast


class OutputPosition:
    """How much the run has printed up to the current moment, and up to the furthest one."""

    def __init__(self) -> None:
        self.current = 0
        self.furthest = 0


class OnceOnly:
    """Stands in for a text stream, or for the bytes under it."""

    def __init__(self, stream: IO[Any], position: OutputPosition) -> None:
        self._stream = stream
        self._position = position

    @property
    def buffer(self) -> OnceOnly:
        return OnceOnly(self._stream.buffer, self._position)  # type: ignore[attr-defined]

    def write(self, data: str | bytes) -> int:
        position = self._position
        fresh = data[position.furthest - position.current :]
        position.current += len(data)
        position.furthest = max(position.furthest, position.current)
        if fresh:
            self._stream.write(fresh)
        return len(data)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


@contextmanager
def printing_once(position: OutputPosition) -> Iterator[None]:
    out, err = (
        each and cast(IO[str], OnceOnly(each, position)) for each in (sys.stdout, sys.stderr)
    )
    with redirect_stdout(out), redirect_stderr(err):
        yield
