import pytest

from ringcheck import open_device
from support.small_models import Sample, plain_network, split_network


@pytest.fixture
def device():
    with open_device() as device:
        yield device


@pytest.fixture
def plain(tmp_path):
    return Sample(plain_network(), tmp_path / "plain model.tflite")


@pytest.fixture
def split(tmp_path):
    return Sample(split_network(), tmp_path / "split.tflite")
