"""`--bundle`: saving a failure with all that repeats it. A run that passes imports nothing more."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from ringcheck.cli.file_kinds import BUNDLE
from ringcheck.cli.output import warn
from ringcheck.cli.output_files import Output
from ringcheck.target.bench import RunResult, Setup
from ringcheck.target.settings import Settings
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

FOLDER_VARIABLE = "RINGCHECK_BUNDLES"
DEFAULT_FOLDER = "fault-out"

_Command = Callable[..., Any]


@frozen
class Bundles:
    path: str | None
    folder: str
    """For one that has no path. Empty if none is to be saved."""

    def save(
        self, settings: Settings, setup: Setup, result: RunResult, repeat: str, **work: Any
    ) -> str | None:
        """Returns the path, if the run failed and a bundle was saved. `gather` takes the work."""
        if result.failure is None or not (self.path or self.folder):
            return None
        try:
            from ringcheck.debug.bundle.writing import gather, write_bundle

            contents = gather(settings, setup, result, repeat, **work)
            return write_bundle(*contents, self.path, self.folder)
        except Exception as error:  # Not even a bug of ours may hide the firmware's failure.
            cause = error.message if isinstance(error, InputError) else repr(error)
            warn(f"no fault bundle was saved: {cause}")
            return None


def bundle_options(command: _Command) -> _Command:
    """The command gets one argument, `bundles`."""

    @functools.wraps(command)
    def gather(bundle: str | None, no_bundle: bool, **arguments: Any) -> Any:
        if bundle is not None and no_bundle:
            raise click.UsageError("--bundle and --no-bundle contradict each other")
        folder = "" if no_bundle else os.environ.get(FOLDER_VARIABLE, DEFAULT_FOLDER)
        return command(**arguments, bundles=Bundles(bundle, folder))

    decorated = click.option("--no-bundle", is_flag=True, help="Save no fault bundle.")(gather)
    return click.option(
        "--bundle",
        metavar="F",
        type=Output(BUNDLE, is_optional=True),
        help=f"Where a failure's bundle goes. [default: a file in {DEFAULT_FOLDER}]",
    )(decorated)
