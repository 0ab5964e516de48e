"""One result for each request, in time, for any protocol."""

from __future__ import annotations

from collections.abc import Hashable

from ringcheck.checks.deadlines import Deadlines
from ringcheck.checks.reporter import Breach


class ResultLedger:
    def __init__(self, deadlines: Deadlines, requirement: str, cycles: int) -> None:
        self._deadlines = deadlines
        self._requirement = requirement
        self._cycles = cycles
        self._open: set[Hashable] = set()

    def request(self, key: Hashable, description: str, is_owed: bool = True) -> None:
        """A result that is not owed may come, or not."""
        self._open.add(key)
        if is_owed and not self._deadlines.is_expecting((self, key)):
            self._deadlines.expect((self, key), self._cycles, self._requirement, description)

    def result(self, key: Hashable) -> None:
        if key not in self._open:
            raise Breach(
                self._requirement,
                "one result for each request",
                f"a result for {key}, which is not waiting for one",
                field="unasked result",
            )
        self._open.remove(key)
        self._deadlines.met((self, key))

    def drop_all(self) -> None:
        for key in tuple(self._open):
            self.result(key)
