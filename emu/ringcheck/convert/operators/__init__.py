"""The operators that can be lowered, by their TFLite names."""

from collections.abc import Callable

from ringcheck.convert.operands import OperatorView
from ringcheck.convert.operators import (
    binary,
    concatenation,
    convolution,
    fully_connected,
    lookup,
    mean,
    pad,
    pooling,
    relu,
    reshape,
    resize,
    slicing,
    softmax,
)
from ringcheck.convert.step import Lowered

LOWERINGS: dict[str, Callable[[OperatorView], Lowered]] = {
    "ADD": binary.lower_add,
    "AVERAGE_POOL_2D": pooling.lower_average_pool,
    "CONCATENATION": concatenation.lower_concatenation,
    "CONV_2D": convolution.lower_convolution,
    "DEPTHWISE_CONV_2D": convolution.lower_depthwise_convolution,
    "FULLY_CONNECTED": fully_connected.lower_fully_connected,
    "HARD_SWISH": lookup.lower_lookup,
    "LEAKY_RELU": lookup.lower_lookup,
    "LOGISTIC": lookup.lower_lookup,
    "MAX_POOL_2D": pooling.lower_max_pool,
    "MEAN": mean.lower_mean,
    "MUL": binary.lower_mul,
    "PAD": pad.lower_pad,
    "PRELU": binary.lower_prelu,
    "QUANTIZE": relu.lower_quantize,
    "RELU": relu.lower_relu,
    "RELU6": relu.lower_relu6,
    "RELU_N1_TO_1": relu.lower_relu,
    "RESHAPE": reshape.lower_reshape,
    "RESIZE_NEAREST_NEIGHBOR": resize.lower_nearest_resize,
    "SLICE": slicing.lower_slice,
    "SOFTMAX": softmax.lower_softmax,
    "SPLIT": slicing.lower_split,
    "SPLIT_V": slicing.lower_split_v,
    "STRIDED_SLICE": slicing.lower_strided_slice,
    "SUB": binary.lower_sub,
    "TANH": lookup.lower_lookup,
    "TRANSPOSE": slicing.lower_transpose,
    "UNPACK": slicing.lower_unpack,
}
