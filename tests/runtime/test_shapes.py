"""Open axes and the arithmetic that they leave behind, signatures, and metadata."""

import io
import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringcheck import InputError, open_session
from support.command_line import assert_refused, ringcheck
from support.litert_models import ModelFile, litert_interpreter, run_litert


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(data, name="m.tflite"):
    with open(name, "wb") as file:
        file.write(data)
    return data


def image(*shape):
    return np.random.default_rng(1).integers(-128, 128, shape, np.int8)


def flattening(stored_shape=(1, 1, 1, 24), features=24):
    """As Keras writes a Flatten, with the batch and the height open. The height joins the batch."""
    file = ModelFile()
    main = file.main
    source = main.input("int8", (1, 1, 8, 2), 0.05, shapeSignature=[-1, -1, 8, 2])
    first = main.convolution(source, 2, 3, (1, 1, 8, 3))
    shape = main.operator("SHAPE", [first], main.tensor("int32", (4,)), "Shape", outType=2)
    zero, one = main.constant([0]), main.constant([1])
    batch = main.tensor("int32")
    main.operator("STRIDED_SLICE", [shape, zero, one, one], batch, "StridedSlice", shrinkAxisMask=1)
    sizes = batch, main.constant(-1), main.constant(1), main.constant(features)
    packed = main.operator("PACK", sizes, main.tensor("int32", (4,)), "Pack", valuesCount=4)
    flat = main.operator("RESHAPE", [first, packed], main.tensor("int8", stored_shape, 0.05))
    main.output(main.convolution(flat, features, 5, (1, 1, 1, 5)), signature="serve")
    return file


@pytest.mark.parametrize(
    ("stored_shape", "shape"), [((1, 24, 1, 1), (1, 1, 8, 2)), ((1, 1, 1, 24), (3, 2, 8, 2))]
)
def test_shape_arithmetic_is_folded_and_no_stored_shape_trusted(device, stored_shape, shape):
    data, frame = written(flattening(stored_shape).pack()), image(*shape)
    with open_session(device, "m.tflite", input_shapes=[shape]) as session:
        routes = [(row["index"], row["processor"]) for row in session.describe()["operators"]]
        (output,) = session.run(frame).outputs
    assert routes == [(0, "npu"), (4, "npu"), (5, "npu")]
    assert_array_equal(output, run_litert(litert_interpreter(data), [frame])[0], strict=True)


def test_the_commands_size_open_axes():
    data, frame = written(flattening().pack()), image(2, 3, 8, 2)
    np.save("in.npy", frame)
    ran = ringcheck("convert", "m.tflite", "--input-shape", "2,3,8,2", "-o", "c.tflite", "--json")
    folded = [each["name"] for each in json.loads(ran.out)["folded"]]
    assert folded == ["SHAPE", "STRIDED_SLICE", "PACK"]
    for model in ("m.tflite", "c.tflite"):
        assert ringcheck("infer", model, "--input", "in.npy", "--output", "out.npy").status == 0
        assert_array_equal(np.load("out.npy"), run_litert(litert_interpreter(data), [frame])[0])


def test_shapes_that_a_model_cannot_take_are_refused(device):
    written(flattening().pack())
    assert_refused(ringcheck("convert", "m.tflite", "--input-shape", "1x8"), "'1x8' is not sizes")
    ran = ringcheck("convert", "m.tflite", "--input-shape", "1,1,9,2")
    assert_refused(ran, "m.tflite: cannot take inputs of shape [1, 1, 9, 2]", "[1, 1, 8, 2]")
    with pytest.raises(InputError, match="input_shapes: must be a list of shapes"):
        open_session(device, "m.tflite", input_shapes=(1, 1, 8, 2))


@pytest.mark.filterwarnings("ignore:.*run on the CPU")
def test_a_computed_shape_that_does_not_fit_is_refused_whatever_is_stored(device):
    written(flattening(features=7).pack())
    with pytest.raises(InputError, match=r"m.tflite: operator 4 \(RESHAPE\): .* LiteRT cannot"):
        open_session(device, "m.tflite")


def with_two_signatures():
    file = ModelFile()
    for graph, name, channels in ((file.main, "encode", 3), (file.subgraph(), "decode", 4)):
        graph.tensor("int8")  # It is left out, so the others are numbered anew.
        source = graph.input("int8", (1, 2, 2, 2), 0.05)
        graph.output(graph.convolution(source, 2, channels, (1, 2, 2, channels)), signature=name)
    return file


def test_each_signature_runs_on_the_npu_from_either_file():
    data, frame = written(with_two_signatures().pack()), image(1, 2, 2, 2)
    np.save("in.npy", frame)
    assert ringcheck("convert", "m.tflite", "-o", "c.tflite").status == 0
    for model, name in (("m.tflite", "decode"), ("c.tflite", "decode"), ("c.tflite", "encode")):
        options = "--input", "in.npy", "--output", "out.npy", "--signature", name, "--json"
        assert json.loads(ringcheck("infer", model, *options).out)["cpu_operators"] == 0
        expected = litert_interpreter(data).get_signature_runner(name)(in0=frame)["out0"]
        assert_array_equal(np.load("out.npy"), expected, strict=True)
    ran = ringcheck("infer", "c.tflite", "--input", "in.npy", "--signature", "serve")
    assert_refused(ran, "c.tflite: has no signature 'serve'", "encode, decode")


def test_a_converted_file_keeps_signatures_metadata_and_associated_files():
    file = with_two_signatures()
    schema, file.root.description = file.schema, "two halves"
    file.root.metadata = [
        schema.MetadataT(name, file.buffer(name.encode()[::-1]))
        for name in ("OfflineMemoryAllocation", "TFLITE_METADATA")
    ]
    written(file.pack())
    with zipfile.ZipFile("m.tflite", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    assert ringcheck("convert", "m.tflite", "-o", "c.tflite").status == 0
    with open("c.tflite", "rb") as converted:
        data = converted.read()
    assert zipfile.ZipFile(io.BytesIO(data)).read("labels.txt") == b"cat\ndog\n"
    root = schema.ModelT.InitFromPackedBuf(data)
    metadata = {each.name: root.buffers[each.buffer].data.tobytes() for each in root.metadata}
    assert (root.description, metadata) == (b"two halves", {b"TFLITE_METADATA": b"ATADATEM_ETILFT"})
    names = {
        each.signatureKey: [
            (end.name, root.subgraphs[each.subgraphIndex].tensors[end.tensorIndex].name)
            for end in (*each.inputs, *each.outputs)
        ]
        for each in root.signatureDefs
    }
    ends = [(b"in0", b"t1"), (b"out0", b"t4")]
    assert names == {b"encode": ends, b"decode": ends}
    assert "a converted TFLite model" in ringcheck("inspect", "c.tflite").out


def test_infer_passes_strings_and_prints_an_empty_output():
    file = ModelFile()
    main = file.main
    words = main.input("string", (2,))
    same = main.operator("EQUAL", [words, main.constant([b"ox"], "string")], main.tensor("bool"))
    last = main.operator("GATHER", [words, main.constant([1])], main.tensor("string"), "Gather")
    main.output(main.operator("WHERE", [same], main.tensor("int64")), last)
    written(file.pack())
    np.save("in.npy", ["cat", "caf\xe9"])
    ran = ringcheck("infer", "m.tflite", "--input", "in.npy", "--output", "out.npz")
    assert (ran.status, "empty, of shape [0, 1]" in ran.out, "int64 dynamic" in ran.out) == (
        0,
        1,
        1,
    )
    assert np.load("out.npz")["output1"].tolist() == ["caf\xe9".encode()]
