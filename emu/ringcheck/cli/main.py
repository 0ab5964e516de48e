"""The `ringcheck` command: finds the subcommand, and turns every outcome into an exit status."""

import contextlib
import ctypes
import faulthandler
import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from importlib import import_module
from typing import NoReturn

import click

from ringcheck.cli.output import ExitStatus, flush_output, print_error, print_json, write_error
from ringcheck.cli.progress import showing_progress
from ringcheck.user_modules import blame_users
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.exhaustion import MEMORY_HINT, OUT_OF_MEMORY, exhaustion_of
from ringcheck_protocol.scratch import clear_abandoned

# Each name is a click command in that module, which is imported only if it is needed.
COMMANDS = {
    "run": "ringcheck.cli.run",
    "infer": "ringcheck.cli.infer",
    "convert": "ringcheck.cli.convert",
    "conform": "ringcheck.cli.conform",
    "fuzz": "ringcheck.cli.fuzz",
    "replay": "ringcheck.cli.replay",
    "explain": "ringcheck.cli.explain",
    "corpus": "ringcheck.cli.corpus",
    "sweep": "ringcheck.cli.sweep",
    "mutate": "ringcheck.cli.mutate",
    "init": "ringcheck.cli.firmware",
    "build": "ringcheck.cli.firmware",
    "pack": "ringcheck.cli.firmware",
    "inspect": "ringcheck.cli.inspect",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(COMMANDS[cmd_name]), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        clear_abandoned()
        try:
            return super().invoke(ctx)
        except SystemExit as error:  # From a user's module. Its status could read as a pass.
            last = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{last.filename}: line {last.lineno}"
            raise InputError(f"{place}: ended the command with {error!r}") from None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ringcheck", message="ringcheck %(version)s")
def ringcheck() -> None:
    """Run an NPU's RISC-V firmware against hardware models, and find what breaks it.

    Exit status: 0 passed; 1 the firmware or a check failed; 2 bad usage or input; 3 a bug in
    Ringcheck.
    """


def execute(arguments: list[str]) -> int:
    try:
        return _run(arguments)
    except click.ClickException as error:
        error.show(text := io.StringIO())
        write_error(text.getvalue())
        return _refuse(arguments, error.format_message(), ExitStatus.BAD_INPUT)
    except click.Abort:
        return _refuse(arguments, "interrupted", ExitStatus.INTERRUPTED)
    except Exception as error:
        refusal = error if isinstance(error, InputError) else exhaustion_of(error)
        if isinstance(error.__context__, SystemError):  # No fault of the file that was being read.
            refusal = exhaustion_of(error.__context__) or refusal
        if refusal := refusal or blame_users(error):
            return _show_refusal(arguments, refusal)
        print_error(*traceback.format_exc().splitlines(), "This is a bug in Ringcheck.")
        return _refuse(arguments, repr(error), ExitStatus.OWN_BUG)


def _run(arguments: list[str]) -> int:
    try:
        return int(ringcheck.main(arguments, "ringcheck", standalone_mode=False) or 0)
    finally:
        flush_output()  # If that failed as Python exits, the status would be 120.


def _show_refusal(arguments: list[str], error: InputError) -> ExitStatus:
    print_error(f"error: {error.message}", *(f"  {note}" for note in error.notes))
    return _refuse(arguments, str(error), ExitStatus.BAD_INPUT)


def _refuse(arguments: list[str], message: str, status: ExitStatus) -> ExitStatus:
    if "--json" in arguments:
        with contextlib.suppress(InputError):
            print_json({"status": "error", "error": message})
    return status


def main() -> NoReturn:
    # Our matrices are small: more threads only cost start-up time, and fight parallel jobs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # As when CI cancels a job: half-written files and simulators must go, as they do on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.stderr is not None:  # A crash in native code then says which Python called it.
        faulthandler.enable()
    with _catching_native_exit(sys.argv[1:]), showing_progress():
        _import_command(sys.argv[1:2])
        status = execute(sys.argv[1:])
    sys.exit(status)


@contextlib.contextmanager
def _catching_native_exit(arguments: list[str]) -> Iterator[None]:
    """Out of memory, Unicorn and OpenBLAS call C's `exit(1)`, which would blame the firmware."""
    libc, is_running = ctypes.CDLL(None), True
    if not hasattr(libc, "gnu_get_libc_version"):  # Only glibc can take a handler back.
        yield
        return

    def on_exit(_: object) -> None:
        if is_running:
            cause = f"a native library ended the run, most likely as it was {OUT_OF_MEMORY}"
            os._exit(_show_refusal(arguments, InputError(cause, MEMORY_HINT)))

    handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(on_exit)
    libc["__cxa_atexit"](handler, None, handler)
    try:
        yield
    finally:
        is_running = False
        libc["__cxa_finalize"](handler)  # Or it would be called after Python has shut down.


def _import_command(names: list[str]) -> None:
    """Modules live as long as the process, so looking for garbage among them is wasted time."""
    gc.disable()
    with contextlib.suppress(Exception):  # `execute` imports it again, and reports the error.
        for name in names:
            import_module(COMMANDS[name])
    gc.freeze()
    gc.enable()
