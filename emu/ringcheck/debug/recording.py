"""Recording runs in files. Nothing is imported for a kind of file that is not wanted."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING

from ringcheck.files import Replacement
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.debug.html.run import Ending
    from ringcheck.debug.recorder import Recorder
    from ringcheck.debug.timeline_files import TimelineFiles
    from ringcheck.machine.image import Image
    from ringcheck.target.bench import Bench, RunResult


@dataclass
class Recording:
    paths: Mapping[str, str]
    """By kind: "coverage", "instruction_trace", "cpu_profile", "trace" or "report"."""
    warn: Callable[[str], object]
    figures: dict[str, int] = field(default_factory=dict)
    """Keys for the command's JSON, once the files are written."""
    executed: list[tuple[int, int]] = field(default_factory=list)
    """Ranges of addresses that count as covered, from machines that were not observed."""
    _recorder: Recorder | None = None
    _timeline: TimelineFiles | None = None
    _endings: list[Ending] = field(default_factory=list)

    @contextlib.contextmanager
    def record(self, image: Image, title: str | None = None) -> Iterator[Callable[[Bench], None]]:
        """Yields what a `Setup` needs as its `observe`.

        The files are written when the block ends or is interrupted, but not if it raises an error.
        """
        if not self.paths:
            yield lambda _: None
            return
        if "coverage" in self.paths and not image.debug_info.has_lines:
            raise InputError(
                f"{image.name}: has no line information, which --coverage needs",
                "hint: compile with -g, and give the ELF file as it was linked",
            )
        with contextlib.ExitStack() as stack:
            files = {name: stack.enter_context(Replacement(at)) for name, at in self.paths.items()}
            recorder = self._recorder = _make_recorder(image, files)
            timeline = self._timeline = _make_timeline(files)

            def attach(bench: Bench) -> None:
                recorder.attach(bench.machine)
                if timeline is not None:
                    timeline.recorder.attach(bench.machine, bench.setup.target)

            try:
                yield attach
            except KeyboardInterrupt:
                self._finish_timeline(image, title, is_interrupted=True)
                self._save(image, recorder, files)
                raise
            self._finish_timeline(image, title, is_interrupted=False)
            self._save(image, recorder, files)

    def conclude(self, outcome: RunResult, repeat: str, suspects: Sequence[str] = ()) -> None:
        """Say how a run ended, inside `record` and before the next run."""
        if self._recorder is not None:
            self._recorder.let_go()
        if self._timeline is not None:
            from ringcheck.debug.html.run import Ending

            self._endings.append(Ending(outcome, repeat, outcome.log, suspects))
            failure = outcome.failure
            heading = (failure.requirement or failure.what) if failure else None
            self._timeline.recorder.conclude(heading)

    def _finish_timeline(self, image: Image, title: str | None, is_interrupted: bool) -> None:
        if (timeline := self._timeline) is None:
            return
        from ringcheck.debug.html.run import RunHeading

        name = PurePath(image.name).name
        platforms = timeline.recorder.platforms
        facts = [f"firmware {name} ({image.sha256[:12]})", f"platform {', '.join(platforms)}"]
        timeline.finish(RunHeading(title or f"Run of {name}", facts, self._endings, is_interrupted))
        if timeline.trace is not None and timeline.trace.is_full:
            self.warn(f"{self.paths['trace']}: ends early, at its size limit")

    def _save(self, image: Image, recorder: Recorder, files: dict[str, Replacement]) -> None:
        from ringcheck.debug.coverage import lcov, measure

        recorder.flush()
        if "coverage" in files:
            sources = measure(image, recorder.executed_ranges() + self.executed)
            files["coverage"].write(lcov(sources))
            lines = [has_run for source in sources.values() for has_run in source.lines.values()]
            self.figures.update(lines=len(lines), lines_run=sum(lines))
        if (profile := recorder.profile) is not None:
            is_json = self.paths["cpu_profile"].lower().endswith(".json")
            files["cpu_profile"].write(profile.as_json() if is_json else profile.as_table())
        if recorder.trace is not None and recorder.trace.is_full:
            self.warn(f"{self.paths['instruction_trace']}: ends early, at its size limit")
        with contextlib.ExitStack() as stack:  # One that fails does not cost the others.
            for file in files.values():
                stack.callback(file.commit)


def _make_timeline(files: dict[str, Replacement]) -> TimelineFiles | None:
    writers = [files[name].write if name in files else None for name in ("trace", "report")]
    if not any(writers):
        return None
    from ringcheck.debug.timeline_files import TimelineFiles

    return TimelineFiles(*writers)


def _make_recorder(image: Image, files: dict[str, Replacement]) -> Recorder:
    from ringcheck.debug.cpu_profile import CpuProfile
    from ringcheck.debug.instruction_trace import InstructionTrace
    from ringcheck.debug.recorder import Recorder

    trace_file = files.get("instruction_trace")
    return Recorder(
        InstructionTrace(image.debug_info, trace_file.write) if trace_file else None,
        CpuProfile(image.debug_info) if "cpu_profile" in files else None,
    )
