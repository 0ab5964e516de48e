"""A campaign's folder, and saving and removing cases in any folder.

Every file is whole or absent, so a folder needs no repair after a crash. A case is replaced or
removed only if Ringcheck saved it and nobody has changed it since.
"""

from __future__ import annotations

import fcntl
import functools
import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import tomli

from ringcheck.files import StrPath, is_read_only, make_folder, peek, remove_file
from ringcheck.scenario import Scenario, Step, StepSet, load_scenario
from ringcheck.scenario.data import DataFolder, data_mentions, is_intact, named_data_files
from ringcheck.scenario.keys import write_keys
from ringcheck.scenario.storage import (
    encode_scenario,
    encode_tables,
    has_files_as_saved,
    is_as_saved,
    save_encoded,
)
from ringcheck.tomlfile import MAX_FILE_BYTES, declared_format
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.scratch import clear_abandoned
from ringcheck_protocol.text import decode_text

FINDINGS = "findings"
CORPUS = "corpus"
HISTORY = "history"
ERRORS = "errors"
_PARTS = (FINDINGS, CORPUS, HISTORY, ERRORS)
_OTHER_FORMATS = (
    "ringcheck-platform",
    "ringcheck-profile",
    "ringcheck-history",
    "ringcheck-mutants",
)
_CASE_NAME = re.compile(r"[0-9a-f]{16}(-\d+)?")

Warn = Callable[[str], object]


class CampaignFolder:
    """Holds the folder's lock while it is open. The system frees that when the process ends."""

    busy_hint = "hint: give each its own folder, and join them with ringcheck corpus merge"

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.lock = -1

    def __enter__(self) -> Self:
        make_folder(self.path)
        try:
            self.lock = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.__exit__()
            if isinstance(error, BlockingIOError):
                raise InputError(
                    f"{self.path}: is in use by another campaign",
                    self.busy_hint,
                ) from None
            raise InputError(f"{self.path}: cannot be used: {error.strerror}") from None
        for part in _PARTS:
            for folder, _, _ in os.walk(self.path / part):
                clear_abandoned(Path(folder))
        return self

    def __exit__(self, *_: object) -> None:
        if self.lock >= 0:
            os.close(self.lock)
            self.lock = -1

    def files(self, part: str) -> list[Path]:
        return _scenarios_in(self.path / part) if (self.path / part).exists() else []

    def save(self, part: str, scenario: Scenario) -> Path:
        """Named by its steps, so that the same case from two campaigns is one file."""
        return save_case(scenario, self.path / part / f"{case_name(scenario.steps)}.toml")


def save_case(scenario: Scenario, path: Path) -> Path:
    """Save it there, or if that would replace someone's work, as NAME-2.toml or the like.

    Returns the path that it has. The data files that only the replaced case used are removed.
    """
    make_folder(path.parent)
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    for candidate in itertools.chain([path], others):
        text, data_files = encode_scenario(scenario, candidate)
        if not all(map(is_intact, filter(os.path.lexists, data_files))):
            continue
        if not os.path.lexists(candidate) or is_as_saved(candidate):
            earlier_data = named_data_files(candidate)
            save_encoded(candidate, text, data_files)
            _remove_data(set(earlier_data) - set(data_files))
            break
        if peek(candidate, MAX_FILE_BYTES) == text and all(map(Path.exists, data_files)):
            break  # It is there already, with no seal.
    return candidate


def remove_case(*paths: Path) -> int:
    """Remove those that are as Ringcheck saved them, and return how many that was."""
    removable = [path for path in paths if is_as_saved(path) or _is_unsealed_case(path)]
    data_files = [file for path in removable for file in named_data_files(path)]
    for path in removable:  # Before its data, so that it never names a file that is not there.
        remove_file(path)
    _remove_data(data_files)
    return len(removable)


def is_named_by_campaign(path: Path) -> bool:
    """A case under any other name was put in the corpus by someone who wants it there."""
    return _CASE_NAME.fullmatch(path.stem) is not None


def require_outside_parts(report: StrPath, folder: StrPath) -> None:
    """A campaign would take a report there for a case."""
    for part in (Path(folder, name) for name in _PARTS):
        if Path(os.path.realpath(report)).is_relative_to(os.path.realpath(part)):
            raise InputError(
                f"{report}: is in {part}, which only the campaign may write",
                f"hint: put it directly in {folder}",
            )


def case_name(steps: Iterable[Step]) -> str:
    folder = DataFolder(Path("case"))
    return _name_of([(step.action, write_keys(step, folder)) for step in steps])


def scenario_files(paths: Iterable[StrPath], part: str, also: str = ".toml") -> list[Path]:
    """Each path is a file, or a folder that is searched at every depth.

    Of a campaign's parts, only this one is searched. `also` is the suffix of other wanted files.
    """
    files: list[Path] = []
    searched: set[str] = set()
    for path in map(Path, paths):
        if not os.path.exists(path):
            raise InputError(f"{path}: cannot read: No such file or directory")
        files += _search(path, part, (".toml", also), searched) if path.is_dir() else [path]
    return list(dict.fromkeys(files))


def _search(top: Path, part: str, suffixes: tuple[str, ...], searched: set[str]) -> Iterator[Path]:
    folders = [top]
    while folders:
        folder = folders.pop()
        if (real := os.path.realpath(folder)) in searched:  # A link may lead round in a circle.
            continue
        searched.add(real)
        others = set(_PARTS) - {part} if _is_campaign(folder) else ()
        entries = [entry for entry in _entries_of(folder) if entry.name not in others]
        folders += reversed([entry for entry in entries if entry.is_dir()])
        for entry in entries:
            if entry.suffix.lower() in suffixes and not entry.is_dir() and not _is_other(entry):
                yield entry


def _is_campaign(folder: Path) -> bool:
    histories = (peek(path, 1 << 10) or b"" for path in (folder / HISTORY).glob("*.toml"))
    has_history = "ringcheck-history" in map(declared_format, histories)
    return has_history or any(os.path.exists(folder / n) for n in (".lock", f"{FINDINGS}/images"))


def _is_other(path: Path) -> bool:
    """Whether it is TOML of another kind, such as a platform. A damaged scenario is not."""
    if path.suffix.lower() != ".toml" or not (data := peek(path, MAX_FILE_BYTES)):
        return False
    if declared := declared_format(data):
        return declared in _OTHER_FORMATS
    try:
        keys = tomli.loads(decode_text(data))
    except (ValueError, RecursionError):
        return False
    return bool(keys) and "steps" not in map(str.lower, keys)


def readable_scenarios(files: Iterable[Path], target: StepSet, warn: Warn) -> Iterator[Scenario]:
    """A damaged file is reported, and left where it is."""
    for path in files:
        try:
            yield load_scenario(path, target)
        except InputError as error:
            warn(f"skipped {error.message}")


def _scenarios_in(folder: Path) -> list[Path]:
    return [entry for entry in _entries_of(folder) if entry.suffix.lower() == ".toml"]


def _entries_of(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name[0] != "."]
    except OSError as error:
        raise InputError(f"{folder}: cannot read: {error.strerror}") from None


def _name_of(steps: list[tuple[str, dict[str, Any]]]) -> str:
    return hashlib.sha256(json.dumps(steps, sort_keys=True).encode()).hexdigest()[:16]


def _is_unsealed_case(path: Path) -> bool:
    """Whether it is a corpus case as version 0.1.0 saved it, which was with no seal.

    Its name is the hash of its steps, and the rest of its text follows from them and its seed.
    """
    content = peek(path, MAX_FILE_BYTES) or b""
    try:
        heading = tomli.loads(content.decode().replace(f'"{path.stem}-', '"case-'))
        steps = heading.pop("steps")
        text = encode_tables(heading, steps).replace(b'"case-', f'"{path.stem}-'.encode())
        name = _name_of([(keys.pop("action"), keys) for keys in steps])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
    return (
        (name, text) == (path.stem, content)
        and list(heading) == ["format", "version", "target", "description", "seed"]
        and heading["description"] == "Kept by the fuzzer"
        and has_files_as_saved(path)
    )


def _remove_data(files: Iterable[Path]) -> None:
    """One stays if it was changed, or if a scenario beside it, such as a user's copy, names it."""
    names_in = functools.cache(lambda folder: b"".join(map(data_mentions, _scenarios_in(folder))))
    for file in files:
        is_used = os.fsencode(file.name) in names_in(file.parent)
        if not is_used and is_intact(file) and not is_read_only(file):
            remove_file(file)
