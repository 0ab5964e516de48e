import pytest

from support.delegated import alternating_network, converted, load
from support.small_models import Sample, plain_network


@pytest.fixture(scope="session")
def delegate():
    return load()


def _sample(network, folder):
    sample = Sample(network, folder / "model.tflite")
    sample.converted = converted(sample.path, folder)
    return sample


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    return _sample(plain_network(), tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="session")
def alternating(tmp_path_factory):
    return _sample(alternating_network(), tmp_path_factory.mktemp("alternating"))
