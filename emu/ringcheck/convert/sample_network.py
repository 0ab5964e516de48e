"""The built-in sample's network: it tells which way the stripes in a 16 x 16 image run.

Nothing is trained. An image hardly changes along its stripes, so the network measures how much it
changes in each of four directions, and picks the direction with the least.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.model import Model, Operator, Options, Quantization, Tensor

LABELS = ("horizontal", "vertical", "rising diagonal", "falling diagonal")
IMAGE_SIZE = 16

# One step along the stripes of each label, as (rows, columns).
_ALONG = ((0, 1), (1, 0), (-1, 1), (1, 1))
_CLASSES = len(LABELS)
# Each direction has a channel for rises and one for falls, since a ReLU keeps only one sign.
_CHANNELS = 2 * _CLASSES
_PIXEL_SCALE = 1 / 128
_WEIGHT_SCALE = 1 / 64


def sample_model() -> Model:
    """Its output holds a probability for each of `LABELS`: -128 is none, and 127 certainty."""
    change = np.zeros((_CHANNELS, 3, 3, 1), np.int8)
    for direction, (rows, columns) in enumerate(_ALONG):
        for channel, weight in ((2 * direction, 64), (2 * direction + 1, -64)):
            change[channel, 1, 1] = -weight
            change[channel, 1 + rows, 1 + columns] = weight
    blur = np.empty((1, 3, 3, _CHANNELS), np.int8)
    blur[...] = np.outer((2, 4, 2), (2, 4, 2))[:, :, np.newaxis]
    # Change in a direction, anywhere in the image, counts against that direction.
    votes = np.full((_CLASSES, 4, _CLASSES, 2), 42, np.int8)
    for direction in range(_CLASSES):
        votes[direction, :, direction] = -126

    tensors = (
        _activation("image", (1, IMAGE_SIZE, IMAGE_SIZE, 1), _PIXEL_SCALE, 0),
        _weights("change/weights", change),
        _activation("change", (1, 14, 14, _CHANNELS), _PIXEL_SCALE, -128),
        _weights("blur/weights", blur),
        _activation("blur", (1, 6, 6, _CHANNELS), _PIXEL_SCALE, -128),
        _activation("quadrants", (1, 2, 2, _CHANNELS), _PIXEL_SCALE, -128),
        _activation("features", (1, 4 * _CHANNELS), _PIXEL_SCALE, -128),
        _weights("scores/weights", votes.reshape(_CLASSES, -1)),
        _activation("scores", (1, _CLASSES), 1 / 16, 0),
        _activation("probabilities", (1, _CLASSES), 1 / 256, -128),
    )
    operators = (
        Operator("CONV_2D", (0, 1), (2,), Options(padding="VALID", activation="RELU")),
        Operator("DEPTHWISE_CONV_2D", (2, 3), (4,), Options(padding="VALID", stride=(2, 2))),
        Operator(
            "AVERAGE_POOL_2D", (4,), (5,), Options(padding="VALID", stride=(3, 3), window=(3, 3))
        ),
        Operator("RESHAPE", (5,), (6,)),
        Operator("FULLY_CONNECTED", (6, 7), (8,), Options()),
        Operator("SOFTMAX", (8,), (9,), Options()),
    )
    return Model("sample network", tensors, operators, inputs=(0,), outputs=(9,))


def sample_input(label: str = "rising diagonal") -> NDArray[np.int8]:
    """A speckled image of stripes that run the way that the label says."""
    along_rows, along_columns = _ALONG[LABELS.index(label)]
    rows, columns = np.indices((IMAGE_SIZE, IMAGE_SIZE))
    across = rows * along_columns - columns * along_rows
    # Plain arithmetic, because NumPy's generators may change from one version to the next.
    speckle = (rows * IMAGE_SIZE + columns + 7) ** 3 % 251 % 31 - 15
    pixels = np.where(across // 3 % 2 == 0, 100, -100) + speckle
    return np.array(pixels, np.int8).reshape(1, IMAGE_SIZE, IMAGE_SIZE, 1)


def _activation(name: str, shape: tuple[int, ...], scale: float, zero_point: int) -> Tensor:
    return Tensor(name, shape, "int8", Quantization((scale,), (zero_point,)))


def _weights(name: str, values: NDArray[Any]) -> Tensor:
    return Tensor(
        name, values.shape, "int8", Quantization((_WEIGHT_SCALE,), (0,)), values.tobytes()
    )
