"""The units, driven by the firmware, against libraries that others wrote."""

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.signal import resample_poly

from ringcheck import open_device
from ringcheck.targets.npu.pipeline.preprocessing import lowpass_taps
from ringcheck_protocol.commands import Picture, PictureOption, PixelFormat, Resample
from support.allocations import allocations

SEEDS = range(12)


@pytest.fixture(scope="module")
def run():
    with open_device() as device:
        context = device.context()
        queue, buffers = context.queue(), [context.buffer(1 << 18) for _ in range(3)]

        def run(command, *arrays):
            for buffer, array in zip(buffers, arrays, strict=False):
                buffer.write(array.tobytes())
            names = command.handle_fields
            handles = {name: each.handle for name, each in zip(names, buffers, strict=False)}
            assert queue.submit(command.replace(**handles)).wait().ok
            return np.frombuffer(buffers[len(arrays)].read(), np.uint8)

        yield run


def converted(run, pixels, size, output=None, channels=3, **fields):
    (width, height), (out_width, out_height) = size, output or size
    sides = {"source_width": width, "source_height": height}
    sides |= {"crop_width": width, "crop_height": height}
    command = Picture(**sides | fields, output_width=out_width, output_height=out_height)
    result = run(command, pixels)[: out_width * out_height * channels]
    return result.reshape(out_height, out_width, channels).astype(int)


def random_picture(seed):
    random = np.random.default_rng(seed)
    width, height, *output = random.integers(8, 160, 4).tolist()
    return random.integers(0, 256, (height, width, 3), np.uint8), (width, height), tuple(output)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_crop_with_antialiasing_is_within_one_step_of_pillow(run, seed):
    pixels, (width, height), output = random_picture(seed)
    crop = {"crop_left": 3, "crop_top": 1, "crop_width": width - 5, "crop_height": height - 4}
    found = converted(run, pixels, (width, height), output, options=PictureOption.ANTIALIAS, **crop)
    cropped = Image.fromarray(pixels).crop((3, 1, width - 2, height - 3))
    assert abs(found - np.asarray(cropped.resize(output, Image.Resampling.BILINEAR))).max() <= 1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plain_resize_is_within_one_step_of_opencv(run, seed):
    pixels, size, output = random_picture(seed)
    assert abs(converted(run, pixels, size, output) - cv2.resize(pixels, output)).max() <= 1


def test_a_tall_picture_made_wide_is_never_whole_in_memory(run):
    size, output = (5, 2048), (4096, 3)
    pixels = np.random.default_rng(0).integers(0, 256, (2048, 5, 3), np.uint8)
    with allocations() as traced:
        found = converted(run, pixels, size, output, options=PictureOption.ANTIALIAS)
    assert traced.peak_bytes < 64 << 20
    expected = Image.fromarray(pixels).resize(output, Image.Resampling.BILINEAR)
    assert abs(found - np.asarray(expected)).max() <= 1


def test_colours_are_within_one_step_of_opencv(run):
    random, size = np.random.default_rng(0), (200, 120)
    frame = random.integers(0, 256, (180, 200), np.uint8)
    found = converted(
        run, frame, size, source_format=PixelFormat.NV12, output_format=PixelFormat.BGR
    )
    assert abs(found - cv2.cvtColor(frame, cv2.COLOR_YUV2BGR_NV12)).max() <= 1
    pixels = random.integers(0, 256, (120, 200, 3), np.uint8)
    formats = {"source_format": PixelFormat.BGR, "output_format": PixelFormat.GRAY}
    found = converted(run, pixels, size, channels=1, **formats)[..., 0]
    assert abs(found - cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)).max() <= 1


@pytest.mark.parametrize(
    ("up", "down"), [(1, 1), (2, 1), (1, 3), (3, 2), (160, 441), (320, 441), (147, 160)]
)
def test_resampling_is_within_one_step_of_scipy(run, up, down):
    samples = np.random.default_rng(up).integers(-20000, 20000, 4410, np.int16)
    expected = resample_poly(samples.astype(float), up, down).clip(-32768, 32767)
    taps = lowpass_taps(up, down)
    command = Resample(
        source_frames=len(samples), output_frames=len(expected), up=up, down=down, taps=len(taps)
    )
    found = run(command, samples, taps).view("<i2")[: len(expected)]
    assert abs(found - expected).max() <= 0.52
