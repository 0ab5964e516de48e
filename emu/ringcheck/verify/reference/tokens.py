"""A token's timeline, when it is not known exactly which signals have happened yet."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

_HALF = 1 << 31


def has_reached(value: int, point: int) -> bool:
    return (value - point) & 0xFFFF_FFFF < _HALF


def after_signal(value: int, signalled: int) -> int:
    return signalled if has_reached(signalled, value) else value


class Timeline:
    """A signal is first offered, which means that it may have happened, and later settled."""

    def __init__(self, value: int) -> None:
        self._settled = {value}
        self._offered: dict[Hashable, set[int]] = {}
        self._raced: set[int] = set()  # Values in play while two signallers overlapped.
        self._readable: set[int] | None = None
        self.settled_cycle = 0

    def possible(self) -> set[int]:
        return self._settled.union(*self._offered.values())

    def may_have_reached(self, point: int) -> bool:
        return any(has_reached(value, point) for value in self.possible())

    def has_reached(self, point: int) -> bool:
        """Whatever becomes of the offered signals."""
        if not _are_ordered({point, *self.possible()}):
            return all(has_reached(value, point) for value in self.possible())
        return all(has_reached(value, point) for value in self._settled)

    def offer(self, signaller: Hashable, value: int) -> None:
        self._offered.setdefault(signaller, set()).add(value)
        if len(self._offered) > 1 or self._raced:
            self._raced |= self.possible()

    def settle(
        self, signaller: Hashable, done: Sequence[int], doubtful: Sequence[int], cycle: int
    ) -> None:
        """The first values were signalled, in order, and then perhaps some of the others."""
        self._offered.pop(signaller, None)
        before = self._settled
        if self._raced and not _are_ordered(self._raced):
            # Signals more than half a lap apart do not commute, and their order was not seen.
            self._settled = before.union(done, doubtful)
        else:
            values = before
            for signalled in done:
                values = {after_signal(value, signalled) for value in values}
            self._settled = set(values)
            for signalled in doubtful:
                values = {after_signal(value, signalled) for value in values}
                self._settled |= values
        if not self._offered:
            self._raced.clear()
        if self._readable is not None:
            self._readable.update(done, doubtful)
        if self._settled != before:
            self.settled_cycle = cycle

    def begin_reading(self) -> None:
        self._readable = set(self._settled)

    def end_reading(self, value: int) -> set[int]:
        """Returns what the token may have held since `begin_reading`, and learns from `value`."""
        readable, self._readable = self._readable or set(), None
        values = readable | self.possible()
        if not self._offered and value in readable and readable == self._settled:
            self._settled = {value}
        return values


def _are_ordered(values: set[int]) -> bool:
    """Whether they lie within half a lap, where signals act as a plain maximum."""
    origin = next(iter(values))
    distances = [(value - origin + _HALF) % (2 * _HALF) for value in values]
    return max(distances) - min(distances) < _HALF
