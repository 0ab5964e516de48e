"""Failures as SARIF 2.1.0, which code-scanning services show at their source lines."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

from ringcheck.debug.coverage import source_path
from ringcheck.debug.explain.suspects import Suspect
from ringcheck.debug.post_mortem import SourceFrame
from ringcheck.machine.image import Image
from ringcheck.scenario import Failure
from ringcheck_protocol.frozen import frozen

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
MAX_FRAMES = 32
MAX_DESCRIPTION_CHARACTERS = 1000  # GitHub's limit.

_HELP = (
    "Ringcheck's fuzzer found a scenario in which the firmware fails this check. The location is"
    " where the failure became visible, and the cause may be earlier: see the suspects. To see it"
    " again, run the command after Repeat in the message; add --gdb 0 to debug it."
)

_Object = dict[str, object]


@frozen
class SarifResult:
    failure: Failure
    cause: str
    """What stays the same from one build to the next."""
    backtrace: Sequence[SourceFrame]
    scenario_path: Path
    repeat: str
    is_known: bool
    suspects: Sequence[Suspect] = ()


def sarif_document(image: Image, results: Sequence[SarifResult]) -> bytes:
    """Paths under the current folder are relative, as a service needs them to be."""
    rules = {_rule_id(result.failure): _rule(result.failure) for result in results}
    driver = {
        "name": "Ringcheck",
        "version": metadata.version("ringcheck"),
        "rules": list(rules.values()),
    }
    run = {"tool": {"driver": driver}, "results": [_result(image, each) for each in results]}
    log = {"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2).encode() + b"\n"


def _rule_id(failure: Failure) -> str:
    return failure.requirement or "failure"


def _rule(failure: Failure) -> _Object:
    text = failure.what if failure.requirement else "The firmware failed a scenario."
    if len(_plain_text(text)) > MAX_DESCRIPTION_CHARACTERS:
        text = text[: MAX_DESCRIPTION_CHARACTERS // 2 - 1] + "…"  # Escaping may double it.
    description = {"text": _plain_text(text)}
    return {
        "id": _rule_id(failure),
        "shortDescription": description,
        "fullDescription": description,
        "help": {"text": _HELP},
    }


def _result(image: Image, result: SarifResult) -> _Object:
    failure = result.failure
    frames = [frame for frame in result.backtrace if frame.file and frame.line][:MAX_FRAMES]
    places = [_source_location(image, frame) for frame in frames]
    # GitHub can show a line only if it is in the repository, which a library's is not.
    own = [frame for frame in frames if _is_local(source_path(image, str(frame.file)))] or frames
    primary = _source_location(image, own[0]) if own else _location(image.name, 1)
    rows = {"Expected": failure.expected, "Observed": failure.observed, "Repeat": result.repeat}
    lines = [failure.what, *(f"{label}: {text}" for label, text in rows.items() if text)]
    lines += (f"Suspect: {each.place}: {each.reason}" for each in result.suspects)
    fingerprint = hashlib.sha256(result.cause.encode(errors="replace")).hexdigest()
    keys: _Object = {
        "ruleId": _rule_id(failure),
        "level": "note" if result.is_known else "error",
        "baselineState": "unchanged" if result.is_known else "new",
        "message": {"text": _plain_text("\n".join(lines))},
        "locations": [primary],
        # GitHub reads only the second. Left to make its own from the line's text, it would lose
        # an alert's history at each edit there.
        "partialFingerprints": {
            "ringcheckCause/v1": fingerprint,
            "primaryLocationLineHash": f"{fingerprint[:16]}:1",
        },
        "attachments": [_artifact(result.scenario_path)],
    }
    if places:
        steps = [{"location": place} for place in places]
        keys["stacks"] = [{"frames": steps}]
        keys["codeFlows"] = [{"threadFlows": [{"locations": steps[::-1]}]}]  # What GitHub shows.
    if suspects := [each for each in result.suspects if each.file and each.line]:
        keys["relatedLocations"] = [
            {
                **_source_location(image, each),
                "id": n,
                "message": {"text": _plain_text(each.reason)},
            }
            for n, each in enumerate(suspects, 1)
        ]
    return keys


def _source_location(image: Image, frame: SourceFrame | Suspect) -> _Object:
    location = _location(source_path(image, str(frame.file)), frame.line or 1)
    if frame.function:
        location["message"] = {"text": _plain_text(frame.function)}
        location["logicalLocations"] = [{"name": frame.function, "kind": "function"}]
    return location


def _location(name: str, line: int) -> _Object:
    return {"physicalLocation": {**_artifact(name), "region": {"startLine": line}}}


def _is_local(name: str | Path) -> bool:
    return Path(os.path.realpath(name)).is_relative_to(Path.cwd())


def _artifact(name: str | Path) -> _Object:
    path = Path(os.path.realpath(name))
    if not _is_local(path):
        return {"artifactLocation": {"uri": path.as_uri()}}
    return {"artifactLocation": {"uri": quote(os.fsencode(path.relative_to(Path.cwd())))}}


def _plain_text(text: str) -> str:
    """In a message, braces would be a placeholder and `](` would end a link's text."""
    text = text.encode(errors="replace").decode()  # A path may hold bytes that are not UTF-8.
    return text.replace("{", "{{").replace("}", "}}").replace("](", "] (")
