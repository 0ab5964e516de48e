"""A whole emulated inference, against TFLite Micro on the same host, for the MLPerf Tiny models.

Ours is `Session.run` on a loaded model: the driver, the reference firmware instruction by
instruction, the engines, and the monitors that `infer --no-check` has on. Theirs is setting
the input, invoking and reading the output of a loaded interpreter. The two take turns, each run
has a new random input, and the outputs must be equal. A model's figure is the median of the
turns' ratios of processor time.

Give the models' folder, by default ../shared/models. Exits with status 1 if the geometric mean of
the ratios is above 3.5.
"""

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from measuring import Ratios
from ringcheck import open_session
from ringcheck.target.bench import Bench
from ringcheck.target.settings import Settings
from ringcheck.targets.npu.emulated_device import EmulatedDevice

MODELS = ("kws_ref_model", "vww_96_int8", "pretrainedResnet_quant", "ad01_int8")
MAX_RATIO = 3.5
WARM_UP_ROUNDS = 2
ROUNDS = 21


def measure(path: Path, interpreter: Any) -> float:
    bench = Bench(Settings(check_results=False).load())
    random = np.random.default_rng(1)
    ours, theirs = [], []
    with EmulatedDevice(bench) as device, open_session(device, path) as session:
        shape = session.describe()["inputs"][0]["shape"]
        for _ in range(WARM_UP_ROUNDS + ROUNDS):
            values = random.integers(-128, 128, shape, np.int8)
            instructions, start = bench.machine.instructions, time.process_time()
            inference = session.run(values)
            middle = time.process_time()
            interpreter.set_input(values, 0)
            interpreter.invoke()
            expected = interpreter.get_output(0)
            theirs.append(time.process_time() - middle)
            ours.append(middle - start)
            instructions = bench.machine.instructions - instructions
            if inference.cpu_operators or not np.array_equal(inference.outputs[0], expected):
                sys.exit(f"{path.stem}: did not give TFLite Micro's result wholly on the NPU")
    ratios = Ratios(list(zip(ours, theirs, strict=True))[WARM_UP_ROUNDS:])
    print(
        f"{path.stem:24} {inference.records:8,} {instructions:12,} {ratios.ours * 1e3:12.2f}"
        f" {ratios.theirs * 1e3:15.2f}  {ratios}"
    )
    return ratios.median


def main() -> int:
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "shared/models"
    paths = [folder / f"{name}.tflite" for name in MODELS]
    if missing := [path for path in paths if not path.exists()]:
        print(f"Skipped: {missing[0]} is absent.")
        return 0
    try:
        from tflite_micro.python.tflite_micro.runtime import Interpreter
    except ImportError:
        print("Skipped: tflite-micro is not installed.")
        return 0
    print(f"{'model':24} commands instructions Ringcheck ms TFLite Micro ms  ratio")
    ratios = [
        measure(path, Interpreter.from_bytes(path.read_bytes(), arena_size=1 << 20))
        for path in paths
    ]
    ratio = statistics.geometric_mean(ratios)
    print(f"Geometric mean: {ratio:.2f} times TFLite Micro's time. The limit is {MAX_RATIO}.")
    return int(ratio > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
