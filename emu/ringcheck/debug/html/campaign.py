"""The page of a fuzzing campaign."""

import os
from collections.abc import Callable, Sequence
from importlib.resources import files

from markupsafe import Markup

from ringcheck.debug.coverage import measure
from ringcheck.debug.html.covered_source import covered_source
from ringcheck.debug.html.growth import growth_chart
from ringcheck.debug.html.markup import (
    Content,
    badge,
    element,
    failure_card,
    figures,
    folded,
    heading,
    noun,
    preformatted,
    section,
    table,
)
from ringcheck.debug.html.page import page
from ringcheck.files import read_file
from ringcheck.fuzz.campaign import Summary
from ringcheck.fuzz.history import History
from ringcheck.fuzz.triage import Finding
from ringcheck.machine.image import Image
from ringcheck.tomlfile import MAX_FILE_BYTES
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.text import decode_text

MAX_RUNS = 50
MAX_FINDINGS = 200
MAX_REPRODUCER_BYTES = 32 << 10

Explain = Callable[[Finding], list[str]]


def campaign_page(
    image: Image, facts: Sequence[str], summary: Summary, runs: Sequence[History], explain: Explain
) -> str:
    """`runs` are the folder's, oldest first. `explain` gives a finding as `replay` shows it."""
    verdict = badge("INTERRUPTED", "warn") if summary.was_stopped else badge("PASSED", "good")
    found = len(summary.findings)
    counts: list[tuple[str, Content]] = [
        (noun("finding", found), element("span", found, class_="bad" * bool(found))),
        ("cases", summary.cases),
        ("seconds", f"{summary.seconds:,.1f}"),
        ("commands", summary.commands),
        ("edges", summary.edges),
        ("protocol states", summary.states),
        ("in the corpus", summary.corpus),
    ]
    title = f"Fuzzing of {os.path.basename(image.name)}"
    body = (
        heading(title, badge("FAILED", "bad") if summary.findings else verdict, *facts),
        figures(counts),
        section("Coverage over time", _growth(runs, image.sha256), id_="growth"),
        section("Findings", _findings(summary, explain), id_="findings"),
        section("Covered source", _source(image, summary), id_="source"),
    )
    return page(title, body, styles=[files(__package__) / "campaign.css"])


def _growth(all_runs: Sequence[History], image_sha256: str) -> Content:
    runs = [run for run in all_runs if run.samples][-MAX_RUNS:]
    if not runs:
        return _note("The campaign's folder has no history.")

    def chart(title: str, count: str, width: int) -> Markup:
        drawing = growth_chart(runs, count, image_sha256, width)
        return element("figure", element("figcaption", title), drawing, id_=count)

    notes = ["A dot marks a finding."] * any(run.samples[-1].findings for run in runs)
    if len(runs) > 1:
        notes.append(
            f"The last {len(runs)} runs in the folder are laid end to end. Each starts from zero,"
            " and plays the stored corpus first. The rest of the page is of the latest."
        )
    if any(run.image_sha256 != image_sha256 for run in runs):
        notes.append("Grey runs were of another image, whose edges are not comparable.")
    rows = (
        (run.image_sha256[:12], str(run.seed), round(last.milliseconds / 1000), *counts)
        for run in runs
        for last in run.samples[-1:]
        for counts in [(last.cases, last.edges, last.states, last.corpus, last.findings)]
    )
    columns = ("Image", "Seed", "Seconds", "Cases", "Edges", "States", "Corpus", "Findings")
    return (
        chart("Control-flow edges", "edges", 1200),
        element("div", chart("Protocol states", "states", 600), chart("Cases", "cases", 600)),
        _note(" ".join(notes)) if notes else None,
        folded("Each run", table(columns, rows)) if len(runs) > 1 else None,
    )


def _findings(summary: Summary, explain: Explain) -> Content:
    found = [(each, False) for each in summary.findings] + [(each, True) for each in summary.known]
    left_out = len(found[MAX_FINDINGS:]) + len(summary.fixed[MAX_FINDINGS:])
    return (
        None if found else _note("None."),
        [_finding(each, is_known, explain(each)) for each, is_known in found[:MAX_FINDINGS]],
        [
            element("p", badge("fixed", "good"), f" {path} now passes.")
            for path in summary.fixed[:MAX_FINDINGS]
        ],
        _note(f"There are {left_out:,} more, which --json lists.") if left_out else None,
    )


def _finding(finding: Finding, is_known: bool, lines: list[str]) -> Markup:
    failure, steps = finding.failure, len(finding.scenario.steps)
    when = f"First in case {finding.case:,}, after {finding.seconds:.1f} seconds."
    when = when if finding.case else "From the boot, an earlier run or a stored case."
    return failure_card(
        badge(failure.requirement or "failure", "muted" if is_known else "bad"),
        failure.what.replace("`", ""),
        lines[1:],
        folded(f"The reproducer, of {steps:,} step{'s' * (steps != 1)}", _reproducer(finding)),
        _note(f"{'In the baseline. ' * is_known}{when} Hits: {finding.hits:,}."),
    )


def _reproducer(finding: Finding) -> Content:
    try:
        data = read_file(finding.path, MAX_FILE_BYTES)
    except InputError as error:
        return _note(error.message)
    text = decode_text(data[:MAX_REPRODUCER_BYTES])
    rest = _note(f"It goes on in {finding.path}.") if len(data) > MAX_REPRODUCER_BYTES else None
    return preformatted(text.splitlines()), rest


def _source(image: Image, summary: Summary) -> Content:
    if not image.debug_info.has_lines:
        return _note("The image has no line information. Compile it with -g, and give the ELF.")
    if not summary.executed:
        return _note("No case ran to its end, so nothing was measured.")
    sources = measure(image, summary.executed)
    lines = [has_run for source in sources.values() for has_run in source.lines.values()]
    legend = element(
        "p",
        element("strong", f"{sum(lines):,} of {len(lines):,} lines ran."),
        " Open a file to see the lines that ",
        element("span", "ran", class_="ran"),
        " and those that ",
        element("span", "did not", class_="missed"),
        ".",
    )
    return legend, covered_source(sources)


def _note(text: str) -> Markup:
    return element("p", text, class_="muted")
