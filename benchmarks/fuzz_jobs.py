"""Two fuzzing jobs against one, from an empty corpus, and the memory of a worker.

The ratio by the clock needs two idle cores. The ratio by processor time is what two idle cores
would give if no worker ever waited: it charges two jobs for sharing cases and for their campaign.
The first is judged, or with --busy the second.

Exits with status 1 if the ratio is under 1.7, or a worker takes 300 MB or keeps growing.
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from ringcheck.fuzz.campaign import Campaign, Summary
from ringcheck.target.settings import Settings

REQUIRED_RATIO = 1.7
MAX_MEGABYTES = 300
MAX_LATE_GROWTH = 1.1
"""Over the second half of a campaign, in which the corpus still grows a little."""


@dataclass(frozen=True)
class Measured:
    clock_rate: float
    processor_rate: float
    megabytes: list[float]
    """Of the largest worker, as the campaign went on."""


def measure(jobs: int, cases: int) -> Measured:
    megabytes: list[float] = []
    own = psutil.Process()

    def sample(_: Summary) -> None:
        megabytes.append(max(each.memory_info().rss for each in own.children() or [own]) / 1e6)

    target = Settings().load()
    with tempfile.TemporaryDirectory() as folder:
        start, used = time.monotonic(), sum(os.times()[:4])
        Campaign(target, Path(folder), seed=1, max_cases=cases, jobs=jobs, on_progress=sample).run()
        seconds, used = time.monotonic() - start, sum(os.times()[:4]) - used
    print(
        f"{jobs} job{'s' if jobs > 1 else ' '}  {cases:,} cases  {cases / seconds:6.1f} a second  "
        f"{cases / used:6.1f} a processor second  "
        f"{megabytes[len(megabytes) // 2]:.0f} MB at half time, {max(megabytes):.0f} MB at most"
    )
    return Measured(cases / seconds, cases / used, megabytes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000, help="for each job")
    parser.add_argument("--busy", action="store_true", help="judge by processor time")
    options = parser.parse_args()
    two, one = measure(2, 2 * options.cases), measure(1, options.cases)
    by_clock = two.clock_rate / one.clock_rate
    by_processor = 2 * two.processor_rate / one.processor_rate
    print(f"two jobs give {by_clock:.2f}x by the clock, and {by_processor:.2f}x by processor time")
    peak, halfway = max(two.megabytes), two.megabytes[len(two.megabytes) // 2]
    is_fast = (by_processor if options.busy else by_clock) >= REQUIRED_RATIO
    return 0 if is_fast and peak < min(MAX_MEGABYTES, halfway * MAX_LATE_GROWTH) else 1


if __name__ == "__main__":
    sys.exit(main())
