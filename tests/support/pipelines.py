"""Pipeline files, pictures and sounds of our own."""

import wave
from pathlib import Path

import numpy as np
import tomli_w
from PIL import Image

from support.small_models import Sample
from support.tflite_builder import Network

PICTURE = {"kind": "picture", "color": "rgb", "mean": 0, "std": 255}
SOUND = {"kind": "sound", "sample_rate": 16000}


def pipeline_file(path="p.toml", model="model.tflite", **tables):
    heading = {"format": "ringcheck-pipeline", "version": 1, "model": str(model)}
    Path(path).write_text(tomli_w.dumps(heading | tables))
    return path


def picture_network(shape=(1, 12, 10, 3)):
    """A stored value is a sample less 128."""
    network = Network()
    network.convolution(network.input(shape, 1 / 255, -128), 4)
    return network


def picture_model(shape=(1, 12, 10, 3)):
    return Sample(picture_network(shape), Path("model.tflite"))


def sound_model(samples=400):
    network = Network(dtype="int16")
    network.fully_connected(network.input((1, samples), 1 / 32768, 0), 4)
    return Sample(network, Path("model.tflite"))


def picture_file(path="in.png", shape=(30, 40, 3), **options):
    pixels = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return pixels


def wav_file(path="in.wav", frames=1000, rate=44100, channels=2, width=2):
    samples = np.random.default_rng(1).integers(-9000, 9000, (frames, channels), np.int16)
    with wave.open(path, "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return samples
