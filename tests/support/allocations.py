"""How much Python and NumPy allocate."""

import contextlib
import tracemalloc
from types import SimpleNamespace


@contextlib.contextmanager
def allocations():
    """What it yields has `peak_bytes` once the block has ended."""
    traced = SimpleNamespace()
    tracemalloc.start()
    try:
        yield traced
        traced.peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
