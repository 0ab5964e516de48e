"""Whether a baseline of one planted bug hides a second, and whether it keeps other seeds quiet.

    python benchmarks/baselines.py [--cases N] [BUG...]

Prints a Markdown table, and exits with status 1 if a target is missed. Each bug is paired with the
next in the alphabet. Campaigns are bounded by cases, so the results repeat exactly.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from ringcheck.fuzz.campaign import Campaign
from ringcheck.fuzz.replaying import play_finding
from ringcheck.machine.image import parse_image
from ringcheck.scenario import Verdict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.firmware import built_elf
from support.npu import load_ring_scenario, npu_setup
from support.planted_bugs import PLANTED

OTHER_SEEDS = (2, 3, 4)
MOST_FLAKY = 3
MOST_CASES_FOR_SECOND = 20_000


def image_with(*names):
    return parse_image(built_elf(*(e for name in names for e in PLANTED[name].edits)), names[0])


def campaign(image, folder, seed, cases, baseline=(), **options):
    target = npu_setup(image)
    return Campaign(target, folder, seed=seed, max_cases=cases, baseline=baseline, **options)


def first_findings(image, folder, cases):
    """The campaign is resumed until it has any."""
    while not (findings := campaign(image, folder, 1, cases).run().findings):
        pass
    return [load_ring_scenario(finding.path) for finding in findings]


def finding_of_second(first, second, folder, baseline):
    """The first new one that the first bug alone does not bring about."""
    alone, found = npu_setup(image_with(first)), []

    def note(finding):
        failure = play_finding(alone, finding.scenario).failure
        if failure is None or failure.signature != finding.failure.signature:
            found.append(finding.failure.signature)
            both.stop()

    image = image_with(first, second)
    both = campaign(image, folder, 5, MOST_CASES_FOR_SECOND, baseline, on_finding=note)
    both.run()
    return found[0] if found else None


def measure(first, second, cases, folder):
    image = image_with(first)
    baseline, new = first_findings(image, folder / "baseline", cases), []
    quiet_seeds = 0
    for seed in OTHER_SEEDS:
        summary = campaign(image, folder / "other", seed, cases, baseline).run()
        quiet_seeds += summary.verdict is Verdict.PASSED
        new += (str(finding.failure.signature) for finding in summary.findings)
        shutil.rmtree(folder / "other")
    reported = finding_of_second(first, second, folder / "pair", baseline)
    return len(baseline), quiet_seeds, sorted(set(new)), reported


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bugs", nargs="*", metavar="BUG", help="by default, all of them")
    parser.add_argument("--cases", type=int, default=2000, help="in each campaign on one bug")
    options = parser.parse_args()
    if unknown := set(options.bugs) - set(PLANTED):
        parser.error(f"no bug is named {min(unknown)}")
    names, flaky, hidden = list(PLANTED), 0, 0
    print("| Bug | Findings | Seeds that pass | New on others | Second bug | Reported as |")
    print("|---" * 6 + "|")
    for first in options.bugs or names:
        second = names[(names.index(first) + 1) % len(names)]
        with tempfile.TemporaryDirectory() as folder:
            count, quiet_seeds, new, reported = measure(first, second, options.cases, Path(folder))
        flaky += quiet_seeds < len(OTHER_SEEDS)
        hidden += reported is None
        cells = (f"`{first}`", count, quiet_seeds, "; ".join(new), f"`{second}`", reported)
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print(f"\n{hidden} second bugs were hidden, and {flaky} bugs failed another seed.")
    return 0 if not hidden and flaky <= MOST_FLAKY else 1


if __name__ == "__main__":
    sys.exit(main())
