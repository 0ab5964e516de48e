"""Commands a second of `ringcheck fuzz`, against release 0.1.0, which is built from git's history.

Each fuzzes its own firmware with its own defaults, so only this version has sanitizers. Times are
processor time, less that of a campaign of one case. Each round has a new seed.

Arguments choose among "npu", "jobbox" and "memory". Exits with status 1 if a target is missed.
"""

import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measuring import children_seconds, interleave

RELEASE = "d35e183"
ROOT = Path(__file__).resolve().parents[1]
PACKAGE_FOLDERS = ("emu", "protocol", "firmware", "rtl_models")
JOBBOX = ("jobbox.elf", "--platform", "chip.toml", "--device-module", "devices.py")
MEMORY_CASES = 3000
MAX_MEGABYTES = 300


@dataclass(frozen=True)
class Firmware:
    arguments: tuple[str, ...]
    cases: int
    target: float


FIRMWARES = {
    "npu": Firmware((), 150, 1.4),
    "jobbox": Firmware((*JOBBOX, "--target", "jobbox.py:Jobbox"), 300, 2.0),
}


class Version:
    """A tree of sources, and a copy of its jobbox example with the bug repaired."""

    def __init__(self, tree: Path, folder: Path) -> None:
        self._folder = shutil.copytree(tree / "examples/jobbox", folder)
        path = os.pathsep.join(str(tree / each) for each in PACKAGE_FOLDERS)
        self._environment = {**os.environ, "PYTHONPATH": path}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)
        source = folder / "firmware.c"
        source.write_text(source.read_text().replace("uint16_t end =", "uint32_t end ="))
        subprocess.run(["make", "-s", "-B", f"PYTHON={sys.executable}"], cwd=folder, check=True)

    def python(self, *arguments: str) -> bytes:
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=self._folder,
            env=self._environment,
            capture_output=True,
            check=True,
            timeout=1200,
        ).stdout

    def fuzz(self, firmware: Firmware, cases: int, seed: int) -> tuple[int, float]:
        """Gives the commands and the seconds."""
        with tempfile.TemporaryDirectory() as out:
            options = ("--cases", str(cases), "--seed", str(seed), "--jobs", "1", "--out", out)
            start = children_seconds()
            printed = self.python(
                "-m", "ringcheck", "fuzz", *firmware.arguments, *options, "--json"
            )
            return json.loads(printed)["commands"], children_seconds() - start

    def meter(self, firmware: Firmware) -> Callable[[], float]:
        self.fuzz(firmware, 1, 0)  # Fills the bytecode cache.
        seeds = itertools.count(1)

        def measure() -> float:
            seed = next(seeds)
            first_commands, start_up = self.fuzz(firmware, 1, seed)
            commands, seconds = self.fuzz(firmware, firmware.cases, seed)
            return (commands - first_commands) / (seconds - start_up)

        return measure


def build_release(folder: Path) -> Version:
    tree = folder / "release"
    tree.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
    release = Version(tree, folder / "theirs")
    release.python(str(tree / "emu/ringcheck/cpu/build_native.py"))
    release.python("-m", "ringcheck_firmware.reference")
    return release


def is_small_enough(ours: Version) -> bool:
    """Gives the peak of any child so far, so it goes before the release is compiled."""
    commands, seconds = ours.fuzz(FIRMWARES["npu"], MEMORY_CASES, 1)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{MEMORY_CASES:,} cases on npu: {MEMORY_CASES / seconds:.0f} a second,"
        f" {commands / MEMORY_CASES:.1f} commands each, {megabytes:.0f} MB at most"
    )
    return megabytes < MAX_MEGABYTES


def main() -> int:
    chosen = sys.argv[1:] or ["memory", *FIRMWARES]
    with tempfile.TemporaryDirectory() as name:
        ours = Version(ROOT, Path(name) / "ours")
        are_met = "memory" not in chosen or is_small_enough(ours)
        theirs = build_release(Path(name))
        for title, firmware in FIRMWARES.items():
            if title in chosen:
                ratios = interleave(ours.meter(firmware), theirs.meter(firmware))
                rates = f"{ratios.ours:,.0f} commands a second against {ratios.theirs:,.0f}"
                print(f"{title}: {rates}, {ratios}; the target is {firmware.target}x", flush=True)
                are_met &= ratios.median >= firmware.target
    return int(not are_met)


if __name__ == "__main__":
    sys.exit(main())
