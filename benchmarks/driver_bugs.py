"""How soon the fuzzer finds each check that fixtures/driver_bugs takes out of the C driver.

    python benchmarks/driver_bugs.py [BUG...]

Prints a Markdown table, and exits with status 1 if one is not found.
"""

import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from ringcheck import Settings
from ringcheck.fuzz.worker import Worker
from ringcheck_firmware.reference import SOURCE_FOLDER
from same_core import ROOT, copy_example, make

BUGS = tomllib.loads((ROOT / "fixtures" / "driver_bugs" / "bugs.toml").read_text())
MAX_CASES = 3000


def build(name, example):
    """The settings for fuzz.elf with this bug, or with none."""
    shutil.copytree(SOURCE_FOLDER.with_name("driver"), example / "driver", dirs_exist_ok=True)
    source = (path := example / "driver" / "npu_files.c").read_text()
    if name is not None:
        assert source.count(BUGS[name]["old"]) == 1, name
        source = source.replace(BUGS[name]["old"], BUGS[name]["new"])
    path.write_text(source)
    make(example, "fuzz.elf", "DRIVER=driver")
    target = f"{example / 'fuzz.py'}:DriverFuzzing"
    return Settings(image=example / "fuzz.elf", platform=example / "chip.toml", target=target)


def hunt(settings, seed, max_cases=MAX_CASES):
    """The number of the first case that fails, and its failure."""
    worker = Worker(settings.load(), seed)
    corpus = worker.new_corpus(seed)
    for case in range(1, max_cases + 1):
        steps = corpus.next_case(worker.runner.playable)
        if failure := worker.runner.run([*steps, *worker.ending]).failure:
            return case, failure
        corpus.consider(steps)
    return max_cases, None


def main():
    print("| Missing check | Cases | Found as |\n|---|---|---|")
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        example = copy_example(Path(scratch))
        for name in sys.argv[1:] or BUGS:
            cases, failure = hunt(build(name, example), seed=1)
            missed += failure is None
            rule = failure.requirement if failure else "not found"
            print(f"| `{name}` | {cases:,} | {rule} |", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
