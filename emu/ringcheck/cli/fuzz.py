"""`ringcheck fuzz`."""

from __future__ import annotations

import contextlib
import math
import secrets
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ringcheck.cli.file_kinds import JUNIT, PAGE, SARIF
from ringcheck.cli.observing import Observing, observing_options
from ringcheck.cli.options import (
    DEFAULT_PLATFORM,
    Number,
    image_argument,
    image_or_reference,
    json_option,
    platform_option,
    target_option,
)
from ringcheck.cli.output import (
    ExitStatus,
    command_line,
    device_modules,
    print_error,
    print_json,
    print_lines,
    target_reference,
)
from ringcheck.cli.output_files import Output, OutputFolder, WritingCommand
from ringcheck.cli.progress import describe_progress
from ringcheck.files import write_file

if TYPE_CHECKING:
    from ringcheck.fuzz.campaign import Campaign, Summary
    from ringcheck.fuzz.crew import Crew
    from ringcheck.fuzz.inputs import Inputs
    from ringcheck.fuzz.triage import Finding

DEFAULT_SECONDS = 60.0
MAX_JOBS = 1024
_LARGEST = (1 << 63) - 1


def _require_outside_parts(report: str, out: str) -> None:
    from ringcheck.fuzz.folder import require_outside_parts

    require_outside_parts(report, out)


@click.command(cls=WritingCommand)
@image_argument
@platform_option
@target_option
@click.option(
    "--time",
    "seconds",
    type=float,
    metavar="SECONDS",
    help=f"Stop after this long. [default: {DEFAULT_SECONDS:g}, unless --cases is given]",
)
@click.option("--cases", type=Number(1, _LARGEST), help="Stop after this many cases.")
@click.option("--seed", type=Number(0, _LARGEST), help="[default: a random one]")
@click.option(
    "--jobs",
    type=Number(1, MAX_JOBS),
    help="How many processes. [default: 1, or every worker of the scheduler]",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
@click.option(
    "--out",
    metavar="DIR",
    type=OutputFolder(_require_outside_parts),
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
@observing_options("coverage")
@json_option
def fuzz(
    image: str | None,
    platform: str | None,
    seconds: float | None,
    cases: int | None,
    seed: int | None,
    jobs: int | None,
    scheduler: str | None,
    out: str,
    baseline: tuple[str, ...],
    junit: str | None,
    sarif: str | None,
    report: str | None,
    observing: Observing,
    as_json: bool,
) -> ExitStatus:
    """Search for commands and faults that break the firmware."""
    from ringcheck.cli import fuzz_reports as reports
    from ringcheck.cli.outcome import short_form
    from ringcheck.fuzz.campaign import Campaign
    from ringcheck.fuzz.choice import load_target_scenario, make_target
    from ringcheck.fuzz.folder import FINDINGS, scenario_files
    from ringcheck.fuzz.history import load_histories
    from ringcheck.fuzz.inputs import Inputs, is_self_contained, load_and_copy
    from ringcheck.scenario import Verdict

    if seconds is not None and not 0 < seconds < math.inf:
        raise click.BadParameter(f"{seconds:g} is not a time above zero", param_hint="--time")
    seed = secrets.randbits(32) if seed is None else seed
    firmware = image_or_reference(image)
    given_platform, platform = platform, DEFAULT_PLATFORM if platform is None else platform
    chip, platform_copy = load_and_copy(platform, device_modules())
    inputs = Inputs(firmware, platform_copy)
    target = make_target(target_reference(), firmware, chip)
    known_files = scenario_files(baseline, FINDINGS)
    known = [load_target_scenario(path, target_reference()) for path in known_files]

    def repeat(finding: Finding) -> str:
        path = "./" * str(finding.path).startswith("-") + str(finding.path)
        if is_self_contained(finding.scenario, inputs):
            return command_line("replay", path, platform=None)
        return command_line("replay", path, image=firmware.name, platform=platform)

    def show(finding: Finding) -> None:
        print_lines(*short_form(finding.failure, repeat(finding)), "")

    def warn(text: str) -> None:
        print_error(f"warning: {text}")

    with contextlib.ExitStack() as stack:
        crew = None if scheduler is None else _cluster(scheduler, inputs, seed, jobs)
        if crew is not None:
            stack.callback(crew.close)
        stack.enter_context(observing.record(firmware))
        campaign = Campaign(
            target,
            Path(out),
            seed=seed,
            max_seconds=DEFAULT_SECONDS if seconds is None and cases is None else seconds,
            max_cases=cases,
            on_finding=None if as_json else show,
            on_progress=lambda so_far: describe_progress(reports.progress_text(so_far)),
            warn=warn,
            jobs=jobs or 1,
            crew=crew,
            inputs=inputs,
            baseline=known,
            wants_executed="coverage" in observing.paths or report is not None,
        )
        summary = _run_until_interrupted(campaign)
        observing.executed.extend(summary.executed)
        if junit is not None:
            write_file(junit, reports.summary_junit(summary, firmware, out, repeat))
        if sarif is not None:
            write_file(sarif, reports.summary_sarif(summary, firmware, target, repeat))
        if report is not None:
            runs = load_histories(out, warn)
            write_file(report, reports.summary_page(summary, firmware, target, runs, repeat))
    status = ExitStatus.PASSED if summary.verdict is Verdict.PASSED else ExitStatus.FAILED
    word = summary.verdict.value
    if summary.was_stopped and not summary.findings:
        status, word = ExitStatus.INTERRUPTED, "interrupted"
    if as_json:
        keys = reports.summary_json(summary, firmware, repeat)
        print_json({"status": word, **keys, **observing.figures})
    else:
        print_lines(*reports.summary_lines(summary, firmware, out))
        if summary.findings:
            folder = "./" * out.startswith("-") + out
            check = command_line("replay", folder, image=image or "IMAGE", platform=given_platform)
            print_lines(
                "To debug a finding, add --gdb 0 to its repeat command. To check a new build:",
                f"  {check}",
            )
    return status


def _cluster(address: str, inputs: Inputs, seed: int, jobs: int | None) -> Crew:
    from ringcheck.fuzz.cluster import Cluster
    from ringcheck.fuzz.recipe import Recipe

    return Cluster(address, Recipe.of(inputs, device_modules(), target_reference()), seed, jobs)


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
