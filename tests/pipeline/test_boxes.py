"""Box decoding, against LiteRT's own operator for it."""

from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

from ringcheck import InputError
from ringcheck.convert.program import TensorSpec
from ringcheck.targets.npu.pipeline.description import load_description
from support.litert_models import ModelFile, litert_interpreter, run_litert
from support.pipelines import pipeline_file

ANCHORS, CLASSES, LIMIT = 300, 4, 20


def litert_boxes(offsets, scores, anchors):
    file = ModelFile()
    graph = file.main
    inputs = [graph.input("float32", each.shape) for each in (offsets, scores, anchors)]
    outputs = [graph.tensor("float32") for _ in range(4)]
    options = {"max_detections": LIMIT, "max_classes_per_detection": 1, "num_classes": CLASSES}
    options |= {"nms_score_threshold": 0.9, "nms_iou_threshold": 0.2}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    custom = bytes(flexbuffers.Dumps(options))
    graph.operator("TFLite_Detection_PostProcess", inputs, outputs, custom=custom)
    graph.output(*outputs)
    return run_litert(litert_interpreter(file.pack(), "BUILTIN"), [offsets, scores, anchors])


@pytest.mark.parametrize("seed", range(3))
def test_boxes_equal_litert_s(seed):
    random = np.random.default_rng(seed)
    offsets = random.normal(0, 2, (1, ANCHORS, 4)).astype(np.float32)
    scores = random.random((1, ANCHORS, CLASSES + 1), np.float32)
    anchors = random.uniform(0.2, 0.6, (ANCHORS, 4)).astype(np.float32)
    np.save("anchors.npy", anchors)
    step = {"kind": "boxes", "offsets": 0, "scores": 1, "anchors": "anchors.npy", "limit": LIMIT}
    step |= {"scales": [10, 8, 5, 4], "background": 1, "min_score": 0.9, "max_overlap": 0.2}
    specs = [TensorSpec("", 0, each.shape, "float32", 0.0, 0, None) for each in (offsets, scores)]
    (boxes,) = load_description(Path(pipeline_file(postprocess=[step]))).steps(specs)
    found = boxes.apply([offsets, scores])
    places, classes, best, (count,) = litert_boxes(offsets, scores, anchors)
    assert 3 < len(found) == count
    assert [each["class"] for each in found] == classes[0, : len(found)].tolist()
    assert [each["score"] for each in found] == best[0, : len(found)].tolist()
    np.testing.assert_allclose([each["box"] for each in found], places[0, : len(found)], atol=1e-5)


@pytest.mark.parametrize(
    ("anchor", "keys", "cause"),
    [
        ([0.5, 0.5, 0.1, np.nan], {}, "anchors: row 0 must be finite"),
        ([0.5, 0.5, -0.1, 0.1], {}, "with a height and a width above 0"),
        ([0.5, 0.5, 0.1, 0.1], {"max_overlap": 50}, "max_overlap: must be from 0 to 1"),
    ],
)
def test_settings_that_would_suppress_the_wrong_boxes_are_refused(anchor, keys, cause):
    np.save("anchors.npy", [anchor])
    step = {"kind": "boxes", "offsets": 0, "scores": 0, "anchors": "anchors.npy"} | keys
    description = load_description(pipeline_file(postprocess=[step]))
    with pytest.raises(InputError, match=cause):
        description.steps([TensorSpec("", 0, (1, 1, 4), "float32", 0.0, 0, None)])
