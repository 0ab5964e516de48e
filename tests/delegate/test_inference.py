"""A stock interpreter gives the right results under the delegate, however it is used."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringcheck import open_device, open_session
from ringcheck.convert.artifact import cpu_partition
from ringcheck.convert.sample_network import sample_input, sample_model
from ringcheck.targets.npu.delegate.shared_chip import SharedChip
from ringcheck_models.compute_core.model import ComputeCore
from support.delegated import converted, interpreter_of, invoke, litert, load
from support.firmware import platform_file
from support.litert_models import ModelFile, litert_interpreter
from support.manual import ROOT
from support.tflite_builder import run_tflite_micro

MODELS = ROOT.parent / "shared/models"
MORE_MODELS = ROOT.parent / "shared/more-models"
MLPERF_TINY = ("ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8")


@pytest.mark.skipif(not MODELS.is_dir(), reason="../shared/models is absent")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.campaign] * (name != "kws_ref_model"))
        for name in (*MLPERF_TINY, "person_detect", "seanet_add0_int16")
    ],
)
def test_a_public_model_gives_its_golden_outputs(name, delegate, tmp_path):
    interpreter = interpreter_of(converted(MODELS / f"{name}.tflite", tmp_path), delegate)
    golden = np.load(MODELS / f"{name}.golden.npz")
    inputs = [golden[key] for key in sorted(golden) if key.startswith("input")]
    for *case, expected in zip(*inputs, golden["output0"], strict=True):
        assert_array_equal(invoke(interpreter, *case)[0].ravel(), expected.ravel())


@pytest.mark.parametrize("kernels", ["AUTO", "BUILTIN_REF"])
def test_partitions_alternate_between_the_firmware_and_litert(alternating, delegate, kernels):
    interpreter = interpreter_of(alternating.converted, delegate, kernels=kernels)
    names = [each["op_name"] for each in interpreter._get_ops_details()]
    assert names[:6] == ["RINGCHECK_NPU", "MAXIMUM"] * 3
    assert_array_equal(invoke(interpreter, alternating.input)[0], alternating.expected)


@pytest.mark.campaign
@pytest.mark.filterwarnings("error:.*offloaded", "ignore:.*run on the CPU")
@pytest.mark.parametrize("source", sorted(MORE_MODELS.glob("*.tflite")), ids=lambda it: it.stem)
def test_a_model_that_users_bring_gives_what_a_session_does(
    source, delegate, tmp_path, monkeypatch
):
    interpreter = interpreter_of(converted(source, tmp_path), delegate, kernels="BUILTIN_REF")
    # A session gives an LSTM the results of TFLite Micro, and the delegate leaves it to LiteRT.
    monkeypatch.setattr(cpu_partition, "is_plain_lstm", lambda *_: False)
    random = np.random.default_rng(0)
    with open_device() as device, open_session(device, source) as session:
        for _ in range(10 if session.network.state else 1):
            inputs = [
                random.integers(256, size=each["shape"]).astype(each["dtype"])
                for each in interpreter.get_input_details()
            ]
            np.testing.assert_equal(invoke(interpreter, *inputs), session.run(*inputs).outputs)


def with_signatures(folder, *names):
    """The first adds a convolution of its second input to its first. A last subgraph has none."""
    file = ModelFile()
    for graph, name in zip(
        (file.main, *(file.subgraph() for _ in names)), (*names, None), strict=True
    ):
        first, second = (graph.input("int8", (1, 2, 2, depth), 0.05) for depth in (3, 2))
        features = graph.convolution(second, 2, 3, (1, 2, 2, 3))
        total = graph.operator(
            "ADD", (features, first), graph.tensor("int8", (1, 2, 2, 3), 0.1), "Add"
        )
        graph.output(total, features, signature=name)
    (path := folder / "signed.tflite").write_bytes(file.pack())
    return path


@pytest.mark.filterwarnings("error")
def test_a_signature_runner_names_the_inputs_and_outputs(delegate, tmp_path):
    source, random = with_signatures(tmp_path, "serve"), np.random.default_rng(0)
    ours = litert.Interpreter(
        model_content=converted(source, tmp_path), experimental_delegates=[delegate]
    ).get_signature_runner("serve")
    oracle = litert_interpreter(source.read_bytes()).get_signature_runner("serve")
    for _ in range(2):
        inputs = {f"in{n}": random.integers(-128, 128, (1, 2, 2, 3 - n), "int8") for n in (1, 0)}
        np.testing.assert_equal(ours(**inputs), oracle(**inputs))


def test_signatures_that_stay_on_the_cpu_are_reported(delegate, tmp_path):
    model = converted(with_signatures(tmp_path, "encode", "decode"), tmp_path)
    with pytest.warns(RuntimeWarning, match="only that of its first subgraph is offloaded"):
        interpreter_of(model, delegate)


def test_a_partition_whose_results_nothing_reads_is_no_damage(delegate, tmp_path):
    file = ModelFile()
    main, frame = file.main, np.arange(8, dtype=np.int8).reshape(1, 2, 2, 2)
    source = main.input("int8", frame.shape, 0.05)
    main.convolution(source, 2, 3, (1, 2, 2, 3))
    main.output(main.operator("MAXIMUM", (source, source), main.tensor("int8", (), 0.05)))
    (path := tmp_path / "unread.tflite").write_bytes(file.pack())
    assert_array_equal(invoke(interpreter_of(converted(path, tmp_path), delegate), frame)[0], frame)


def test_a_model_that_the_first_release_converted_runs(delegate):
    interpreter = litert.Interpreter(
        ROOT / "fixtures/converted-v1.tflite", experimental_delegates=[delegate]
    )
    interpreter.allocate_tensors()
    image = sample_input("vertical")
    assert_array_equal(invoke(interpreter, image)[0], run_tflite_micro(sample_model(), [image])[0])


def test_the_platform_option_chooses_the_chip(plain, tmp_path, monkeypatch):
    cores = set()

    def prepare(self, job, right=ComputeCore.prepare):
        cores.update(name for name in self.soc.blocks if name.startswith("core"))
        return right(self, job)

    monkeypatch.setattr(ComputeCore, "prepare", prepare)
    small = load(platform=platform_file(tmp_path, "blocks.core.count = 3"))
    assert_array_equal(
        invoke(interpreter_of(plain.converted, small), plain.input)[0], plain.expected
    )
    assert len(cores) == 3


def test_more_interpreters_share_a_delegate_than_the_chip_has_contexts(plain, delegate):
    interpreters = [interpreter_of(plain.converted, delegate) for _ in range(20)]
    expected = plain.expected
    for interpreter in interpreters:
        assert_array_equal(invoke(interpreter, plain.input)[0], expected)


def test_threads_take_turns_on_one_delegate_and_overlap_on_two(plain, alternating, delegate):
    def work(sample, delegate):
        interpreter = interpreter_of(sample.converted, delegate)
        return [invoke(interpreter, sample.input)[0] for _ in range(3)]

    samples, delegates = (plain, alternating, plain), (delegate, delegate, load())
    with ThreadPoolExecutor(3) as pool:
        for sample, results in zip(samples, pool.map(work, samples, delegates), strict=True):
            assert_array_equal(results, [sample.expected] * 3)


@pytest.mark.parametrize("kernels", ["AUTO", "BUILTIN_REF"])
def test_another_input_shape_is_refused_until_it_is_put_back(alternating, delegate, kernels):
    interpreter = interpreter_of(alternating.converted, delegate, kernels=kernels)
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, (2, 6, 6, 4))
    with pytest.raises(RuntimeError, match=r"of shape \[1, 6, 6, 4\], not \[2, 6, 6, 4\]"):
        interpreter.allocate_tensors()
    with pytest.raises(RuntimeError):
        interpreter.invoke()
    interpreter.resize_tensor_input(index, (1, 6, 6, 4))
    interpreter.allocate_tensors()
    assert_array_equal(invoke(interpreter, alternating.input)[0], alternating.expected)


@pytest.mark.parametrize("kernels", ["AUTO", "BUILTIN_REF"])
def test_an_input_whose_shape_was_folded_keeps_it(delegate, tmp_path, kernels):
    """As in a detector that scales its boxes by the image's size. The partition's is fixed."""
    file = ModelFile()
    main = file.main
    image = main.input("int8", (1, 4, 4, 2), 0.05, shapeSignature=[1, -1, -1, 2])
    small = main.tensor("int8", (), 0.05)
    main.operator("RESIZE_BILINEAR", (image, main.constant([2, 2])), small, "ResizeBilinear")
    size = main.operator("SHAPE", [image], main.tensor("int32"), "Shape", outType=2)
    main.output(main.convolution(small, 2, 3), size, signature="serve")
    (path := tmp_path / "sized.tflite").write_bytes(file.pack())
    interpreter = interpreter_of(converted(path, tmp_path), delegate, kernels=kernels)
    refusal = r"an input \(tensor 0\) of shape \[1, 4, 4, 2\], not \[1, 6, 8, 2\]"
    run = interpreter.get_signature_runner("serve")
    with pytest.raises(RuntimeError, match=refusal):
        run(in0=np.zeros((1, 6, 8, 2), np.int8))
    assert run(in0=np.zeros((1, 4, 4, 2), np.int8))["out1"].tolist() == [1, 4, 4, 2]
    del run
    interpreter.resize_tensor_input(0, (1, 6, 8, 2))
    with pytest.raises(RuntimeError, match=refusal):
        interpreter.allocate_tensors()


@pytest.mark.parametrize("last", ["interpreter", "delegate", "view"])
def test_the_chip_lasts_until_its_last_user_is_deleted(plain, last, monkeypatch):
    chips = []

    def init(self, *arguments, right=SharedChip.__init__):
        chips.append(weakref.ref(self))
        right(self, *arguments)

    monkeypatch.setattr(SharedChip, "__init__", init)
    alive = {"delegate": load()}
    alive["interpreter"] = interpreter_of(plain.converted, alive["delegate"])
    alive["interpreter"]._delegates.clear()  # It is the list that the caller gave.
    if last == "view":
        alive["view"] = alive["interpreter"].tensor(0)()
    alive = {last: alive[last]}
    if last == "interpreter":
        assert_array_equal(invoke(alive[last], plain.input)[0], plain.expected)
    assert chips[0]() is not None
    alive.clear()
    assert chips[0]() is None
