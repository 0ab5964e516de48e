"""`mutate`: how many small faults in a firmware its checks would catch."""

from __future__ import annotations

from pathlib import Path

import click

from ringcheck.cli.file_kinds import PAGE
from ringcheck.cli.options import CHIP, WholeNumber, json_option, settings_options, worker_options
from ringcheck.cli.output import ExitStatus, print_json, print_lines, warn
from ringcheck.cli.output_files import Output, OutputFolder, WritingCommand
from ringcheck.cli.progress import describe_progress
from ringcheck.files import write_file
from ringcheck.fuzz.folder import CORPUS, scenario_files
from ringcheck.mutation.results import MAX_MUTANTS
from ringcheck.mutation.scoring import MutationOptions, MutationRun
from ringcheck.mutation.survivors import ScoreReport
from ringcheck.target.settings import Settings
from ringcheck_protocol.errors import InputError

DEFAULT_MUTANTS = 500
DEFAULT_CASES = 1000
MAX_CASES = 1_000_000


@click.command(cls=WritingCommand)
@settings_options("image", "loads", *CHIP)
@click.option(
    "--mutants",
    type=WholeNumber(1, MAX_MUTANTS),
    default=DEFAULT_MUTANTS,
    show_default=True,
    help="How many to try.",
)
@click.option(
    "--seed",
    type=WholeNumber(0, (1 << 63) - 1),
    default=0,
    show_default=True,
    help="Chooses the mutants and the generated cases.",
)
@click.option(
    "--corpus",
    metavar="FILE|DIR",
    multiple=True,
    help="A campaign's folder, or other scenarios that the image passes. May be repeated.",
)
@click.option(
    "--cases",
    type=WholeNumber(0, MAX_CASES),
    help=f"Fuzz this many cases for a corpus. [default: {DEFAULT_CASES}, or 0 with --corpus]",
)
@click.option(
    "--min-score", type=float, default=0.0, metavar="PERCENT", help="Fail if fewer are caught."
)
@worker_options
@click.option(
    "--out",
    metavar="DIR",
    type=OutputFolder(),
    default="mutate-out",
    show_default=True,
    help="For the results. A run that is there is resumed.",
)
@click.option(
    "--report", metavar="F", type=Output(PAGE), help="Write the survivors as an HTML page."
)
@json_option
def mutate(
    settings: Settings,
    mutants: int,
    seed: int,
    corpus: tuple[str, ...],
    cases: int | None,
    min_score: float,
    jobs: int | None,
    scheduler: str | None,
    out: str,
    report: str | None,
    as_json: bool,
) -> ExitStatus:
    """Plant small faults in the image, and count how many the checks catch."""
    if not 0 <= min_score <= 100:
        raise click.BadParameter(f"{min_score:g} is not from 0 to 100", param_hint="--min-score")
    for path in corpus:
        if not scenario_files([path], CORPUS):
            raise InputError(f"--corpus {path}: holds no scenario")
    options = MutationOptions(
        out=Path(out),
        mutants=mutants,
        seed=seed,
        cases=(0 if corpus else DEFAULT_CASES) if cases is None else cases,
        corpus=list(map(settings.load_scenario, scenario_files(corpus, CORPUS))),
        jobs=jobs,
        scheduler=scheduler,
    )
    run = MutationRun(settings, options, _show_progress, warn)
    try:
        run.run()
    except KeyboardInterrupt:
        score, status = run.score(), ExitStatus.INTERRUPTED
    else:
        score = run.score()
        is_enough = 100 * score.caught >= min_score * len(score.tried)
        status = ExitStatus.PASSED if is_enough else ExitStatus.FAILED
    shown = ScoreReport(run.setup, score, status.name.lower())
    if report is not None:
        write_file(report, shown.page().encode())
    if as_json:
        print_json(shown.keys())
    else:
        print_lines(*shown.lines())
    return status


def _show_progress(what: str, done: int, total: int) -> None:
    describe_progress(f"{what} {done + 1:,} of {total:,}", done, total)
