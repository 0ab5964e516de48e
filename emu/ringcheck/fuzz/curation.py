"""Joining corpora, and dropping the cases that add nothing."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ringcheck.fuzz.folder import (
    CORPUS,
    CampaignFolder,
    Warn,
    case_name,
    is_named_by_campaign,
    readable_scenarios,
    remove_case,
)
from ringcheck.fuzz.worker import Steps, Worker
from ringcheck.scenario import StepSet
from ringcheck.target.bench import Setup
from ringcheck_protocol.errors import InputError


def merge(folder: CampaignFolder, files: Iterable[Path], target: StepSet, warn: Warn) -> int:
    """Returns how many cases were new."""
    present = readable_scenarios(folder.files(CORPUS), target, warn)
    names = {case_name(scenario.steps) for scenario in present}
    count_before = len(names)
    for scenario in readable_scenarios(files, target, warn):
        if (name := case_name(scenario.steps)) not in names:
            names.add(name)
            folder.save(CORPUS, scenario)
    return len(names) - count_before


def minimize(folder: CampaignFolder, setup: Setup, warn: Warn) -> int:
    """Returns how many were removed. A case that fails, or cannot be read or played, stays.

    So does one that someone wrote or changed.
    """
    worker = Worker(setup, 0)
    if worker.start_failure is not None:
        raise InputError(
            f"the image fails before any case can run: {worker.start_failure.failure.heading}"
        )
    scenarios = readable_scenarios(folder.files(CORPUS), setup.step_set, warn)
    cases = {Path(scenario.source): worker.middle(scenario.steps) for scenario in scenarios}
    needed = sorted(cases, key=lambda path: len(cases[path]))
    redundant: list[Path] = []
    # Short cases go first. The way back drops those that later ones turned out to cover.
    for _ in range(2):
        needed, dropped = _sift(worker, {path: cases[path] for path in needed}, warn)
        needed.reverse()
        redundant += dropped
    removed = remove_case(*filter(is_named_by_campaign, redundant))
    for path in filter(Path.exists, redundant):
        warn(f"{path}: adds nothing, but stays, since someone wrote, changed or protected it")
    return removed


def _sift(worker: Worker, cases: dict[Path, Steps], warn: Warn) -> tuple[list[Path], list[Path]]:
    """Those that reach something which none before them did, and those that do not."""
    corpus = worker.new_corpus(0)
    needed: list[Path] = []
    dropped: list[Path] = []
    for path, steps in cases.items():
        try:
            failure = worker.runner.run([*steps, *worker.ending]).failure
        except InputError as error:
            warn(f"{path}: stays, since it cannot be played: {error.message}")
            continue
        if failure is not None:
            warn(f"{path}: stays, since it fails: {failure.heading}")
        else:
            (needed if corpus.consider(list(steps)) else dropped).append(path)
    return needed, dropped
