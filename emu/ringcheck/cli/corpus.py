"""`ringcheck corpus merge` and `minimize`."""

from collections.abc import Sequence
from pathlib import Path

import click

from ringcheck.cli.options import CHIP, json_option, settings_options
from ringcheck.cli.output import ExitStatus, print_json, print_lines, warn
from ringcheck.fuzz import curation
from ringcheck.fuzz.folder import CORPUS, CampaignFolder, scenario_files
from ringcheck.scenario import Scenario
from ringcheck.target.settings import Settings
from ringcheck_protocol.errors import InputError


@click.group()
def corpus() -> None:
    """Look after the cases that fuzzing campaigns have kept."""


@corpus.command()
@click.argument("out", metavar="DIR")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@settings_options("target")
@json_option
def merge(out: str, sources: tuple[str, ...], settings: Settings, as_json: bool) -> ExitStatus:
    """Add cases to the campaign in DIR, from other campaigns, folders of scenarios or files."""

    files = scenario_files(sources, CORPUS)
    first = _first_readable(files, settings)
    with CampaignFolder(out) as folder:
        added = 0
        if first is not None:
            added = curation.merge(folder, files, settings.step_set(first.target, out), warn)
        return _report(out, len(folder.files(CORPUS)), "added", added, as_json)


@corpus.command()
@click.argument("out", metavar="DIR")
@click.option("--image", metavar="IMAGE", required=True, help="The firmware to measure them on.")
@settings_options("loads", *CHIP)
@json_option
def minimize(out: str, settings: Settings, as_json: bool) -> ExitStatus:
    """Delete the cases of the campaign in DIR that reach nothing which the others do not."""

    folder = CampaignFolder(out)
    if not (folder.path / CORPUS).is_dir():
        raise InputError(f"{out}: has no {CORPUS} folder", "hint: give the --out of a campaign")
    setup = settings.load()
    with folder:
        _first_readable(folder.files(CORPUS), settings)
        removed = curation.minimize(folder, setup, warn)
        return _report(out, len(folder.files(CORPUS)), "removed", removed, as_json)


def _first_readable(files: Sequence[Path], settings: Settings) -> Scenario | None:
    """A damaged file among others is skipped. If all are refused, the command is the mistake."""

    first_error = None
    for path in files:
        try:
            return settings.load_scenario(path)
        except InputError as error:
            first_error = first_error or error
    if first_error is not None:
        raise first_error
    return None


def _report(out: str, size: int, change: str, count: int, as_json: bool) -> ExitStatus:
    if as_json:
        print_json({"status": "passed", "corpus": size, change: count})
    else:
        print_lines(f"{change.capitalize()} {count:,}. The corpus in {out} now has {size:,}.")
    return ExitStatus.PASSED
