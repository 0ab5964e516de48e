import pytest


@pytest.fixture
def context(device):
    return device.context(tensor_bytes=4096)


@pytest.fixture
def queue(context):
    return context.queue()
