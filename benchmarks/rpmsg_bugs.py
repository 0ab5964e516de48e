"""How soon the fuzzer finds each timed bug of fixtures/rpmsg_bugs, or any other that is named.

    python benchmarks/rpmsg_bugs.py [--seeds N] [--platform rpmsg] [BUG...]

Prints a Markdown table, and exits with status 1 if a target is missed. Times are processor time in
one process, from before the boot to the end of the first case that fails.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import planted_bugs
from ringcheck import Settings

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "rpmsg"
BUGS = tomllib.loads((ROOT / "fixtures" / "rpmsg_bugs" / "bugs.toml").read_text())
MAX_SECONDS = 30


def build(bug, folder, platform=EXAMPLE / "chip.toml"):
    """The settings for the example with this entry's edits."""
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    source = (EXAMPLE / "firmware.c").read_text()
    for old in (key for key in bug if key.startswith("old")):
        assert source.count(bug[old]) == 1, bug[old]
        source = source.replace(bug[old], bug[old.replace("old", "new")])
    Path(folder, "firmware.c").write_text(source)
    subprocess.run(["make", "-sB", "-C", folder, f"PYTHON={sys.executable}"], check=True)
    return Settings(image=Path(folder, "rpmsg.elf"), platform=platform)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--platform", default=EXAMPLE / "chip.toml")
    parser.add_argument("bugs", nargs="*", default=[n for n in BUGS if BUGS[n].get("timed")])
    options, is_met = parser.parse_args(), True
    print("| Bug | Sample | Median seconds | Rules |\n|---|---|---|---|")
    for name in options.bugs:
        with tempfile.TemporaryDirectory() as folder:
            settings = build(BUGS[name], folder, options.platform)
            setup = settings.load()
            sample = setup.play(settings.load_scenario(EXAMPLE / "sample.toml")).verdict.value
            seeds = range(1, options.seeds + 1)
            hunts = [planted_bugs.hunt(setup, seed, 2 * MAX_SECONDS) for seed in seeds]
        seconds = statistics.median(each.seconds for each in hunts)
        rules = {each.failed.failure.signature.rule for each in hunts if each.failed}
        is_met &= sample == "passed" and seconds < MAX_SECONDS
        shown = planted_bugs.shown(seconds)
        print(f"| `{name}` | {sample} | {shown} | {', '.join(sorted(rules))} |", flush=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
