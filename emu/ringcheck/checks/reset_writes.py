"""No job from before a reset still writes once the device says it is ready, for any protocol."""

from __future__ import annotations

from ringcheck.checks.reporter import Breach


class ResetWrites:
    def __init__(self, requirement: str) -> None:
        self._requirement = requirement
        self._running: dict[tuple[str, int], int] = {}
        self._survivors: dict[tuple[str, int], int] = {}
        self.has_had_survivors = False

    def job_started(self, engine: str, cycle: int, number: int = 0) -> None:
        """`number` tells apart the jobs of an engine that runs several at once."""
        self._running[engine, number] = cycle

    def job_ended(self, engine: str, number: int | None = 0) -> None:
        """With None it is the latest, so that no new job's end can excuse one from before."""
        if number is None:
            number = max((each for name, each in self._running if name == engine), default=0)
        self._running.pop((engine, number), None)
        self._survivors.pop((engine, number), None)

    def reset(self, stops_engines: bool) -> None:
        if stops_engines:
            self._running.clear()
        self._survivors = dict(self._running)
        self.has_had_survivors |= bool(self._survivors)

    def ready(self) -> None:
        for (engine, _), cycle in self._survivors.items():
            raise Breach(
                self._requirement,
                "every job from before the reset has stopped",
                f"{engine} still runs the job that it started at cycle {cycle:,}",
            )
