"""`ringcheck sweep`."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

import click

from ringcheck.cli.options import CHIP, WholeNumber, json_option, settings_options
from ringcheck.cli.output import ExitStatus, print_json, print_lines, print_table
from ringcheck.cli.output_files import OutputFolder, WritingCommand
from ringcheck.cli.progress import describe_progress
from ringcheck.debug.failure_text import short_form
from ringcheck.debug.tested import Tested
from ringcheck.fuzz.sweep.batches import Points, chosen, estimate_seconds, sweep_batches
from ringcheck.fuzz.sweep.sweeper import KINDS, Sweeper, fault_of, faults_by_kind
from ringcheck.fuzz.sweep.tally import SweepFinding, Tally
from ringcheck.scenario import Outcome, Verdict
from ringcheck.target.settings import Settings
from ringcheck_protocol.errors import InputError

_LARGEST = 1 << 62


def _read_range(context: click.Context, option: click.Parameter, text: str | None) -> range:
    first, colon, last = (":" if text is None else text).partition(":")
    if not colon:
        raise click.BadParameter(f"{text!r} is not FIRST:LAST")
    number = WholeNumber(0, _LARGEST)
    start = number.convert(first.replace(",", "") or 0, option, context)
    return range(start, number.convert(last.replace(",", "") or _LARGEST, option, context) + 1)


@click.command(cls=WritingCommand)
@click.argument("path", metavar="SCENARIO")
@settings_options("--image", "loads", *CHIP)
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(list(KINDS), case_sensitive=False),
    multiple=True,
    help="What to inject. May be repeated. [default: all that the chip has, but hang]",
)
@click.option(
    "--fault", "faults", metavar="BLOCK:FAULT", multiple=True, help="Any fault. May be repeated."
)
@click.option(
    "--from-step",
    metavar="N",
    type=WholeNumber(1, _LARGEST),
    help="[default: the first after set-up]",
)
@click.option(
    "--range", "within", metavar="FIRST:LAST", callback=_read_range, help="Only these instructions."
)
@click.option(
    "--stride", metavar="N", type=WholeNumber(1, _LARGEST), default=1, help="Try one in N."
)
@click.option("--jobs", metavar="N", type=WholeNumber(1, 1024), default=1, help="Processes to use.")
@click.option(
    "--out",
    metavar="DIR",
    type=OutputFolder(),
    default="sweep-out",
    show_default=True,
    help="Where failures go.",
)
@json_option
def sweep(
    path: str,
    settings: Settings,
    kinds: tuple[str, ...],
    faults: tuple[str, ...],
    from_step: int | None,
    within: range,
    stride: int,
    jobs: int,
    out: str,
    as_json: bool,
) -> ExitStatus:
    """Inject a reset or an interrupt at every instruction of a scenario in turn."""

    def repeat(scenario: object) -> str:
        return settings.command_line("run", settings.image, scenario=scenario)

    def show(finding: SweepFinding) -> None:
        heading, *rest = short_form(finding.failure, repeat(finding.path))
        injected = f"  injected  {fault_of(finding.kind)}, at instruction {finding.instruction:,}"
        print_lines(heading, injected, *rest, "")

    start_time = time.monotonic()
    scenario, setup = settings.load_scenario(path), settings.load()
    firmware = setup.image
    if from_step is not None and from_step > len(scenario.steps):
        raise InputError(f"{path}: has no step {from_step:,}: its last is {len(scenario.steps):,}")
    kinds += tuple(name.strip().lower() + ":" * (":" not in name) for name in faults)
    sweeper = Sweeper(setup, scenario, faults_by_kind(setup.platform, kinds))
    if sweeper.undisturbed.verdict is not Verdict.PASSED:
        return _show_undisturbed(sweeper.undisturbed, Tested(firmware), repeat(path), as_json)
    points = {
        kind: chosen(sweeper.spans(kind, from_step), within, stride) for kind in sweeper.faults
    }
    if not all(points.values()):
        spans = list(filter(None, sweeper.spans(next(iter(points)), from_step)))
        notes = [f"note: they are {spans[0][0]} to {spans[-1][-1]}"] if spans else []
        hint = "hint: --from-step 1 sweeps the set-up too"
        raise InputError(f"{path}: none of its instructions is left to sweep", *(notes or [hint]))
    if not as_json:
        _print_plan(points, estimate_seconds(sweeper, points))
    tally = Tally(sweeper, Path(out))
    is_whole = _run(sweeper, points, jobs, tally, None if as_json else show)
    status = "inconclusive" if tally.doubts else "passed"
    status = "failed" if tally.findings else status if is_whole else "interrupted"
    seconds = time.monotonic() - start_time
    skipped = [f"{stride - 1:,} instructions in {stride:,}: --stride"] * (stride > 1)
    tested = Tested(firmware, [*skipped, *(tally.unchecked or ())])
    if as_json:
        print_json(_report(status, points, tally, seconds, repeat) | tested.keys)
    else:
        _print_summary(status, tested, points, tally, seconds)
    statuses = {"passed": ExitStatus.PASSED, "interrupted": ExitStatus.INTERRUPTED}
    return statuses.get(status, ExitStatus.FAILED)


def _run(
    sweeper: Sweeper,
    points: Points,
    jobs: int,
    tally: Tally,
    show: Callable[[SweepFinding], None] | None,
) -> bool:
    """Returns False after Ctrl-C."""
    total = _count(points)
    try:
        with contextlib.closing(sweep_batches(sweeper, points, jobs)) as batches:
            for batch, results in batches:
                for finding in tally.add(batch, results):
                    if show is not None:
                        show(finding)
                done, failed = tally.tried.total(), tally.failed.total()
                text = f"{done:,} of {total:,} points, {failed:,} failed; {batch[0]} at instruction"
                describe_progress(f"{text} {batch[1][-1]:,}", done, total)
    except KeyboardInterrupt:
        return False
    return True


def _count(points: Points) -> int:
    return sum(len(span) for spans in points.values() for span in spans)


def _show_undisturbed(outcome: Outcome, tested: Tested, repeat: str, as_json: bool) -> ExitStatus:
    if as_json:
        failure = outcome.failure and dataclasses.asdict(outcome.failure)
        report = {"points": 0, "kinds": {}, "findings": [], "doubts": outcome.doubts}
        print_json({"status": outcome.verdict.value, **tested.keys, **report, "failure": failure})
    else:
        print_lines("The scenario and its progress check do not pass with nothing injected.")
        doubts = [f"In doubt: {doubt}" for doubt in outcome.doubts]
        print_lines(*(short_form(outcome.failure, repeat) if outcome.failure else doubts))
        print_lines(*tested.lines)
    return ExitStatus.FAILED


def _print_plan(points: Points, seconds: float) -> None:
    spans = next(iter(points.values()))
    duration = f"{seconds / 60:,.0f} minutes" if seconds > 120 else f"{max(seconds, 2):.0f} seconds"
    print_lines(
        f"Sweeping {_count(points):,} points, from instruction {spans[0][0]:,} to"
        f" {spans[-1][-1]:,}: about {duration} of processor time.",
        "",
    )


def _print_summary(
    status: str, tested: Tested, points: Points, tally: Tally, seconds: float
) -> None:
    rows = ((k, tally.tried[k], tally.failed[k], tally.untested[k]) for k in points)
    print_table(("kind", "points", "failed", "untested"), rows)
    print_lines("", *tested.lines, *(f"In doubt: {doubt}" for doubt in tally.doubts.values()))
    tried = tally.tried.total()
    print_lines(
        f"{status.upper()}  {tried:,} of {_count(points):,} points in {seconds:.1f} seconds"
    )


def _report(
    status: str, points: Points, tally: Tally, seconds: float, repeat: Callable[[object], str]
) -> dict[str, object]:
    return {
        "status": status,
        "points": tally.tried.total(),
        "seconds": round(seconds, 3),
        "kinds": {
            kind: {
                "first": spans[0][0],
                "last": spans[-1][-1],
                "points": tally.tried[kind],
                "failed": tally.failed[kind],
                "untested": tally.untested[kind],
            }
            for kind, spans in points.items()
        },
        "findings": [
            {
                **dataclasses.asdict(finding.failure),
                "kind": finding.kind,
                "injected_at": finding.instruction,
                "hits": finding.hits,
                "scenario": str(finding.path),
                "repeat": repeat(finding.path),
            }
            for finding in tally.findings.values()
        ],
        "doubts": list(tally.doubts.values()),
        "failure": None,
    }
