"""What a firmware prints, passed on line by line and kept up to a limit, and what it reads."""

from __future__ import annotations

from collections.abc import Callable

from ringcheck.files import StrPath, read_stream
from ringcheck_models.block import ConsoleOutput

KEPT_BYTES = 1 << 20
MAX_LINE_BYTES = 4096
MAX_INPUT_BYTES = 16 << 20


def read_console_input(source: StrPath) -> bytes:
    """All of a file or a pipe, or of standard input for "-", so that its timing cannot matter."""
    return read_stream(None if source == "-" else source, MAX_INPUT_BYTES)


class Console:
    shared_attributes = ("show",)

    def __init__(self) -> None:
        self.show: Callable[[str], object] | None = None
        self._total_bytes = 0
        self._latest = bytearray()
        self._line = b""

    @property
    def text(self) -> str:
        """The last `KEPT_BYTES`."""
        return self._latest[-KEPT_BYTES:].decode(errors="backslashreplace")

    @property
    def dropped_bytes(self) -> int:
        return max(self._total_bytes - KEPT_BYTES, 0)

    def add(self, event: ConsoleOutput) -> None:
        self._total_bytes += len(event.data)
        self._latest += event.data
        if len(self._latest) > 2 * KEPT_BYTES:
            del self._latest[:-KEPT_BYTES]
        if self.show is not None:
            *lines, self._line = (self._line + event.data).split(b"\n")
            for line in lines:
                self.show(_as_text(line))
            if len(self._line) >= MAX_LINE_BYTES:
                self.flush()

    def flush(self) -> None:
        """Show a last line that has no end."""
        line, self._line = self._line, b""
        if self.show is not None and line.strip(b"\r"):
            self.show(_as_text(line))


def _as_text(line: bytes) -> str:
    return line.strip(b"\r").decode(errors="backslashreplace").expandtabs()
