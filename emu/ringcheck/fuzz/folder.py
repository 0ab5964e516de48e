"""A campaign's folder. Every file in it is whole or absent, so it needs no repair after a crash."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from ringcheck.files import StrPath, make_folder
from ringcheck.scenario import Scenario, Step, Target, load_scenario, save_scenario
from ringcheck.scenario.data import DataFolder
from ringcheck.scenario.keys import write_keys
from ringcheck_protocol.errors import InputError

FINDINGS = "findings"
CORPUS = "corpus"
HISTORY = "history"
ERRORS = "errors"
_PARTS = (FINDINGS, CORPUS, HISTORY, ERRORS)

Warn = Callable[[str], object]


class CampaignFolder:
    """Holds the folder's lock while it is open. The system frees that when the process ends."""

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
                    "hint: give each its own folder, and join them with ringcheck corpus merge",
                ) from None
            raise InputError(f"{self.path}: cannot be used: {error.strerror}") from None
        for part in _PARTS:
            for half_written in (self.path / part).rglob(f".{'[0-9a-f]' * 16}.tmp"):
                with contextlib.suppress(OSError):
                    half_written.unlink()
        return self

    def __exit__(self, *_: object) -> None:
        if self.lock >= 0:
            os.close(self.lock)
            self.lock = -1

    def files(self, part: str) -> list[Path]:
        return _scenarios_in(self.path / part) if (self.path / part).exists() else []

    def save(self, part: str, scenario: Scenario) -> Path:
        """Named by its steps, so that the same case from two campaigns is one file."""
        path = make_folder(self.path / part) / f"{case_name(scenario.steps)}.toml"
        save_scenario(scenario, path)
        return path


def remove_case(path: Path) -> None:
    """The scenario goes before its data, so that it never names a file that is not there."""
    _remove((path, *_data_files(path)))


def remove_unused_data(path: Path, steps: Iterable[Step]) -> None:
    """Of a scenario that was saved again with only these steps."""
    used = DataFolder(path)
    for step in steps:
        write_keys(step, used)
    _remove(file for file in _data_files(path) if file not in used.files)


def require_outside_parts(reports: Iterable[StrPath | None], folder: StrPath) -> None:
    """A campaign clears half-written files from its parts, and a report could replace a case."""
    for report in filter(None, reports):
        for part in (Path(folder, name) for name in _PARTS):
            if Path(os.path.realpath(report)).is_relative_to(os.path.realpath(part)):
                raise InputError(
                    f"{report}: is in {part}, which only the campaign may write",
                    f"hint: put it directly in {folder}",
                )


def case_name(steps: Iterable[Step]) -> str:
    folder = DataFolder(Path("case"))
    keys = [(step.action, write_keys(step, folder)) for step in steps]
    return hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()[:16]


def scenario_files(paths: Iterable[StrPath], part: str) -> list[Path]:
    """Each path is a file, a folder of scenarios, or a campaign's folder, which gives this part."""
    files: list[Path] = []
    for path in map(Path, paths):
        if not os.path.exists(path):
            raise InputError(f"{path}: cannot read: No such file or directory")
        if not path.is_dir():
            files.append(path)
        elif (path / part).is_dir():
            files += _scenarios_in(path / part)
        else:
            files += _scenarios_in(path)
    return list(dict.fromkeys(files))


def readable_scenarios(files: Iterable[Path], target: Target, warn: Warn) -> Iterator[Scenario]:
    """A damaged file is reported, and left where it is."""
    for path in files:
        try:
            yield load_scenario(path, target)
        except InputError as error:
            warn(f"skipped {error.message}")


def _scenarios_in(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(f"{folder}: cannot read: {error.strerror}") from None
    return [folder / name for name in names if name.lower().endswith(".toml") and name[0] != "."]


def _data_files(path: Path) -> list[Path]:
    return list(path.parent.glob(f"{glob.escape(path.stem)}-{'?' * 12}.bin"))


def _remove(files: Iterable[Path]) -> None:
    for file in files:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"{file}: cannot remove: {error.strerror}") from None
