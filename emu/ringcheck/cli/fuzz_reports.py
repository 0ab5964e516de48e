"""What `fuzz` says of a campaign: as text, JSON, JUnit, SARIF and HTML."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from ringcheck.debug.explain.explanation import BriefSearch
from ringcheck.debug.explain.suspects import Suspect, suspect_lines, suspects_json
from ringcheck.debug.failure_text import detail_lines, examine, short_form
from ringcheck.debug.tested import Tested
from ringcheck.fuzz.campaign import Summary
from ringcheck.fuzz.history import History
from ringcheck.fuzz.replaying import play_finding
from ringcheck.fuzz.triage import Finding
from ringcheck.junit import JUnitCase, Mark, junit_document
from ringcheck.machine.image import Image
from ringcheck.scenario import Verdict
from ringcheck.target.bench import Setup

Repeat = Callable[[Finding], str]


class Reviews:
    """What the reports say of each finding, beyond its failure."""

    def __init__(self, setup_of: Callable[[Finding], Setup], repeat: Repeat) -> None:
        self.repeat = repeat
        self._setup_of, self._search = setup_of, BriefSearch()
        self._suspects: dict[Path, Sequence[Suspect]] = {}

    def suspects(self, finding: Finding) -> Sequence[Suspect]:
        """None are sought for a known finding."""
        if finding.path not in self._suspects and not finding.is_known:
            found = self._search.suspects(
                self._setup_of(finding), finding.scenario, finding.failure
            )
            self._suspects[finding.path] = found
        return self._suspects.get(finding.path, ())

    def lines(self, finding: Finding) -> list[str]:
        failure = short_form(finding.failure, self.repeat(finding))
        return failure + suspect_lines(self.suspects(finding))


def progress_text(summary: Summary) -> str:
    rate = summary.cases / max(summary.seconds, 0.001)
    return (
        f"cases {summary.cases:,} ({rate:,.0f}/s)  "
        f"findings {len(summary.findings)}  edges {summary.edges:,}  states {summary.states:,}  "
        f"corpus {summary.corpus:,}"
    )


def summary_lines(summary: Summary, image: Image, out: str) -> list[str]:
    count = len(summary.findings)
    found = f"{count} finding{'s' * (count > 1)}, saved in {out}" if count else "No findings"
    if summary.verdict is Verdict.INCONCLUSIVE and not summary.was_stopped:
        found = f"INCONCLUSIVE: {summary.doubt}"
    resumed = f", after resuming with {summary.resumed:,}" if summary.resumed else ""
    return [
        f"{found}{' (interrupted)' if summary.was_stopped else ''}.",
        f"  cases     {summary.cases:,} in {summary.seconds:.1f} seconds, "
        f"with {summary.commands:,} commands",
        f"  reached   {summary.edges:,} edges and {summary.states:,} protocol states",
        f"  corpus    {summary.corpus:,} cases{resumed}",
        *(f"  known     {_still_fails(finding)}" for finding in summary.known),
        *(f"  fixed     {path} now passes" for path in summary.fixed),
        f"  seed      {summary.seed}",
        *Tested(image, summary.unchecked).lines,
    ]


def _still_fails(finding: Finding) -> str:
    others = "; ".join(map(str, finding.symptoms))
    return f"{finding.path} still fails" + f", and also shows as {others}" * bool(others)


def summary_json(summary: Summary, image: Image, reviews: Reviews) -> dict[str, object]:
    def describe(finding: Finding) -> dict[str, object]:
        return {
            **dataclasses.asdict(finding.failure),
            "scenario": str(finding.path),
            "steps": len(finding.scenario.steps),
            "case": finding.case,
            "seconds": round(finding.seconds, 3),
            "hits": finding.hits,
            "symptoms": list(map(dataclasses.asdict, finding.symptoms)),
            "repeat": reviews.repeat(finding),
            "suspects": suspects_json(reviews.suspects(finding)),
        }

    counts = ("seed", "cases", "commands", "edges", "states", "corpus", "resumed")
    return {
        **{name: getattr(summary, name) for name in counts},
        "seconds": round(summary.seconds, 3),
        "findings": list(map(describe, summary.findings)),
        "known": list(map(describe, summary.known)),
        "fixed": list(map(str, summary.fixed)),
        "doubts": list(filter(None, [summary.doubt])),
        **Tested(image, summary.unchecked).keys,
    }


def summary_junit(summary: Summary, image: Image, out: str, reviews: Reviews) -> bytes:
    """The campaign is a case too, since some servers refuse a file that has none."""

    def case(finding: Finding, mark: Mark, prefix: str = "") -> JUnitCase:
        details = "\n".join(reviews.lines(finding))
        name = str(finding.failure.signature)
        return JUnitCase("fuzz", name, mark, prefix + finding.failure.heading, details)

    obstacle = summary.doubt if summary.verdict is Verdict.INCONCLUSIVE else None
    obstacle = "interrupted" if summary.was_stopped else obstacle
    details = "\n".join(summary_lines(summary, image, out))
    return junit_document(
        image.name,
        [
            JUnitCase(
                "fuzz", "campaign", Mark.ERROR if obstacle else Mark.PASSED, obstacle or "", details
            ),
            *(case(finding, Mark.FAILED) for finding in summary.findings),
            *(case(finding, Mark.SKIPPED, "In the baseline: ") for finding in summary.known),
        ],
        Tested(image, summary.unchecked).properties,
    )


def summary_sarif(summary: Summary, setup: Setup, reviews: Reviews) -> bytes:
    from ringcheck.debug.sarif import SarifResult, sarif_document

    def result(finding: Finding, build: Setup) -> SarifResult:
        details = examine(play_finding(build, finding.scenario).crash_state)
        frames = details.backtrace if details else []
        failure, path = finding.failure, finding.path
        cause = str(failure.signature)
        repeat, suspects = (
            reviews.repeat(finding),
            reviews.suspects(finding) if build is setup else (),
        )
        return SarifResult(failure, cause, frames, path, repeat, finding.is_known, suspects)

    results = [result(finding, setup) for finding in (*summary.findings, *summary.known)]
    # Left out, their alerts would close as if they were fixed.
    results += (result(each, each.found_on) for each in summary.undecided if each.found_on)
    return sarif_document(setup.image, results)


def summary_page(
    summary: Summary, setup: Setup, runs: Sequence[History], reviews: Reviews
) -> bytes:
    from ringcheck.debug.html.campaign import campaign_page

    def explain(finding: Finding) -> list[str]:
        details = detail_lines(examine(play_finding(setup, finding.scenario).crash_state), ())
        return reviews.lines(finding) + details

    facts = [f"image {setup.image.sha256[:12]}", f"platform {setup.origin.platform}"]
    facts.append(f"seed {summary.seed}")
    facts += [f"resumed with {summary.resumed:,} cases"] * bool(summary.resumed)
    facts += ["interrupted"] * summary.was_stopped
    return campaign_page(setup.image, facts, summary, runs, explain).encode()
