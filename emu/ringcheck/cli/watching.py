"""The options that watch a run: recordings, `--gdb`, and the line of progress."""

import functools
import shlex
import shutil
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ringcheck.cli.file_kinds import CPU_PROFILE, INSTRUCTION_TRACE, LCOV, PAGE, TRACE
from ringcheck.cli.options import WholeNumber
from ringcheck.cli.output import print_error, warn
from ringcheck.cli.output_files import Output
from ringcheck.cli.progress import describe_progress
from ringcheck.debug.recording import Recording
from ringcheck.target.bench import Bench, Debugger, Setup
from ringcheck.text import as_argument
from ringcheck_protocol.errors import InputError

_INSTALL_GDB = "sudo apt-get install gdb-multiarch"
_GDB_SCRIPT = Path(__file__).parents[1] / "debug/gdb/refresh.gdb"
_Command = Callable[..., Any]
_OPTIONS = {
    "coverage": (LCOV, "Write the firmware's line and function coverage as LCOV."),
    "instruction_trace": (INSTRUCTION_TRACE, "Write every instruction and trap, up to 1 GiB."),
    "cpu_profile": (CPU_PROFILE, "Write counts by function: a table, or JSON if F ends in .json."),
    "trace": (TRACE, "Write a Perfetto trace."),
    "report": (PAGE, "Write an HTML page with the timeline, and where the time went."),
}

gdb_option = click.option(
    "--gdb",
    "gdb_port",
    metavar="PORT",
    type=WholeNumber(0, 65535),
    help="Wait for a debugger on this port of 127.0.0.1. 0 picks a free one.",
)


def recording_options(*names: str) -> Callable[[_Command], _Command]:
    """Give a command these options, by default all of them, as one argument `recording`."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> Any:
            given = {name: arguments.pop(name) for name in names or _OPTIONS}
            paths = {name: path for name, path in given.items() if path is not None}
            return command(**arguments, recording=Recording(paths, warn))

        decorated: _Command = gather
        for name in reversed(names or tuple(_OPTIONS)):
            flag, (kind, text) = "--" + name.replace("_", "-"), _OPTIONS[name]
            decorated = click.option(flag, metavar="F", type=Output(kind), help=text)(decorated)
        return decorated

    return decorate


def watched(setup: Setup, record: Callable[[Bench], None], gdb_port: int | None) -> Setup:
    def observe(bench: Bench) -> None:
        record(bench)
        held = weakref.ref(bench.machine)  # A suite has too many machines to keep.

        def describe() -> str:
            machine = held()
            return (
                f"instructions {machine.instructions:,}  cycles {machine.now:,}" if machine else ""
            )

        describe_progress(describe if gdb_port is None else None)

    return replace(setup, observe=observe)


def debugger(gdb_port: int | None, recording: Recording) -> Debugger | None:
    if gdb_port is None:
        return None
    from ringcheck.debug.gdb.server import debug_run

    for name in recording.paths:
        if name != "coverage":
            raise InputError(
                f"--gdb: cannot be used with --{name.replace('_', '-')}, "
                "which would record each stretch that is played again",
                "hint: a run without the debugger is the same run",
            )
    return functools.partial(debug_run, gdb_port, _announce, warn)


def _announce(port: int, bench: Bench) -> None:
    words, image = ["gdb-multiarch"], bench.setup.image
    if image.is_elf:
        words += ["-d", str(image.source_folder)] if image.source_folder else []
        words.append(as_argument(image.name))
    for each in filter(lambda each: each.is_elf, image.loads):
        words += [
            "-ex",
            f"with confirm off -- add-symbol-file {shlex.quote(as_argument(each.name))}",
        ]
    words += ["-x", str(_GDB_SCRIPT), "-ex", f"target remote 127.0.0.1:{port}"]
    advice = "" if shutil.which(words[0]) else f" (get one with `{_INSTALL_GDB}`)"
    print_error(f"Waiting for a debugger on port {port}{advice}:", f"  {shlex.join(words)}")
