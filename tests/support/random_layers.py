"""What the comparisons of seeded layers with TFLite Micro have in common."""

import numpy as np
import pytest

from ringcheck.convert.profile import load_profile
from ringcheck.convert.routing import route

PROFILE = load_profile()
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.campaign) for seed in range(1, 12))]


def draw(network, low, high):
    return int(network.random.integers(low, high + 1))


def draw_shape(network, rank):
    return [draw(network, 1, 3), *(draw(network, 1, 12) for _ in range(3))][-rank:]


def tightest_profile(network, at_least=0):
    tensor_bytes = max(at_least, 64)
    while True:
        profile = PROFILE.fit(tensor_bytes)
        if not any(each.violations for each in route(network.model(), profile).operators):
            return profile
        tensor_bytes += 64


def every_value(dtype):
    """Of int8, or as many of int16 around zero and at both ends."""
    values = np.arange(-128, 128)
    return (values if dtype == "int8" else np.r_[-32768, values[1:-1], 32767]).astype(dtype)
