"""The file in which a run keeps the result of each mutant, so that the next can resume."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import tomli_w

from ringcheck.files import StrPath, peek, write_file
from ringcheck.fuzz.recipe import MAX_MODULE_BYTES, Recipe
from ringcheck.mutation.trial import Catch, TrialResult
from ringcheck.target.interface import Target
from ringcheck.text import printable
from ringcheck.tomlfile import MAX_FILE_BYTES, load_toml
from ringcheck_protocol.frozen import frozen

FORMAT_NAME = "ringcheck-mutants"
FORMAT_VERSION = 1
MAX_MUTANTS = 20_000

_OWN_PACKAGES = ("ringcheck", "ringcheck_models", "ringcheck_protocol")


@frozen
class StoredResult:
    checks: str
    """The `checks_digest` of the run that it comes from."""
    result: TrialResult


def checks_digest(recipe: Recipe, target: type[Target], cases: Iterable[object]) -> str:
    """Of all that a result depends on: images, platform, cases, and the Python that checks."""
    settings = (recipe.platform.name, recipe.target_reference, recipe.sanitize, *cases)
    digest = hashlib.sha256(repr(settings).encode())
    for data, _, address in recipe.images:
        digest.update(data + repr(address).encode())
    for _, data in sorted(recipe.python_files.items()):
        digest.update(data)
    modules = (*_OWN_PACKAGES, target.__module__, *recipe.device_modules)
    for name in sorted({each.partition(".")[0] for each in modules}):
        module = vars(sys.modules[name]) if name in sys.modules else {}
        files = [
            file for folder in module.get("__path__", ()) for file in Path(folder).rglob("*.py")
        ]
        for file in sorted(files) or filter(None, [module.get("__file__")]):
            digest.update(peek(file, MAX_MODULE_BYTES) or b"")
    return digest.hexdigest()[:12]


def load_results(path: StrPath) -> dict[str, StoredResult]:
    """By the mutant's name. A file that is absent or empty has none."""
    if not os.path.lexists(path) or peek(path, 1) == b"":
        return {}
    table, results = load_toml(path, FORMAT_NAME, FORMAT_VERSION), {}
    for row in table.tables("mutants"):
        catch = Catch(row.string("case"), row.string("rule")) if "case" in row else None
        results[row.string("name")] = StoredResult(row.string("checks"), TrialResult(catch))
        row.finish()
    table.finish()
    return results


def save_results(path: StrPath, results: Mapping[str, StoredResult]) -> None:
    """The oldest give way if there are too many. One with doubts is to be tried again."""
    rows = []
    for name, stored in results.items():
        catch = asdict(stored.result.catch) if stored.result.catch else {}
        if not stored.result.doubts:
            texts = {key: printable(text) for key, text in catch.items()}
            rows.append({"name": name, "checks": stored.checks, **texts})
    heading = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
    while len(data := tomli_w.dumps({**heading, "mutants": rows}).encode()) > MAX_FILE_BYTES:
        del rows[: len(rows) // 8 + 1]
    write_file(path, data)
