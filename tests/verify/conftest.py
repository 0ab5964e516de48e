import pytest

from support.wiretap import Rig, reference_image


@pytest.fixture(scope="session")
def image():
    return reference_image()


@pytest.fixture
def rig(image):
    return Rig(image)
