"""What `fuzz` says of a campaign: as text, JSON, JUnit, SARIF and HTML."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from ringcheck.cli.outcome import detail_lines, examine, short_form
from ringcheck.fuzz.campaign import Summary, play_afresh
from ringcheck.fuzz.history import History
from ringcheck.fuzz.target import FuzzTarget
from ringcheck.fuzz.triage import Finding, cause_of
from ringcheck.machine.image import Image
from ringcheck.machine.scene import Scene, keep_scene
from ringcheck.verify.junit import JUnitCase, Mark, junit_document

Repeat = Callable[[Finding], str]


def progress_text(summary: Summary) -> str:
    rate = summary.cases / max(summary.seconds, 0.001)
    return (
        f"{summary.seconds:.0f} s  cases {summary.cases:,} ({rate:,.0f}/s)  "
        f"findings {len(summary.findings)}  edges {summary.edges:,}  states {summary.states:,}  "
        f"corpus {summary.corpus:,}"
    )


def summary_lines(summary: Summary, out: str) -> list[str]:
    count = len(summary.findings)
    found = f"{count} finding{'s' * (count > 1)}, saved in {out}" if count else "No findings"
    resumed = f", after resuming with {summary.resumed:,}" if summary.resumed else ""
    return [
        f"{found}{' (interrupted)' if summary.was_stopped else ''}.",
        f"  cases     {summary.cases:,} in {summary.seconds:.1f} seconds, "
        f"with {summary.commands:,} commands",
        f"  reached   {summary.edges:,} edges and {summary.states:,} protocol states",
        f"  corpus    {summary.corpus:,} cases{resumed}",
        *(f"  known     {finding.path} still fails" for finding in summary.known),
        *(f"  fixed     {path} now passes" for path in summary.fixed),
        f"  seed      {summary.seed}",
    ]


def summary_json(summary: Summary, repeat: Repeat) -> dict[str, object]:
    def describe(finding: Finding) -> dict[str, object]:
        return {
            **dataclasses.asdict(finding.failure),
            "scenario": str(finding.path),
            "steps": len(finding.scenario.steps),
            "case": finding.case,
            "seconds": round(finding.seconds, 3),
            "hits": finding.hits,
            "repeat": repeat(finding),
        }

    counts = ("seed", "cases", "commands", "edges", "states", "corpus", "resumed")
    return {
        **{name: getattr(summary, name) for name in counts},
        "seconds": round(summary.seconds, 3),
        "findings": list(map(describe, summary.findings)),
        "known": list(map(describe, summary.known)),
        "fixed": list(map(str, summary.fixed)),
    }


def summary_junit(summary: Summary, image: Image, out: str, repeat: Repeat) -> bytes:
    """The campaign is a case too, since some servers refuse a file that has none."""

    def case(finding: Finding, mark: Mark, prefix: str = "") -> JUnitCase:
        details = "\n".join(short_form(finding.failure, repeat(finding)))
        name = cause_of(finding.failure)
        return JUnitCase("fuzz", name, mark, prefix + finding.failure.heading, details)

    mark = Mark.ERROR if summary.was_stopped else Mark.PASSED
    return junit_document(
        image.name,
        [
            JUnitCase(
                "fuzz", "campaign", mark, "interrupted", "\n".join(summary_lines(summary, out))
            ),
            *(case(finding, Mark.FAILED) for finding in summary.findings),
            *(case(finding, Mark.SKIPPED, "In the baseline: ") for finding in summary.known),
        ],
    )


def summary_sarif(summary: Summary, image: Image, target: FuzzTarget, repeat: Repeat) -> bytes:
    from ringcheck.debug.sarif import SarifResult, sarif_document

    def result(finding: Finding, is_known: bool) -> SarifResult:
        details = examine(_scene_of(finding, target))
        frames = details.backtrace if details else []
        cause = cause_of(finding.failure)
        return SarifResult(finding.failure, cause, frames, finding.path, repeat(finding), is_known)

    results = [result(finding, False) for finding in summary.findings]
    return sarif_document(image, results + [result(finding, True) for finding in summary.known])


def summary_page(
    summary: Summary, image: Image, target: FuzzTarget, runs: Sequence[History], repeat: Repeat
) -> bytes:
    from ringcheck.debug.html.campaign import campaign_page

    def explain(finding: Finding) -> list[str]:
        details = detail_lines(examine(_scene_of(finding, target)), ())
        return short_form(finding.failure, repeat(finding)) + details

    facts = [f"image {image.sha256[:12]}", f"platform {target.origin.platform}"]
    facts.append(f"seed {summary.seed}")
    facts += [f"resumed with {summary.resumed:,} cases"] * bool(summary.resumed)
    facts += ["interrupted"] * summary.was_stopped
    return campaign_page(image, facts, summary, runs, explain).encode()


def _scene_of(finding: Finding, target: FuzzTarget) -> Scene:
    rig = target.new_rig(finding.scenario.seed)
    rig.machine.debug.report_at_once()  # So that it stops at the access which is at fault.
    play_afresh(target, finding.scenario, rig)
    return keep_scene(rig.machine)
