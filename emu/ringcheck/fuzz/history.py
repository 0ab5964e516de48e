"""Coverage over time: a file for each run of a campaign."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import tomli_w

from ringcheck.files import StrPath, make_folder, write_file
from ringcheck.fuzz.folder import HISTORY, CampaignFolder, Warn
from ringcheck.tomlfile import load_toml
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

FORMAT_NAME = "ringcheck-history"
FORMAT_VERSION = 1
MAX_SAMPLES = 512
SAVE_MILLISECONDS = 2000

_FIRST_GAP_MILLISECONDS = 100
_LARGEST = (1 << 63) - 1


@frozen
class Sample:
    milliseconds: int
    """Like `cases`, since the start of the run."""
    cases: int
    edges: int
    states: int
    corpus: int
    findings: int


@frozen
class History:
    image_sha256: str
    seed: int
    samples: tuple[Sample, ...]


_COLUMNS = [field.name for field in dataclasses.fields(Sample)]


class HistoryWriter:
    """When it has too many samples, it drops every other one and samples half as often."""

    def __init__(self, folder: CampaignFolder, image_sha256: str, seed: int) -> None:
        self.run_number = max((number for number, _ in _runs(folder)), default=0) + 1
        self._path = make_folder(folder.path / HISTORY) / f"{self.run_number:06}.toml"
        self._heading = {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "image_sha256": image_sha256,
            "seed": seed,
        }
        self._samples = [Sample(0, 0, 0, 0, 0, 0)]
        self._gap_milliseconds = _FIRST_GAP_MILLISECONDS
        self._saved_milliseconds = 0
        self._save(self._samples)

    def add(self, sample: Sample, *, is_last: bool = False) -> None:
        if sample.milliseconds - self._samples[-1].milliseconds >= self._gap_milliseconds:
            if len(self._samples) == MAX_SAMPLES - 1:
                del self._samples[1::2]
                self._gap_milliseconds = sample.milliseconds // len(self._samples)
            self._samples.append(sample)
        if is_last or sample.milliseconds - self._saved_milliseconds >= SAVE_MILLISECONDS:
            self._saved_milliseconds = sample.milliseconds
            self._save(self._samples + [sample] * (sample is not self._samples[-1]))

    def _save(self, samples: list[Sample]) -> None:
        rows = [f"{name} = {[getattr(each, name) for each in samples]}\n" for name in _COLUMNS]
        write_file(self._path, "".join((tomli_w.dumps(self._heading), *rows)).encode())


def load_history(path: StrPath) -> History:
    table = load_toml(path, FORMAT_NAME, FORMAT_VERSION)
    image_sha256, seed = table.string("image_sha256"), table.integer("seed", maximum=_LARGEST)
    columns = [table.integers(name, maximum=_LARGEST) for name in _COLUMNS]
    table.finish()
    if len(set(map(len, columns))) > 1:
        raise table.error(None, "its arrays differ in length")
    return History(image_sha256, seed, tuple(map(Sample, *columns)))


def load_histories(folder: StrPath, warn: Warn) -> list[History]:
    """Of every run in a campaign's folder, oldest first. It needs no lock."""
    histories = []
    for _, path in _runs(CampaignFolder(folder)):
        try:
            histories.append(load_history(path))
        except InputError as error:
            warn(f"skipped {error.message}")
    return histories


def _runs(folder: CampaignFolder) -> list[tuple[int, Path]]:
    return sorted((int(path.stem), path) for path in folder.files(HISTORY) if path.stem.isdecimal())
