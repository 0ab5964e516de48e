"""The kinds of protocol state that the monitors report to a fuzzer."""

from typing import Final


class State:
    """The first item of each tuple in `Monitors.states`. The rest are small numbers."""

    COMPLETION: Final = 0
    REPLY: Final = 1
    JOB_START: Final = 2
    JOB_END: Final = 3
    DOORBELL: Final = 4
    RESET: Final = 5
    FAULT: Final = 6
    RING: Final = 7
    POWER: Final = 8
    TRACE: Final = 9
    BIT_ERROR: Final = 10
