"""The operators that can be lowered, by their TFLite names."""

from collections.abc import Callable

from ringcheck.convert.operands import OperatorView
from ringcheck.convert.operators import (
    add,
    concatenation,
    convolution,
    fully_connected,
    mean,
    pad,
    pooling,
    relu,
    reshape,
    softmax,
)
from ringcheck.convert.step import Lowered

LOWERINGS: dict[str, Callable[[OperatorView], Lowered]] = {
    "ADD": add.lower_add,
    "AVERAGE_POOL_2D": pooling.lower_average_pool,
    "CONCATENATION": concatenation.lower_concatenation,
    "CONV_2D": convolution.lower_convolution,
    "DEPTHWISE_CONV_2D": convolution.lower_depthwise_convolution,
    "FULLY_CONNECTED": fully_connected.lower_fully_connected,
    "MAX_POOL_2D": pooling.lower_max_pool,
    "MEAN": mean.lower_mean,
    "PAD": pad.lower_pad,
    "RELU": relu.lower_relu,
    "RELU6": relu.lower_relu6,
    "RELU_N1_TO_1": relu.lower_relu,
    "RESHAPE": reshape.lower_reshape,
    "SOFTMAX": softmax.lower_softmax,
}
