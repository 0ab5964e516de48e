"""A conformance run as JUnit XML: a test case for each requirement."""

from collections.abc import Callable, Sequence
from xml.etree import ElementTree

from ringcheck.verify.conformance.runner import Finding, Grade


def junit_xml(name: str, findings: Sequence[Finding], explain: Callable[[Finding], str]) -> bytes:
    """A missed SHOULD passes, with its account as output. An untested requirement is an error."""
    grades = [finding.grade for finding in findings]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=_xml_text(name),
        tests=str(len(findings)),
        failures=str(grades.count(Grade.FAILED)),
        errors=str(grades.count(Grade.UNTESTED)),
        skipped=str(grades.count(Grade.SKIPPED)),
    )
    for finding in findings:
        id_ = finding.requirement.id
        case = ElementTree.SubElement(suite, "testcase", classname=id_.split("-")[0], name=id_)
        if finding.grade is Grade.FAILED:
            failure = ElementTree.SubElement(case, "failure", message=finding.requirement.text)
            failure.text = _xml_text(explain(finding))
        elif finding.grade is Grade.WARNING:
            ElementTree.SubElement(case, "system-out").text = _xml_text(explain(finding))
        elif finding.grade is not Grade.PASSED:
            tag = "skipped" if finding.grade is Grade.SKIPPED else "error"
            ElementTree.SubElement(case, tag, message=_xml_text(finding.reason))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _xml_text(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return "".join(
        each if each.isprintable() or each == "\n" else each.encode("unicode_escape").decode()
        for each in text
    )
