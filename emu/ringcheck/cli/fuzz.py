"""`ringcheck fuzz`."""

from __future__ import annotations

import contextlib
import math
import secrets
import signal
from pathlib import Path

import click

from ringcheck.cli import fuzz_reports as reports
from ringcheck.cli.file_kinds import JUNIT, PAGE, SARIF
from ringcheck.cli.options import CHIP, WholeNumber, json_option, settings_options, worker_options
from ringcheck.cli.output import ExitStatus, print_json, print_lines, warn
from ringcheck.cli.output_files import Output, OutputFolder, WritingCommand
from ringcheck.cli.progress import describe_progress
from ringcheck.cli.watching import recording_options
from ringcheck.debug.recording import Recording
from ringcheck.files import write_file
from ringcheck.fuzz.campaign import Campaign, Summary
from ringcheck.fuzz.dispatch import fuzzing_workers
from ringcheck.fuzz.folder import FINDINGS, require_outside_parts, scenario_files
from ringcheck.fuzz.history import load_histories
from ringcheck.fuzz.inputs import Inputs, is_self_contained
from ringcheck.fuzz.triage import Finding
from ringcheck.scenario import Verdict
from ringcheck.target.settings import Settings
from ringcheck.text import as_argument

DEFAULT_SECONDS = 60.0
_LARGEST = (1 << 63) - 1


@click.command(cls=WritingCommand)
@settings_options("image", "loads", *CHIP)
@click.option(
    "--time",
    "seconds",
    type=float,
    metavar="SECONDS",
    help=f"Stop after this long. [default: {DEFAULT_SECONDS:g}, unless --cases is given]",
)
@click.option("--cases", type=WholeNumber(1, _LARGEST), help="Stop after this many cases.")
@click.option(
    "--max-findings",
    type=WholeNumber(1, _LARGEST),
    help="Stop after this many findings, not counting known ones.",
)
@click.option("--seed", type=WholeNumber(0, _LARGEST), help="[default: a random one]")
@worker_options
@click.option(
    "--out",
    metavar="DIR",
    type=OutputFolder(require_outside_parts),
    default="fuzz-out",
    show_default=True,
    help="For findings and the corpus. A campaign that is there is resumed.",
)
@click.option(
    "--baseline",
    metavar="FILE|DIR",
    multiple=True,
    help="Known findings, which do not fail the run. May be repeated.",
)
@click.option("--junit", metavar="F", type=Output(JUNIT), help="Write the findings as JUnit XML.")
@click.option("--sarif", metavar="F", type=Output(SARIF), help="Write the findings as SARIF.")
@click.option(
    "--report", metavar="F", type=Output(PAGE), help="Write coverage and findings as an HTML page."
)
@recording_options("coverage")
@json_option
def fuzz(
    settings: Settings,
    seconds: float | None,
    cases: int | None,
    max_findings: int | None,
    seed: int | None,
    jobs: int | None,
    scheduler: str | None,
    out: str,
    baseline: tuple[str, ...],
    junit: str | None,
    sarif: str | None,
    report: str | None,
    recording: Recording,
    as_json: bool,
) -> ExitStatus:
    """Search for commands and faults that break the firmware."""

    if seconds is not None and not 0 < seconds < math.inf:
        raise click.BadParameter(f"{seconds:g} is not a time above zero", param_hint="--time")
    seed = secrets.randbits(32) if seed is None else seed
    setup = settings.load()
    firmware, known = (
        setup.image,
        list(map(settings.load_scenario, scenario_files(baseline, FINDINGS))),
    )

    def repeat(finding: Finding) -> str:
        path, chip = as_argument(finding.path), campaign.chip_of(finding.scenario)
        if is_self_contained(finding.scenario, Inputs.of(chip)):
            return settings.command_line("replay", path, load=None, platform=None)
        return settings.command_line(
            "replay", path, image=firmware.name, platform=chip.platform.source
        )

    reviews = reports.Reviews(lambda finding: campaign.chip_of(finding.scenario), repeat)

    def show(finding: Finding) -> None:
        print_lines(*reviews.lines(finding), "")

    with contextlib.ExitStack() as stack:
        pool = None
        if scheduler is not None:
            from ringcheck.fuzz.cluster import Cluster
            from ringcheck.fuzz.recipe import Recipe

            pool = Cluster(scheduler, Recipe.of(settings, setup), fuzzing_workers(seed), jobs)
            stack.callback(pool.close)
        stack.enter_context(recording.record(firmware))
        campaign = Campaign(
            setup,
            Path(out),
            seed=seed,
            max_seconds=DEFAULT_SECONDS if seconds is None and cases is None else seconds,
            max_cases=cases,
            max_findings=max_findings,
            on_finding=None if as_json else show,
            on_progress=lambda so_far: describe_progress(reports.progress_text(so_far)),
            warn=warn,
            jobs=jobs or 1,
            pool=pool,
            baseline=known,
            wants_executed="coverage" in recording.paths or report is not None,
        )
        summary = _run_until_interrupted(campaign)
        recording.executed.extend(summary.executed)
        if junit is not None:
            write_file(junit, reports.summary_junit(summary, firmware, out, reviews))
        if sarif is not None:
            write_file(sarif, reports.summary_sarif(summary, setup, reviews))
        if report is not None:
            runs = load_histories(out, warn)
            write_file(report, reports.summary_page(summary, setup, runs, reviews))
    status = ExitStatus.PASSED if summary.verdict is Verdict.PASSED else ExitStatus.FAILED
    word = summary.verdict.value
    if summary.was_stopped and not summary.findings:
        status, word = ExitStatus.INTERRUPTED, "interrupted"
    if as_json:
        keys = reports.summary_json(summary, firmware, reviews)
        print_json({"status": word, **keys, **recording.figures})
    else:
        print_lines(*reports.summary_lines(summary, firmware, out))
        if summary.findings:
            check = settings.command_line(
                "replay", as_argument(out), image=settings.image or "IMAGE"
            )
            print_lines(
                "To debug a finding, add --gdb 0 to its repeat command. To check a new build:",
                f"  {check}",
            )
    return status


def _run_until_interrupted(campaign: Campaign) -> Summary:
    """The first Ctrl-C or SIGTERM lets the current cases end, and the second does not wait."""
    numbers = (signal.SIGINT, signal.SIGTERM)

    def stop(*_: object) -> None:
        campaign.stop()
        for number in numbers:
            signal.signal(number, signal.default_int_handler)

    previous = {number: signal.signal(number, stop) for number in numbers}
    try:
        return campaign.run()
    except KeyboardInterrupt:
        return campaign.summary()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
