import os
import signal
import time

import pytest

from ringcheck.machine.cpu_time import OutOfTime, cpu_time_limit


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(10_000))


class SlowToFree:
    def __del__(self):
        spin(5)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_limit_that_falls_in_a_finalizer_stops_the_work_with_no_traceback():
    def work():
        SlowToFree()
        spin(5)

    with pytest.raises(OutOfTime), cpu_time_limit(0.02):
        work()
    assert signal.getitimer(signal.ITIMER_PROF) == (0, 0)


def test_time_in_the_kernel_counts():
    def work():
        end = time.process_time() + 1
        while time.process_time() < end:
            os.urandom(1 << 20)

    with pytest.raises(OutOfTime), cpu_time_limit(0.2):
        work()


def test_slow_cleaning_up_after_the_limit_is_not_cut_short():
    cleaned = []

    def work():
        try:
            spin(5)
        finally:
            spin(0.3)
            cleaned.append(True)

    with pytest.raises(OutOfTime), cpu_time_limit(0.02):
        work()
    assert cleaned
