"""`conform`: which requirements of the specification a firmware meets."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from ringcheck.cli.bundling import Evidence, bundle_options, save_bundle
from ringcheck.cli.file_kinds import JUNIT, PAGE
from ringcheck.cli.observing import Observing, observing_options
from ringcheck.cli.options import (
    chosen_platform,
    image_argument,
    image_or_reference,
    json_option,
    platform_option,
)
from ringcheck.cli.outcome import counted, detail_lines, examine, failure_json, labelled, short_form
from ringcheck.cli.output import (
    ExitStatus,
    command_line,
    device_modules,
    print_error,
    print_json,
    print_lines,
    rtl_blocks,
)
from ringcheck.cli.output_files import Output, OutputFolder, WritingCommand, outputs_of_command
from ringcheck.cli.progress import describe_progress
from ringcheck.cli.rtl import finish_rtl, note_repeat, rtl_options, with_rtl
from ringcheck.cli.tested import Tested
from ringcheck.files import make_folder, write_file
from ringcheck.fuzz.folder import save_case
from ringcheck.host.user_transport import UserTransport
from ringcheck.machine.image import Image
from ringcheck.user_modules import load_object
from ringcheck.verify.conformance.case import cases_by_requirement
from ringcheck.verify.conformance.junit import junit_cases
from ringcheck.verify.conformance.rigs import EmulatorRig, Rig, TransportRig
from ringcheck.verify.conformance.runner import BRING_UP, Finding, Grade, Run, select
from ringcheck.verify.junit import junit_document
from ringcheck.verify.monitors import NO_MONITORS
from ringcheck_protocol.requirements import requirements

SHOWN_CALLERS = 3
SHOWN_IDS = 24
_COUNTED_AS = {Grade.WARNING: "warnings"}


@click.command(cls=WritingCommand)
@image_argument
@platform_option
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
@observing_options("coverage", "instruction_trace", "cpu_profile", "trace")
@bundle_options
@json_option
@rtl_options
def conform(
    image: str | None,
    platform: str | None,
    only: tuple[str, ...],
    listing: bool,
    transport: str | None,
    junit: str | None,
    report: str | None,
    out: str | None,
    observing: Observing,
    as_json: bool,
) -> ExitStatus:
    """Test a firmware against every device requirement of the specification."""
    chosen = select(only)
    firmware = image_or_reference(image)
    if transport is not None and (platform is not None or device_modules() or observing.paths):
        given = [*observing.paths, "device_module" if platform is None else "platform"]
        flag = given[0].replace("_", "-")
        raise click.UsageError(f"--{flag} needs the emulator, not --transport")
    if listing:
        _check_unused_options(platform, transport)
        _show_cases(chosen, as_json)
        return ExitStatus.PASSED

    def command_for(id_: str) -> str:
        return command_line("conform", image, platform=platform, transport=transport, only=id_)

    def repeat(finding: Finding) -> str:
        return command_for(_case_id(finding))

    def start(id_: str) -> None:
        note_repeat(command_for(id_))  # On Verilog, any case may end the run.
        describe_progress(f"{id_}: requirement {chosen.index(id_) + 1} of {len(chosen)}")

    folder = None if out is None else make_folder(out)
    with contextlib.ExitStack() as stack:
        rig: Rig
        if transport is None:
            chip = with_rtl(chosen_platform(platform))
            observe = stack.enter_context(observing.record(firmware))
            rig = EmulatorRig(firmware, chip, observe)
        else:
            link = stack.enter_context(contextlib.closing(UserTransport(transport)))
            rig = TransportRig(firmware, link)
        note_repeat(command_for(BRING_UP))
        findings = Run(rig).findings(chosen, start)
        tested = Tested(firmware, _unchecked(findings, chosen, rig))
        if junit is not None:
            cases = junit_cases(findings, lambda f: "\n".join(_explain(f, repeat(f))))
            write_file(junit, junit_document(firmware.name, cases, tested.properties))
        if report is not None:
            place = f"transport {transport}" if transport else f"platform {chip.source}"
            write_file(report, _page(firmware, place, findings, repeat))
    if folder is not None:
        _save_stimuli(findings, folder)
    return _show_findings(
        findings, tested, repeat, chosen, observing.figures | finish_rtl(), as_json
    )


def _check_unused_options(platform: str | None, transport: str | None) -> None:
    """A command that lists should also run once --list is left out."""
    if flags := outputs_of_command().flags:
        raise click.UsageError(f"--list runs nothing, so it has nothing to write to {flags[0]}")
    if transport is None:
        with_rtl(chosen_platform(platform))
    else:
        load_object("--transport", transport)


def _save_stimuli(findings: Sequence[Finding], folder: Path) -> None:
    for finding in findings:
        if finding.breach is not None:
            path = folder / f"{finding.requirement.id}.toml"
            if (saved := save_case(finding.breach.stimulus, path)) != path:
                print_error(f"warning: {path}: may be your work, so the stimulus is in {saved}")


def _unchecked(findings: Sequence[Finding], chosen: Sequence[str], rig: Rig) -> list[str]:
    gaps: dict[str, list[str]] = {}
    for finding in findings:
        if finding.grade in (Grade.SKIPPED, Grade.UNTESTED):
            gaps.setdefault(finding.reason, []).append(finding.requirement.id)
    if left_out := [id_ for id_ in cases_by_requirement() if id_ not in chosen]:
        gaps["--only leaves them out"] = left_out
    return [NO_MONITORS] * (not rig.has_monitors) + [
        f"{' '.join(ids) if len(ids) <= SHOWN_IDS else f'{len(ids)} requirements'}: {reason}"
        for reason, ids in gaps.items()
    ]


def _case_id(finding: Finding) -> str:
    """The requirement in whose case it was broken."""
    case = finding.breach and finding.breach.case
    return case.requirement.id if case else BRING_UP


def _bundle_of_first(findings: Sequence[Finding], repeat: Callable[[Finding], str]) -> str | None:
    first = next((finding for finding in findings if finding.grade is Grade.FAILED), None)
    if first is None or (breach := first.breach) is None:
        return None
    evidence = Evidence(
        breach.failure,
        repeat(first),
        examine(breach.scene),
        log=breach.log,
        device=breach.device,
        requirement=_case_id(first),
        stimulus=breach.stimulus,
    )
    return save_bundle(evidence)


def _status(findings: Sequence[Finding]) -> str:
    grades = {finding.grade for finding in findings}
    if Grade.FAILED in grades:
        return "failed"
    return "inconclusive" if Grade.UNTESTED in grades or grades == {Grade.SKIPPED} else "passed"


def _page(
    image: Image, place: str, findings: Sequence[Finding], repeat: Callable[[Finding], str]
) -> bytes:
    from ringcheck.debug.html.conformance import conformance_page

    facts = [f"image {image.sha256[:12]}", place]
    facts += [f"Verilog for {blocks}" for blocks in [rtl_blocks()] if blocks]
    name, status = os.path.basename(image.name), _status(findings)
    return conformance_page(
        name, facts, status, findings, lambda f: _explain(f, repeat(f))
    ).encode()


def _show_findings(
    findings: Sequence[Finding],
    tested: Tested,
    repeat: Callable[[Finding], str],
    chosen: list[str],
    more: dict[str, int],
    as_json: bool,
) -> ExitStatus:
    grades = Counter(finding.grade for finding in findings)
    counts = {_COUNTED_AS.get(grade, grade.value): grades[grade] for grade in Grade}
    status, bundle = _status(findings), _bundle_of_first(findings, repeat)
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
                is_brief = len(chosen) > 1  # So each `repeat` command shows its failure in full.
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


def _explain(finding: Finding, repeat: str, is_brief: bool = False) -> list[str]:
    assert finding.breach is not None
    breach = finding.breach
    heading, *rows = short_form(breach.failure, repeat)
    details = examine(breach.scene)
    if details and (callers := details.callers(SHOWN_CALLERS)):
        rows[-1:-1] = labelled("callers", [callers])
    if not is_brief:
        rows += detail_lines(details, breach.log)
    stimulus = breach.case.stimulus if breach.case else "Boot, and send HELLO."
    rows = [row for row in rows if not row.startswith("  step ")]
    return [heading.replace("FAILED", finding.grade.name, 1), f"  stimulus  {stimulus}", *rows]


def _describe(finding: Finding, repeat: str) -> dict[str, object]:
    breach = finding.breach
    return {
        "id": finding.requirement.id,
        "level": finding.requirement.level.value,
        "result": finding.grade.value,
        "cases_passed": finding.cases_passed,
        "reason": finding.reason or None,
        "failure": breach
        and {
            **failure_json(breach.failure, examine(breach.scene)),
            "log": breach.log,
            "repeat": repeat,
        },
    }


def _show_cases(chosen: Sequence[str], as_json: bool) -> None:
    listed = [
        {
            "id": id_,
            "level": requirements()[id_].level.value,
            "feature": requirements()[id_].feature.name,
            "text": requirements()[id_].text,
            "cases": [case.stimulus for case in cases_by_requirement()[id_]],
        }
        for id_ in chosen
    ]
    if as_json:
        print_json({"status": "passed", "requirements": len(listed), "results": listed})
        return
    for entry in listed:
        print_lines(
            f"{entry['id']}  {entry['level']}, {entry['feature'] or 'core'}  {entry['text']}"
        )
        print_lines(*(f"  - {stimulus}" for stimulus in entry["cases"] or ()))
