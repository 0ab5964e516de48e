"""`ringcheck replay`: one finding or fault bundle in full, or many as a regression suite."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ringcheck.cli.file_kinds import JUNIT, is_elf
from ringcheck.cli.options import RTL, json_option, recorded_options, settings_options
from ringcheck.cli.outcome import break_off
from ringcheck.cli.output import ExitStatus, print_error, print_json, print_lines
from ringcheck.cli.output_files import Output, WritingCommand
from ringcheck.cli.watching import debugger, gdb_option, recording_options, watched
from ringcheck.debug.explain.explanation import BriefSearch
from ringcheck.debug.explain.suspects import Suspect, suspect_lines, suspects_json
from ringcheck.debug.failure_text import detail_lines, examine, failure_json, short_form
from ringcheck.debug.recording import Recording
from ringcheck.debug.replay import Replay, comparison_lines, finding_replay, is_same_failure
from ringcheck.debug.tested import Tested
from ringcheck.files import scratch_folder, write_file
from ringcheck.fuzz.folder import FINDINGS, scenario_files
from ringcheck.junit import JUnitCase, Mark, junit_document
from ringcheck.machine.image import Image
from ringcheck.machine.rtl_failure import RtlFailure
from ringcheck.scenario import Scenario, Verdict
from ringcheck.target.bench import RunResult
from ringcheck.target.mistaken_files import is_bundle
from ringcheck.target.settings import Connections, Settings
from ringcheck.text import as_argument, labelled
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

_MARKS = {Verdict.PASSED: Mark.PASSED, Verdict.FAILED: Mark.FAILED}


@frozen
class _Replayed:
    plan: Replay
    repeat: str
    outcome: RunResult
    suspects: Sequence[Suspect]

    @property
    def tested(self) -> Tested:
        return Tested(self.plan.setup.image, self.outcome.unchecked)

    @property
    def lines(self) -> list[str]:
        outcome, repeat = self.outcome, self.repeat
        comparison = comparison_lines(self.plan.recorded, outcome.failure)
        if outcome.failure is not None:
            lines = short_form(outcome.failure, repeat) + comparison + self.tested.unchecked_lines
            return lines + suspect_lines(self.suspects)
        doubts = labelled("in doubt", outcome.doubts)
        repeats = labelled("repeat", [repeat] if doubts else [])
        return [outcome.verdict.name, *doubts, *repeats, *comparison, *self.tested.unchecked_lines]


@click.command(cls=WritingCommand)
@click.argument("paths", metavar="FILE|DIR...", nargs=-1, required=True)
@recorded_options
@settings_options("device_modules", "target", "sanitize", *RTL)
@click.option("--host-folder", metavar="DIR", help="For a bundle of a run that had one.")
@click.option("--junit", metavar="F", type=Output(JUNIT), help="Write the results as JUnit XML.")
@gdb_option
@recording_options()
@json_option
def replay(
    paths: tuple[str, ...],
    settings: Settings,
    junit: str | None,
    gdb_port: int | None,
    recording: Recording,
    as_json: bool,
) -> ExitStatus:
    """Run a finding or a fault bundle again, or folders of them as a regression suite."""
    refuse_images("replay", paths, settings)
    files = scenario_files(paths, FINDINGS, also=".zip")
    if not files:
        raise InputError(f"{', '.join(paths)}: has no findings to replay")
    if gdb_port is not None and len(files) > 1:
        raise InputError(f"--gdb: takes one finding, and there are {len(files)}")
    is_suite = len(files) > 1 or Path(paths[0]).is_dir()
    results, links = [], Connections(settings, print_error)
    plan, repeat, search = None, "", BriefSearch()
    try:
        with links:
            plans = read_replays(files, settings, links, gdb_port is not None)
            builds = {(each.setup.image.sha256, each.setup.image.loaded_files) for each in plans}
            if recording.paths and len(builds) > 1:
                raise InputError(
                    "the findings are of several images, which one recording cannot cover",
                    "hint: choose one with --image IMAGE",
                )
            setups = [links.connect(each.setup) for each in plans]  # All Verilog compiles first.
            title = f"Replay of {f'{len(files):,} files' if len(files) > 1 else files[0].name}"
            with recording.record(setups[0].image, title) as record:
                for plan, setup in zip(plans, setups, strict=True):
                    if not as_json:
                        print_lines(str(plan.path), *plan.notes, *[""] * (not is_suite))
                    repeat = settings.command_line(
                        "replay",
                        as_argument(plan.path),
                        image=settings.image,
                        host_folder=settings.host_folder,
                    )
                    played = plan.play(
                        watched(setup, record, gdb_port), debugger(gdb_port, recording)
                    )
                    suspects: Sequence[Suspect] = ()
                    if isinstance(plan.work, Scenario):  # On the models, which have snapshots.
                        suspects = search.suspects(plan.setup, plan.work, played.failure)
                    recording.conclude(played, repeat, suspect_lines(suspects))
                    results.append(_Replayed(plan, repeat, played, suspects))
                    if not as_json:
                        _show(results[-1], is_suite)
    except RtlFailure as error:
        break_off(error, repeat, links.figures, as_json, recorded=plan.recorded if plan else None)
    figures = recording.figures | links.figures
    if junit is not None:
        write_file(
            junit, junit_document("replay", list(map(_junit_case, results)), _properties(results))
        )
    verdicts = [result.outcome.verdict for result in results]
    counts = {verdict.value: verdicts.count(verdict) for verdict in Verdict}
    worst = next(v for v in (Verdict.FAILED, Verdict.INCONCLUSIVE, Verdict.PASSED) if v in verdicts)
    if as_json:
        described = list(map(_describe, results))
        print_json({"status": worst.value, **counts, **figures, "results": described})
    elif is_suite:
        print_lines(", ".join(f"{count:,} {name}" for name, count in counts.items()))
    has_failed = any(each.plan.origin and each.outcome.failure for each in results)
    if settings.image is None and not settings.loads and not as_json and has_failed:
        has_loads = any(each.plan.setup.image.loads for each in results)
        options = "--image IMAGE" + " or --load FILE" * has_loads
        print_lines(f"hint: this played the recorded image. To check a new build, add {options}")
    return ExitStatus.PASSED if worst is Verdict.PASSED else ExitStatus.FAILED


def refuse_images(command: str, paths: Sequence[str], settings: Settings) -> None:
    if elf := next((path for path in paths if is_elf(Path(path))), None):
        others = [path for path in paths if path != elf] or ["FINDING"]
        raise InputError(
            f"{elf}: is a firmware image, not a finding",
            f"hint: {settings.command_line(command, *others, image=elf)}",
        )


def read_replays(
    files: list[Path], settings: Settings, stack: Connections, is_debugged: bool
) -> list[Replay]:
    """Every file is read and matched with its firmware before any is played."""
    images: dict[object, Image] = {}

    def read(file: Path) -> Replay:
        if not is_bundle(file):
            return finding_replay(file, replace(settings, host_folder=None), images)
        from ringcheck.debug.bundle.replaying import bundle_replay

        return bundle_replay(file, settings, stack.enter_context(scratch_folder()), is_debugged)

    return list(map(read, files))


def _show(result: _Replayed, is_suite: bool) -> None:
    if is_suite:
        print_lines(*(f"  {line}" for line in result.lines), "")
    else:
        details = detail_lines(
            examine(result.outcome.crash_state),
            result.outcome.log if result.outcome.crash_state else (),
        )
        print_lines(*result.outcome.account, "", *result.lines, *details)


def _properties(results: list[_Replayed]) -> list[tuple[str, str]]:
    """Each image, and what none of the files checked."""
    listed = [result.tested.properties for result in results]
    in_all = set.intersection(*map(set, listed))
    pairs = dict.fromkeys(pair for each in listed for pair in each)
    return [pair for pair in pairs if pair[0] != "unchecked" or pair in in_all]


def _junit_case(result: _Replayed) -> JUnitCase:
    outcome, plan = result.outcome, result.plan
    message = outcome.failure.heading if outcome.failure else "; ".join(outcome.doubts)
    details = "\n".join((*result.lines, *plan.notes))
    mark = _MARKS.get(outcome.verdict, Mark.ERROR)
    return JUnitCase("replay", str(plan.path), mark, message, details)


def _describe(result: _Replayed) -> dict[str, object]:
    outcome, plan = result.outcome, result.plan
    return {
        "scenario": str(plan.path),
        "status": outcome.verdict.value,
        **result.tested.keys,
        "recorded_image": plan.is_recorded_image,
        "recorded_platform": plan.is_recorded_platform,
        "same_failure": is_same_failure(plan.recorded, outcome.failure),
        "failure": outcome.failure
        and failure_json(outcome.failure, examine(result.outcome.crash_state)),
        "suspects": suspects_json(result.suspects),
        "doubts": outcome.doubts,
        "account": outcome.account,
        "log": result.outcome.log,
        "repeat": result.repeat,
    }
