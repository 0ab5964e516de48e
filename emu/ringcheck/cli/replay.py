"""`ringcheck replay`: one finding in full, or many as a regression suite."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click

from ringcheck.cli.debugger import debuggable, gdb_option
from ringcheck.cli.observing import Observing, observing_options
from ringcheck.cli.options import (
    DEFAULT_PLATFORM,
    device_module_option,
    image_or_reference,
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
    python_files,
    target_reference,
)
from ringcheck.cli.rtl import finish_rtl, note_repeat, rtl_options, with_rtl
from ringcheck.files import require_distinct, write_file
from ringcheck.fuzz.choice import load_target_scenario, make_target
from ringcheck.fuzz.folder import FINDINGS, scenario_files
from ringcheck.fuzz.inputs import is_same_platform, load_and_copy, recorded_image, recorded_platform
from ringcheck.fuzz.replaying import suited
from ringcheck.machine.image import Image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import Platform
from ringcheck.machine.scene import Scene, keep_scene
from ringcheck.machine.verilog_keys import VerilogBlock
from ringcheck.scenario import Outcome, Player, Scenario, Verdict, check_scenario
from ringcheck.verify.junit import JUnitCase, Mark, junit_document
from ringcheck.verify.ring_target import RingSession
from ringcheck_protocol.errors import InputError

_MARKS = {Verdict.PASSED: Mark.PASSED, Verdict.FAILED: Mark.FAILED}


@dataclass(frozen=True)
class _Plan:
    scenario: Scenario
    image: Image
    platform: Platform
    is_recorded_image: bool
    is_recorded_platform: bool
    repeat: str

    @property
    def notes(self) -> list[str]:
        """What it is played on, and whether that is what it was found on."""
        origin = self.scenario.origin
        image = f"{self.image.name} ({self.image.sha256[:12]})"
        if origin is None:
            return labelled("image", [f"{image}; the scenario records none"])
        if self.is_recorded_image:
            return labelled("image", [f"{image}, as recorded"]) + self._platform_notes()
        difference = f"{image}, which differs from the recorded {origin.image_sha256[:12]}"
        return labelled("image", [difference]) + self._platform_notes()

    def _platform_notes(self) -> list[str]:
        if self.is_recorded_platform or (origin := self.scenario.origin) is None:
            return []
        difference = f"{self.platform.source}, which differs from the recorded {origin.platform}"
        return labelled("platform", [difference])


@dataclass(frozen=True)
class _Result:
    plan: _Plan
    outcome: Outcome
    scene: Scene | None
    log: list[str]
    """The firmware's, if its protocol has one."""

    @property
    def lines(self) -> list[str]:
        outcome, repeat = self.outcome, self.plan.repeat
        if outcome.failure is not None:
            return short_form(outcome.failure, repeat)
        doubts = labelled("in doubt", outcome.doubts)
        return [outcome.verdict.name, *doubts, *labelled("repeat", [repeat] if doubts else [])]


@click.command()
@click.argument("paths", metavar="FILE|DIR...", nargs=-1, required=True)
@click.option("--image", metavar="IMAGE", help="The firmware. [default: the recorded one]")
@click.option("--platform", metavar="NAME|FILE", help="The chip. [default: the recorded one]")
@device_module_option
@target_option
@click.option("--junit", metavar="F", help="Write the results as JUnit XML.")
@gdb_option
@observing_options()
@json_option
@rtl_options
def replay(
    paths: tuple[str, ...],
    image: str | None,
    platform: str | None,
    junit: str | None,
    gdb_port: int | None,
    observing: Observing,
    as_json: bool,
) -> ExitStatus:
    """Explain a finding, or run folders of findings as a regression suite."""
    files = scenario_files(paths, FINDINGS)
    if not files:
        raise InputError(f"{', '.join(paths)}: has no findings to replay")
    if gdb_port is not None and len(files) > 1:
        raise InputError(f"--gdb: takes one finding, and there are {len(files)}")
    plans = _make_plans(files, image, platform)
    if observing.paths and len({plan.image.sha256 for plan in plans}) > 1:
        raise InputError(
            "the findings are of several images, which one recording cannot cover",
            "hint: choose one with --image IMAGE",
        )
    given = [n for p in plans for n in (p.scenario.source, p.image.name, p.platform.source)]
    given += python_files()
    for plan in plans:
        with_rtl(plan.platform)  # So that its Verilog compiles, and counts among the inputs.
    require_distinct([junit], given)
    is_suite = len(files) > 1 or Path(paths[0]).is_dir()
    results = []
    with observing.record(plans[0].image, other_files=[*given, junit]) as observe:
        for plan in plans:
            if not as_json:
                print_lines(plan.scenario.source, *plan.notes, *[""] * (not is_suite))
            results.append(result := _play(plan, observe, gdb_port))
            if not as_json:
                _show(result, is_suite)
    figures = observing.figures | finish_rtl()
    if junit is not None:
        write_file(junit, junit_document("replay", [_junit_case(result) for result in results]))
    verdicts = [result.outcome.verdict for result in results]
    counts = {verdict.value: verdicts.count(verdict) for verdict in Verdict}
    worst = next(v for v in (Verdict.FAILED, Verdict.INCONCLUSIVE, Verdict.PASSED) if v in verdicts)
    if as_json:
        described = list(map(_describe, results))
        print_json({"status": worst.value, **counts, **figures, "results": described})
    elif is_suite:
        print_lines(", ".join(f"{count:,} {name}" for name, count in counts.items()))
    return ExitStatus.PASSED if worst is Verdict.PASSED else ExitStatus.FAILED


def _make_plans(files: list[Path], image: str | None, platform: str | None) -> list[_Plan]:
    """Every file is read and matched with its firmware before any is played."""
    given_image = functools.cache(lambda: image_or_reference(image))
    name = DEFAULT_PLATFORM if platform is None else platform
    given_platform = functools.cache(lambda: load_and_copy(name, device_modules()))
    images: dict[str, Image] = {}
    plans = []
    for file in files:
        scenario = load_target_scenario(file, target_reference())
        origin = scenario.origin
        firmware = recorded_image(scenario) if origin and image is None else given_image()
        if origin and platform is None:
            chip, copy = recorded_platform(scenario, device_modules())
        else:
            chip, copy = given_platform()
        path = "./" * str(file).startswith("-") + str(file)
        plans.append(
            _Plan(
                scenario,
                images.setdefault(firmware.sha256, firmware),
                chip,
                origin is not None and origin.image_sha256 == firmware.sha256,
                origin is not None and is_same_platform(origin.platform, copy),
                command_line("replay", path, image=image, platform=platform),
            )
        )
    return plans


def _play(plan: _Plan, observe: Callable[[Machine], None], gdb_port: int | None) -> _Result:
    scenario = plan.scenario
    note_repeat(plan.repeat)
    target = make_target(target_reference(), plan.image, with_rtl(plan.platform), observe)
    check_scenario(scenario, target.scenario_target, plan.platform)
    # The search needs snapshots, and so the models. A user's Verilog has none.
    if all(spec.block_type is not VerilogBlock for spec in plan.platform.blocks.values()):
        scenario = suited(make_target(target_reference(), plan.image, plan.platform), scenario)
    rig = target.new_rig(scenario.seed)
    machine, player = rig.machine, Player(target.scenario_target, rig.session, scenario.source)
    machine.debug.report_at_once()  # So that it stops at the access which is at fault.

    def play() -> Outcome:
        player.play(scenario.steps)
        return player.finish().doubted(scenario.doubts_on(plan.image.sha256))

    outcome = debuggable(gdb_port, machine, play, host_state=player)
    scene = keep_scene(machine) if outcome.failure else None
    log = rig.session.raw.log() if isinstance(rig.session, RingSession) else []
    return _Result(plan, outcome, scene, log)


def _show(result: _Result, is_suite: bool) -> None:
    if is_suite:
        print_lines(*(f"  {line}" for line in result.lines), "")
    else:
        details = detail_lines(examine(result.scene), result.log if result.scene else ())
        print_lines(*result.outcome.account, "", *result.lines, *details)


def _junit_case(result: _Result) -> JUnitCase:
    outcome, plan = result.outcome, result.plan
    message = outcome.failure.heading if outcome.failure else "; ".join(outcome.doubts)
    details = "\n".join((*result.lines, *plan.notes))
    mark = _MARKS.get(outcome.verdict, Mark.ERROR)
    return JUnitCase("replay", plan.scenario.source, mark, message, details)


def _describe(result: _Result) -> dict[str, object]:
    outcome, plan = result.outcome, result.plan
    return {
        "scenario": plan.scenario.source,
        "status": outcome.verdict.value,
        "image": plan.image.name,
        "recorded_image": plan.is_recorded_image,
        "recorded_platform": plan.is_recorded_platform,
        "failure": outcome.failure and failure_json(outcome.failure, examine(result.scene)),
        "doubts": outcome.doubts,
        "account": outcome.account,
        "log": result.log,
        "repeat": plan.repeat,
    }
