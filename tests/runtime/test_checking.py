"""Results are checked unless the user says otherwise, and a verdict says what it covers."""

import hashlib

import numpy as np
import pytest

from ringcheck import ViolationError, open_device, open_session
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_models.compute_core.model import ComputeCore
from support.command_line import assert_refused, ringcheck
from support.small_models import Sample
from support.tflite_builder import Network

BLANK_CORE = """
from ringcheck_models.compute_core.model import ComputeCore

class BlankCore(ComputeCore):
    def prepare(self, job):
        right = ComputeCore.prepare(self, job)
        return right._replace(data=b"\\0" * len(right.data))

DEVICES = {"compute_core": BlankCore}
"""


def infer(sample, *options):
    np.save(path := sample.path.with_name("in.npy"), sample.input)
    return ringcheck("infer", sample.path, "--input", path, *options)


@pytest.fixture
def blank_core(tmp_path):
    (path := tmp_path / "blank_core.py").write_text(BLANK_CORE)
    return "--device-module", path


@pytest.mark.parametrize("options", [(), ("--check",)])
def test_a_core_that_gives_zeros_fails(plain, blank_core, options):
    ran = infer(plain, *blank_core, *options, "--json")
    assert (ran.status, ran.json["failure"]["requirement"]) == (1, "COMP-001")
    assert "their check is off" not in str(ran.json["unchecked"])


def test_a_core_that_gives_zeros_fails_a_session(plain, monkeypatch):
    def prepare(self, job, right=ComputeCore.prepare):
        work = right(self, job)
        return work._replace(data=bytes(len(work.data)))

    monkeypatch.setattr(ComputeCore, "prepare", prepare)
    with pytest.raises(ViolationError, match="COMP-001"):
        open_session(open_device(), plain.path).run(plain.input)


def test_a_pass_without_the_check_says_so(plain, blank_core):
    report = infer(plain, *blank_core, "--no-check", "--json").json
    (sentence,) = (each for each in report["unchecked"] if "their check is off" in each)
    assert report["status"] == "passed"
    assert "--no-check" in report["repeat"]
    assert f"\n  unchecked {sentence}\n" in infer(plain, "--no-check").out


def test_an_unchecked_result_is_never_saved_as_expected(plain, tmp_path):
    ran = infer(plain, "--no-check", "--save-scenario", tmp_path / "s.toml")
    assert_refused(ran, "--no-check")
    assert not (tmp_path / "s.toml").exists()


def test_operators_on_the_cpu_are_named_as_unchecked(split, tmp_path):
    assert "operators that LiteRT runs: 1" in infer(split, "--json").json["unchecked"]
    network = Network()
    source = network.input((1, 4))
    network.operator("ELU", (source,), network.activation((1, 4), 1 / 256, -128))
    assert "no operator runs on the NPU" in infer(Sample(network, tmp_path / "m")).out


@pytest.mark.parametrize("fails", [False, True])
def test_the_verdict_names_the_image(plain, blank_core, tmp_path, fails):
    (image := tmp_path / "fw.elf").write_bytes(IMAGE_PATH.read_bytes())
    options = ("--image", image, *(blank_core if fails else ()))
    digest = hashlib.sha256(image.read_bytes()).hexdigest()
    report = infer(plain, *options, "--json").json
    assert (report["image"], report["image_sha256"]) == (str(image), digest)
    ran = infer(plain, *options)
    assert (ran.status, f"\n  image     {image} ({digest[:12]})\n" in ran.out) == (fails, True)
