"""A token's timeline, when it is not known exactly which signals have happened yet."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

_HALF = 1 << 31
MAX_CANDIDATES = 256
"""A token that may hold more values than this is taken to hold any, until the host reads it."""


def has_reached(value: int, point: int) -> bool:
    return (value - point) & 0xFFFF_FFFF < _HALF


def crosses_wrap(value: int, point: int) -> bool:
    return has_reached(value, point) != (value >= point)


def after_signal(value: int, signalled: int) -> int:
    return signalled if has_reached(signalled, value) else value


class TokenHistory:
    """A signal is first offered, which means that it may have happened, and later settled."""

    def __init__(self, value: int) -> None:
        self._settled = {value}
        self._offered: dict[Hashable, set[int]] = {}
        # The extremes of the values in play while each signaller overlapped with another. None
        # once they are more than half a lap apart.
        self._raced: dict[Hashable, set[int] | None] = {}
        self._is_unknown = False
        self._readable: set[int] | None = None
        self._has_settled_since_reading = False
        self.settled_cycle = 0
        self.values_if_unwrapped: set[int] = set()
        """What comparing without the wrap would have made of the latest signal, if that differs."""

    def possible(self) -> set[int]:
        return self._settled.union(*self._offered.values())

    def may_have_reached(self, point: int) -> bool:
        return self._is_unknown or any(has_reached(value, point) for value in self.possible())

    def has_reached(self, point: int) -> bool:
        """Whatever becomes of the offered signals."""
        if self._is_unknown:
            return False
        if self._offered and _extremes({point, *self.possible()}) is None:
            return all(has_reached(value, point) for value in self.possible())
        return all(has_reached(value, point) for value in self._settled)

    def offer(self, signaller: Hashable, value: int) -> None:
        self._offered.setdefault(signaller, set()).add(value)
        if len(self._offered) > 1 or self._raced:
            values = self.possible()
            for racer in self._offered:
                if (seen := self._raced.get(racer, values)) is not None:
                    self._raced[racer] = _extremes(seen | values)

    def settle(
        self, signaller: Hashable, done: Sequence[int], doubtful: Sequence[int], cycle: int
    ) -> None:
        """The first values were signalled, in order, and then perhaps some of the others."""
        self._offered.pop(signaller, None)
        before = self._settled
        if done:
            last, met = done[-1], done[-2:-1] or before
            self.values_if_unwrapped = {max(last, v) for v in met if crosses_wrap(last, v)}
        if self._raced.pop(signaller, before) is None:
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
        if self._is_unknown or len(self._settled) > MAX_CANDIDATES:
            self._is_unknown, self._settled = True, before
        if self._readable is not None:
            self._has_settled_since_reading = True
            self._readable.update(done, doubtful)
        if self._settled != before:
            self.settled_cycle = cycle

    def begin_reading(self) -> None:
        self._readable, self._has_settled_since_reading = set(self._settled), False

    def end_reading(self, value: int) -> set[int]:
        """Returns what the token may have held since `begin_reading`, and learns from `value`."""
        readable, self._readable = self._readable or set(), None
        values = readable | self.possible()
        if self._is_unknown:
            if not self._offered and not self._has_settled_since_reading:
                self._is_unknown, self._settled = False, {value}
            return {value}
        if not self._offered and value in readable and readable == self._settled:
            self._settled = {value}
        return values


def _extremes(values: set[int]) -> set[int] | None:
    """The earliest and latest, if all lie within half a lap, where signals act as a maximum."""
    origin = next(iter(values))
    by_distance = {(value - origin + _HALF) % (2 * _HALF): value for value in values}
    least, most = min(by_distance), max(by_distance)
    return {by_distance[least], by_distance[most]} if most - least < _HALF else None
