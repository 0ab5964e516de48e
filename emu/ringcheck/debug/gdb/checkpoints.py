"""The snapshots from which earlier moments are reached: many nearby, and few far away."""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable

from ringcheck.debug.gdb.host_thread import BetweenRounds, RunCall
from ringcheck.machine.machine import Snapshot, Stop
from ringcheck_protocol.frozen import frozen

MAX_CHECKPOINTS = 32


@frozen(eq=False)
class Checkpoint:
    snapshot: Snapshot
    instructions: int
    place: RunCall | BetweenRounds | None
    """Where the host must be. None is before it starts."""
    call_count: int
    call_result: Stop | Exception | None
    edit_count: int
    output_position: int


class Checkpoints:
    def __init__(self, start: Checkpoint) -> None:
        self.start = start
        self._later: list[Checkpoint] = []

    def add(self, added: Checkpoint) -> None:
        later = self._later
        insort(later, added, key=lambda each: each.instructions)
        if len(later) <= MAX_CHECKPOINTS:
            return
        counts = [each.instructions for each in (self.start, *later)]

        def loss(index: int) -> float:
            gap = counts[index + 2] - counts[index]
            return gap / (abs(added.instructions - counts[index + 1]) + 1)

        # Those between rounds go last, since they outlast a call.
        in_call = [i for i, each in enumerate(later[:-1]) if isinstance(each.place, RunCall)]
        is_crowded = len(in_call) > MAX_CHECKPOINTS // 2
        others = [i for i in range(len(later) - 1) if i not in in_call]
        del later[min(in_call if is_crowded else others, key=loss)]

    def keep(self, is_wanted: Callable[[Checkpoint], bool]) -> None:
        self._later = list(filter(is_wanted, self._later))

    def before(self, instructions: int) -> Checkpoint:
        earlier = (each for each in reversed(self._later) if each.instructions < instructions)
        return next(earlier, self.start)
