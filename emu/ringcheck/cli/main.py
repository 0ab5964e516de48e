"""The `ringcheck` command: finds the subcommand, and turns every outcome into an exit status."""

import contextlib
import gc
import os
import signal
import sys
import traceback
from importlib import import_module
from typing import NoReturn

import click

from ringcheck.cli.output import ExitStatus, print_error, print_json
from ringcheck.files import guarding_inputs
from ringcheck_protocol.errors import InputError

# Each name is a click command in that module, which is imported only if it is needed.
COMMANDS = {
    "run": "ringcheck.cli.run",
    "infer": "ringcheck.cli.infer",
    "convert": "ringcheck.cli.convert",
    "conform": "ringcheck.cli.conform",
    "fuzz": "ringcheck.cli.fuzz",
    "replay": "ringcheck.cli.replay",
    "corpus": "ringcheck.cli.corpus",
    "sweep": "ringcheck.cli.sweep",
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
        try:
            with guarding_inputs():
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
        return int(ringcheck.main(arguments, "ringcheck", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return _refuse(arguments, error.format_message(), ExitStatus.BAD_INPUT)
    except InputError as error:
        print_error(f"error: {error.message}", *(f"  {note}" for note in error.notes))
        return _refuse(arguments, str(error), ExitStatus.BAD_INPUT)
    except click.Abort:
        return _refuse(arguments, "interrupted", ExitStatus.INTERRUPTED)
    except Exception as error:
        print_error(*traceback.format_exc().splitlines(), "This is a bug in Ringcheck.")
        return _refuse(arguments, repr(error), ExitStatus.OWN_BUG)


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
    _import_command(sys.argv[1:2])
    sys.exit(execute(sys.argv[1:]))


def _import_command(names: list[str]) -> None:
    """Modules live as long as the process, so looking for garbage among them is wasted time."""
    gc.disable()
    with contextlib.suppress(Exception):  # `execute` imports it again, and reports the error.
        for name in names:
            import_module(COMMANDS[name])
    gc.freeze()
    gc.enable()
