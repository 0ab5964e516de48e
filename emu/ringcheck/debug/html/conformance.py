"""The page of a conformance run."""

from collections import Counter
from collections.abc import Callable, Sequence
from importlib.resources import files

from markupsafe import Markup

from ringcheck.conformance.runner import Grade, RequirementResult
from ringcheck.conformance.suite import Suite
from ringcheck.debug.html.markup import (
    Content,
    badge,
    element,
    failure_card,
    figures,
    fragment,
    heading,
    section,
)
from ringcheck.debug.html.page import page

_TONES = {
    Grade.PASSED: "good",
    Grade.FAILED: "bad",
    Grade.WARNING: "warn",
    Grade.SKIPPED: "muted",
    Grade.UNTESTED: "warn",
}
_COLUMNS = ("ID", "Requirement", "Level", "Feature", "Result")


def conformance_page(
    name: str,
    facts: Sequence[str],
    status: str,
    suite: Suite,
    findings: Sequence[RequirementResult],
    explain: Callable[[RequirementResult], list[str]],
) -> str:
    """`explain` gives a breach as the terminal shows it in full."""
    grades = Counter(finding.grade for finding in findings)
    verdict = badge(status.upper(), {"passed": "good", "failed": "bad"}.get(status, "warn"))
    counts = [
        (
            grade.value + "s" * (grade is Grade.WARNING),
            element("span", grades[grade], class_=tone if grades[grade] else "muted"),
        )
        for grade, tone in _TONES.items()
    ]
    failures = [_failure(finding, explain(finding)) for finding in findings if finding.breach]
    title = f"Conformance of {name}"
    body = (
        heading(title, verdict, *facts),
        figures([("requirements", len(findings)), *counts]),
        section("Failures", failures, id_="failures") if failures else None,
        section("Requirements", _controls(grades), _table(suite, findings), id_="requirements"),
    )
    own = files(__package__)
    return page(title, body, scripts=[own / "conformance.js"], styles=[own / "conformance.css"])


def _failure(finding: RequirementResult, lines: list[str]) -> Markup:
    requirement = finding.requirement
    label = badge(requirement.id, _TONES[finding.grade])
    return failure_card(label, _with_code(requirement.text), lines[1:], id_=requirement.id)


def _controls(grades: Counter[Grade]) -> Markup:
    choices = [("", f"all {grades.total():,}")]
    choices += [(each.value, f"{each.value} {grades[each]:,}") for each in Grade if grades[each]]
    return element(
        "div",
        element("input", type="search", placeholder="Search", aria_label="Search"),
        (
            element("button", text, data_result=result, aria_pressed=str(not result).lower())
            for result, text in choices
        ),
        element("output", class_="muted"),
        class_="controls",
    )


def _table(suite: Suite, findings: Sequence[RequirementResult]) -> Markup:
    columns = element("tr", (element("th", name) for name in _COLUMNS))
    return element(
        "table",
        element("thead", columns),
        element("tbody", (_row(suite, each) for each in findings)),
    )


def _row(suite: Suite, finding: RequirementResult) -> Markup:
    requirement = finding.requirement
    cases = suite.cases.get(requirement.id, ())
    reason = finding.breach.failure.observed if finding.breach else finding.reason
    stimuli = element(
        "details",
        element("summary", f"Cases passed: {finding.cases_passed} of {len(cases)}"),
        element("ul", (element("li", case.stimulus) for case in cases)),
    )
    link = element("a", requirement.id, href=f"#{requirement.id}")
    cells: tuple[Content, ...] = (
        link if finding.breach else requirement.id,
        (
            _with_code(requirement.text),
            element("p", reason, class_=f"reason {_TONES[finding.grade]}") if reason else None,
            stimuli,
        ),
        requirement.level.value,
        requirement.feature.name if requirement.feature else "core",
        badge(finding.grade.value, _TONES[finding.grade]),
    )
    return element("tr", (element("td", cell) for cell in cells), data_result=finding.grade.value)


def _with_code(text: str) -> Markup:
    """The specification puts names between backquotes."""
    parts = enumerate(text.split("`"))
    return fragment(element("code", part) if number % 2 else part for number, part in parts)
