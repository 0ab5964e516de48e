"""How soon the fuzzer finds each planted bug from an empty corpus, and how good its finding is.

    python benchmarks/planted_bugs.py [--seeds N] [--rival-seconds S] [BUG...]

Prints a Markdown table, and exits with status 1 if a target is missed. Times are processor time in
one process, from before the boot to the end of the first case that fails.
"""

import argparse
import gc
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from ringcheck.fuzz.corpus import Corpus
from ringcheck.fuzz.dice import Dice
from ringcheck.fuzz.triage import Triage
from ringcheck.fuzz.worker import FailedCase, Order, Worker
from ringcheck.machine.image import load_image
from ringcheck.machine.platform import load_platform
from ringcheck.target.generator import USUAL_COMMANDS, CaseGenerator
from ringcheck.targets.npu.fuzzing.builders import WAIT, Builders, submit
from ringcheck.targets.npu.fuzzing.fixture import Fixture
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.objects import Write, WriteCommands
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.rings import COMMAND_BYTES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.npu import npu_setup
from support.planted_bugs import PLANTED, planted_elf

LIMIT_SECONDS = 120
QUICK_SECONDS = 10
QUICK_BUGS = 20
SLOW_SECONDS = 5
MOST_MEDIAN_STEPS = 10

NPU = load_platform("npu")
BYTE_VALUES = (0, 1, 0x7F, 0x80, 0xFF)


class ByteMutator(CaseGenerator):
    """Starts from valid commands and command buffers, and knows them only as bytes."""

    def __init__(self, worker):
        self._worker = worker
        self._build = Builders(Fixture(worker.runner.bench.session), NPU)
        owner, random, self._seeds = self._build.fixture.owners[0], Dice(0), []
        for shape in dict.fromkeys(self._build.shapes):
            self._seeds.append([self._as_bytes(self._build.command([shape], owner, random))])
        for _ in range(4 * (Feature.COMMAND_BUFFERS in self._build.fixture.features)):
            builder = self._build.call_builder(owner, random)
            call = submit(owner.queues[0].name, builder.call())
            self._seeds.append([*map(self._as_bytes, (*builder.writes, call))])

    def case_commands(self, random):
        return USUAL_COMMANDS

    def is_command(self, step):
        return isinstance(step, Submit)

    def generate(self, random):
        steps = [
            self.mutate(step, random) if random.random() < 0.6 else step
            for step in random.choice(self._seeds)
        ]
        return steps + [WAIT] * (random.random() < 0.25)

    def mutate(self, step, random):
        if isinstance(step, Write):
            return replace(step, data=havoc(step.data, random))
        if isinstance(step, Submit):
            data = step.command.encode(self._worker.runner.bench.session)
            return replace(step, command=raw_command(havoc(data, random)))
        return step

    def _as_bytes(self, step):
        session = self._worker.runner.bench.session
        if isinstance(step, WriteCommands):
            data = b"".join(record.encode(session) for record in step.records)
            return Write(step.buffer, data, step.offset)
        return replace(step, command=raw_command(step.command.encode(session)))


def raw_command(data):
    length_bytes = int.from_bytes(data[2:4], "little")
    header = {"opcode": data[0], "flags": data[1], "length_bytes": length_bytes}
    return CommandSpec(0, header=header, trailing=data[4:COMMAND_BYTES])


def havoc(data, random):
    changed = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 4))):
        index = random.randrange(len(changed))
        old = changed[index]
        flipped, nudged = old ^ 1 << random.randrange(8), old + random.randint(-4, 4) & 0xFF
        noise = random.getrandbits(8)
        changed[index] = random.choice((flipped, nudged, noise, random.choice(BYTE_VALUES)))
    return bytes(changed)


class BytewiseWorker(Worker):
    def new_corpus(self, dice_seed):
        return Corpus(ByteMutator(self), self.runner.bench, Dice(dice_seed))


@dataclass(frozen=True)
class Hunt:
    seconds: float
    """Infinite if nothing was found."""
    failed: FailedCase | None = None


def hunt(target, seed, max_seconds, *, has_feedback=True, is_bytewise=False):
    start = time.process_time()
    worker = (BytewiseWorker if is_bytewise else Worker)(target, seed, has_feedback)
    failed = worker.start_failure
    while failed is None and time.process_time() - start < max_seconds:
        report = worker.work(Order(seed, (), 8, math.inf))
        if report.breakdown is not None:
            sys.exit(str(report.breakdown.cause))
        failed = next(iter(report.failed), None)
    return Hunt(time.process_time() - start if failed else math.inf, failed)


def shortened(target, seed, failed, folder):
    variant = None if failed.variant is None else target.variants[failed.variant]
    triage = Triage(target, seed, folder, must_hurry=lambda: False)
    return triage.add(failed.failure, failed.steps, 0, 0, variant)[0]


def replay_in_new_process(folder, image):
    """The verdict of each finding."""
    command = [sys.executable, "-m", "ringcheck", "replay", folder, "--image", image, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    return [result["status"] for result in json.loads(done.stdout)["results"]]


@dataclass(frozen=True)
class Row:
    seconds: list
    blind_seconds: float
    bytewise_seconds: float
    step_counts: list
    verdicts: list
    optimised_verdicts: list


def measure(name, options, folder):
    image, optimised, findings = folder / "bug.elf", folder / "optimised.elf", folder / "findings"
    image.write_bytes(planted_elf(name))
    optimised.write_bytes(planted_elf(name, "-O2"))
    target = npu_setup(load_image(image), NPU)
    seconds, step_counts = [], []
    for seed in range(1, options.seeds + 1):
        found = hunt(target, seed, LIMIT_SECONDS)
        seconds.append(found.seconds)
        if found.failed is not None:
            step_counts.append(len(shortened(target, seed, found.failed, findings).scenario.steps))
    return Row(
        seconds,
        statistics.median(
            hunt(target, seed, options.rival_seconds, has_feedback=False).seconds
            for seed in range(1, options.seeds + 1)
        ),
        hunt(target, 1, options.rival_seconds, is_bytewise=True).seconds,
        step_counts,
        *(
            replay_in_new_process(findings, each) if step_counts else []
            for each in (image, optimised)
        ),
    )


def shown(seconds):
    return f"{seconds:.1f}" if seconds < math.inf else "none"


def tally(verdicts):
    others = [f"{verdicts.count(v)} {v}" for v in ("inconclusive", "passed") if v in verdicts]
    return ", ".join((str(verdicts.count("failed")), *others))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bugs", nargs="*", metavar="BUG", help="by default, all of them")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rival-seconds", type=float, default=2, help="the two rivals' cut-off")
    options = parser.parse_args()
    if unknown := set(options.bugs) - set(PLANTED):
        parser.error(f"no bug is named {min(unknown)}")
    gc.set_threshold(20_000)  # As in a campaign.
    print("| Bug | Median | Slowest | No feedback | Bytes only | Steps | Repeat | At -O2 |")
    print("|---" * 8 + "|")
    rows = []
    for name in options.bugs or PLANTED:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(row := measure(name, options, Path(folder)))
        times = (statistics.median(row.seconds), max(row.seconds), row.blind_seconds)
        cells = (
            f"`{name}`",
            *map(shown, (*times, row.bytewise_seconds)),
            " ".join(map(str, row.step_counts)),
            *map(tally, (row.verdicts, row.optimised_verdicts)),
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    return report(rows, options.rival_seconds)


def report(rows, rival_seconds):
    medians = [statistics.median(row.seconds) for row in rows]
    found, quick = (
        sum(each < bound for each in medians) for bound in (LIMIT_SECONDS, QUICK_SECONDS)
    )
    steps = statistics.median([count for row in rows for count in row.step_counts] or [math.inf])
    verdicts = [verdict for row in rows for verdict in row.verdicts]
    optimised = [verdict for row in rows for verdict in row.optimised_verdicts]
    blind = sum(row.blind_seconds < math.inf for row in rows)
    bytewise = sum(row.bytewise_seconds < math.inf for row in rows)
    print(f"\nOf {len(rows)}, {found} under {LIMIT_SECONDS} s and {quick} under {QUICK_SECONDS} s.")
    print(f"Within {rival_seconds:g} s, {blind} with no feedback and {bytewise} with bytes only.")
    slow = [i for i, row in enumerate(rows) if row.blind_seconds > SLOW_SECONDS]
    if slow and rival_seconds > SLOW_SECONDS:
        without = statistics.median(min(rows[i].blind_seconds, rival_seconds) for i in slow)
        with_it = statistics.median(medians[i] for i in slow)
        print(
            f"{len(slow)} take over {SLOW_SECONDS} s with no feedback. Their median is at least"
            f" {without:.1f} s without it, and {shown(with_it)} with."
        )
    print(f"The median finding has {steps:g} steps.")
    print(f"Of {len(verdicts)}, fail again: {tally(verdicts)}. At -O2: {tally(optimised)}.")
    is_met = (
        found == len(rows)
        and len(rows) - quick <= len(PLANTED) - QUICK_BUGS
        and steps <= MOST_MEDIAN_STEPS
        and set(verdicts) == {"failed"}
        and "passed" not in optimised
    )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
