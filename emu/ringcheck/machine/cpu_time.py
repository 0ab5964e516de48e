"""A time limit for parsers that are not ours, which a small file can keep busy for hours."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Python drops an exception that falls in a finalizer or a collector's callback, so it is repeated.
_REPEAT_SECONDS = 0.1


class OutOfTime(BaseException):
    """Not an Exception, so that nothing on the way out takes it for damage and carries on."""


@contextmanager
def cpu_time_limit(seconds: float) -> Iterator[None]:
    """Only the main thread can be given one."""

    def give_up(*_: object) -> None:
        if not isinstance(sys.exception(), OutOfTime):
            raise OutOfTime

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds, _REPEAT_SECONDS)
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
