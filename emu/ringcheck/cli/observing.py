"""The options that record a run in files. Nothing is imported for one that is not given."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from ringcheck.cli.file_kinds import CPU_PROFILE, INSTRUCTION_TRACE, LCOV, PAGE, TRACE
from ringcheck.cli.output import print_error
from ringcheck.cli.output_files import Output
from ringcheck.files import Replacement
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.debug.html.run import Ending
    from ringcheck.debug.recorder import Recorder
    from ringcheck.debug.timeline.files import TimelineFiles
    from ringcheck.machine.image import Image
    from ringcheck.machine.machine import Machine
    from ringcheck.scenario import Outcome

_Command = Callable[..., Any]
_OPTIONS = {
    "coverage": (LCOV, "Write the firmware's line and function coverage as LCOV."),
    "instruction_trace": (INSTRUCTION_TRACE, "Write every instruction and trap, up to 1 GiB."),
    "cpu_profile": (CPU_PROFILE, "Write counts by function: a table, or JSON if F ends in .json."),
    "trace": (TRACE, "Write a Perfetto trace."),
    "report": (PAGE, "Write an HTML page with the timeline, and where the time went."),
}


@dataclass
class Observing:
    paths: dict[str, str]
    """By option, for those that were given."""
    figures: dict[str, int] = field(default_factory=dict)
    """Keys for the command's JSON, once the files are written."""
    executed: list[tuple[int, int]] = field(default_factory=list)
    """Ranges of addresses that count as covered, from machines that were not observed."""
    _recorder: Recorder | None = None
    _timeline: TimelineFiles | None = None
    _endings: list[Ending] = field(default_factory=list)

    @contextlib.contextmanager
    def record(
        self,
        image: Image,
        *machines: Machine,
        title: str | None = None,
    ) -> Iterator[Callable[[Machine], None]]:
        """Observe these machines, and those given to the function that this yields.

        The files are written when the block ends or is interrupted, but not if it raises an error.
        """
        if not self.paths:
            yield lambda _: None
            return
        if "coverage" in self.paths and not image.line_ranges():
            raise InputError(
                f"{image.name}: has no line information, which --coverage needs",
                "hint: compile with -g, and give the ELF file as it was linked",
            )
        with contextlib.ExitStack() as stack:
            files = {name: stack.enter_context(Replacement(at)) for name, at in self.paths.items()}
            recorder = self._recorder = _make_recorder(image, files)
            timeline = self._timeline = _make_timeline(files)

            def attach(machine: Machine) -> None:
                recorder.attach(machine)
                if timeline is not None:
                    timeline.recorder.attach(machine)

            for machine in machines:
                attach(machine)
            try:
                yield attach
            except KeyboardInterrupt:
                self._finish_timeline(image, title, is_interrupted=True)
                self._save(image, recorder, files)
                raise
            self._finish_timeline(image, title, is_interrupted=False)
            self._save(image, recorder, files)

    def conclude(self, outcome: Outcome, repeat: str, log: Sequence[str] = ()) -> None:
        """Say how a run ended, inside `record` and before the next run."""
        if self._recorder is not None:
            self._recorder.let_go()
        if self._timeline is not None:
            from ringcheck.debug.html.run import Ending

            self._endings.append(Ending(outcome, repeat, log))
            failure = outcome.failure
            heading = (failure.requirement or failure.what) if failure else None
            self._timeline.recorder.conclude(heading)

    def _finish_timeline(self, image: Image, title: str | None, is_interrupted: bool) -> None:
        if (timeline := self._timeline) is None:
            return
        from ringcheck.debug.html.run import Story

        name = PurePath(image.name).name
        platforms = timeline.recorder.platforms
        facts = [f"firmware {name} ({image.sha256[:12]})", f"platform {', '.join(platforms)}"]
        timeline.finish(Story(title or f"Run of {name}", facts, self._endings, is_interrupted))
        if timeline.trace is not None and timeline.trace.is_full:
            print_error(f"warning: {self.paths['trace']}: ends early, at its size limit")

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
            print_error(
                f"warning: {self.paths['instruction_trace']}: ends early, at its size limit"
            )
        with contextlib.ExitStack() as stack:  # One that fails does not cost the others.
            for file in files.values():
                stack.callback(file.commit)


def observing_options(*names: str) -> Callable[[_Command], _Command]:
    """Give a command these options, by default all of them, as one argument `observing`."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> Any:
            given = {name: arguments.pop(name) for name in names or _OPTIONS}
            paths = {name: path for name, path in given.items() if path is not None}
            return command(**arguments, observing=Observing(paths))

        decorated: _Command = gather
        for name in reversed(names or tuple(_OPTIONS)):
            flag, (kind, text) = "--" + name.replace("_", "-"), _OPTIONS[name]
            decorated = click.option(flag, metavar="F", type=Output(kind), help=text)(decorated)
        return decorated

    return decorate


def _make_timeline(files: dict[str, Replacement]) -> TimelineFiles | None:
    writers = [files[name].write if name in files else None for name in ("trace", "report")]
    if not any(writers):
        return None
    from ringcheck.debug.timeline.files import TimelineFiles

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
