"""What would give a plausible wrong answer is status 2, with its cause."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ringcheck import InputError, open_device, open_pipeline
from support.command_line import assert_refused, ringcheck
from support.pipelines import (
    PICTURE,
    SOUND,
    picture_file,
    picture_model,
    pipeline_file,
    sound_model,
    wav_file,
)
from support.small_models import Sample
from support.tflite_builder import Network

NV12 = {"format": "nv12", "width": 8, "height": 6}


def infer(path, **tables):
    return ringcheck("infer", pipeline_file(**tables), "--input", path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"color": "bgr"}, "color is bgr, but out.tflite is converted for rgb"),
        ({"std": 127.5}, "std is (127.5"),
        ({"layout": "nchw"}, "layout is nchw"),
    ],
)
def test_a_pipeline_must_agree_with_the_stored_contract(change, cause):
    picture_model()
    picture_file()
    assert ringcheck("convert", pipeline_file(preprocess=PICTURE), "-o", "out.tflite").status == 0
    assert_refused(infer("in.png", model="out.tflite", preprocess=PICTURE | change), cause)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({}, "has no preprocessing contract"),
        ({"preprocess": PICTURE | {"layout": "nchw"}}, "not one rgb picture in the layout nchw"),
        ({"preprocess": PICTURE | {"color": "gray"}}, "not one gray picture"),
        ({"preprocess": PICTURE | {"std": 0}}, "std must be above 0"),
        ({"preprocess": PICTURE | {"std": 1}}, "samples from 0 to 255 would take only 2 of"),
        ({"preprocess": PICTURE | {"std": [255, 255, 65025]}}, "which stand for 0 to 1"),
        ({"preprocess": PICTURE | {"mean": [1, 2]}}, "need 3 values"),
        ({"preprocess": PICTURE | {"mean": float("nan")}}, "preprocess.mean: must be a finite"),
        ({"preprocess": {"kind": "picture", "mean": 0, "std": 1}}, "preprocess.color: is missing"),
        ({"preprocess": SOUND}, "not one row of samples"),
        ({"preprocess": PICTURE, "source": {"crop": [1, 0, 40, 30]}}, "too small for the crop"),
        ({"preprocess": PICTURE, "source": {"crop": [0, 0, 0, 1]}}, "source.crop"),
        ({"preprocess": PICTURE, "source": NV12}, "a frame of 8 by 6 in nv12 is 72"),
        ({"preprocess": PICTURE, "source": NV12 | {"width": 7}}, "must be even"),
        ({"postprocess": [{"kind": "top_k", "output": 1}]}, "postprocess[1].output"),
        ({"postprocess": [{"kind": "top_k", "labels": ["a"]}]}, "has 1, for 480 classes"),
    ],
)
def test_a_pipeline_must_fit_its_model_and_source(tables, cause):
    picture_model()
    picture_file()
    assert_refused(infer("in.png", **tables), cause)


@pytest.mark.parametrize(("shape", "color"), [((1, 784), "gray"), ((1, 1, 1, 3), "rgb")])
def test_a_picture_is_not_squeezed_into_a_flat_input_or_open_axes(shape, color):
    network = Network()
    network.relu(network.input(shape, 1 / 255, -128))
    Sample(network, Path("model.tflite"))
    picture_file()
    assert_refused(infer("in.png", preprocess=PICTURE | {"color": color}), "by 1 pixels")


def claiming(width, height):
    data = bytearray(Path("in.png").read_bytes())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("in.png").write_bytes(data)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: claiming(9000, 9000), "is 9,000 by 9,000 pixels; the limits are 67,108,864"),
        (lambda: claiming(60000, 60000), "more than 67,108,864 pixels"),
        (
            lambda: Path("in.png").write_bytes(Path("in.png").read_bytes()[:999]),
            "is a damaged picture",
        ),
        (lambda: Path("in.png").write_bytes(b"\x89PNG"), "is a damaged picture"),
        (lambda: picture_file(shape=(4, 4, 4)), "has transparent pixels"),
        (lambda: Image.new("I;16", (4, 4)).save("in.png"), "is in the mode I;16"),
        (lambda: Image.new("CMYK", (4, 4)).save("in.png", "JPEG"), "is in the mode CMYK"),
        (lambda: wav_file("in.png"), "is a sound, and the model's contract is for a picture"),
    ],
)
def test_bad_pictures(make, cause):
    picture_model()
    picture_file()
    make()
    assert_refused(infer("in.png", preprocess=PICTURE), "in.png: ", cause)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: wav_file(frames=1200), "and the model takes 0.025 s"),
        (lambda: wav_file(width=1), "has samples of 8 bits"),
        (lambda: wav_file(frames=0), "holds no samples"),
        (lambda: wav_file(rate=400_000), "384,000 Hz"),
        (lambda: Path("in.wav").write_bytes(Path("in.wav").read_bytes()[:400]), "is truncated"),
        (lambda: Path("in.wav").write_bytes(b"RIFF"), "is not a PNG, JPEG or PCM WAV file"),
        (lambda: picture_file("in.wav", format="PNG"), "is a picture, and"),
    ],
)
def test_bad_sounds(make, cause):
    sound_model()
    wav_file()
    make()
    assert_refused(infer("in.wav", preprocess=SOUND), "in.wav: ", cause)


def test_a_wav_file_is_not_taken_for_raw_samples():
    sound_model()
    wav_file(frames=100)
    source = {"format": "pcm", "sample_rate": 16000}
    assert_refused(infer("in.wav", preprocess=SOUND, source=source), "in.wav: is a WAV file")


def test_a_long_sound_is_cut_if_the_contract_says_so():
    sound_model()
    wav_file(frames=5000)
    assert infer("in.wav", preprocess=SOUND | {"trim": True}).status == 0


def test_a_rate_that_would_need_hours_of_sound_is_refused():
    sound_model(4000)
    wav_file()
    assert_refused(infer("in.wav", preprocess=SOUND | {"sample_rate": 1}), "67,108,864 frames")


def test_an_array_needs_a_stated_format_and_must_have_its_rows():
    picture_model()
    turned = np.zeros((8, 6, 3), np.uint8)
    with open_device() as device:
        for source, cause in (({}, "give its format"), (NV12 | {"format": "rgb"}, "in rows of")):
            pipeline = open_pipeline(device, pipeline_file(preprocess=PICTURE, source=source))
            with pipeline, pytest.raises(InputError, match=cause):
                pipeline.run(turned)
