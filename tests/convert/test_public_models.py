import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from ringcheck.convert import lower, read_model
from ringcheck_protocol.errors import InputError
from support.tflite_builder import tflite_schema

MODELS = Path(__file__).resolve().parents[3] / "shared" / "models"
TENSOR_BYTES = 256 << 10

pytestmark = pytest.mark.skipif(not MODELS.is_dir(), reason="../shared/models is absent")


def read(name):
    tflite_schema()
    return read_model(MODELS / f"{name}.tflite")


@pytest.mark.parametrize(
    "name", ["ad01_int8", "hello_world_int8", "kws_ref_model", "person_detect", "vww_96_int8"]
)
def test_every_layer_equals_the_golden_file(run_program, name):
    program = lower(read(name), TENSOR_BYTES, keep_layers=True)
    with np.load(MODELS / f"{name}.golden.npz") as file:
        golden = dict(file)
    assert [layer.output.index for layer in program.layers] == golden["layer_tensor"].tolist()
    for case, array in enumerate(golden["input0"]):
        result = run_program(program, [array])
        assert result.records == program.layers[-1].end_record
        digests = [
            hashlib.sha256(result.layers[index].tobytes()).hexdigest()
            for index in golden["layer_tensor"]
        ]
        assert digests == golden["layer_sha256"][case].tolist()
        np.testing.assert_array_equal(result.outputs[0], golden["output0"][case], strict=True)


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("pretrainedResnet_quant", r"operator 3 \(ADD\): is not supported"),
        ("seanet_add0_int16", r"operator 0 \(ADD\): is not supported"),
        ("seanet_conv0_int16", r"operator 0 \(CONV_2D\): input \(tensor 0\) is int16"),
    ],
)
def test_models_that_cannot_be_lowered_can_still_be_listed(name, refusal):
    model = read(name)
    summary = json.loads(json.dumps(model.describe()))
    with np.load(MODELS / f"{name}.golden.npz") as golden:
        listed = [operator["outputs"][0]["index"] for operator in summary["operators"]]
        assert listed == golden["layer_tensor"].tolist()
    with pytest.raises(InputError, match=refusal):
        lower(model, TENSOR_BYTES)
