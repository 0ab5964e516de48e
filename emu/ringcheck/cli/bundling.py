"""`--bundle`: saving a failure with all that repeats it. A run that passes imports nothing more."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from ringcheck.cli.file_kinds import BUNDLE
from ringcheck.cli.output import of_this_command, print_error
from ringcheck.cli.output_files import Output
from ringcheck.files import noting_reads
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.debug.post_mortem import PostMortem
    from ringcheck.scenario import Failure, Scenario
    from ringcheck.verify.device_state import DeviceState

FOLDER_VARIABLE = "RINGCHECK_BUNDLES"
DEFAULT_FOLDER = "fault-out"

_Command = Callable[..., Any]
_SAVE = "ringcheck.save_bundle"


@dataclass(frozen=True)
class Evidence:
    failure: Failure
    repeat: str
    details: PostMortem | None = None
    account: Sequence[str] = ()
    log: Sequence[str] = ()
    device: DeviceState | None = None
    requirement: str | None = None
    """Like `stimulus`, of the conformance case that failed."""
    stimulus: Scenario | None = None


def bundle_options(command: _Command) -> _Command:
    """The command gets no argument. `save_bundle` finds its options, and the files that it read."""

    @functools.wraps(command)
    def bundling(bundle: str | None, no_bundle: bool, **arguments: Any) -> Any:
        context = click.get_current_context()
        folder = os.environ.get(FOLDER_VARIABLE, DEFAULT_FOLDER)
        if bundle is not None and no_bundle:
            raise click.UsageError("--bundle and --no-bundle contradict each other")
        if bundle is None and (no_bundle or not folder):
            return command(**arguments)
        with noting_reads() as reads:

            def save(evidence: Evidence) -> str:
                from ringcheck.cli.bundle_writing import write_bundle

                return write_bundle(evidence, context, reads, bundle, folder)

            context.meta[_SAVE] = save
            return command(**arguments)

    decorated = click.option("--no-bundle", is_flag=True, help="Save no fault bundle.")(bundling)
    return click.option(
        "--bundle",
        metavar="F",
        type=Output(BUNDLE, is_optional=True),
        help=f"Where a failure's bundle goes. [default: a file in {DEFAULT_FOLDER}]",
    )(decorated)


def save_bundle(evidence: Evidence) -> str | None:
    """Returns the path, unless bundles are off or this one cannot be saved."""
    save: Callable[[Evidence], str] | None = of_this_command(_SAVE)
    try:
        return save(evidence) if save else None
    except Exception as error:  # Not even a bug of ours may hide the firmware's failure.
        cause = error.message if isinstance(error, InputError) else repr(error)
        print_error(f"warning: no fault bundle was saved: {cause}")
        return None
