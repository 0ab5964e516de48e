"""The networks that users bring, each against TFLite Micro, or LiteRT where Micro cannot run it."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringcheck import open_session
from support.command_line import ringcheck
from support.litert_models import litert_interpreter, run_litert, run_micro_frames

MORE_MODELS = Path(__file__).parents[3] / "shared/more-models"

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*run on the CPU"),
    pytest.mark.skipif(not MORE_MODELS.exists(), reason="../shared/more-models is absent"),
]


def run_litert_frames(data, frames):
    interpreter = litert_interpreter(data)
    return [run_litert(interpreter, [frame]) for frame in frames]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.campaign)


@pytest.mark.parametrize("is_converted", [False, slow(True)])
@pytest.mark.parametrize(
    ("name", "oracle", "count", "is_wholly_on_npu"),
    [
        ("cnn_flatten", run_micro_frames, 2, True),
        ("detect", run_litert_frames, 2, False),
        ("dtln_noise_suppression", run_micro_frames, 10, False),
        slow("mobilenet_v1_0.25_128_quant", run_litert_frames, 2, True),
        slow("mobilenet_v3", run_micro_frames, 2, True),
        slow("movenet_single_pose_lightning_ptq", run_litert_frames, 2, False),
        slow("okay_nabu", run_micro_frames, 10, False),
    ],
)
def test_it_equals_its_oracle(
    device, tmp_path, name, oracle, count, is_wholly_on_npu, is_converted
):
    path = MORE_MODELS / f"{name}.tflite"
    data = path.read_bytes()
    if is_converted:
        assert ringcheck("convert", path, "-o", tmp_path / "m.tflite").status == 0
        path = tmp_path / "m.tflite"
    with open_session(device, path) as session:
        (spec,) = session.network.inputs
        frames = np.random.default_rng(3).integers(0, 256, (count, *spec.shape)).astype(spec.dtype)
        for frame, expected in zip(frames, oracle(data, frames), strict=True):
            inference = session.run(frame)
            for found, array in zip(inference.outputs, expected, strict=True):
                assert_array_equal(found, array, strict=True)
    assert (inference.cpu_operators == 0) == is_wholly_on_npu


def test_a_wake_word_model_remembers_earlier_frames(device):
    """Noise hardly moves its output, so this compares what its last layers are given."""
    path, features = MORE_MODELS / "okay_nabu.tflite", 88
    interpreter = litert_interpreter(path.read_bytes(), experimental_preserve_all_tensors=True)
    with open_session(device, path, layers=True) as session:
        for frame in np.random.default_rng(7).integers(-128, 128, (10, 1, 3, 40), np.int8):
            run_litert(interpreter, [frame])
            expected = interpreter.get_tensor(features)
            assert_array_equal(session.run(frame).layers[features], expected, strict=True)
