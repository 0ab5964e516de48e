"""How soon the fuzzer finds each bug of fixtures/nvme_bugs, from the example's description alone.

    python benchmarks/nvme_bugs.py [--seeds N] [BUG...]

Prints a Markdown table, and exits with status 1 if a target is missed. Times are processor time in
one process, from before the boot to the end of the first case that fails.
"""

import argparse
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from ringcheck import Settings
from ringcheck.fuzz.minimise import Minimiser
from ringcheck.fuzz.worker import Worker

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "nvme"
BUGS = tomllib.loads((ROOT / "fixtures" / "nvme_bugs" / "bugs.toml").read_text())
MAX_SECONDS, MAX_STEPS = 30, 10


def build(name, folder):
    """The settings for the example with this bug, or with none."""
    for file in ("Makefile", "firmware.c", "nvme.h", "link.ld"):
        shutil.copy(EXAMPLE / file, folder)
    if name is not None:
        source = (EXAMPLE / "firmware.c").read_text()
        assert source.count(BUGS[name]["old"]) == 1, name
        Path(folder, "firmware.c").write_text(source.replace(BUGS[name]["old"], BUGS[name]["new"]))
    subprocess.run(["make", "-sB", "-C", folder, f"PYTHON={sys.executable}"], check=True)
    target = f"{EXAMPLE / 'nvme.py'}:Nvme"
    return Settings(image=Path(folder, "nvme.elf"), platform=EXAMPLE / "chip.toml", target=target)


def hunt(setup, seed):
    """The seconds to the first failure, the steps of its reproducer, and its rule."""
    start = time.process_time()
    worker = Worker(setup, seed)
    corpus = worker.new_corpus(seed)
    while time.process_time() - start < MAX_SECONDS:
        steps = corpus.next_case(worker.runner.playable)
        if failure := worker.runner.run([*steps, *worker.ending]).failure:
            seconds, wanted = time.process_time() - start, failure.signature
            whole = [*steps, *worker.ending]
            shrunk = Minimiser(worker.runner, whole, lambda f, w=wanted: f.signature == w, bool)
            shrunk.minimise()
            return seconds, len(shrunk.steps), failure.requirement
        corpus.consider(steps)
    return math.inf, math.inf, "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("bugs", nargs="*", default=list(BUGS))
    options, is_met = parser.parse_args(), True
    print("| Bug | Sample | Median seconds | Median steps | Rules |\n|---|---|---|---|---|")
    for name in options.bugs:
        with tempfile.TemporaryDirectory() as folder:
            settings = build(name, folder)
            setup = settings.load()
            sample = setup.play(settings.load_scenario(EXAMPLE / "sample.toml")).verdict.value
            times, lengths, rules = zip(
                *(hunt(setup, seed) for seed in range(1, options.seeds + 1)), strict=True
            )
        seconds, steps = statistics.median(times), statistics.median(lengths)
        is_met &= sample == "passed" and seconds < MAX_SECONDS and steps <= MAX_STEPS
        shown = ", ".join(sorted(set(map(str, rules))))
        print(f"| `{name}` | {sample} | {seconds:.2f} | {steps} | {shown} |", flush=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
