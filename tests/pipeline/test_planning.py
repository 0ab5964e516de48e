"""Where each stage runs, what neighbours share, and that the result is the same anywhere."""

import itertools
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.signal import resample_poly

from ringcheck import InputError, open_device, open_pipeline
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck_models.events import JobStarted
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.jobs import DmaJob
from support.campaigns import FIXTURES
from support.command_line import ringcheck
from support.firmware import built_elf
from support.pipelines import (
    PICTURE,
    SOUND,
    picture_file,
    picture_model,
    picture_network,
    pipeline_file,
    sound_model,
    wav_file,
)
from support.small_models import Sample
from support.tflite_builder import Network, run_tflite_micro
from support.traces import MODELS, traced

pytestmark = pytest.mark.filterwarnings("ignore:.*run on the CPU")


def run(source, path="p.toml", features=ALL_FEATURES, **options):
    with open_device(features=features) as device, open_pipeline(device, path, **options) as opened:
        return opened.run(source)


def route(result):
    return [(stage.processor, stage.shares) for stage in result.stages[1:]]


def answer(sample, pixels):
    stored = (pixels.astype(int) - 128).astype(np.int8).reshape(sample.input.shape)
    return run_tflite_micro(sample.model, [stored])[0]


def test_the_unit_writes_where_the_first_layer_reads():
    sample, pixels = picture_model(), picture_file(shape=(12, 10, 3))
    result = run("in.png", pipeline_file(preprocess=PICTURE))
    np.testing.assert_array_equal(result.inference.outputs[0], answer(sample, pixels))
    assert route(result) == [("vision", "tensor TCM"), ("npu", None)]
    assert [stage.copies for stage in result.stages] == [1, 0, 1]
    assert sum(stage.cycles or 0 for stage in result.stages) == result.inference.cycles


def test_an_input_that_streams_through_the_tcm_is_shared_in_ddr():
    sample, pixels = picture_model((1, 64, 64, 3)), picture_file(shape=(64, 64, 3))
    result = run("in.png", pipeline_file(preprocess=PICTURE), tensor_bytes=4096)
    np.testing.assert_array_equal(result.inference.outputs[0], answer(sample, pixels))
    assert route(result)[0] == ("vision", "DDR")


@pytest.mark.parametrize(("is_first", "shares"), [(True, None), (False, "DDR")])
def test_an_operator_on_the_cpu_gets_the_unit_s_result(is_first, shares):
    network, shape = Network(), (1, 6, 6, 3)
    source = network.input(shape, 1 / 255, -128)
    inner = source if is_first else network.convolution(source, 3)
    network.add(network.operator("ELU", (inner,), network.activation(shape)), source)
    Sample(network, Path("model.tflite"))
    picture_file()
    pipeline_file(preprocess=PICTURE)
    with_unit, without = run("in.png"), run("in.png", features=~Feature.VISION)
    assert route(with_unit)[0] == ("vision", shares)
    assert without.stages[1].reason == "the device does not offer VISION"
    np.testing.assert_array_equal(*(each.inference.outputs[0] for each in (with_unit, without)))


def test_a_picture_too_wide_for_the_unit_goes_to_the_cpu_with_the_reason():
    picture_model()
    picture_file(shape=(2, 4097, 3))
    stage = run("in.png", pipeline_file(preprocess=PICTURE)).stages[1]
    assert (stage.processor, stage.reason) == ("cpu", "a side is longer than 4,096 pixels")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
def test_the_contract_gives_the_tensor_that_it_describes(dtype):
    network, shape = Network(), (1, 3, 8, 6)
    quantization = {"int8": (0.02, -5), "uint8": (0.02, 123), "float32": (1, 0)}[dtype]
    source = network.input(shape, *quantization)
    for index in (source, network.reshape(source, (1, 144))):
        network.change_tensor(index, dtype=dtype, **{"quantization": None} if "f" in dtype else {})
    Sample(network, Path("model.tflite"))
    pixels, mean, std = picture_file(), [104, 117, 123], [57, 58, 59]
    contract = {"color": "bgr", "layout": "nchw", "mean": mean, "std": std, "resize": "center_crop"}
    pipeline_file(preprocess=PICTURE | contract, postprocess=[{"kind": "dequantize"}])
    result = run("in.png")
    resized = Image.fromarray(pixels[:, 9:31, ::-1]).resize((6, 8), Image.Resampling.BILINEAR)
    expected = ((np.asarray(resized) - np.array(mean)) / std).transpose(2, 0, 1).ravel()
    assert abs(np.ravel(result.results[0]) - expected).max() < 0.011 + 1 / 57
    assert (result.stages[1].processor == "cpu") == (dtype == "float32")


def unscaled_model(dtype, name):
    network, shape = Network(), (1, 2, 3, 3)
    source = network.input(shape)
    for index in (source, network.operator(name, (source,), network.activation(shape))):
        network.change_tensor(index, dtype=dtype, quantization=None)
    return network


def test_an_input_with_no_scale_gets_the_samples_themselves():
    network = unscaled_model("uint8", "CAST")
    network.change_tensor(1, dtype="float32")
    Sample(network, Path("model.tflite"))
    pixels = picture_file(shape=(2, 3, 3))
    result = run("in.png", pipeline_file(preprocess=PICTURE | {"std": 1}))
    np.testing.assert_array_equal(result.inference.outputs[0][0], pixels)
    assert result.stages[1].processor == "vision"


def test_a_result_that_is_not_finite_is_null_in_json():
    Sample(unscaled_model("float32", "LOG"), Path("model.tflite"))
    Image.new("RGB", (3, 2), (0, 1, 2)).save("in.png")
    contract = PICTURE | {"mean": 1, "std": 1}
    pipeline_file(preprocess=contract, postprocess=[{"kind": "dequantize"}])
    ran = ringcheck("infer", "p.toml", "--input", "in.png", "--json")
    assert ran.status == 0
    assert ran.json["results"][0][0][0][0] == [None, None, 0]


def test_a_picture_that_ddr_has_no_room_for_goes_to_the_cpu():
    picture_model()
    picture_file(shape=(600, 600, 3), compress_level=0)
    pipeline_file(preprocess=PICTURE)
    heading = 'format = "ringcheck-platform"\nversion = 1\nname = "small"\nextends = "npu"\n'
    Path("small.toml").write_text(heading + '[memories.ddr]\nsize = "1M"')
    ran = ringcheck("infer", "p.toml", "--input", "in.png", "--platform", "small.toml", "--json")
    assert ran.status == 0
    assert ran.json["stages"][1]["reason"] == "DDR has no room for the source beside the model"


def test_a_pipeline_outlives_a_source_that_could_not_be_loaded():
    sample, pixels = picture_model(), picture_file("small.png", (12, 10, 3))
    picture_file("large.png", (300, 300, 3))
    with (
        open_device() as device,
        open_pipeline(device, pipeline_file(preprocess=PICTURE)) as opened,
    ):
        opened.run("small.png")
        device.raw.memory.allocate(device.raw.memory.longest_free_bytes - 65536)
        with pytest.raises(InputError, match="DDR: cannot allocate"):
            opened.run("large.png")
        found = opened.run("small.png").inference.outputs[0]
    np.testing.assert_array_equal(found, answer(sample, pixels))


def test_the_stored_sample_takes_a_raw_frame_as_bytes_an_array_or_a_file():
    picture_model()
    shutil.copy(FIXTURES / "pipeline-v1.toml", "p.toml")
    frame = np.random.default_rng(0).integers(0, 256, (72, 64), np.uint8)
    Path("in.nv12").write_bytes(frame.tobytes())
    with open_device() as device, open_pipeline(device, "p.toml") as pipeline:
        first, *others = (pipeline.run(each) for each in (frame, frame.tobytes(), "in.nv12"))
        names = [stage["name"] for stage in pipeline.describe(frame)]
    assert names == ["source", "picture", "model", "dequantize", "top_k"]
    assert all(each.results == first.results for each in others)
    scores = np.ravel(first.results[0])
    assert [each["score"] for each in first.results[1]] == sorted(scores)[:-3:-1]
    assert scores[first.results[1][0]["class"]] == scores.max()


def test_one_pipeline_takes_pictures_of_several_sizes_and_survives_a_hung_unit():
    sample, pixels = picture_model(), picture_file("small.png", (12, 10, 3))
    picture_file("large.png")
    with (
        open_device() as device,
        open_pipeline(device, pipeline_file(preprocess=PICTURE)) as opened,
    ):
        opened.run("large.png")
        device.inject("vision", "hang")
        inference = opened.run("small.png").inference
    assert inference.retries == 1
    np.testing.assert_array_equal(inference.outputs[0], answer(sample, pixels))


def test_a_pipeline_keeps_the_job_times_of_only_its_latest_run():
    picture_model()
    picture_file()
    path = pipeline_file(preprocess=PICTURE)
    with open_device() as device, open_pipeline(device, path) as opened:
        for _ in range(2):
            result = opened.run("in.png")
            assert sum(stage.cycles or 0 for stage in result.stages) == result.inference.cycles
        assert len(opened._timing._ends) == 1


def test_inspect_shows_a_pipeline_in_words():
    printed = ringcheck("inspect", pipeline_file(preprocess=SOUND)).out
    assert "preprocess  sample_rate 16000, trim false\n" in printed


def test_a_photograph_is_turned_as_its_camera_says():
    sample, pixels = picture_model(), picture_file(shape=(10, 12, 3))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save("in.png", exif=exif)
    found = run("in.png", pipeline_file(preprocess=PICTURE)).inference.outputs[0]
    np.testing.assert_array_equal(
        found, answer(sample, cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE))
    )


def test_a_sound_is_mixed_resampled_and_padded():
    network = Network(dtype="int16")
    network.reshape(network.input((1, 400), 1 / 32768, 0), (400,))
    Sample(network, Path("model.tflite"))
    expected = resample_poly(np.pad(wav_file().mean(axis=1), (0, 500)), 160, 441)[:400]
    pipeline_file(preprocess=SOUND)
    for features, processor in ((ALL_FEATURES, "audio"), (~Feature.AUDIO, "cpu")):
        result = run("in.wav", features=features)
        assert result.stages[1].processor == processor
        assert abs(result.inference.outputs[0] - expected).max() < 1.5


def test_a_converted_model_takes_a_file_through_its_own_contract():
    sound_model()
    wav_file()
    assert ringcheck("convert", pipeline_file(preprocess=SOUND), "-o", "out.tflite").status == 0
    assert (
        "takes   a sound: sample_rate 16000, trim false" in ringcheck("inspect", "out.tflite").out
    )
    arguments = ("--input", "in.wav", "--output", "out.npy", "--save-scenario", "saved.toml")
    ran = ringcheck("infer", "out.tflite", *arguments, "--json")
    assert [each["processor"] for each in ran.json["stages"]] == ["cpu", "audio", "npu"]
    np.testing.assert_array_equal(np.load("out.npy"), run("in.wav").inference.outputs[0])
    assert ringcheck("run", "--scenario", "saved.toml").status == 0


def test_an_encrypted_model_shares_its_input_with_the_unit_too():
    sample, pixels = picture_model(), picture_file(shape=(12, 10, 3))
    Path("model.key").write_bytes(bytes(range(32)))
    options = ("-o", "out.tflite", "--encrypt", "model.key")
    assert ringcheck("convert", pipeline_file(preprocess=PICTURE), *options).status == 0
    result = run("in.png", "out.tflite", key="model.key")
    np.testing.assert_array_equal(result.inference.outputs[0], answer(sample, pixels))
    assert route(result)[0] == ("vision", "tensor TCM")


def test_the_bundle_of_a_failed_pipeline_replays():
    Sample(picture_network(), Path("model.tflite"))
    picture_file()
    edit = (
        "paged/units/picture.c",
        "    TRY(unit_prepare(",
        "    picture->bias0++;\n    TRY(unit_prepare(",
    )
    Path("wrong.elf").write_bytes(built_elf(edit))
    pipeline_file(preprocess=PICTURE, postprocess=[{"kind": "top_k"}])
    arguments = ("--input", "in.png", "--image", "wrong.elf", "--bundle", "b.zip", "--json")
    ran = ringcheck("infer", "p.toml", *arguments)
    for name in ("p.toml", "in.png", "model.tflite"):
        Path(name).unlink()
    replayed = ringcheck("replay", "b.zip")
    assert ran.status == replayed.status == 1
    assert ran.json["failure"]["requirement"] in replayed.out


@pytest.mark.skipif(not MODELS.exists(), reason="the public models are not in ../shared")
def test_visual_wake_words_reads_the_picture_where_the_unit_wrote_it():
    picture_file("in.jpg", (240, 320, 3))
    top = [{"kind": "top_k", "labels": ["no person", "person"]}]
    pipeline_file(model=MODELS / "vww_96_int8.tflite", preprocess=PICTURE, postprocess=top)
    jobs = []
    with open_device() as device, open_pipeline(device, "p.toml") as pipeline:
        device.bench.machine.subscribe(JobStarted, lambda event: jobs.append(event.job))
        assert route(pipeline.run("in.jpg"))[0] == ("vision", "tensor TCM")
    picture, *later = (job for job in jobs if job.context_id)
    written = picture.command.destination_offset
    copies = list(itertools.takewhile(lambda job: isinstance(job, DmaJob), later))
    assert later[len(copies)].input_address == written
    touched = [span for job in copies for spans in job.spans() for span in spans]
    assert not any(span.start < written + 96 * 96 * 3 and written < span.stop for span in touched)

    _, trace = traced("infer", "p.toml", "--input", "in.jpg")
    layers = [each.name for each in trace.slices if each.track.endswith("/layers")]
    assert layers[:2] == ["PICTURE", "0 CONV_2D"]
    assert [each.name for each in trace.slices if "vision" in each.track] == ["PICTURE"]
    assert [each.name for each in trace.slices if "CPU operators" in each.track] == ["top_k"]
