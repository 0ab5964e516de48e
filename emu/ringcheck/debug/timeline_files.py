"""The timeline of one command, and the files that it becomes."""

from collections.abc import Callable

from ringcheck.debug.html.run import RunHeading, RunReport, run_page
from ringcheck.debug.timeline.items import Sink
from ringcheck.debug.timeline.overview import Overview
from ringcheck.debug.timeline.recorder import TimelineRecorder
from ringcheck.debug.timeline.totals import Totals

Write = Callable[[bytes], None]


class TimelineFiles:
    def __init__(self, write_trace: Write | None, write_report: Write | None) -> None:
        self._write_report = write_report
        self._overview, self._totals = Overview(), Totals()
        sinks: list[Sink] = [self._overview, self._totals] if write_report else []
        self.trace = None
        if write_trace is not None:
            from ringcheck.debug.timeline.perfetto_file import PerfettoFile  # Slow to load.

            self.trace = PerfettoFile(write_trace)
            sinks.append(self.trace)
        self.recorder = TimelineRecorder(sinks)

    def finish(self, story: RunHeading) -> None:
        self.recorder.close()
        if self.trace is not None:
            self.trace.flush()
        if self._write_report is not None:
            self._write_report(run_page(self._report(story)).encode())

    def _report(self, story: RunHeading) -> RunReport:
        recorder = self.recorder
        return RunReport(
            story,
            self._overview,
            self._totals,
            recorder.end_ns,
            has_clock=recorder.has_clock,
            cycles=recorder.cycles,
            instructions=recorder.instructions,
            counters=recorder.counters,
        )
