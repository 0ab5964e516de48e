"""How soon the fuzzer finds each bug of fixtures/blind_bugs, or any other that is named.

    python benchmarks/blind_bugs.py [--seeds N,N...] [--compare] [--seconds S] [BUG...]

Times are processor seconds, and a bug's time is its median over the seeds. Exits with status 1 if
over a tenth are not found or, with --compare, if feedback does not halve the time of the slow ones.
"""

import argparse
import gc
import math
import sys
from statistics import geometric_mean, median

import planted_bugs
from planted_bugs import SLOW_SECONDS, shown
from ringcheck.machine.image import parse_image
from support.npu import npu_setup
from support.planted_bugs import BLIND, planted_elf

MOST_RATIO = 0.5


def seed_list(text):
    return [int(each) for each in text.split(",")]


def compare(pairs, cut_off_seconds):
    """Each pair is a bug's time with feedback and without. Returns whether the target is met."""
    pairs = [[min(seconds, cut_off_seconds) for seconds in pair] for pair in pairs]
    overall = geometric_mean(with_it / without for with_it, without in pairs)
    print(f"Feedback's time over that without it, as a geometric mean of all: {overall:.2f}.")
    if not (slow := [pair for pair in pairs if pair[1] > SLOW_SECONDS]):
        print(f"None takes over {SLOW_SECONDS} s without feedback.")
        return True
    with_it, without = map(median, zip(*slow, strict=True))
    print(
        f"{len(slow)} take over {SLOW_SECONDS} s without feedback. Their median is {without:.1f} s"
        f" without it and {with_it:.1f} s with: a ratio of {with_it / without:.2f}."
    )
    return with_it <= MOST_RATIO * without


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bugs", nargs="*", metavar="BUG")
    parser.add_argument("--seeds", type=seed_list, default=[1], metavar="N,N...")
    parser.add_argument("--compare", action="store_true", help="also run without feedback")
    parser.add_argument("--seconds", type=float, default=60, help="the cut-off")
    options = parser.parse_args()
    gc.set_threshold(20_000)  # As in a campaign.
    modes = {"Feedback": True, "No feedback": False} if options.compare else {"Feedback": True}
    print("| Bug |", *(f"{title} | Each seed |" for title in modes), "Rules |")
    print("|---" * (2 + 2 * len(modes)) + "|")
    rows = []
    for name in options.bugs or BLIND:
        setup = npu_setup(parse_image(planted_elf(name), f"{name}.elf"))
        times, rules = {mode: [] for mode in modes.values()}, set()
        for seed in options.seeds:  # In turn, since the machine's speed drifts.
            for mode, seconds in times.items():
                found = planted_bugs.hunt(setup, seed, options.seconds, has_feedback=mode)
                seconds.append(found.seconds)
                rules |= {found.failed.failure.signature.rule} if found.failed else set()
        rows.append([median(each) for each in times.values()])
        cells = (
            f"{shown(median(each))} | {' '.join(map(shown, each))} |" for each in times.values()
        )
        print(f"| `{name}` |", *cells, f"{', '.join(sorted(rules))} |", flush=True)
    missed = sum(row[0] == math.inf for row in rows)
    print(f"\nFound {len(rows) - missed} of {len(rows)}.")
    is_halved = not options.compare or compare(rows, options.seconds)
    return int(10 * missed > len(rows) or not is_halved)


if __name__ == "__main__":
    sys.exit(main())
