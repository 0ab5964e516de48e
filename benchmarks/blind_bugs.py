"""How soon the fuzzer finds each bug of fixtures/blind_bugs, or any other that is named.

    python benchmarks/blind_bugs.py [--no-feedback] [--seconds S] [BUG...]

Times are processor seconds, for seed 1. Exits with status 1 if over a tenth are not found.
"""

import argparse
import gc
import sys

import planted_bugs
from ringcheck.machine.image import parse_image
from support.npu import npu_setup
from support.planted_bugs import BLIND, planted_elf


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bugs", nargs="*", metavar="BUG")
    parser.add_argument("--no-feedback", dest="has_feedback", action="store_false")
    parser.add_argument("--seconds", type=float, default=60, help="the cut-off")
    options = parser.parse_args()
    gc.set_threshold(20_000)  # As in a campaign.
    names, missed = options.bugs or list(BLIND), 0
    for name in names:
        setup = npu_setup(parse_image(planted_elf(name), f"{name}.elf"))
        found = planted_bugs.hunt(setup, 1, options.seconds, has_feedback=options.has_feedback)
        rule = found.failed.failure.signature.rule if found.failed else ""
        print(f"| `{name}` | {planted_bugs.shown(found.seconds)} | {rule} |", flush=True)
        missed += found.failed is None
    print(f"Found {len(names) - missed} of {len(names)}.")
    return int(10 * missed > len(names))


if __name__ == "__main__":
    sys.exit(main())
