"""Where `ringcheck explain` ranks the faulty function, for each planted bug.

    python benchmarks/explain_bugs.py [--seed N] [BUG...]

Prints a Markdown table, and exits with status 1 if a target is missed. Each bug is explained from
the fuzzer's first finding, which is kept in .firmware_cache/ until the image changes. Times are the
processor time of the whole command.
"""

import argparse
import json
import re
import resource
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nvme_bugs
import planted_bugs
from ringcheck import Settings
from ringcheck_firmware.reference import SOURCE_FOLDER

CACHE = Path(__file__).parents[1] / ".firmware_cache" / "explain"
FIRST, LEAST_SHARE, MAX_SECONDS = 5, 0.75, 20
BUGS = [*sorted(planted_bugs.PLANTED), *(f"nvme/{name}" for name in sorted(nvme_bugs.BUGS))]
# The method's weights were chosen on these. They are named, so that a new bug moves none of them.
TUNED_ON = """
    doorbell_past_ring failed_job_keeps_engine generation_survives_reset
    job_outlives_queue_reset loop_count_read_again lost_interrupt no_free_completion_slot
    offset_plus_size_wraps phase_before_body read_only_destination share_not_cleared
    signed_size_clamp start_without_fence starved_job_times_out timer_feeds_watchdog
    unchecked_binding_count waiter_survives_reset wide_index_mask nvme/abort_race
    nvme/deleted_under_command nvme/foreign_buffer nvme/freed_handle nvme/late_phase
    nvme/lost_doorbell nvme/old_completion nvme/overflow_at_16 nvme/transfer_outlives_reset
    nvme/unfenced_interrupt
"""
HELD_OUT = set(BUGS) - set(TUNED_ON.split())

_FUNCTION = re.compile(r"^\w[^;{}=#]*?(\w+)\([^;{}]*\) \{\n.*?^\}", re.MULTILINE | re.DOTALL)


def faulty_functions(name):
    """Those whose bodies the bug's edits change."""
    if name.startswith("nvme/"):
        bug = nvme_bugs.BUGS[name.removeprefix("nvme/")]
        edits = [(nvme_bugs.EXAMPLE / "firmware.c", bug["old"], bug["new"])]
    else:
        edits = [(SOURCE_FOLDER / file, *rest) for file, *rest in planted_bugs.PLANTED[name].edits]
    names = set()
    for path, old, new in edits:
        sound = path.read_text()
        before = {match[0] for match in _FUNCTION.finditer(sound)}
        after = _FUNCTION.finditer(sound.replace(old, new))
        names |= {match[1] for match in after if match[0] not in before}
    return names


def finding_of(name, seed):
    """The settings of the build with this bug, and the path of a finding."""
    folder = CACHE / name
    folder.mkdir(parents=True, exist_ok=True)
    if name.startswith("nvme/"):
        settings = nvme_bugs.build(name.removeprefix("nvme/"), folder)
    else:
        settings = Settings(image=folder / "bug.elf")
        settings.image.write_bytes(planted_bugs.planted_elf(name))
    setup = settings.load()
    path = folder / "findings" / f"{setup.image.sha256[:12]}-{seed}.toml"
    if not path.exists():
        found = planted_bugs.hunt(setup, seed, planted_bugs.LIMIT_SECONDS)
        if found.failed is None:
            return settings, None
        planted_bugs.shortened(setup, seed, found.failed, path.parent).path.rename(path)
    return settings, path


def suspects_of(command, settings, path):
    """The functions that the command names, and its processor seconds."""
    options = {"image": settings.image, "platform": settings.platform, "target": settings.target}
    words = [f"--{name}={value}" for name, value in options.items() if value]
    line = [sys.executable, "-m", "ringcheck", command, path, *words, "--json"]
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, check=False)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    keys = json.loads(done.stdout)
    return [each["function"] for each in keys.get("results", [keys])[0]["suspects"]], seconds


@dataclass(frozen=True)
class Ranks:
    name: str
    rank: int | None = None
    brief_rank: int | None = None
    """Among the suspects that `replay` and `fuzz` show."""
    seconds: float = 0.0


def measure(name, seed):
    settings, path = finding_of(name, seed)
    if path is None:
        return Ranks(name)
    faulty = faulty_functions(name)
    (full, seconds), (brief, _) = (suspects_of(c, settings, path) for c in ("explain", "replay"))
    ranks = (
        next((n for n, f in enumerate(each, 1) if f in faulty), None) for each in (full, brief)
    )
    return Ranks(name, *ranks, seconds)


def within(rows, places):
    return sum(row.rank is not None and row.rank <= places for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bugs", nargs="*", metavar="BUG", help="by default, all of them")
    parser.add_argument("--seed", type=int, default=1, help="the fuzzer's")
    options = parser.parse_args()
    if unknown := set(options.bugs) - set(BUGS):
        parser.error(f"no bug is named {min(unknown)}")
    print("| Bug | Held out | Rank | In `replay` | Seconds |\n|---|---|---|---|---|")
    rows = []
    for name in options.bugs or BUGS:
        rows.append(row := measure(name, options.seed))
        cells = ("yes" * (name in HELD_OUT), row.rank or "none", row.brief_rank or "none")
        print(f"| `{name}` | {' | '.join(map(str, cells))} | {row.seconds:.1f} |", flush=True)
    held = [row for row in rows if row.name in HELD_OUT]
    tuned = [row for row in rows if row.name not in HELD_OUT]
    print()
    for label, part in (("Tuned on", tuned), ("Held out", held), ("All", rows)):
        brief = sum(row.brief_rank is not None for row in part)
        print(
            f"{label}: of {len(part)}, {within(part, 1)} first and {within(part, FIRST)} in the"
            f" first {FIRST}; replay shows {brief}."
        )
    times = [row.seconds for row in rows]
    print(f"Seconds: median {statistics.median(times):.1f}, slowest {max(times):.1f}.")
    return 0 if within(rows, FIRST) >= LEAST_SHARE * len(rows) and max(times) < MAX_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
