"""`ringcheck corpus merge` and `minimize`."""

from collections.abc import Sequence
from pathlib import Path

import click

from ringcheck.cli.options import (
    chosen_platform,
    image_or_reference,
    json_option,
    platform_option,
    target_option,
)
from ringcheck.cli.output import ExitStatus, print_error, print_json, print_lines, target_reference
from ringcheck_protocol.errors import InputError


@click.group()
def corpus() -> None:
    """Look after the cases that fuzzing campaigns have kept."""


@corpus.command()
@click.argument("out", metavar="DIR")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@target_option
@json_option
def merge(out: str, sources: tuple[str, ...], as_json: bool) -> ExitStatus:
    """Add cases to the campaign in DIR, from other campaigns, folders of scenarios or files."""
    from ringcheck.fuzz import curation
    from ringcheck.fuzz.choice import scenario_target
    from ringcheck.fuzz.folder import CORPUS, CampaignFolder, scenario_files

    target = scenario_target(target_reference())
    files = scenario_files(sources, CORPUS)
    _require_one_readable(files)
    with CampaignFolder(out) as folder:
        added = curation.merge(folder, files, target, _warn)
        return _report(out, len(folder.files(CORPUS)), "added", added, as_json)


@corpus.command()
@click.argument("out", metavar="DIR")
@click.option("--image", metavar="IMAGE", required=True, help="The firmware to measure them on.")
@platform_option
@target_option
@json_option
def minimize(out: str, image: str, platform: str | None, as_json: bool) -> ExitStatus:
    """Delete the cases of the campaign in DIR that reach nothing which the others do not."""
    from ringcheck.fuzz import curation
    from ringcheck.fuzz.choice import make_target
    from ringcheck.fuzz.folder import CORPUS, CampaignFolder

    folder = CampaignFolder(out)
    if not (folder.path / CORPUS).is_dir():
        raise InputError(f"{out}: has no {CORPUS} folder", "hint: give the --out of a campaign")
    target = make_target(target_reference(), image_or_reference(image), chosen_platform(platform))
    with folder:
        _require_one_readable(folder.files(CORPUS))
        removed = curation.minimize(folder, target, _warn)
        return _report(out, len(folder.files(CORPUS)), "removed", removed, as_json)


def _require_one_readable(files: Sequence[Path]) -> None:
    """A damaged file among others is skipped. If all are refused, the command is the mistake."""
    from ringcheck.fuzz.choice import load_target_scenario

    first_error = None
    for path in files:
        try:
            load_target_scenario(path, target_reference())
        except InputError as error:
            first_error = first_error or error
        else:
            return
    if first_error is not None:
        raise first_error


def _warn(text: str) -> None:
    print_error(f"warning: {text}")


def _report(out: str, size: int, change: str, count: int, as_json: bool) -> ExitStatus:
    if as_json:
        print_json({"status": "passed", "corpus": size, change: count})
    else:
        print_lines(f"{change.capitalize()} {count:,}. The corpus in {out} now has {size:,}.")
    return ExitStatus.PASSED
