import hashlib
import io
from pathlib import Path

import numpy as np
import pytest

from support.command_line import assert_refused, ringcheck
from support.firmware import built_elf

MODELS = Path(__file__).parents[3] / "shared/models"
KWS = MODELS / "kws_ref_model.tflite"

pytestmark = pytest.mark.skipif(not KWS.exists(), reason="../shared/models is absent")


@pytest.fixture(scope="module")
def golden():
    return dict(np.load(MODELS / "kws_ref_model.golden.npz"))


@pytest.fixture
def sample(tmp_path, golden):
    np.save(tmp_path / "in.npy", golden["input0"][0])
    return tmp_path / "in.npy"


@pytest.mark.parametrize("case", range(6))
def test_keyword_spotting_equals_the_golden_file_at_every_layer(tmp_path, golden, case):
    np.save(tmp_path / "in.npy", golden["input0"][case])
    saving = ("--output", tmp_path / "out.npy", "--layers", tmp_path / "layers.npz")
    ran = ringcheck("infer", KWS, "--input", tmp_path / "in.npy", *saving, "--check", "--json")
    report = ran.json
    assert (ran.status, report["cpu_operators"]) == (0, 0)
    assert report["operators"] == len(golden["layer_tensor"])
    assert report["page_ins"] > 0
    assert report["evictions"] > 0
    assert np.array_equal(np.load(tmp_path / "out.npy"), golden["output0"][case])
    layers = np.load(tmp_path / "layers.npz")
    hashes = [hashlib.sha256(layers[str(i)]).hexdigest() for i in golden["layer_tensor"]]
    assert hashes == list(golden["layer_sha256"][case].astype(str))


def test_memory_order_and_an_archive_change_nothing(tmp_path, golden):
    np.save(tmp_path / "in.npy", np.asfortranarray(golden["input0"][0]))
    ran = ringcheck("infer", KWS, "--input", tmp_path / "in.npy", "--output", tmp_path / "o.NPZ")
    assert "SOFTMAX" in ran.out
    assert np.array_equal(np.load(tmp_path / "o.NPZ")["output0"], golden["output0"][0])


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


GOOD = npy(np.zeros((1, 49, 10, 1), np.int8))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(np.zeros((49, 10), np.int8)), "[1, 49, 10, 1], found int8 of shape [49, 10]"),
        (npy(np.zeros((1, 49, 10, 1), np.float32)), "found float32"),
        (npy(np.array([{}], object)), "not numbers"),
        (GOOD[:-1], "is truncated"),
        (GOOD[:40], "damaged .npy header"),
        (GOOD.replace(b"(1, 49, 10, 1), }       ", b"(99999999999999999, 9), }"), "in.npy"),
        (b"1,2,3", "not a .npy file"),
    ],
    ids=["shape", "type", "pickle", "truncated", "header", "huge", "text"],
)
def test_a_bad_tensor_is_refused(tmp_path, content, cause):
    (tmp_path / "in.npy").write_bytes(content)
    assert_refused(ringcheck("infer", KWS, "--input", tmp_path / "in.npy"), "in.npy", cause)


def test_a_bad_model_is_refused(tmp_path, sample):
    (tmp_path / "cut.tflite").write_bytes(KWS.read_bytes()[:20_000])
    assert_refused(ringcheck("infer", tmp_path / "cut.tflite", "--input", sample), "cut.tflite")
    resnet = MODELS / "pretrainedResnet_quant.tflite"
    assert_refused(ringcheck("infer", resnet, "--input", sample), "NHWC int8 of shape [1, 32")
    assert ringcheck("inspect", resnet, "--json").json["operator_counts"]["ADD"] == 3


def test_a_failed_run_writes_no_output(tmp_path, sample):
    wrong = ("paged/command/compute.c", "job->pad_top = window->pad_top;", "job->pad_top = 0;")
    (tmp_path / "fw.elf").write_bytes(built_elf(wrong))
    options = ("--image", tmp_path / "fw.elf", "--output", tmp_path / "out.npy", "--check")
    ran = ringcheck("infer", KWS, "--input", sample, *options)
    assert ran.status == 1
    assert "FAILED" in ran.out
    assert not (tmp_path / "out.npy").exists()


@pytest.mark.parametrize(
    ("name", "profile", "uses_cpu"),
    [("pretrainedResnet_quant", "reference", False), ("person_detect", "microcontroller", True)],
)
def test_a_converted_model_equals_the_golden_file(tmp_path, name, profile, uses_cpu):
    """LiteRT refuses the source of the second, for its biases' quantized dimension."""
    golden, made = np.load(MODELS / f"{name}.golden.npz"), tmp_path / "made.tflite"
    np.save(tmp_path / "in.npy", golden["input0"][0])
    ringcheck("convert", MODELS / f"{name}.tflite", "-o", made, "--profile", profile)
    saving = ("--layers", tmp_path / "layers.npz")
    report = ringcheck("infer", made, "--input", tmp_path / "in.npy", *saving, "--json").json
    assert bool(report["cpu_operators"]) == uses_cpu
    layers = np.load(tmp_path / "layers.npz")
    hashes = [hashlib.sha256(layers[str(i)]).hexdigest() for i in golden["layer_tensor"]]
    assert hashes == list(golden["layer_sha256"][0].astype(str))
