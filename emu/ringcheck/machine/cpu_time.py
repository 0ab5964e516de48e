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
    """It counts time in the kernel too, as for page faults. Only the main thread has one."""

    def give_up(*_: object) -> None:
        if not isinstance(sys.exception(), OutOfTime):
            raise OutOfTime

    def report_dropped(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is not OutOfTime:
            previous_hook(dropped)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGPROF, give_up)
    previous_hook, sys.unraisablehook = sys.unraisablehook, report_dropped
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds, _REPEAT_SECONDS)
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
        sys.unraisablehook = previous_hook
