"""Ratios of interleaved measurements, and the hardware that gave them."""

import os
import platform
import resource
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 9


@dataclass(frozen=True)
class Ratios:
    """Each ratio is of two neighbouring measurements, so that a slow spell cancels out."""

    pairs: Sequence[tuple[float, float]]

    @property
    def each(self) -> list[float]:
        return [ours / theirs for ours, theirs in self.pairs]

    @property
    def median(self) -> float:
        return statistics.median(self.each)

    @property
    def ours(self) -> float:
        return statistics.median(ours for ours, _ in self.pairs)

    @property
    def theirs(self) -> float:
        return statistics.median(theirs for _, theirs in self.pairs)

    def __str__(self) -> str:
        return f"{self.median:.2f}x ({min(self.each):.2f} to {max(self.each):.2f})"


def interleave(ours: Callable[[], float], theirs: Callable[[], float]) -> Ratios:
    return Ratios([(ours(), theirs()) for _ in range(ROUNDS)])


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    name = names[0] if names else platform.machine()
    return (
        f"{name}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"
    )


if __name__ == "__main__":
    print(hardware())
