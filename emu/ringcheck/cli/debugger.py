"""`--gdb`, for every command that makes one run."""

import shlex
import shutil
from collections.abc import Callable
from typing import TypeVar

import click

from ringcheck.cli.options import Number
from ringcheck.cli.output import print_error
from ringcheck.cli.progress import describe_progress
from ringcheck.machine.machine import Machine
from ringcheck.scenario import Outcome
from ringcheck_firmware.reference import IMAGE_PATH, SOURCE_FOLDER
from ringcheck_protocol.errors import InputError

_T = TypeVar("_T")
_INSTALL_GDB = "sudo apt-get install gdb-multiarch"

gdb_option = click.option(
    "--gdb",
    "gdb_port",
    metavar="PORT",
    type=Number(0, 65535),
    help="Wait for a debugger on this port of 127.0.0.1. 0 picks a free one.",
)


def debuggable(
    gdb_port: int | None,
    machine: Machine,
    work: Callable[[], _T],
    outcome_of: Callable[[_T], Outcome] | None = None,
    host_state: object = None,
) -> _T:
    """Do the work, under a debugger if there is a port. `debug_run` says what it must be like.

    `outcome_of` is for work that returns more than an `Outcome`.
    """
    if gdb_port is None:
        describe_progress(lambda: f"instructions {machine.instructions:,}  cycles {machine.now:,}")
        try:
            return work()
        finally:
            describe_progress("working")
    describe_progress(None)
    from ringcheck.debug.gdb import debug_run

    for name in ("instruction_trace", "cpu_profile", "trace", "report"):
        if click.get_current_context().params.get(name) is not None:
            raise InputError(
                f"--gdb: cannot be used with --{name.replace('_', '-')}, "
                "which would record each stretch that is played again",
                "hint: a run without the debugger is the same run",
            )

    def announce(port: int) -> None:
        words, image = ["gdb-multiarch"], machine.image
        if image is not None and image.is_elf:
            # The reference image names its sources by relative paths.
            words += ["-d", str(SOURCE_FOLDER)] * (image.name == str(IMAGE_PATH))
            words.append("./" * image.name.startswith("-") + image.name)
        words += ["-ex", f"target remote 127.0.0.1:{port}"]
        advice = "" if shutil.which(words[0]) else f" (get one with `{_INSTALL_GDB}`)"
        print_error(f"Waiting for a debugger on port {port}{advice}:", f"  {shlex.join(words)}")

    return debug_run(gdb_port, machine, work, outcome_of or _itself, announce, host_state)


def _itself(result: object) -> Outcome:
    assert isinstance(result, Outcome)
    return result
