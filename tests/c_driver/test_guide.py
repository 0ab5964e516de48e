"""The examples of docs/c-driver.md."""

import ctypes
import shutil

import numpy as np
import pytest

from ringcheck.convert.sample_network import sample_input, sample_model
from support.c_driver import Host, Result, build_driver
from support.manual import ROOT, fenced_blocks, play
from support.tflite_builder import to_tflite

pytestmark = pytest.mark.campaign


def blocks(language):
    return "".join(text for tag, text in fenced_blocks("c-driver.md") if tag == language)


def test_the_commands_work_and_the_program_survives_a_reset(tmp_path):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    (tmp_path / "model.tflite").write_bytes(to_tflite(sample_model()))
    np.save(tmp_path / "input.npy", sample_input())
    printed = play(blocks("sh").splitlines(), tmp_path)
    assert (printed.count("The outputs are equal."), printed.count("No findings")) == (2, 1)

    (tmp_path / "guide.c").write_text(blocks("c"))
    program = build_driver(tmp_path / "guide.so", tmp_path / "guide.c")
    image, model = (
        (tmp_path / "same-core" / name).read_bytes() for name in ("firmware.bin", "upgraded.tflite")
    )
    host, scores, size = Host(program), (ctypes.c_int8 * 4)(), ctypes.c_size_t
    port = ctypes.byref(host.port)
    assert program.start(port, image, size(len(image)), model, size(len(model))) == Result.OK
    host.inject("core0", "stuck", 0)
    assert program.classify(sample_input("vertical").tobytes(), scores) == Result.OK
    assert np.argmax(scores) == 1
