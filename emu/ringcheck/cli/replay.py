"""`ringcheck replay`: one finding or fault bundle in full, or many as a regression suite."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

import click

from ringcheck.cli.debugger import debuggable, gdb_option
from ringcheck.cli.file_kinds import JUNIT, is_elf
from ringcheck.cli.observing import Observing, observing_options
from ringcheck.cli.options import (
    DEFAULT_PLATFORM,
    device_module_option,
    image_or_reference,
    is_bundle,
    json_option,
    target_option,
)
from ringcheck.cli.outcome import detail_lines, examine, failure_json, labelled, short_form
from ringcheck.cli.output import (
    ExitStatus,
    command_line,
    device_modules,
    print_json,
    print_lines,
    target_reference,
)
from ringcheck.cli.output_files import Output, WritingCommand
from ringcheck.cli.replay_plan import (
    Given,
    Observe,
    Plan,
    Played,
    comparison_lines,
    is_same_failure,
)
from ringcheck.cli.rtl import finish_rtl, note_repeat, rtl_options, with_rtl
from ringcheck.cli.tested import Tested
from ringcheck.files import write_file
from ringcheck.fuzz.choice import load_target_scenario, make_target, suited_scenario
from ringcheck.fuzz.folder import FINDINGS, scenario_files
from ringcheck.fuzz.inputs import is_same_platform, load_and_copy, recorded_image, recorded_platform
from ringcheck.machine.image import Image
from ringcheck.machine.platform import Platform
from ringcheck.machine.scene import keep_scene
from ringcheck.scenario import Outcome, Player, Scenario, Verdict, check_scenario
from ringcheck.verify.console import quiet_console
from ringcheck.verify.junit import JUnitCase, Mark, junit_document
from ringcheck.verify.ring_target import RingSession
from ringcheck_protocol.errors import InputError

_MARKS = {Verdict.PASSED: Mark.PASSED, Verdict.FAILED: Mark.FAILED}


@dataclass(frozen=True)
class _Result:
    plan: Plan
    played: Played

    @property
    def outcome(self) -> Outcome:
        return self.played.outcome

    @property
    def tested(self) -> Tested:
        return Tested(self.plan.image, self.outcome.unchecked)

    @property
    def lines(self) -> list[str]:
        outcome, repeat = self.outcome, self.plan.repeat
        comparison = comparison_lines(self.plan.recorded, outcome.failure)
        if outcome.failure is not None:
            return short_form(outcome.failure, repeat) + comparison + self.tested.unchecked_lines
        doubts = labelled("in doubt", outcome.doubts)
        repeats = labelled("repeat", [repeat] if doubts else [])
        return [outcome.verdict.name, *doubts, *repeats, *comparison, *self.tested.unchecked_lines]


@click.command(cls=WritingCommand)
@click.argument("paths", metavar="FILE|DIR...", nargs=-1, required=True)
@click.option("--image", metavar="IMAGE", help="The firmware. [default: the recorded one]")
@click.option("--platform", metavar="NAME|FILE", help="The chip. [default: the recorded one]")
@device_module_option
@target_option
@click.option("--host-folder", metavar="DIR", help="For a bundle of a run that had one.")
@click.option("--junit", metavar="F", type=Output(JUNIT), help="Write the results as JUnit XML.")
@gdb_option
@observing_options()
@json_option
@rtl_options
def replay(
    paths: tuple[str, ...],
    image: str | None,
    platform: str | None,
    host_folder: str | None,
    junit: str | None,
    gdb_port: int | None,
    observing: Observing,
    as_json: bool,
) -> ExitStatus:
    """Run a finding or a fault bundle again, or folders of them as a regression suite."""
    if elf := next((path for path in paths if is_elf(Path(path))), None):
        others = [path for path in paths if path != elf] or ["FINDING"]
        raise InputError(
            f"{elf}: is a firmware image, not a finding",
            f"hint: {command_line('replay', *others, image=elf, platform=platform)}",
        )
    files = scenario_files(paths, FINDINGS, also=".zip")
    if not files:
        raise InputError(f"{', '.join(paths)}: has no findings to replay")
    if gdb_port is not None and len(files) > 1:
        raise InputError(f"--gdb: takes one finding, and there are {len(files)}")
    plans = _make_plans(files, Given(image, platform, host_folder, gdb_port))
    if observing.paths and len({plan.image.sha256 for plan in plans}) > 1:
        raise InputError(
            "the findings are of several images, which one recording cannot cover",
            "hint: choose one with --image IMAGE",
        )
    for plan in plans:
        with_rtl(plan.platform)  # So that its Verilog compiles before any is played.
    is_suite = len(files) > 1 or Path(paths[0]).is_dir()
    results = []
    title = f"Replay of {f'{len(files):,} files' if len(files) > 1 else files[0].name}"
    with observing.record(plans[0].image, title=title) as observe:
        for plan in plans:
            if not as_json:
                print_lines(plan.source, *plan.notes, *[""] * (not is_suite))
            note_repeat(plan.repeat, plan.recorded)
            results.append(result := _Result(plan, plan.play(observe)))
            observing.conclude(result.outcome, plan.repeat, result.played.log)
            if not as_json:
                _show(result, is_suite)
    figures = observing.figures | finish_rtl()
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
    if image is None and not as_json and any(r.plan.origin and r.outcome.failure for r in results):
        print_lines("hint: this played the recorded image. To check a new build, add --image IMAGE")
    return ExitStatus.PASSED if worst is Verdict.PASSED else ExitStatus.FAILED


def _make_plans(files: list[Path], given: Given) -> list[Plan]:
    """Every file is read and matched with its firmware before any is played."""
    given_image = functools.cache(lambda: image_or_reference(given.image))
    name = DEFAULT_PLATFORM if given.platform is None else given.platform
    given_platform = functools.cache(lambda: load_and_copy(name, device_modules()))
    images: dict[str, Image] = {}

    def plan(file: Path) -> Plan:
        if is_bundle(file):
            from ringcheck.cli.bundle_replay import bundle_plan

            return bundle_plan(file, given)
        scenario = load_target_scenario(file, target_reference())
        origin = scenario.origin
        firmware = recorded_image(scenario) if origin and given.image is None else given_image()
        firmware = images.setdefault(firmware.sha256, firmware)
        if origin and given.platform is None:
            chip, copy = recorded_platform(scenario, device_modules())
        else:
            chip, copy = given_platform()
        return Plan(
            scenario.source,
            origin,
            firmware,
            chip,
            origin is not None and is_same_platform(origin.platform, copy),
            given.repeat(file),
            functools.partial(_play, scenario, firmware, chip, given.gdb_port),
        )

    return list(map(plan, files))


def _play(
    scenario: Scenario, image: Image, platform: Platform, gdb_port: int | None, observe: Observe
) -> Played:
    target = make_target(target_reference(), image, with_rtl(platform), observe)
    check_scenario(scenario, target.scenario_target, platform)
    scenario = suited_scenario(target_reference(), scenario, image, platform)
    rig = target.new_rig(scenario.seed)
    machine, player = rig.machine, Player(target.scenario_target, rig.session, scenario.source)
    machine.debug.report_at_once()  # So that it stops at the access which is at fault.
    console = quiet_console(machine)

    def play() -> Outcome:
        player.play(scenario.steps)
        return player.finish().doubted(scenario.doubts_on(image.sha256))

    outcome = debuggable(gdb_port, machine, play, host_state=player)
    scene = keep_scene(machine) if outcome.failure else None
    if not isinstance(rig.session, RingSession):
        return Played(outcome, scene, console.text.splitlines())
    rig.session.drain_trace()
    return Played(outcome, scene, rig.session.raw.log())


def _show(result: _Result, is_suite: bool) -> None:
    if is_suite:
        print_lines(*(f"  {line}" for line in result.lines), "")
    else:
        details = detail_lines(
            examine(result.played.scene), result.played.log if result.played.scene else ()
        )
        print_lines(*result.outcome.account, "", *result.lines, *details)


def _properties(results: list[_Result]) -> list[tuple[str, str]]:
    """Each image, and what none of the files checked."""
    listed = [result.tested.properties for result in results]
    in_all = set.intersection(*map(set, listed))
    pairs = dict.fromkeys(pair for each in listed for pair in each)
    return [pair for pair in pairs if pair[0] != "unchecked" or pair in in_all]


def _junit_case(result: _Result) -> JUnitCase:
    outcome, plan = result.outcome, result.plan
    message = outcome.failure.heading if outcome.failure else "; ".join(outcome.doubts)
    details = "\n".join((*result.lines, *plan.notes))
    mark = _MARKS.get(outcome.verdict, Mark.ERROR)
    return JUnitCase("replay", plan.source, mark, message, details)


def _describe(result: _Result) -> dict[str, object]:
    outcome, plan = result.outcome, result.plan
    return {
        "scenario": plan.source,
        "status": outcome.verdict.value,
        **result.tested.keys,
        "recorded_image": plan.is_recorded_image,
        "recorded_platform": plan.is_recorded_platform,
        "same_failure": is_same_failure(plan.recorded, outcome.failure),
        "failure": outcome.failure and failure_json(outcome.failure, examine(result.played.scene)),
        "doubts": outcome.doubts,
        "account": outcome.account,
        "log": result.played.log,
        "repeat": plan.repeat,
    }
