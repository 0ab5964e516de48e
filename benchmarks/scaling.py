"""Ten times the commands, corpus or model, against the usual size.

It needs Linux. Each measurement is one command in a new process. Its processor time and peak
memory are counted from the end of a run of the same command on a tiny input, so that start-up
hides nothing.

Exits with status 1 if the larger input takes over 12 times the time, or 10 times the memory.
"""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from measuring import ROUNDS, Ratios
from ringcheck.cli.main import execute
from ringcheck.fuzz.folder import CORPUS, CampaignFolder
from ringcheck_firmware.reference import IMAGE_PATH

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

MAX_TIME_RATIO = 12
MAX_MEMORY_RATIO = 10
NOISE_MEGABYTES = 1
"""The allocator grows in steps, so less than this counts as this."""
SCENARIO_START = """format = "ringcheck-scenario"
version = 1
target = "ring"
steps = [
{ action = "context", name = "app" },
{ action = "queue", name = "work", context = "app" },
{ action = "buffer", name = "out", context = "app", size_bytes = 256 },
"""
FILL = """{{ action = "submit", queue = "work", opcode = "FILL", expect = "OK", \
fields = {{ destination = "out", row_bytes = {}, pattern = {} }} }},
"""


def scenario_text(first: int, count: int) -> str:
    numbers = range(first, first + count)
    return SCENARIO_START + "".join(FILL.format(1 + n % 256, n) for n in numbers) + "]\n"


def commands(folder: Path, count: int) -> list[str]:
    (folder / "fills.toml").write_text(scenario_text(0, count))
    return ["run", "--scenario", str(folder / "fills.toml")]


def corpus(folder: Path, count: int) -> list[str]:
    from support.npu import load_ring_scenario

    draft = folder / "draft.toml"
    for number in range(count):
        draft.write_text(scenario_text(number, 6))
        # Saved as a campaign would, since `minimize` removes no case that someone wrote.
        CampaignFolder(folder).save(CORPUS, load_ring_scenario(draft))
    draft.unlink()
    return ["corpus", "minimize", str(folder), "--image", str(IMAGE_PATH)]


def model(folder: Path, layers: int) -> list[str]:
    from support.tflite_builder import Network, to_tflite

    network = Network()
    features = network.input((1, 16, 16, 16))
    for _ in range(layers):
        features = network.convolution(features, 16, kernel=(1, 1))
    (folder / "model.tflite").write_bytes(to_tflite(network.model()))
    np.save(folder / "input.npy", network.random_inputs()[0])
    return ["infer", str(folder / "model.tflite"), "--input", str(folder / "input.npy")]


Maker = Callable[[Path, int], list[str]]
USUAL_SIZES: dict[Maker, int] = {commands: 500, corpus: 40, model: 30}


def usage() -> tuple[float, float]:
    """Processor seconds, and peak megabytes. `getrusage` would count the parent's peak too."""
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return time.process_time(), int(kibibytes) * 1024 / 1e6


def measure_here(tiny: list[str], real: list[str]) -> None:
    readings = []
    for arguments in (tiny, real):
        with contextlib.redirect_stdout(io.StringIO()):
            if status := execute(arguments):
                sys.exit(status)
        readings.append(usage())
    print(json.dumps(np.subtract(readings[1], readings[0]).tolist()))


def measure(make: Maker, size: int, folder: Path) -> tuple[float, float]:
    runs = []
    for name, count in (("tiny", 1), ("real", size)):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
        runs.append(make(folder / name, count))
    printed = subprocess.check_output([sys.executable, __file__, json.dumps(runs)], timeout=600)
    seconds, megabytes = json.loads(printed)
    return seconds, max(megabytes, NOISE_MEGABYTES)


def compare(make: Maker, size: int, folder: Path) -> bool:
    rounds = [
        (measure(make, 10 * size, folder), measure(make, size, folder)) for _ in range(ROUNDS)
    ]
    times, memory = (Ratios([(large[n], usual[n]) for large, usual in rounds]) for n in (0, 1))
    print(
        f"{make.__name__:9}{10 * size:6,} against {size:3}: {times.ours:.2f} s, {times};"
        f" {memory.ours:.0f} MB, {memory}",
        flush=True,
    )
    return times.median <= MAX_TIME_RATIO and memory.median <= MAX_MEMORY_RATIO


def main() -> int:
    if sys.argv[1:]:
        measure_here(*json.loads(sys.argv[1]))
        return 0
    with tempfile.TemporaryDirectory() as name:
        results = [compare(make, size, Path(name)) for make, size in USUAL_SIZES.items()]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
