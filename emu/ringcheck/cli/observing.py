"""The options that record a run in files. Nothing is imported for one that is not given."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from ringcheck.cli.output import print_error
from ringcheck.files import Replacement, StrPath, require_distinct
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.debug.recorder import Recorder
    from ringcheck.machine.image import Image
    from ringcheck.machine.machine import Machine

_Command = Callable[..., Any]
_OPTIONS = {
    "coverage": "Write the firmware's line and function coverage as LCOV.",
    "instruction_trace": "Write every instruction and trap, up to 1 GiB.",
    "cpu_profile": "Write counts by function: a table, or JSON if F ends in .json.",
}


@dataclass(frozen=True)
class Observing:
    paths: dict[str, str]
    """By option, for those that were given."""
    figures: dict[str, int] = field(default_factory=dict)
    """Keys for the command's JSON, once the files are written."""
    executed: list[tuple[int, int]] = field(default_factory=list)
    """Ranges of addresses that count as covered, from machines that were not observed."""

    @contextlib.contextmanager
    def record(
        self, image: Image, *machines: Machine, other_files: Iterable[StrPath | None] = ()
    ) -> Iterator[Callable[[Machine], None]]:
        """Observe these machines, and those given to the function that this yields.

        `other_files` are the command's other outputs, and inputs not yet read. The files are
        written when the block ends or is interrupted, but not if it raises an error.
        """
        if not self.paths:
            yield lambda _: None
            return
        require_distinct(self.paths.values(), other_files)
        if "coverage" in self.paths and not image.line_ranges():
            raise InputError(
                f"{image.name}: has no line information, which --coverage needs",
                "hint: compile with -g, and give the ELF file as it was linked",
            )
        with contextlib.ExitStack() as stack:
            files = {name: stack.enter_context(Replacement(at)) for name, at in self.paths.items()}
            recorder = _make_recorder(image, files)
            for machine in machines:
                recorder.attach(machine)
            try:
                yield recorder.attach
            except KeyboardInterrupt:
                self._save(image, recorder, files)
                raise
            self._save(image, recorder, files)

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
            flag = "--" + name.replace("_", "-")
            decorated = click.option(flag, metavar="F", help=_OPTIONS[name])(decorated)
        return decorated

    return decorate


def _make_recorder(image: Image, files: dict[str, Replacement]) -> Recorder:
    from ringcheck.debug.cpu_profile import CpuProfile
    from ringcheck.debug.instruction_trace import InstructionTrace
    from ringcheck.debug.recorder import Recorder

    trace_file = files.get("instruction_trace")
    return Recorder(
        InstructionTrace(image.debug_info, trace_file.write) if trace_file else None,
        CpuProfile(image.debug_info) if "cpu_profile" in files else None,
    )
