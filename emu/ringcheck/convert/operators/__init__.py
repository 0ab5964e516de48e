"""The operators that can be lowered, by their TFLite names."""

from collections.abc import Callable

from ringcheck.convert.operands import Operands
from ringcheck.convert.operators import convolution, fully_connected, pooling, reshape, softmax
from ringcheck.convert.step import Step

LOWERINGS: dict[str, Callable[[Operands], Step]] = {
    "AVERAGE_POOL_2D": pooling.lower_average_pool,
    "CONV_2D": convolution.lower_convolution,
    "DEPTHWISE_CONV_2D": convolution.lower_depthwise_convolution,
    "FULLY_CONNECTED": fully_connected.lower_fully_connected,
    "RESHAPE": reshape.lower_reshape,
    "SOFTMAX": softmax.lower_softmax,
}
