"""One line of progress on standard error: redrawn on a terminal, and occasional in a log."""

import shutil
import sys
import time

from ringcheck.cli.output import print_error, write_error

TERMINAL_SECONDS = 0.2
LOG_SECONDS = 30.0


class ProgressLine:
    def __init__(self) -> None:
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._shown_time = time.monotonic()
        self._width = 0

    def show(self, text: str) -> None:
        now = time.monotonic()
        if now - self._shown_time < (TERMINAL_SECONDS if self._is_terminal else LOG_SECONDS):
            return
        self._shown_time = now
        if not self._is_terminal:
            print_error(text)
            return
        # A line that wrapped could not be redrawn.
        text = text.ljust(self._width)[: shutil.get_terminal_size().columns - 1]
        self._width = len(text)
        write_error(f"\r{text}")

    def clear(self) -> None:
        """Call it before printing anything else."""
        if self._width:
            write_error(f"\r{' ' * self._width}\r")
            self._width = 0
