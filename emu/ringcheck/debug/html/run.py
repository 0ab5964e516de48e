"""The page of a run or an inference."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files

from ringcheck.debug.html import run_tables
from ringcheck.debug.html.markup import (
    Content,
    badge,
    element,
    failure_card,
    figures,
    heading,
    noun,
    preformatted,
    section,
)
from ringcheck.debug.html.page import page
from ringcheck.debug.html.run_findings import findings
from ringcheck.debug.html.run_timeline import timeline_data, timeline_markup
from ringcheck.debug.timeline.overview import Overview
from ringcheck.debug.timeline.totals import Totals
from ringcheck.debug.timeline.words import duration
from ringcheck.scenario import Outcome, Verdict
from ringcheck_protocol.frozen import frozen

SHOWN_LOG_LINES = 200

_TONES = {Verdict.FAILED: "bad", Verdict.INCONCLUSIVE: "warn", Verdict.PASSED: "good"}
"""The worst comes first."""


@frozen
class Ending:
    """Of one run."""

    outcome: Outcome
    repeat: str
    log: Sequence[str]
    suspects: Sequence[str] = ()
    """As lines of text."""


@frozen
class RunHeading:
    title: str
    facts: Sequence[str]
    endings: Sequence[Ending]
    is_interrupted: bool = False


@frozen
class RunReport:
    story: RunHeading
    overview: Overview
    totals: Totals
    end_ns: int
    has_clock: bool
    cycles: int
    instructions: int
    counters: Mapping[str, Counter[str]]


def run_page(report: RunReport) -> str:
    story, totals, end_ns = report.story, report.totals, report.end_ns
    verdicts = {ending.outcome.verdict for ending in story.endings}
    worst = next((each for each in _TONES if each in verdicts and not story.is_interrupted), None)
    verdict = badge(worst.name, _TONES[worst]) if worst else badge("INTERRUPTED", "warn")
    no_clock = ["no clock unit, so a cycle counts as 1 ns"] * (not report.has_clock)
    failures = [card for ending in story.endings if (card := _card(ending))]
    found = element("ul", lines) if (lines := findings(totals, end_ns)) else None
    log = [line for ending in story.endings for line in ending.log][-SHOWN_LOG_LINES:]
    body = (
        heading(story.title, verdict, *story.facts, *no_clock),
        figures(_figures(report)),
        section("What went wrong", failures, id_="failures") if failures else None,
        section("At a glance", found, id_="findings") if found else None,
        section("Timeline", timeline_markup(report.overview), id_="timeline"),
        run_tables.layers_section(totals),
        run_tables.waits_section(totals, end_ns),
        run_tables.stalls_section(totals, end_ns),
        run_tables.residency_section(totals, end_ns),
        run_tables.faults_section(totals),
        run_tables.counters_section(report.counters),
        section("The firmware's log", preformatted(log), id_="log") if log else None,
    )
    own, data = files(__package__), timeline_data(report.overview, end_ns)
    return page(story.title, body, data=data, scripts=[own / "run.js"], styles=[own / "run.css"])


def _figures(report: RunReport) -> list[tuple[str, Content]]:
    totals = report.totals
    named: list[tuple[str, Content]] = [("in all", duration(report.end_ns))]
    if layers_ns := sum(layer.total_ns for layer in totals.layers.values()):
        named.append(("in layers", duration(layers_ns)))
    named += [("cycles", report.cycles), ("instructions", report.instructions)]
    if totals.calls:
        jobs = sum(engine.slices for engine in totals.engines.values())
        named += [(noun("command", totals.calls), totals.calls), (noun("engine job", jobs), jobs)]
    faults = element("span", totals.fault_count, class_="bad" if totals.fault_count else None)
    return [*named, (noun("fault", totals.fault_count), faults)]


def _card(ending: Ending) -> Content:
    outcome, repeat = ending.outcome, f"  repeat    {ending.repeat}"
    label = badge(outcome.verdict.name, _TONES[outcome.verdict])
    if (failure := outcome.failure) is not None:
        lines = [*str(failure).split("\n")[1:], repeat, *ending.suspects]
        return failure_card(label, failure.heading, lines)
    if outcome.doubts:
        return failure_card(label, "", [*(f"  in doubt  {d}" for d in outcome.doubts), repeat])
    return None
