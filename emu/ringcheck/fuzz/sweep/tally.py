"""What a sweep has found so far. Each new failure is saved at once."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ringcheck.fuzz.folder import save_case
from ringcheck.fuzz.sweep.batches import Batch
from ringcheck.fuzz.sweep.sweeper import Mishap, Results, Sweeper
from ringcheck.scenario import Failure, Signature
from ringcheck.scenario.outcome import in_both

_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|\d[\d,]*)\b")


@dataclass
class SweepFinding:
    kind: str
    instruction: int
    """Where the first injection that failed this way came."""
    failure: Failure
    path: Path
    hits: int = 1


class Tally:
    def __init__(self, sweeper: Sweeper, folder: Path) -> None:
        self.tried: Counter[str] = Counter()
        self.failed: Counter[str] = Counter()
        self.untested: Counter[str] = Counter()
        self.unchecked: tuple[str, ...] | None = None
        self.findings: dict[tuple[str, Signature], SweepFinding] = {}
        self.doubts: dict[tuple[str, str], str] = {}
        self._sweeper, self._folder = sweeper, folder

    def add(self, batch: Batch, results: Results) -> list[SweepFinding]:
        """Returns the new findings: one for each kind of injection and signature."""
        kind, new = batch[0], []
        self.unchecked = in_both(self.unchecked, results.unchecked)
        for mishap in results.mishaps:
            if mishap.failure is None:
                self.untested[kind] += 1
                text = f"{kind} at instruction {mishap.instruction:,}: {mishap.doubt}"
                self.doubts.setdefault((kind, _NUMBER.sub("N", text)), text)
                continue
            self.failed[kind] += 1
            cause = (kind, mishap.failure.signature)
            if cause in self.findings:
                self.findings[cause].hits += 1
            else:
                self.findings[cause] = self._save(mishap)
                new.append(self.findings[cause])
        self.tried[kind] += len(batch[1])
        return new

    def _save(self, mishap: Mishap) -> SweepFinding:
        scenario, failure = self._sweeper.reproducer(mishap)
        kind = mishap.kind.replace(":", "-")
        name = f"{Path(scenario.source).stem[:100]}-{kind}-{mishap.instruction}.toml"
        path = save_case(scenario, self._folder / name)
        return SweepFinding(mishap.kind, mishap.instruction, failure, path)
