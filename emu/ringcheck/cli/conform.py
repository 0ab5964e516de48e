"""`conform`: which requirements of the specification a firmware meets."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from ringcheck.cli.bundling import Bundles, bundle_options
from ringcheck.cli.file_kinds import JUNIT, PAGE
from ringcheck.cli.options import CHIP, RTL, json_option, settings_options
from ringcheck.cli.outcome import break_off
from ringcheck.cli.output import ExitStatus, print_error, print_json, print_lines, warn
from ringcheck.cli.output_files import Output, OutputFolder, Outputs, WritingCommand
from ringcheck.cli.progress import describe_progress
from ringcheck.cli.watching import recording_options
from ringcheck.conformance.junit import junit_cases
from ringcheck.conformance.runner import ConformanceRun, Grade, RequirementResult, verdict_of
from ringcheck.conformance.suite import Suite
from ringcheck.conformance.variants import with_variants
from ringcheck.debug.failure_text import detail_lines, examine, failure_json, short_form
from ringcheck.debug.recording import Recording
from ringcheck.debug.tested import Tested
from ringcheck.files import make_folder, write_file
from ringcheck.fuzz.folder import save_case
from ringcheck.junit import junit_document
from ringcheck.machine.rtl_failure import RtlFailure
from ringcheck.target.bench import Setup
from ringcheck.target.settings import Connections, Settings
from ringcheck.text import counted, labelled
from ringcheck.user_modules import load_object

SHOWN_CALLERS = 3
_COUNTED_AS = {Grade.WARNING: "warnings"}


@click.command(cls=WritingCommand, takes_outputs=True)
@settings_options("image", "loads", *CHIP, *RTL)
@click.option(
    "--only", metavar="ID", multiple=True, help="A requirement, or an area such as EPOCH."
)
@click.option("--list", "listing", is_flag=True, help="List requirements and cases; run nothing.")
@click.option("--transport", metavar="MODULE:NAME", help="Reach a board or simulator through this.")
@click.option("--junit", metavar="F", type=Output(JUNIT), help="Write the results as JUnit XML.")
@click.option("--report", metavar="F", type=Output(PAGE), help="Write the results as an HTML page.")
@click.option(
    "--out",
    metavar="DIR",
    type=OutputFolder(),
    help="Save the stimulus of each failure as a scenario.",
)
@recording_options("coverage", "instruction_trace", "cpu_profile", "trace")
@bundle_options
@json_option
def conform(
    settings: Settings,
    only: tuple[str, ...],
    listing: bool,
    junit: str | None,
    report: str | None,
    out: str | None,
    recording: Recording,
    bundles: Bundles,
    outputs: Outputs,
    as_json: bool,
) -> ExitStatus:
    """Test a firmware against every device requirement of its target."""
    transport = settings.transport
    emulated = list(recording.paths)
    if settings.target is None:  # Or else the platform says which chip the target's board has.
        emulated += ["platform"] * (settings.platform is not None)
        emulated += ["device_module"] * bool(settings.device_modules)
    if transport is not None and emulated:
        raise click.UsageError(
            f"--{emulated[0].replace('_', '-')} needs the emulator, not --transport"
        )
    setup, links = settings.load(), Connections(settings, print_error)
    suite = Suite(setup.target)
    chosen, current = suite.select(only), setup.target.boot_requirement
    if listing:  # A command that lists should also run once --list is left out.
        if outputs.flags:
            raise click.UsageError(
                f"--list runs nothing, so it has nothing to write to {outputs.flags[0]}"
            )
        with links:
            links.connect(setup) if transport is None else load_object("--transport", transport)
        _show_cases(suite, chosen, as_json)
        return ExitStatus.PASSED

    def case_id(finding: RequirementResult) -> str:
        """The requirement in whose case it was broken."""
        case = finding.breach and finding.breach.case
        return case.requirement_id if case else setup.target.boot_requirement

    def command_for(id_: str, chip: Settings = settings) -> str:
        return chip.command_line("conform", settings.image, transport=transport, only=id_)

    def chip_of(finding: RequirementResult) -> tuple[Settings, Setup]:
        variant = variants.get(finding.requirement.id)
        if variant is None:
            return settings, setup
        return replace(settings, platform=variant.platform.source), variant

    def repeat(finding: RequirementResult) -> str:
        return command_for(case_id(finding), chip_of(finding)[0])

    def start(id_: str) -> None:
        nonlocal current
        current = id_  # On Verilog, any case may end the run.
        done, total = chosen.index(id_), len(chosen)
        describe_progress(f"{id_}: requirement {done + 1} of {total}", done, total)

    variants: dict[str, Setup] = {}
    folder = None if out is None else make_folder(out)
    try:
        with links, recording.record(setup.image) as record:
            run = ConformanceRun(replace(links.connect(setup), observe=record))
            findings = run.results(chosen, start)
            if transport is None and not settings.rtl:
                findings, variants = with_variants(setup, findings)
            tested = Tested(setup.image, run.unchecked(findings, chosen))
            if junit is not None:
                cases = junit_cases(findings, lambda f: "\n".join(_explain(f, repeat(f))))
                write_file(junit, junit_document(setup.image.name, cases, tested.properties))
            if report is not None:
                write_file(report, _page(settings, setup, suite, findings, repeat))
    except RtlFailure as error:
        save = partial(bundles.save, settings, setup, repeat=command_for(current), only=only)
        break_off(error, command_for(current), links.figures, as_json, save)
    if folder is not None:
        _save_stimuli(findings, folder)
    first, bundle = next((each for each in findings if each.grade is Grade.FAILED), None), None
    if first is not None and first.breach is not None:
        work = {"only": [case_id(first)], "scenario": first.breach.stimulus}
        its_settings, its_setup = chip_of(first)
        bundle = bundles.save(its_settings, its_setup, first.breach.result, repeat(first), **work)
    figures = recording.figures | links.figures
    return _show_findings(findings, tested, repeat, len(chosen), figures, bundle, as_json)


def _save_stimuli(findings: Sequence[RequirementResult], folder: Path) -> None:
    for finding in findings:
        if finding.breach is not None:
            path = folder / f"{finding.requirement.id}.toml"
            if (saved := save_case(finding.breach.stimulus, path)) != path:
                warn(f"{path}: may be your work, so the stimulus is in {saved}")


def _page(
    settings: Settings,
    setup: Setup,
    suite: Suite,
    findings: Sequence[RequirementResult],
    repeat: Callable[[RequirementResult], str],
) -> bytes:
    from ringcheck.debug.html.conformance import conformance_page

    transport, image = settings.transport, setup.image
    place = f"transport {transport}" if transport else f"platform {setup.platform.source}"
    facts = [f"image {image.sha256[:12]}", place]
    facts += [f"Verilog for {','.join(settings.rtl)}"] * bool(settings.rtl)
    name, status = os.path.basename(image.name), verdict_of(findings).value
    page = conformance_page(name, facts, status, suite, findings, lambda f: _explain(f, repeat(f)))
    return page.encode()


def _show_findings(
    findings: Sequence[RequirementResult],
    tested: Tested,
    repeat: Callable[[RequirementResult], str],
    chosen_count: int,
    more: dict[str, int],
    bundle: str | None,
    as_json: bool,
) -> ExitStatus:
    grades = Counter(finding.grade for finding in findings)
    counts = {_COUNTED_AS.get(grade, grade.value): grades[grade] for grade in Grade}
    status = verdict_of(findings).value
    if as_json:
        results = [_describe(finding, repeat(finding)) for finding in findings]
        totals = {"requirements": len(findings), **counts, **more}
        print_json(
            {"status": status, **tested.keys, **totals, "bundle": bundle, "results": results}
        )
    else:
        is_brief = False
        for finding in findings:
            if finding.breach is not None:
                print_lines(*_explain(finding, repeat(finding), is_brief), "")
                is_brief = chosen_count > 1  # So each `repeat` command shows its failure in full.
        print_lines(*tested.lines)
        if "rtl_cycles" in more:
            print_lines(f"The Verilog ran for {more['rtl_cycles']:,} clock cycles.")
        if "lines" in more:
            print_lines(f"The cases ran {more['lines_run']:,} of {more['lines']:,} source lines.")
        if bundle is not None:
            print_lines(f"The first failure's bundle is {bundle}")
        figures = ", ".join(counted(count, name) for name, count in counts.items())
        print_lines(f"{status.upper()}  {counted(len(findings), 'requirements')}: {figures}")
    return ExitStatus.PASSED if status == "passed" else ExitStatus.FAILED


def _explain(finding: RequirementResult, repeat: str, is_brief: bool = False) -> list[str]:
    assert finding.breach is not None
    breach = finding.breach
    heading, *rows = short_form(breach.failure, repeat)
    details = examine(breach.result.crash_state)
    if details and (callers := details.callers(SHOWN_CALLERS)):
        rows[-1:-1] = labelled("callers", [callers])
    if not is_brief:
        rows += detail_lines(details, breach.result.log)
    stimulus = breach.case.stimulus if breach.case else "Bring the device up."
    rows = [row for row in rows if not row.startswith("  step ")]
    return [heading.replace("FAILED", finding.grade.name, 1), f"  stimulus  {stimulus}", *rows]


def _describe(finding: RequirementResult, repeat: str) -> dict[str, object]:
    breach = finding.breach
    return {
        "id": finding.requirement.id,
        "level": finding.requirement.level.value,
        "result": finding.grade.value,
        "cases_passed": finding.cases_passed,
        "reason": finding.reason or None,
        "failure": breach
        and {
            **failure_json(breach.failure, examine(breach.result.crash_state)),
            "log": breach.result.log,
            "repeat": repeat,
        },
    }


def _show_cases(suite: Suite, chosen: Sequence[str], as_json: bool) -> None:
    listed = [
        {
            "id": each.id,
            "level": each.level.value,
            "feature": each.feature.name if each.feature else None,
            "text": each.text,
            "cases": [case.stimulus for case in suite.cases[each.id]],
        }
        for each in map(suite.requirements.__getitem__, chosen)
    ]
    if as_json:
        print_json({"status": "passed", "requirements": len(listed), "results": listed})
        return
    for entry in listed:
        print_lines(
            f"{entry['id']}  {entry['level']}, {entry['feature'] or 'core'}  {entry['text']}"
        )
        print_lines(*(f"  - {stimulus}" for stimulus in entry["cases"] or ()))
