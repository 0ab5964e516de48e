"""Ending a failed run at the access that a monitor objects to."""

from collections.abc import Callable
from typing import TypeVar

from ringcheck.verify.bench import Bench

_T = TypeVar("_T")


def stopping_exactly(
    bench: Bench, play: Callable[[], _T], replay: Callable[[], _T] | None = None
) -> _T:
    """Play on the bench. `replay`, by default the same, does so again without printing.

    Monitors hear of loads and stores in batches, by when the controller has run on. Hearing of
    each at once is slow, so only a run that needs it is repeated that way.
    """
    machine = bench.machine
    if machine.debug.reports_at_once:
        return play()
    start = machine.snapshot(bench)
    result = play()
    if machine.scene is None or not machine.scene.is_late:
        return result
    machine.restore(start)
    machine.debug.report_at_once()
    try:
        return (replay or play)()
    finally:
        machine.debug.report_at_once(False)
