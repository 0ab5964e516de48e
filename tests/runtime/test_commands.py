import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringcheck.targets.npu import model_scenario
from ringcheck.targets.npu.runtime.command_records import records_run
from ringcheck_protocol.commands import Barrier, Loop, Nop
from support.command_line import assert_refused, ringcheck
from support.tflite_builder import Network, to_tflite

STRICT = """
format = "ringcheck-profile"
version = 1
name = "strict"
allow_fallback = false
chip = { tensor_memory = "64K" }
operators = { CONV_2D = {} }
"""


def infer(model, sample, *options):
    np.save(model.with_name("in.npy"), sample.input)
    return ringcheck("infer", model, "--input", model.with_name("in.npy"), *options)


def test_the_report_says_why_and_writes_nothing(split, tmp_path):
    ran = ringcheck("convert", split.path)
    assert (ran.status, ran.err) == (0, "")
    order = ["ELU) runs on the CPU", "rule ", "remedy", "NPU, CPU, NPU", "bytes moved"]
    places = [ran.out.index(text) for text in (*order, "peak TCM", "estimated cycles")]
    assert places == sorted(places)
    assert list(tmp_path.iterdir()) == [split.path]


def test_one_command_is_counted_in_the_singular(tmp_path):
    network = Network()
    network.reshape(network.input((1, 4)), (4,))
    (model := tmp_path / "m.tflite").write_bytes(to_tflite(network.model()))
    np.save(tmp_path / "in.npy", *network.random_inputs())
    assert "ran 1 command in" in ringcheck("infer", model, "--input", tmp_path / "in.npy").out


def test_a_converted_model_runs_as_npu_cpu_npu(split, tmp_path):
    made = tmp_path / "made.tflite"
    route = ringcheck("convert", split.path, "-o", made, "--json").json
    assert [each["processor"] for each in route["operators"]] == ["npu", "cpu", "npu"]
    assert min(route[key] for key in ("bytes_moved", "peak_tensor_bytes", "estimated_cycles")) > 0
    assert ringcheck("inspect", made, "--json").json["operators"] == route["operators"]
    assert route["source_sha256"] in ringcheck("inspect", made).out

    saving = ("--output", tmp_path / "out.npy", "--layers", tmp_path / "layers.npz")
    report = infer(made, split, *saving, "--check", "--json").json
    assert (report["status"], report["cpu_operators"], report["completions"]) == ("passed", 1, 2)
    assert_array_equal(np.load(tmp_path / "out.npy"), split.expected, strict=True)
    indices = [str(each.outputs[0]) for each in split.model.operators]
    assert sorted(np.load(tmp_path / "layers.npz")) == sorted(indices)


def test_the_layers_add_up_to_the_inference(plain):
    report = infer(plain.path, plain, "--json").json
    cycles = [layer["cycles"] for layer in report["layers"]]
    assert min(cycles) > 0
    assert sum(cycles) == report["inference_cycles"]
    assert sum(layer["commands"] for layer in report["layers"]) == report["records"]
    assert f"{cycles[1]:,}" in infer(plain.path, plain).out


def test_loops_are_unrolled_as_the_firmware_runs_them():
    inner = Loop(iterations=2, body_bytes=4).encode() + Nop().encode()
    commands = Loop(iterations=2, body_bytes=len(inner)).encode() + inner + Barrier().encode()
    kinds = [type(record.command) for record in records_run(commands)]
    assert kinds == [Loop, *[Loop, Nop, Nop] * 2, Barrier]


@pytest.mark.parametrize("spelled_records", [5000, 0])
def test_saved_traffic_passes_and_checks_the_output(split, tmp_path, monkeypatch, spelled_records):
    monkeypatch.setattr(model_scenario, "MAX_SPELLED_RECORDS", spelled_records)
    path = tmp_path / "traffic.toml"
    assert infer(split.path, split, "--save-scenario", path).status == 0
    text = path.read_text()
    assert ("CONV_2D" in text) == bool(spelled_records)
    report = ringcheck("run", "--scenario", path, "--json").json
    assert (report["status"], report["completions"]) == ("passed", 2)

    steps = text.split("[[steps]]")
    del steps[max(n for n, step in enumerate(steps) if '"write"' in step)]  # The CPU's result.
    path.write_text("[[steps]]".join(steps))
    assert "holds the wrong bytes" in ringcheck("run", "--scenario", path).out


def test_without_fallback_the_operator_is_named(split, tmp_path):
    (tmp_path / "strict.toml").write_text(STRICT)
    strict = ("--profile", tmp_path / "strict.toml")
    converting = ringcheck("convert", split.path, "-o", tmp_path / "out.tflite", *strict)
    for ran in (converting, infer(split.path, split, *strict)):
        assert_refused(ran, "operator 1 (ELU)")
    assert not (tmp_path / "out.tflite").exists()


def test_mistakes_are_refused(plain, tmp_path):
    made = tmp_path / "made.tflite"
    assert_refused(ringcheck("convert", plain.path, "-o", plain.path), "is also an input")
    assert_refused(ringcheck("convert", plain.path, "-o", tmp_path / "no/m"), "cannot write")
    assert ringcheck("convert", plain.path, "-o", made).status == 0
    assert_refused(ringcheck("convert", made), "already converted")
    assert infer(made, plain, "--profile", "reference").status == 0
    assert_refused(infer(made, plain, "--profile", "microcontroller"), "for profile reference")
    made.write_bytes(made.read_bytes()[:-1])
    assert_refused(ringcheck("inspect", made), "damaged converted model")


def test_the_documented_example_runs(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    (example,) = re.findall(
        r"```python\n(.*?)```", Path("docs/runtime.md").read_text("utf-8"), re.S
    )
    exec(example, {})
