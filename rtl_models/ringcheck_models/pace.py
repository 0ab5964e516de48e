"""How much the rest of the chip slows one engine, and what that has cost its job."""

from enum import IntEnum

from ringcheck_models.events import NO_STALLS, Stalls


class Cause(IntEnum):
    """In the order of the fields of `Stalls`."""

    BANK_CONFLICT = 0
    DDR_TRAFFIC = 1
    THROTTLING = 2


class Pace:
    """Each cause multiplies a job's time by a factor of at least 1."""

    def __init__(self) -> None:
        self.factors = (1.0, 1.0, 1.0)
        self.factor = 1.0
        self._since: int | None = None  # None while no job is at work.
        self._lost: tuple[float, float, float] | None = None

    def begin(self, now: int) -> None:
        self._since, self._lost = now, None

    def change(self, now: int, cause: Cause, factor: float) -> None:
        self._charge(now)
        banks, ddr, throttle = (
            factor if each is cause else self.factors[each] for each in tuple(Cause)
        )
        self.factors, self.factor = (banks, ddr, throttle), banks * ddr * throttle

    def end(self, now: int) -> None:
        self._charge(now)
        self._since = None

    @property
    def stalls(self) -> Stalls:
        """Of the latest job, once it has ended."""
        return NO_STALLS if self._lost is None else Stalls(*map(round, self._lost))

    def _charge(self, now: int) -> None:
        if self._since is None:
            return
        elapsed, self._since = now - self._since, now
        if self.factor != 1:
            banks, ddr, throttle = self.factors
            clocked = elapsed / throttle
            fed = clocked / ddr
            lost = self._lost or (0.0, 0.0, 0.0)
            self._lost = (
                lost[0] + fed - fed / banks,
                lost[1] + clocked - fed,
                lost[2] + elapsed - clocked,
            )
