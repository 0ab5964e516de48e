"""How soon the fuzzer finds each bug of fixtures/blind_bugs, or any other that is named.

    python benchmarks/blind_bugs.py [BUG...]

Times are processor seconds, for seed 1. Exits with status 1 if over a tenth take over a minute.
"""

import gc
import sys

import planted_bugs
from ringcheck.machine.image import parse_image
from support.npu import npu_setup
from support.planted_bugs import BLIND, planted_elf

LIMIT_SECONDS = 60


def main():
    gc.set_threshold(20_000)  # As in a campaign.
    names, missed = sys.argv[1:] or list(BLIND), 0
    for name in names:
        setup = npu_setup(parse_image(planted_elf(name), f"{name}.elf"))
        found = planted_bugs.hunt(setup, 1, LIMIT_SECONDS)
        rule = found.failed.failure.signature.rule if found.failed else ""
        print(f"| `{name}` | {planted_bugs.shown(found.seconds)} | {rule} |", flush=True)
        missed += found.failed is None
    print(f"Found {len(names) - missed} of {len(names)}.")
    return int(10 * missed > len(names))


if __name__ == "__main__":
    sys.exit(main())
