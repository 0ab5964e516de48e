"""What jobs and records cost on the reference chip, under the reference firmware."""

import math
from collections.abc import Sequence

from ringcheck_protocol.constants import CORE_LANES

RECORD_CYCLES = 1200
"""For the firmware to read and check a record, and start its job."""
PAGE_IN_CYCLES = 1450
"""To fetch and check a kernel. As a rule, only the latest one is still in its slot."""
CALL_CYCLES = 6000
"""For the descriptor, the pages that it needs, and its completion."""
BARRIER_CYCLES = 350
WAKE_CYCLES = 400
"""From a job's end until the firmware acts on it."""

_SETUP_CYCLES = 32
_BYTES_PER_CYCLE = 8
_ROW_CYCLES = 4
_MULTIPLIES_PER_LANE = 4


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def transfer_cycles(row_bytes: int, rows: int = 1) -> int:
    return _SETUP_CYCLES + rows * (_ROW_CYCLES + ceiling(row_bytes, _BYTES_PER_CYCLE))


def compute_cycles(shape: Sequence[int], depth: int) -> int:
    """For an output whose last axis is its channels, with `depth` multiplies for each element."""
    groups = math.prod(shape[:-1]) * ceiling(shape[-1], CORE_LANES)
    return _SETUP_CYCLES + groups * ceiling(depth, _MULTIPLIES_PER_LANE)
