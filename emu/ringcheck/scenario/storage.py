"""Scenario files."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import tomli_w

from ringcheck.files import StrPath, write_file
from ringcheck.scenario.data import DataFolder
from ringcheck.scenario.keys import read_keys, write_keys
from ringcheck.scenario.model import MAX_STEPS, Origin, Scenario, Step, Target
from ringcheck.scenario.player import check_scenario
from ringcheck.tomlfile import Table, load_toml

FORMAT_NAME = "ringcheck-scenario"
FORMAT_VERSION = 1
MAX_SEED = (1 << 63) - 1


def load_scenario(path: StrPath, *targets: Target) -> Scenario:
    """Read and check a scenario for one of these targets."""
    root = load_toml(path, FORMAT_NAME, FORMAT_VERSION)
    by_name = {target.name: target for target in targets}
    target = by_name[root.choice("target", by_name)]
    description = root.string("description", "")
    seed = root.integer("seed", 0, maximum=MAX_SEED)
    origin = _read_origin(root.table("origin")) if "origin" in root else None
    fragile = root.boolean("fragile", False)
    tables = root.tables("steps")
    root.finish()
    if not 1 <= len(tables) <= MAX_STEPS:
        raise root.error("steps", f"must hold 1 to {MAX_STEPS:,} steps, not {len(tables):,}")
    folder = DataFolder(Path(path))
    step_types = {step_type.action: step_type for step_type in target.steps}
    steps = tuple(_read_step(table, step_types, folder) for table in tables)
    scenario = Scenario(target.name, steps, description, seed, origin, os.fspath(path), fragile)
    check_scenario(scenario, target)
    return scenario


def save_scenario(scenario: Scenario, path: StrPath) -> None:
    """The data files go first, so that the scenario never names one that is not there."""
    folder = DataFolder(Path(os.path.realpath(path)))
    heading: dict[str, Any] = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "target": scenario.target,
        "description": scenario.description,
        "seed": scenario.seed,
    }
    if scenario.fragile:
        heading["fragile"] = True
    if scenario.origin is not None:
        heading["origin"] = dataclasses.asdict(scenario.origin)
    parts = [tomli_w.dumps(heading, multiline_strings=True)]
    for step in scenario.steps:
        keys = {"action": step.action, **write_keys(step, folder)}
        parts.append("[[steps]]\n" + "".join(_line(*item) for item in keys.items()))
    for data_path, data in folder.files.items():
        write_file(data_path, data)
    write_file(path, "\n".join(parts).encode(errors="replace"))


def _read_origin(table: Table) -> Origin:
    origin = Origin(table.string("image_sha256").strip().lower(), table.string("platform"))
    table.finish()
    return origin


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
    return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")
