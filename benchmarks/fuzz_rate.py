"""Fuzz cases a second on the reference image, against a Python block hook and a fresh boot.

The baseline plays the same cases under the same monitors. For each one it makes a new machine, adds
a Python block hook to its Unicorn that counts edges, boots, and plays the set-up. It keeps the
native core, whose stepper runs some code out of the hook's sight, and is not charged for making
the cases. So it is quicker than a fuzzer built on Python hooks alone.

Exits with status 1 if the fuzzer is less than 20 times as fast, or a campaign takes 300 MB.
"""

import gc
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import unicorn

from measuring import ROUNDS, Ratios
from ringcheck.fuzz.campaign import Campaign
from ringcheck.fuzz.corpus import Corpus
from ringcheck.fuzz.dice import Dice
from ringcheck.fuzz.runner import Runner
from ringcheck.machine.machine import Machine
from ringcheck.scenario import Step, Verdict
from ringcheck.target.bench import Bench, Setup
from ringcheck.target.settings import Settings

REQUIRED_RATIO = 20
MAX_MEGABYTES = 300
SEED = 1
CAMPAIGN_CASES = 3000
WARM_UP_CASES = 200
CASES_A_ROUND = 30
EDGE_COUNT = 1 << 16

Ending = tuple[Verdict, int, int]
"""A case's verdict, and the cycle and instruction at which it ended."""


class Fuzzer:
    """The loop of a campaign, one case at a time."""

    def __init__(self, target: Setup) -> None:
        runner = self._runner = Runner(target, SEED)
        runner.advance(())
        generator = self._generator = runner.bench.target.case_generator()
        runner.advance(generator.setup)
        self._corpus = Corpus(generator, runner.bench, Dice(SEED))

    def run_case(self) -> tuple[list[Step], Ending]:
        """Gives all the steps since the boot."""
        generator, machine = self._generator, self._runner.bench.machine
        steps = self._corpus.next_case(self._runner.playable)
        verdict = self._runner.run([*steps, *generator.ending]).verdict
        self._corpus.consider(steps)
        ending = (verdict, machine.now, machine.instructions)
        return [*generator.setup, *steps, *generator.ending], ending


def add_python_hook(machine: Machine) -> None:
    edges, previous = bytearray(EDGE_COUNT), 0

    def on_block(_engine: object, address: int, _size: int, _data: object) -> None:
        nonlocal previous
        edge = (previous ^ address) % EDGE_COUNT
        edges[edge] = min(edges[edge] + 1, 0xFF)
        previous = address >> 1

    machine._core._engine._unicorn.hook_add(unicorn.UC_HOOK_BLOCK, on_block)


def run_afresh(target: Setup, steps: list[Step], has_hook: bool) -> Ending:
    rig = Bench(target)
    if has_hook:
        add_python_hook(rig.machine)
    player = rig.begin(SEED)
    player.play(steps)
    return player.finish().verdict, rig.machine.now, rig.machine.instructions


def report(name: str, rate: float, note: str = "") -> None:
    print(f"{name:36} {rate:7.1f} cases/s  {note}".rstrip())


def measure_campaign(target: Setup) -> float:
    """Returns the peak megabytes of this process, so it goes before anything else."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.thread_time()
        summary = Campaign(target, Path(folder), seed=SEED, max_cases=CAMPAIGN_CASES).run()
        rate = summary.cases / (time.thread_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    note = f"{summary.commands / summary.cases:.1f} commands a case, {megabytes:.0f} MB at most"
    report(f"a campaign of {summary.cases:,} cases", rate, note)
    return megabytes


def compare_rates(target: Setup) -> float:
    """In processor time. Returns the median of the rounds' ratios."""
    fuzzer = Fuzzer(target)
    for _ in range(WARM_UP_CASES):
        fuzzer.run_case()
    tuned: list[float] = []
    fresh: dict[bool, list[float]] = {False: [], True: []}
    for _ in range(ROUNDS):
        gc.collect()  # The fuzzer must not pay for the baseline's old machines.
        start = time.thread_time()
        cases = [fuzzer.run_case() for _ in range(CASES_A_ROUND)]
        tuned.append(len(cases) / (time.thread_time() - start))
        for has_hook, rates in fresh.items():
            start = time.thread_time()
            if any(run_afresh(target, steps, has_hook) != ending for steps, ending in cases):
                raise SystemExit("a case ended differently on a fresh machine")
            rates.append(len(cases) / (time.thread_time() - start))
    ratios = Ratios(list(zip(tuned, fresh[True], strict=True)))
    report("fresh boot and Python block hook", ratios.theirs)
    report("fresh boot alone", statistics.median(fresh[False]))
    report("the fuzzer, on the same cases", ratios.ours, str(ratios))
    return ratios.median


def main() -> int:
    target = Settings(sanitize=False).load()  # They would step all code, past the hook.
    megabytes = measure_campaign(target)
    ratio = compare_rates(target)
    return 0 if ratio >= REQUIRED_RATIO and megabytes < MAX_MEGABYTES else 1


if __name__ == "__main__":
    sys.exit(main())
