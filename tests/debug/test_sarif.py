"""Each object that we write, against the SARIF 2.1.0 schema and what GitHub requires."""

import json
import re
from pathlib import Path

from ringcheck.debug.explain.suspects import Suspect
from ringcheck.debug.post_mortem import SourceFrame
from ringcheck.debug.sarif import SarifResult, sarif_document
from ringcheck.machine.image import load_image
from ringcheck.scenario import Failure, Signature
from ringcheck_firmware.reference import IMAGE_PATH


def text(value):
    return isinstance(value, str) and value.encode()


def uri(value):
    return re.fullmatch(r"([\w.~/:-]|%[0-9A-F]{2})+", value, re.ASCII)


def message(value):
    """A lone brace would begin a placeholder."""
    return text(value) and not re.search("[{}]", value.replace("{{", "").replace("}}", ""))


# The schema allows no key that it does not name. "!" marks one that it or GitHub requires.
MESSAGE = {"text!": message}
DESCRIPTION = {"text!": lambda value: message(value) and 0 < len(value) <= 1000}
ARTIFACT = {"uri!": uri}
LOCATION = {
    "message": MESSAGE,
    "physicalLocation!": {
        "artifactLocation!": ARTIFACT,
        "region!": {"startLine!": lambda line: type(line) is int and line >= 1},
    },
    "logicalLocations": [{"name": text, "kind": text}],
}
RESULT = {
    "ruleId": text,
    "level": ("none", "note", "warning", "error").__contains__,
    "baselineState": ("new", "unchanged", "updated", "absent").__contains__,
    "message!": MESSAGE,
    "locations!": [LOCATION],
    "partialFingerprints!": {"primaryLocationLineHash!": text, "ringcheckCause/v1": text},
    "codeFlows": [{"threadFlows!": [{"locations!": [{"location!": LOCATION}]}]}],
    "relatedLocations": [{**LOCATION, "id": lambda number: type(number) is int and number >= 0}],
    "attachments": [{"artifactLocation!": ARTIFACT}],
    "stacks": [{"frames!": [{"location": LOCATION}]}],
}
RULE = {
    "id!": text,
    "shortDescription!": DESCRIPTION,
    "fullDescription!": DESCRIPTION,
    "help!": MESSAGE,
}
DRIVER = {"name!": text, "version": text, "rules!": [RULE]}
LOG = {
    "$schema!": uri,
    "version!": lambda version: version == "2.1.0",
    "runs!": [{"tool!": {"driver!": DRIVER}, "results!": [RESULT]}],
}


def check(value, shape):
    if callable(shape):
        assert shape(value), value
        return
    assert type(value) is type(shape)
    if isinstance(shape, list):
        for item in value:
            check(item, shape[0])
        return
    assert {key[:-1] for key in shape if key.endswith("!")} <= set(value)
    for key, item in value.items():
        check(item, shape.get(key) or shape[f"{key}!"])


def test_every_object_is_as_the_schema_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = [
        SourceFrame(4, function, file, line, inlined=False, interrupted=False)
        for function, file, line in (("f", "/my fw/é.c", 3), (None, "b.c", 1), ("g", "c.c", 0))
    ]
    broken_rule = Failure(
        "A set such as {0} is kept. " * 99, "OWN-1", "{1}", "}", signature=Signature("OWN-1")
    )
    suspects = [Suspect("f{", "a.c", 7, "it ran {0}", 4), Suspect(None, None, None, "it ran", 8)]
    results = [
        SarifResult(broken_rule, "a", frames, Path("my out/#1.toml"), "repeat", False, suspects),
        SarifResult(broken_rule, "b", [], Path("/else where/2.toml"), "repeat", True),
        SarifResult(
            Failure("no boot", signature=Signature("step")),
            "c",
            [],
            Path("3.toml"),
            "\udcff",
            False,
        ),
    ]
    image = load_image(IMAGE_PATH)
    check(json.loads(sarif_document(image, [])), LOG)
    check(log := json.loads(sarif_document(image, results)), LOG)
    (run,) = log["runs"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["OWN-1", "failure"]
    assert len(run["results"][0]["stacks"][0]["frames"]) == 2
    assert len(run["results"][0]["relatedLocations"]) == 1


def result_of(cause, *frames):
    """Each frame is a function, a file and a line, the innermost first."""
    backtrace = [SourceFrame(4, *frame, inlined=False, interrupted=False) for frame in frames]
    failure = Failure("a", "OWN-1", signature=Signature("OWN-1"))
    result = SarifResult(failure, cause, backtrace, Path("a"), "", False)
    return json.loads(sarif_document(load_image(IMAGE_PATH), [result]))["runs"][0]["results"][0]


def test_an_alert_is_in_the_repository_and_its_flow_leads_to_the_fault(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = str(tmp_path / "a.c")
    result = result_of("a", ("memcpy", "/libc/m.c", 9), ("copy", own, 5), ("main", own, 1))
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a.c"},
        "region": {"startLine": 5},
    }
    flow = result["codeFlows"][0]["threadFlows"][0]["locations"]
    assert [step["location"]["message"]["text"] for step in flow] == ["main", "copy", "memcpy"]


def test_an_alert_is_known_by_its_cause_and_not_by_its_line():
    first, moved, other = (
        result_of(cause, ("f", "a.c", line))["partialFingerprints"]["primaryLocationLineHash"]
        for cause, line in (("a", 1), ("a", 2), ("b", 1))
    )
    assert first == moved != other
