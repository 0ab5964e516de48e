"""Confines a bus master to the ranges that it was given, for any protocol."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ringcheck.checks.reporter import Breach


class DmaWindow(NamedTuple):
    addresses: range
    readable: bool = True
    writable: bool = True
    space: int = 0
    """For a master with more than one address space."""


class DmaRanges:
    def __init__(self, requirement: str, description: str, windows: Iterable[DmaWindow]) -> None:
        self._requirement = requirement
        self._description = description
        self._windows = tuple(windows)

    def check(self, addresses: range, is_write: bool, space: int = 0) -> None:
        """An attempt must lie in one window, whether or not the hardware would stop it."""
        for window in self._windows:
            if (
                window.space == space
                and window.addresses.start <= addresses.start
                and addresses.stop <= window.addresses.stop
                and (window.writable if is_write else window.readable)
            ):
                return
        verb = "writes" if is_write else "reads"
        raise Breach(
            self._requirement,
            f"a job that {verb} only {self._description}",
            f"one that {verb} {addresses.start:#010x} to {addresses.stop:#010x}",
            field="write" if is_write else "read",
        )

    def check_all(self, attempts: Iterable[tuple[range, bool, int]]) -> None:
        for attempt in attempts:
            self.check(*attempt)
