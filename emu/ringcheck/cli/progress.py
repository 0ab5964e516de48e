"""Progress on standard error, for any command that takes a while.

A thread shows it, so that it comes however long one step of the work is. It is a bar on a terminal,
and an occasional line in a log.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

FIRST_SECONDS = 3.0
TERMINAL_SECONDS = 0.2
LOG_SECONDS = 30.0


class _Line:
    def __init__(self) -> None:
        self.state: tuple[Callable[[], str] | None, int, int] = str, 0, 0
        self.lock = threading.RLock()
        self.bar: Any = None

    def show_until(self, has_ended: threading.Event) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))  # The work's.
        start_time, pause_seconds, is_terminal = time.monotonic(), FIRST_SECONDS, os.isatty(2)
        while not has_ended.wait(pause_seconds):
            pause_seconds = TERMINAL_SECONDS if is_terminal else min(2 * pause_seconds, LOG_SECONDS)
            with self.lock, contextlib.suppress(OSError):
                describe, done, total = self.state
                if describe is not None:
                    text = f"{time.monotonic() - start_time:.0f} s  {describe() or 'working'}"
                    self._draw(text, done, total, is_terminal)

    def _draw(self, text: str, done: int, total: int, is_terminal: bool) -> None:
        if not is_terminal:
            os.write(2, f"{text}\n".encode())
            return
        from tqdm import tqdm  # Slow to import, and most commands end sooner.

        if self.bar is None:
            tqdm.monitor_interval = 0
            tqdm.set_lock(self.lock)
            self.bar = tqdm(file=sys.__stderr__, nrows=2, leave=False, bar_format=" ")
        self.bar.bar_format = "{desc} |{bar}|" if total else "{desc}"
        self.bar.ncols = (os.get_terminal_size(2).columns or 80) - 1
        self.bar.n, self.bar.total = done, total or None
        self.bar.set_description_str(text)


_line = _Line()


def describe_progress(text: str | Callable[[], str] | None, done: int = 0, total: int = 0) -> None:
    """What the line says from now on, or None for no line. The thread calls a function."""
    _line.state = (lambda: text) if isinstance(text, str) else text, done, total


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
        if _line.bar is not None:
            _line.bar.close()
            _line.bar = None
        yield
