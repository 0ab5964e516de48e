"""Copies of a run's platform and scenario that need no file outside them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli
import tomli_w

import ringcheck
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Scenario
from ringcheck.scenario.storage import encode_scenario
from ringcheck.tomlfile import source_text

PLATFORM_FOLDER = "platform"
SCENARIO = "scenario/scenario.toml"


def platform_files(platform: Platform) -> dict[str, bytes]:
    """The platform's own file comes first.

    Built-in files are copied too, since another version of Ringcheck may have other ones.
    """
    read = platform.files
    package = Path(os.path.abspath(ringcheck.__file__)).parent
    own = [path for path in read if not path.is_relative_to(package)]
    root = os.path.commonpath([path.parent for path in own]) if own else ""
    names = {
        path: f"{PLATFORM_FOLDER}/own/{_in_utf8(path.relative_to(root))}"
        if path in own
        else f"{PLATFORM_FOLDER}/{path.name}"
        for path in read
    }
    files = {names[path]: data for path, data in read.items()}
    # Each file is read before the one that it extends, and all of them before any SystemRDL.
    paths = list(read)
    for path, base in zip(paths, [*paths[1:], None], strict=True):
        document = tomli.loads(source_text(read[path], str(path)))
        extends = next((key for key in document if key.lower() == "extends"), None)
        relinked = _relinked(document, path, names)
        if extends is not None and base is not None:
            relinked[extends] = _link(names[path], names[base])
        if relinked != document:
            files[names[path]] = tomli_w.dumps(relinked).encode()
        if extends is None:
            break
    return files


def scenario_files(scenario: Scenario) -> dict[str, bytes]:
    text, data_files = encode_scenario(scenario, Path(SCENARIO))
    return {str(path): data for path, data in sorted(data_files.items())} | {SCENARIO: text}


def _in_utf8(path: Path) -> str:
    """A zip file can hold no other name."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _relinked(table: dict[str, Any], path: Path, names: Mapping[Path, str]) -> dict[str, Any]:
    """With the key of each register file leading to its copy."""
    copy = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            copy[key] = _relinked(value, path, names)
        elif key.lower() in ("systemrdl", "register_map") and isinstance(value, str):
            name = names.get(Path(os.path.abspath(path.parent / value)))
            copy[key] = value if name is None else _link(names[path], name)
    return copy


def _link(source: str, destination: str) -> str:
    """It starts with a dot, or it could pass for a built-in name."""
    return "./" + os.path.relpath(f"/{destination}", os.path.dirname(f"/{source}"))
