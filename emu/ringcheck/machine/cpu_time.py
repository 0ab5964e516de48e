"""A time limit for parsers that are not ours, which a small file can keep busy for hours."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTime(BaseException):
    """Not an Exception, so that nothing on the way out takes it for damage and carries on."""


@contextmanager
def cpu_time_limit(seconds: float) -> Iterator[None]:
    """Only the main thread can be given one."""

    def give_up(*_: object) -> None:
        raise OutOfTime

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
