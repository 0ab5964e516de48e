"""Scenario files.

One that Ringcheck saves ends in a seal: a comment with the hash of its name and of the text above.
A file whose seal is missing or wrong is someone's work.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from ringcheck.files import StrPath, is_read_only, peek, write_file
from ringcheck.machine.image import MAX_LOADS, LoadedFile
from ringcheck.scenario.data import DataFolder, is_intact, named_data_files
from ringcheck.scenario.keys import read_keys, write_keys
from ringcheck.scenario.model import MAX_STEPS, Origin, Scenario, Step, StepSet
from ringcheck.scenario.player import check_scenario
from ringcheck.scenario.signature import Signature
from ringcheck.tomlfile import MAX_FILE_BYTES, Table, load_toml
from ringcheck_protocol.errors import InputError

FORMAT_NAME = "ringcheck-scenario"
FORMAT_VERSION = 3
"""2 adds `signature`, and 3 `origin.loads`. A file is saved as the lowest that can hold it."""
MAX_SEED = (1 << 63) - 1


def load_scenario(path: StrPath, known: StepSet | Callable[[str, str], StepSet]) -> Scenario:
    """Read and check a scenario. A function gets its target's name, and the place of that."""
    root = load_toml(path, FORMAT_NAME, FORMAT_VERSION)
    target = known(root.string("target"), root.place("target")) if callable(known) else known
    root.choice("target", [target.name])
    description = root.string("description", "")
    seed = root.integer("seed", 0, maximum=MAX_SEED)
    origin = _read_origin(root.table("origin")) if "origin" in root else None
    fragile = root.boolean("fragile", False)
    signature = _read_signature(root.table("signature")) if "signature" in root else None
    tables = root.tables("steps")
    root.finish()
    if not 1 <= len(tables) <= MAX_STEPS:
        raise root.error("steps", f"must hold 1 to {MAX_STEPS:,} steps, not {len(tables):,}")
    folder = DataFolder(Path(path))
    step_types = {step_type.action: step_type for step_type in target.steps}
    steps = tuple(_read_step(table, step_types, folder) for table in tables)
    scenario = Scenario(
        target.name, steps, description, seed, origin, os.fspath(path), fragile, signature
    )
    check_scenario(scenario, target)
    return scenario


def save_scenario(scenario: Scenario, path: StrPath) -> None:
    save_encoded(path, *encode_scenario(scenario, Path(os.path.realpath(path))))


def save_encoded(path: StrPath, text: bytes, data_files: Mapping[Path, bytes]) -> None:
    """The data files go first, so that the scenario never names one that is not there."""
    for data_path, data in data_files.items():
        if not os.path.lexists(data_path):
            write_file(data_path, data)
        elif not is_intact(data_path):
            raise InputError(f"{data_path}: has been changed, and saving {path} would replace it")
    write_file(path, text + _seal(Path(os.path.realpath(path)), text))


def is_as_saved(path: Path) -> bool:
    """Whether Ringcheck saved it, and nobody has changed, renamed or protected it or its data."""
    content = peek(path, MAX_FILE_BYTES) or b""
    text = content[: -len(_seal(path, b""))]
    return content == text + _seal(path, text) and has_files_as_saved(path)


def has_files_as_saved(path: Path) -> bool:
    """All that `is_as_saved` asks, except of the scenario's own text."""
    is_protected = path.is_symlink() or is_read_only(path)
    return not is_protected and all(map(is_intact, filter(Path.exists, named_data_files(path))))


def _seal(path: Path, text: bytes) -> bytes:
    digest = hashlib.sha256(os.fsencode(path.name) + b"\0" + text).hexdigest()[:16]
    return f"\n# Once this file is edited, Ringcheck leaves it alone. {digest}\n".encode()


def encode_scenario(scenario: Scenario, path: Path) -> tuple[bytes, dict[Path, bytes]]:
    """Its text with no seal, and the data files that go beside it."""
    folder = DataFolder(path)
    has_loads = scenario.origin is not None and scenario.origin.loads
    heading: dict[str, Any] = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION if has_loads else 2 if scenario.signature else 1,
        "target": scenario.target,
        "description": scenario.description,
        "seed": scenario.seed,
    }
    if scenario.fragile:
        heading["fragile"] = True
    if scenario.origin is not None:
        heading["origin"] = origin_keys(scenario.origin)
    if (signature := scenario.signature) is not None:
        keys = {"rule": signature.rule, "fields": signature.fields, "function": signature.function}
        heading["signature"] = {name: value for name, value in keys.items() if value}
    steps = [{"action": step.action, **write_keys(step, folder)} for step in scenario.steps]
    return encode_tables(heading, steps), folder.files


def encode_tables(heading: Mapping[str, Any], steps: Iterable[Mapping[str, Any]]) -> bytes:
    parts = [tomli_w.dumps(heading, multiline_strings=True)]
    parts += ("[[steps]]\n" + "".join(_line(*item) for item in keys.items()) for keys in steps)
    return "\n".join(parts).encode(errors="replace")


def origin_keys(origin: Origin) -> dict[str, Any]:
    keys = {"image_sha256": origin.image_sha256, "platform": origin.platform}
    loads = [{k: v for k, v in vars(each).items() if v is not None} for each in origin.loads]
    return {**keys, "loads": loads} if loads else keys


def _read_origin(table: Table) -> Origin:
    sha256, platform = table.string("image_sha256").strip().lower(), table.string("platform")
    if len(loads := table.tables("loads")) > MAX_LOADS:
        raise table.error("loads", f"has too many entries; the limit is {MAX_LOADS}")
    table.finish()
    return Origin(sha256, platform, tuple(map(_read_load, loads)))


def _read_load(table: Table) -> LoadedFile:
    address = table.integer("address") if "address" in table else None
    loaded = LoadedFile(table.string("sha256").strip().lower(), address)
    table.finish()
    return loaded


def _read_signature(table: Table) -> Signature:
    rule, fields = table.string("rule"), table.strings("fields", ())
    signature = Signature(rule, fields, table.string("function", ""))
    table.finish()
    return signature


def _read_step(table: Table, step_types: dict[str, type[Step]], folder: DataFolder) -> Step:
    step = read_keys(step_types[table.choice("action", step_types)], table, folder)
    table.finish()
    return step


def _line(name: str, value: Any) -> str:
    """tomli-w would give each inner table a heading, and so scatter a step over many."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return f"{name} = [\n" + "".join(f"    {_inline(item)},\n" for item in value) + "]\n"
    return f"{name} = {_inline(value)}\n"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_inline(item)}" for name, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:#x}" if value >= 1 << 24 else str(int(value))
    return _quoted(value) if isinstance(value, str) else _scalar(value)


def _scalar(value: object) -> str:
    return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")


_quoted = functools.lru_cache(1024)(_scalar)  # The same few names fill a corpus.
