"""No job from before a reset still writes once the device says it is ready, for any protocol."""

from __future__ import annotations

from ringcheck.verify.monitors.reporter import Breach


class ResetWrites:
    def __init__(self, requirement: str) -> None:
        self._requirement = requirement
        self._running: dict[str, int] = {}
        self._survivors: dict[str, int] = {}

    def job_started(self, engine: str, cycle: int) -> None:
        self._running[engine] = cycle

    def job_ended(self, engine: str) -> None:
        self._running.pop(engine, None)
        self._survivors.pop(engine, None)

    def reset(self, stops_engines: bool) -> None:
        if stops_engines:
            self._running.clear()
        self._survivors = dict(self._running)

    def ready(self) -> None:
        for engine, cycle in self._survivors.items():
            raise Breach(
                self._requirement,
                "every job from before the reset has stopped",
                f"{engine} still runs the job that it started at cycle {cycle:,}",
            )
