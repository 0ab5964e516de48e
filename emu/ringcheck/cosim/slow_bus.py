"""When a slow or busy bus stalls, so as to spread a job's remaining beats over more time."""

SLICE_CYCLES = 4096
"""The longest stall. Each ends with a sign of life, well within the period of PROGRESS."""


class SlowBus:
    """It starts stalled. After each stall, it runs for that stall's share of the work."""

    def __init__(self, now: int, stall_cycles: int, work_cycles: int) -> None:
        self._stall_cycles = max(stall_cycles, 1)
        self._work_cycles = max(work_cycles, 0)
        self._stalled_cycles = self._worked_cycles = 0
        self._stall(now)

    @property
    def has_ended(self) -> bool:
        return not self.is_stalled and self._stalled_cycles == self._stall_cycles

    def owed_cycles(self, now: int) -> int:
        of_this_stall = max(self.next_cycle - now, 0) if self.is_stalled else 0
        return self._stall_cycles - self._stalled_cycles + of_this_stall

    def advance(self, now: int) -> bool:
        """Call at `next_cycle`. Returns whether the bus is stalled from now."""
        earned_cycles = self._work_cycles * self._stalled_cycles // self._stall_cycles
        if self._stalled_cycles == self._stall_cycles or earned_cycles > self._worked_cycles:
            self.is_stalled = False
            self.next_cycle = now + earned_cycles - self._worked_cycles
            self._worked_cycles = earned_cycles
        else:
            self._stall(now)
        return self.is_stalled

    def _stall(self, now: int) -> None:
        cycles = min(SLICE_CYCLES, self._stall_cycles - self._stalled_cycles)
        self.is_stalled = True
        self._stalled_cycles += cycles
        self.next_cycle = now + cycles
