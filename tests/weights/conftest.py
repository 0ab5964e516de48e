import numpy as np
import pytest

from support.model_keys import KeyFiles, convert_to
from support.small_models import Sample, plain_network


@pytest.fixture
def keys(tmp_path):
    return KeyFiles(tmp_path)


@pytest.fixture
def sample(tmp_path):
    made = Sample(plain_network(), tmp_path / "source.tflite")
    np.save(tmp_path / "x.npy", made.input)
    made.given = ("--input", tmp_path / "x.npy")
    return made


@pytest.fixture
def protected(tmp_path, sample, keys):
    return convert_to(tmp_path / "protected.tflite", sample.path, *keys.protecting)
