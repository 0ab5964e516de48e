"""A conformance run as JUnit XML: a test case for each requirement."""

from collections.abc import Callable, Sequence

from ringcheck.conformance.runner import Grade, RequirementResult
from ringcheck.junit import JUnitCase, Mark


def junit_cases(
    findings: Sequence[RequirementResult], explain: Callable[[RequirementResult], str]
) -> list[JUnitCase]:
    """A missed SHOULD passes, with its account as output. An untested requirement is an error."""
    return [_case(finding, explain) for finding in findings]


def _case(finding: RequirementResult, explain: Callable[[RequirementResult], str]) -> JUnitCase:
    name = finding.requirement.id
    group = name.split("-")[0]
    if finding.grade is Grade.FAILED:
        return JUnitCase(group, name, Mark.FAILED, finding.requirement.text, explain(finding))
    if finding.grade is Grade.WARNING:
        return JUnitCase(group, name, details=explain(finding))
    if finding.grade is Grade.PASSED:
        return JUnitCase(group, name)
    mark = Mark.SKIPPED if finding.grade is Grade.SKIPPED else Mark.ERROR
    return JUnitCase(group, name, mark, finding.reason)
