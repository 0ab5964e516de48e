"""What the sanitizers add to the processor time of the same fuzz cases.

Exits with status 1 if that is over 15% on any firmware, or if a case's counts change.
"""

import gc
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from measuring import interleave
from ringcheck import Settings
from ringcheck.fuzz.worker import Worker

MOST_RATIO = 1.15
CASES = 60
EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name, target, *devices):
    folder = EXAMPLES / name
    subprocess.run(["make", "-s", "-C", folder, f"PYTHON={sys.executable}"], check=True)
    image, chip = folder / f"{name}.elf", folder / "chip.toml"
    target, modules = f"{folder / name}.py:{target}", [str(folder / each) for each in devices]
    return Settings(image=image, platform=chip, target=target, device_modules=modules)


def play(worker, cases, counts):
    machine, start = worker.runner.bench.machine, time.process_time()
    for number, steps in enumerate(cases):
        if worker.runner.run(steps).failure is None:
            ending = (machine.now, machine.instructions)
            if counts.setdefault(number, ending) != ending:
                sys.exit(f"case {number} ended at {ending}, and before at {counts[number]}")
    return time.process_time() - start


def main():
    gc.set_threshold(20_000)  # As in a campaign.
    firmwares = {
        "npu": Settings(),
        "nvme": example("nvme", "Nvme"),
        "jobbox": example("jobbox", "Jobbox", "devices.py"),
    }
    medians = []
    for name, settings in firmwares.items():
        on, off = (Worker(replace(settings, sanitize=each).load(), 1) for each in (True, False))
        corpus, counts = off.new_corpus(1), {}
        cases = [[*corpus.next_case(off.runner.playable), *off.ending] for _ in range(CASES)]
        ratios = interleave(*(partial(play, each, cases, counts) for each in (on, off)))
        print(f"{name}: {ratios}", flush=True)
        medians.append(ratios.median)
    return int(max(medians) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
