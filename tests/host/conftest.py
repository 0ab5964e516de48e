import pytest

from ringcheck import open_device


@pytest.fixture
def device():
    with open_device() as opened:
        yield opened


@pytest.fixture
def context(device):
    return device.context(tensor_bytes=4096)


@pytest.fixture
def queue(context):
    return context.queue()
