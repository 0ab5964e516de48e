"""One line of progress on standard error, for any command that takes a while.

A thread shows it, so that it comes however long one step of the work is. It is redrawn on a
terminal, and occasional in a log.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

FIRST_SECONDS = 3.0
TERMINAL_SECONDS = 0.2
LOG_SECONDS = 30.0

_STANDARD_ERROR = 2


class _Line:
    def __init__(self) -> None:
        self.describe: Callable[[], str] | None = lambda: "working"
        self.lock = threading.RLock()
        self._width = 0

    def show_until(self, has_ended: threading.Event) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))  # The work's.
        start_time, pause_seconds = time.monotonic(), FIRST_SECONDS
        is_terminal = os.isatty(_STANDARD_ERROR)
        while not has_ended.wait(pause_seconds):
            pause_seconds = TERMINAL_SECONDS if is_terminal else min(2 * pause_seconds, LOG_SECONDS)
            with self.lock, contextlib.suppress(OSError):
                if (describe := self.describe) is not None:
                    self._draw(f"{time.monotonic() - start_time:.0f} s  {describe()}", is_terminal)

    def clear(self) -> None:
        if self._width:
            with contextlib.suppress(OSError):
                os.write(_STANDARD_ERROR, f"\r{' ' * self._width}\r".encode())
            self._width = 0

    def _draw(self, text: str, is_terminal: bool) -> None:
        if is_terminal:  # A line that wrapped could not be redrawn.
            columns = os.get_terminal_size(_STANDARD_ERROR).columns or 80
            text = text.ljust(self._width)[: columns - 1]
            self._width = len(text)
        os.write(_STANDARD_ERROR, (f"\r{text}" if is_terminal else f"{text}\n").encode())


_line = _Line()


def describe_progress(text: str | Callable[[], str] | None) -> None:
    """What the line says from now on, or None for no line. The thread calls a function."""
    _line.describe = (lambda: text) if isinstance(text, str) else text


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    has_ended = threading.Event()
    with contextlib.suppress(RuntimeError):  # With no memory for a thread, the work may still fit.
        threading.Thread(target=_line.show_until, args=(has_ended,), daemon=True).start()
    try:
        yield
    finally:
        with out_of_the_way():
            has_ended.set()
            describe_progress(None)


@contextlib.contextmanager
def out_of_the_way() -> Iterator[None]:
    """For printing anything else."""
    with _line.lock:
        _line.clear()
        yield
