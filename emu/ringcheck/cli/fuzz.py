"""`ringcheck fuzz`."""

from __future__ import annotations

import dataclasses
import math
import secrets
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ringcheck.cli.observing import Observing, observing_options
from ringcheck.cli.options import (
    Number,
    chosen_platform,
    image_argument,
    image_or_reference,
    json_option,
    platform_option,
)
from ringcheck.cli.output import ExitStatus, command_line, print_json, print_lines

if TYPE_CHECKING:
    from ringcheck.fuzz.campaign import Campaign, Summary
    from ringcheck.fuzz.triage import Finding

DEFAULT_SECONDS = 60.0
_LARGEST = (1 << 63) - 1


@click.command()
@image_argument
@platform_option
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
    "--out", metavar="DIR", default="fuzz-out", show_default=True, help="Where findings go."
)
@observing_options("coverage")
@json_option
def fuzz(
    image: str | None,
    platform: str | None,
    seconds: float | None,
    cases: int | None,
    seed: int | None,
    out: str,
    observing: Observing,
    as_json: bool,
) -> ExitStatus:
    """Search for commands and faults that break the firmware."""
    from ringcheck.fuzz.campaign import Campaign
    from ringcheck.fuzz.ring import RingFuzzTarget

    if seconds is not None and not 0 < seconds < math.inf:
        raise click.BadParameter(f"{seconds:g} is not a time above zero", param_hint="--time")

    def repeat(finding: Finding) -> str:
        return command_line("run", image, platform=platform, scenario=finding.path)

    def show(finding: Finding) -> None:
        print_lines(*str(finding.failure).splitlines(), f"  repeat    {repeat(finding)}", "")

    firmware = image_or_reference(image)
    with observing.record(firmware, other_files=[platform]) as observe:
        campaign = Campaign(
            RingFuzzTarget(firmware, chosen_platform(platform), observe),
            Path(out),
            seed=secrets.randbits(32) if seed is None else seed,
            max_seconds=DEFAULT_SECONDS if seconds is None and cases is None else seconds,
            max_cases=cases,
            on_finding=None if as_json else show,
        )
        summary = _run_until_interrupted(campaign)
    status = ExitStatus.INTERRUPTED if summary.was_stopped else ExitStatus.PASSED
    status = ExitStatus.FAILED if summary.findings else status
    if as_json:
        findings = [{**_describe(each), "repeat": repeat(each)} for each in summary.findings]
        counts = ("seed", "cases", "commands", "edges", "states", "corpus")
        print_json(
            {
                "status": status.name.lower(),
                **{name: getattr(summary, name) for name in counts},
                "seconds": round(summary.seconds, 3),
                **observing.figures,
                "findings": findings,
            }
        )
    else:
        _print_summary(summary, out)
    return status


def _run_until_interrupted(campaign: Campaign) -> Summary:
    """The first Ctrl-C lets the current case end, and the second does not wait for it."""

    def stop(*_: object) -> None:
        campaign.stop()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = signal.signal(signal.SIGINT, stop)
    try:
        return campaign.run()
    except KeyboardInterrupt:
        return campaign.summary()
    finally:
        signal.signal(signal.SIGINT, previous)


def _describe(finding: Finding) -> dict[str, object]:
    return {
        **dataclasses.asdict(finding.failure),
        "scenario": str(finding.path),
        "steps": len(finding.scenario.steps),
        "case": finding.case,
        "seconds": round(finding.seconds, 3),
        "hits": finding.hits,
    }


def _print_summary(summary: Summary, out: str) -> None:
    count = len(summary.findings)
    found = f"{count} finding{'s' * (count > 1)}, saved in {out}" if count else "No findings"
    print_lines(
        f"{found}{' (interrupted)' if summary.was_stopped else ''}.",
        f"  cases     {summary.cases:,} in {summary.seconds:.1f} seconds, "
        f"with {summary.commands:,} commands",
        f"  reached   {summary.edges:,} edges and {summary.states:,} protocol states",
        f"  seed      {summary.seed}",
    )
