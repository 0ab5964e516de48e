"""The cycles of networks in examples/same-core: on the NPU, and in plain C on the controller.

    python benchmarks/same_core.py

Prints a Markdown table. The MLPerf Tiny models are read from ../shared/models, and each must give
its golden output both ways.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ringcheck.convert.reader import read_model
from ringcheck.convert.sample_network import sample_model

ROOT = Path(__file__).resolve().parents[1]
MODELS = ROOT.parent / "shared" / "models"
NETWORKS = {
    "The built-in sample": None,
    "Anomaly detection": "ad01_int8",
    "Keyword spotting": "kws_ref_model",
    "ResNet": "pretrainedResnet_quant",
}
NARROW_CHIP = """format = "ringcheck-platform"
version = 1
extends = "chip.toml"
blocks.core = { count = 1, lanes = 4, multiplies_per_lane = 1 }
"""
RINGCHECK = (sys.executable, "-m", "ringcheck")


def copy_example(folder):
    command = [*RINGCHECK, "init", folder / "same core", "--example", "same-core"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=60)
    return folder / "same core"


def make(example, *words):
    command = ["make", "-s", f"PYTHON={shlex.quote(sys.executable)}", *words]
    subprocess.run(command, cwd=example, check=True, stdout=subprocess.DEVNULL, timeout=600)


def make_with(example, model, inputs, outputs):
    variables = []
    for variable, arrays in (("INPUT", inputs), ("EXPECTED", outputs)):
        names = [f"{variable.lower()}{index}.npy" for index in range(len(arrays))]
        for name, array in zip(names, arrays, strict=True):
            np.save(example / name, array)
        variables.append(f"{variable}={' '.join(names)}")
    make(example, f"MODEL={model}", *variables)


def make_golden(example, name, case=0):
    golden = np.load(MODELS / f"{name}.golden.npz")
    inputs = [golden[key][case] for key in sorted(golden) if key.startswith("input")]
    make_with(example, MODELS / f"{name}.tflite", inputs, [golden["output0"][case]])


def cycles(example, platform="chip.toml"):
    """On the NPU, and in plain C."""
    command = [*RINGCHECK, "run", "same-core.elf", "--platform", platform]
    printed = subprocess.check_output(command, cwd=example, text=True, timeout=600)
    return [int(count) for count in re.findall(r"(\d+) cycles, output", printed)]


def multiplies(model):
    """Of the layers with weights, padding included."""
    total = 0
    for operator in model.operators:
        if operator.name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            weights, output = (model.tensors[at] for at in (operator.inputs[1], *operator.outputs))
            total += weights.elements * output.elements // output.shape[-1]
    return total


def main():
    print("| Network | Multiplies | Plain C | For each multiply | NPU | Speed-up | Narrow NPU |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        example = copy_example(Path(scratch))
        (example / "narrow.toml").write_text(NARROW_CHIP)
        for title, name in NETWORKS.items():
            if name is None:
                make(example)
            else:
                make_golden(example, name)
            count = multiplies(read_model(MODELS / f"{name}.tflite") if name else sample_model())
            (npu, plain), (narrow, _) = cycles(example), cycles(example, "narrow.toml")
            print(
                f"| {title} | {count:,} | {plain:,} | {plain / count:.1f} | {npu:,} "
                f"| {plain / npu:.1f} | {plain / narrow:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
