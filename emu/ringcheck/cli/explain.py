"""`ringcheck explain`: the source lines that most likely caused a finding."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import click

from ringcheck.cli.options import json_option, recorded_options, settings_options
from ringcheck.cli.output import ExitStatus, print_error, print_json, print_lines
from ringcheck.cli.output_files import WritingCommand
from ringcheck.cli.replay import read_replays, refuse_images
from ringcheck.debug.bundle.archive import load_bundle
from ringcheck.debug.explain.explanation import SUSPECTS, THOROUGH, Explanation, explain_failure
from ringcheck.debug.failure_text import failure_json
from ringcheck.debug.tested import Tested
from ringcheck.fuzz.replaying import suited
from ringcheck.scenario import Scenario, Verdict
from ringcheck.target.mistaken_files import is_bundle
from ringcheck.target.settings import Connections, Settings
from ringcheck.text import counted, labelled
from ringcheck_protocol.errors import InputError


@click.command(cls=WritingCommand)
@click.argument("path", metavar="FINDING")
@recorded_options
@settings_options("device_modules", "target", "sanitize")
@json_option
def explain(path: str, settings: Settings, as_json: bool) -> ExitStatus:
    """Rank the source lines that may have caused a finding, or a fault bundle's failure."""
    refuse_images("explain", [path], settings)
    if Path(path).is_dir():
        raise InputError(f"{path}: is a folder", "hint: name one finding in it")
    if is_bundle(Path(path)) and load_bundle(Path(path)).manifest.absent.host_folder:
        raise InputError(
            f"{path}: was made with --host-folder, whose files a changed run could damage",
            "hint: `ringcheck replay --host-folder DIR --gdb 0` can debug it",
        )
    with Connections(settings, print_error) as links:
        (plan,) = read_replays([Path(path)], settings, links, False)
        if not isinstance(plan.work, Scenario):
            raise InputError(
                f"{path}: holds a conformance case, which cannot be varied",
                "hint: unzip it, and explain its scenario/scenario.toml",
            )
        setup, scenario = plan.setup, suited(plan.setup, plan.work)
        outcome, explanation = setup.play(scenario).doubted(plan.doubts), Explanation()
        if not as_json:
            verdict = outcome.failure or f"{outcome.verdict.name}: there is no failure to explain"
            doubts = labelled("in doubt", () if outcome.failure else outcome.doubts)
            print_lines(path, *plan.notes, "", *str(verdict).split("\n"), *doubts)
        if outcome.failure is not None:
            explanation = explain_failure(setup, scenario, outcome.failure, THOROUGH, SUSPECTS)
    if as_json:
        print_json(
            {
                "status": outcome.verdict.value,
                "scenario": path,
                **Tested(setup.image, outcome.unchecked).keys,
                "failure": outcome.failure and failure_json(outcome.failure, None),
                "doubts": outcome.doubts,
                **dataclasses.asdict(explanation),
            }
        )
    elif outcome.failure is not None:
        print_lines("", *_lines(explanation))
    return ExitStatus.PASSED if outcome.verdict is Verdict.PASSED else ExitStatus.FAILED


def _lines(explanation: Explanation) -> list[str]:
    notes = labelled("note", explanation.notes)
    if not explanation.suspects:
        return ["No suspects.", *notes]
    lines = ["Suspects, the likeliest first:"]
    for number, suspect in enumerate(explanation.suspects, 1):
        lines.append(f"{number:4}. {suspect.place}")
        lines += (f"        {reason}" for reason in suspect.reason.split("; "))
    runs = f"{counted(explanation.failing_runs, 'failing runs')} with {explanation.passing_runs:,}"
    changes = f"{counted(explanation.interventions, 'instructions')}, one at a time"
    cures = f"{explanation.cures:,} made the run pass"
    compared = labelled("compared", [f"{runs} passing"])
    return [*lines, "", *compared, *labelled("changed", [f"{changes}; {cures}"]), *notes]
