"""The transfers of users' blocks and of the built-in engines, as one kind of event."""

from __future__ import annotations

from collections.abc import Callable

from ringcheck.checks.reporter import Reporter
from ringcheck_models.block import DmaEnded, DmaStarted
from ringcheck_models.events import JobEnded, JobStarted


class Transfers:
    def __init__(
        self,
        reporter: Reporter,
        on_start: Callable[[DmaStarted], None],
        on_end: Callable[[DmaEnded], None],
    ) -> None:
        self._on_start, self._on_end = on_start, on_end
        reporter.listen(DmaStarted, on_start)
        reporter.listen(DmaEnded, on_end)
        reporter.listen(JobStarted, self._on_job)
        reporter.listen(JobEnded, self._on_job_end)

    def _on_job(self, event: JobStarted) -> None:
        reads, writes = event.job.spans() if event.job else ((), ())
        self._on_start(DmaStarted(event.cycle, event.source, tuple(reads), tuple(writes), 0))

    def _on_job_end(self, event: JobEnded) -> None:
        self._on_end(DmaEnded(event.cycle, event.source, None))
