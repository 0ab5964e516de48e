"""JUnit XML, the form in which CI servers read test results."""

from collections.abc import Sequence
from enum import Enum
from xml.etree import ElementTree

from ringcheck.text import printable
from ringcheck_protocol.frozen import frozen


class Mark(Enum):
    PASSED = "system-out"
    FAILED = "failure"
    ERROR = "error"
    SKIPPED = "skipped"


@frozen
class JUnitCase:
    group: str
    name: str
    mark: Mark = Mark.PASSED
    message: str = ""
    """One line. A pass has none."""
    details: str = ""


def junit_document(
    name: str, cases: Sequence[JUnitCase], properties: Sequence[tuple[str, str]] = ()
) -> bytes:
    marks = [case.mark for case in cases]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=_xml_text(name),
        tests=str(len(cases)),
        failures=str(marks.count(Mark.FAILED)),
        errors=str(marks.count(Mark.ERROR)),
        skipped=str(marks.count(Mark.SKIPPED)),
    )
    if properties:
        listed = ElementTree.SubElement(suite, "properties")
        for key, value in properties:
            ElementTree.SubElement(listed, "property", name=key, value=_xml_text(value))
    for case in cases:
        element = ElementTree.SubElement(
            suite, "testcase", classname=_xml_text(case.group), name=_xml_text(case.name)
        )
        if case.mark is not Mark.PASSED or case.details:
            keys = {} if case.mark is Mark.PASSED else {"message": _xml_text(case.message)}
            ElementTree.SubElement(element, case.mark.value, keys).text = _xml_text(case.details)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _xml_text(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return "\n".join(map(printable, text.split("\n")))
