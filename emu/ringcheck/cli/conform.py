"""`conform`: which requirements of the specification a firmware meets."""

import contextlib
import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from ringcheck.cli.options import (
    DEFAULT_PLATFORM,
    image_argument,
    image_or_reference,
    json_option,
    platform_option,
)
from ringcheck.cli.outcome import failure_lines
from ringcheck.cli.output import ExitStatus, command_line, print_json, print_lines
from ringcheck.debug.coverage import lcov, line_hits
from ringcheck.files import make_folder, require_distinct, write_file
from ringcheck.host.user_transport import UserTransport
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import save_scenario
from ringcheck.verify.conformance.case import cases_by_requirement
from ringcheck.verify.conformance.junit import junit_xml
from ringcheck.verify.conformance.rigs import EmulatorRig, TransportRig
from ringcheck.verify.conformance.runner import BRING_UP, Finding, Grade, Run, select
from ringcheck_firmware.reference import SOURCE_FOLDER
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.requirements import requirements

_COUNTED_AS = {Grade.WARNING: "warnings"}


@click.command()
@image_argument
@platform_option
@click.option(
    "--only", metavar="ID", multiple=True, help="A requirement, or an area such as EPOCH."
)
@click.option("--list", "listing", is_flag=True, help="List requirements and cases; run nothing.")
@click.option("--transport", metavar="MODULE:NAME", help="Reach a board or simulator through this.")
@click.option("--junit", metavar="F", help="Write the results as JUnit XML.")
@click.option("--coverage", metavar="F", help="Write the firmware's line coverage as LCOV.")
@click.option("--out", metavar="DIR", help="Save the stimulus of each failure as a scenario.")
@json_option
def conform(
    image: str | None,
    platform: str | None,
    only: tuple[str, ...],
    listing: bool,
    transport: str | None,
    junit: str | None,
    coverage: str | None,
    out: str | None,
    as_json: bool,
) -> ExitStatus:
    """Test a firmware against every device requirement of the specification."""
    chosen = select(only)
    if listing:
        _show_cases(chosen, as_json)
        return ExitStatus.PASSED
    require_distinct((junit, coverage), (image, platform))
    firmware = image_or_reference(image)
    more: dict[str, object] = {}
    if transport is not None:
        if platform is not None or coverage is not None:
            raise click.UsageError("--platform and --coverage need the emulator, not --transport")
        # What a user's transport prints must not mix with the JSON.
        with (
            contextlib.redirect_stdout(sys.stderr),
            contextlib.closing(UserTransport(transport)) as link,
        ):
            findings = Run(TransportRig(firmware, link)).findings(chosen)
    else:
        if coverage is not None and not firmware.line_ranges():
            raise InputError(f"{firmware.name}: has no line information, which --coverage needs")
        rig = EmulatorRig(firmware, load_platform(platform or DEFAULT_PLATFORM))
        findings = Run(rig).findings(chosen)
        if coverage is not None:
            hits = line_hits(firmware, rig.executed_ranges(), Path() if image else SOURCE_FOLDER)
            write_file(coverage, lcov(hits))
            lines = [has_run for file in hits.values() for has_run in file.values()]
            more = {"lines": len(lines), "lines_run": sum(lines)}

    def repeat(finding: Finding) -> str:
        case = finding.breach and finding.breach.case
        id_ = case.requirement.id if case else BRING_UP
        return command_line("conform", image, platform=platform, transport=transport, only=id_)

    if junit is not None:
        document = junit_xml(firmware.name, findings, lambda f: "\n".join(_explain(f, repeat(f))))
        write_file(junit, document)
    for finding in findings:
        if out is not None and finding.breach is not None:
            path = make_folder(out) / f"{finding.requirement.id}.toml"
            save_scenario(finding.breach.stimulus, path)
    return _show_findings(findings, repeat, more, as_json)


def _show_findings(
    findings: Sequence[Finding],
    repeat: Callable[[Finding], str],
    more: dict[str, object],
    as_json: bool,
) -> ExitStatus:
    grades = Counter(finding.grade for finding in findings)
    counts = {_COUNTED_AS.get(grade, grade.value): grades[grade] for grade in Grade}
    status = "inconclusive" if grades[Grade.UNTESTED] else "passed"
    status = "failed" if grades[Grade.FAILED] else status
    if as_json:
        results = [_describe(finding, repeat(finding)) for finding in findings]
        print_json(
            {"status": status, "requirements": len(findings), **counts, **more, "results": results}
        )
    else:
        gaps: dict[tuple[Grade, str], list[str]] = {}
        for finding in findings:
            if finding.breach is not None:
                print_lines(*_explain(finding, repeat(finding)), "")
            elif finding.grade is not Grade.PASSED:
                gaps.setdefault((finding.grade, finding.reason), []).append(finding.requirement.id)
        for (grade, reason), ids in gaps.items():
            shown = " ".join(ids) if len(ids) <= 24 else f"{len(ids)} requirements"
            print_lines(f"{grade.name}, as {reason}: {shown}")
        if more:
            print_lines(f"The cases ran {more['lines_run']:,} of {more['lines']:,} source lines.")
        figures = ", ".join(f"{count} {name}" for name, count in counts.items())
        print_lines(f"{status.upper()}  {len(findings)} requirements: {figures}")
    return ExitStatus.PASSED if status == "passed" else ExitStatus.FAILED


def _explain(finding: Finding, repeat: str) -> list[str]:
    assert finding.breach is not None
    breach = finding.breach
    heading, *rows = failure_lines(breach.failure, breach.log, repeat)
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
        "failure": breach and {**dataclasses.asdict(breach.failure), "repeat": repeat},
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
