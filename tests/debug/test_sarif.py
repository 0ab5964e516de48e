"""Each object that we write, against what the SARIF 2.1.0 schema says of its kind."""

import json
import re
from pathlib import Path

from ringcheck.debug.post_mortem import SourceFrame
from ringcheck.debug.sarif import SarifResult, sarif_document
from ringcheck.machine.image import load_image
from ringcheck.scenario import Failure
from ringcheck_firmware.reference import IMAGE_PATH


def text(value):
    return isinstance(value, str)


def uri(value):
    return re.fullmatch(r"([\w.~/:-]|%[0-9A-F]{2})+", value, re.ASCII)


def message(value):
    """A lone brace would begin a placeholder."""
    return not re.search("[{}]", value.replace("{{", "").replace("}}", ""))


# The schema allows no key that it does not name. "!" marks one that it requires.
MESSAGE = {"text!": message}
ARTIFACT = {"uri": uri}
LOCATION = {
    "physicalLocation": {
        "artifactLocation!": ARTIFACT,
        "region": {"startLine!": lambda line: type(line) is int and line >= 1},
    },
    "logicalLocations": [{"name": text, "kind": text}],
}
RESULT = {
    "ruleId": text,
    "level": ("none", "note", "warning", "error").__contains__,
    "baselineState": ("new", "unchanged", "updated", "absent").__contains__,
    "message!": MESSAGE,
    "locations": [LOCATION],
    "partialFingerprints": lambda prints: all(map(text, prints.values())),
    "attachments": [{"artifactLocation!": ARTIFACT}],
    "stacks": [{"frames!": [{"location": LOCATION}]}],
}
DRIVER = {"name!": text, "version": text, "rules": [{"id!": text, "shortDescription": MESSAGE}]}
LOG = {
    "$schema": uri,
    "version!": lambda version: version == "2.1.0",
    "runs!": [{"tool!": {"driver!": DRIVER}, "results": [RESULT]}],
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
    broken_rule = Failure("A set such as {0} is kept.", "OWN-1", "{1}", "}")
    results = [
        SarifResult(broken_rule, "a", frames, Path("my out/#1.toml"), "repeat", False),
        SarifResult(broken_rule, "b", [], Path("/else where/2.toml"), "repeat", True),
        SarifResult(Failure("no boot", None, "", ""), "c", [], Path("3.toml"), "repeat", False),
    ]
    image = load_image(IMAGE_PATH)
    check(json.loads(sarif_document(image, [])), LOG)
    check(log := json.loads(sarif_document(image, results)), LOG)
    (run,) = log["runs"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["OWN-1", "failure"]
    assert len(run["results"][0]["stacks"][0]["frames"]) == 2
